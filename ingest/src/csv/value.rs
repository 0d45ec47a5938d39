//! A field's text as a cell, spelled as people and spreadsheets spell it. What could mean two things is refused.

use std::borrow::Cow;

use afterimage_model::{RowBuilder, TimePattern, Type};
use chrono::{Datelike, NaiveDate, NaiveDateTime};

use crate::json::{Hint, Json, PLAIN, read_value};
use crate::number::Number;
use crate::scalar::{self, Misfit};

#[derive(Clone, Copy, Default)]
pub(super) struct Habits {
    pub decimal_separator: Option<u8>,
    /// Files with semicolons come from where 1.234 is over a thousand.
    pub has_semicolons: bool,
    /// It may be a spreadsheet's, which counts days from 1900 and cuts long numbers down to 1.23457E+12.
    pub is_file: bool,
}

/// What to tell beside that the value does not fit.
struct Remedy(&'static str);

impl From<Misfit> for Remedy {
    fn from(_: Misfit) -> Self {
        Remedy("")
    }
}

/// An empty field is NULL.
#[inline]
pub(super) fn read(
    text: &str,
    ty: &Type,
    pattern: Option<&TimePattern>,
    habits: Habits,
    out: &mut RowBuilder,
) -> Result<(), String> {
    let text = if *ty == Type::String { text } else { text.trim() };
    match ty {
        _ if text.is_empty() => out.null(),
        Type::String => out.bytes(text.as_bytes()),
        Type::Json | Type::Array(_) | Type::Struct(_) | Type::Map(_) => {
            read_value(&Json::parse(text.as_bytes(), false)?.to_text(), ty, &Hint::None, PLAIN, out)?;
        }
        _ => fit(text, ty, pattern, habits, out).map_err(|Remedy(remedy)| {
            format!("{:?} does not fit {ty}{remedy}", &text[..text.floor_char_boundary(80)])
        })?,
    }
    Ok(())
}

#[inline]
fn fit(
    text: &str,
    ty: &Type,
    pattern: Option<&TimePattern>,
    habits: Habits,
    out: &mut RowBuilder,
) -> Result<(), Remedy> {
    let is = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_count = || text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit());
    match (ty, pattern) {
        (Type::Boolean, _) if is(["yes", "y"]) => scalar::boolean(true, ty, out)?,
        (Type::Boolean, _) if is(["no", "n"]) => scalar::boolean(false, ty, out)?,
        (Type::Date | Type::Timestamp { .. }, Some(pattern)) => {
            scalar::instant(pattern.parse(text).ok_or(Remedy(" as TIMESTAMP_FORMAT has it"))?.into(), ty, out)?;
        }
        (Type::Date | Type::Time | Type::Timestamp { .. }, _)
            if is_count() && !(habits.is_file && may_be_date(text)) =>
        {
            scalar::numeral(text.as_bytes(), ty, out)?;
        }
        (Type::Date | Type::Timestamp { .. }, _) => scalar::string(text, ty, out)
            .or_else(|_| scalar::string(&year_first(text).or_else(|| month_named(text)).ok_or(Misfit)?, ty, out))
            .map_err(|_| Remedy("; write the year first, as in 2026-03-01 09:00:00"))?,
        (Type::Time, _) if is_count() => return Err(Remedy("; write it as 09:00:00")),
        (Type::Boolean | Type::Bytes | Type::Time, _) => scalar::string(text, ty, out)?,
        _ => {
            let number = plain_number(text, habits)?;
            let is_padded =
                || number.contains('E') && Number::parse(number.as_bytes()).is_some_and(|it| it.exponent > 0);
            if habits.is_file && !matches!(ty, Type::Float | Type::Double) && is_padded() {
                return Err(Remedy("; a spreadsheet may have cut off its digits, so write them all"));
            }
            scalar::numeral(number.as_bytes(), ty, out).or_else(|_| match in_ascii(text) {
                Some(ascii) => fit(&ascii, ty, None, habits, out),
                None => Err(Misfit.into()),
            })?;
        }
    }
    Ok(())
}

/// Whether digits may be a spreadsheet's number of a day, `20260301` or `20260301090000`, and so no count since 1970.
fn may_be_date(digits: &str) -> bool {
    let is_compact =
        |format| NaiveDateTime::parse_from_str(digits, format).is_ok_and(|at| (1900..2100).contains(&at.year()));
    match digits.len() {
        ..=10 => true,
        12 => is_compact("%Y%m%d%H%M"),
        14 => is_compact("%Y%m%d%H%M%S"),
        _ => false,
    }
}

/// `2026/3/1 9:05` and the like in ISO 8601. With the year last, day and month cannot be told apart.
fn year_first(text: &str) -> Option<String> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "0:00"));
    let [year, month, day] = date.split(['/', '.', '-']).collect::<Vec<_>>()[..] else { return None };
    let (hour, rest) = time.trim_start().split_once(':')?;
    let seconds = if rest.len() == 2 { ":00" } else { "" };
    (year.len() == 4).then(|| format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}{seconds}"))
}

fn month_named(text: &str) -> Option<String> {
    let parse = |format| NaiveDate::parse_from_str(text, format).ok().filter(|date| date.year() >= 1000);
    ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y"].into_iter().find_map(parse).map(|date| date.to_string())
}

/// A number in full-width signs, or with no-break spaces between its thousands. `None` if that changes nothing.
fn in_ascii(text: &str) -> Option<String> {
    let narrow = |sign: char| match sign {
        '\u{a0}' | '\u{202f}' => None,
        '！'..='～' => char::from_u32(u32::from(sign) - u32::from('！') + u32::from('!')),
        _ => Some(sign),
    };
    Some(text.chars().filter_map(narrow).collect()).filter(|ascii| ascii != text)
}

/// The number with a decimal point, and no separators between its thousands.
#[inline]
fn plain_number(text: &str, habits: Habits) -> Result<Cow<'_, str>, Remedy> {
    let is_mark = |byte: u8| matches!(byte, b'.' | b',');
    let mut marks = text.bytes().filter(|&byte| is_mark(byte));
    let Some(first) = marks.next() else { return Ok(text.into()) };
    let other = |mark: u8| if mark == b'.' { b',' } else { b'.' };
    let decimal = match (habits.decimal_separator, marks.next_back()) {
        (Some(declared), _) => declared,
        (None, Some(last)) if last == first => other(first),
        (None, Some(last)) => last,
        (None, None) if first == b'.' && !habits.has_semicolons => return Ok(text.into()),
        (None, None) if is_grouped(text, first) => {
            return Err(Remedy(" until DECIMAL_SEPARATOR = '.' or ',' says whether it is over a thousand"));
        }
        (None, None) => first,
    };
    let (whole, fraction) = text.split_at(text.find(char::from(decimal)).unwrap_or(text.len()));
    let thousands = other(decimal);
    if whole.bytes().any(is_mark) && !is_grouped(whole, thousands) || fraction.contains(char::from(thousands)) {
        return Err(Remedy("; does DECIMAL_SEPARATOR match it?"));
    }
    Ok((whole.replace(char::from(thousands), "") + &fraction.replace(',', ".")).into())
}

fn is_grouped(text: &str, separator: u8) -> bool {
    let mut groups = text.trim_start_matches(['-', '+']).split(char::from(separator));
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3)
}

#[cfg(test)]
mod tests {
    use afterimage_model::text;

    use super::*;

    const PRICE: Type = Type::Decimal { precision: 12, scale: 3 };
    const FILE: Habits = Habits { decimal_separator: None, has_semicolons: false, is_file: true };

    fn value(field: &str, ty: &Type, habits: Habits) -> Result<String, String> {
        let mut row = RowBuilder::default();
        read(field, ty, None, habits, &mut row)?;
        Ok(row.finish().cell(0).map_or("NULL".into(), |bytes| text::to_string(bytes, ty)))
    }

    #[test]
    fn what_has_one_meaning_is_read() {
        let cases = [
            ("7,90", PRICE, "7.900"),
            ("0,125", PRICE, "0.125"),
            ("-1.234,5", PRICE, "-1234.500"),
            ("1,234.5", PRICE, "1234.500"),
            ("1,234,567", Type::Int, "1234567"),
            ("1.234", PRICE, "1.234"),
            ("8.50E+00", PRICE, "8.500"),
            ("８．５０", PRICE, "8.500"),
            ("1\u{a0}234,5", PRICE, "1234.500"),
            ("1 Mar 2026", Type::Date, "2026-03-01"),
            (" ", Type::Int, "NULL"),
            ("Yes", Type::Boolean, "true"),
            ("FALSE", Type::Boolean, "false"),
            ("2026/3/1", Type::Date, "2026-03-01"),
            ("2026-03-01 9:05", Type::TIMESTAMP, "2026-03-01T09:05:00Z"),
            ("1772355900000", Type::Timestamp { digits: 3 }, "2026-03-01T09:05:00Z"),
            ("[1, 2]", Type::Array(Box::new(Type::Int)), "[1,2]"),
        ];
        for (field, ty, expected) in cases {
            assert_eq!(value(field, &ty, FILE).as_deref(), Ok(expected), "{field}");
        }
    }

    #[test]
    fn what_has_two_is_refused_until_it_is_declared() {
        let semicolons = Habits { has_semicolons: true, ..FILE };
        let cases = [
            ("1,234", PRICE, FILE, "DECIMAL_SEPARATOR"),
            ("1.234", PRICE, semicolons, "DECIMAL_SEPARATOR"),
            ("7.90", PRICE, Habits { decimal_separator: Some(b','), ..FILE }, "DECIMAL_SEPARATOR"),
            ("1,2,3", PRICE, FILE, "DECIMAL_SEPARATOR"),
            ("01/02/2026", Type::Date, FILE, "year first"),
            ("01-Mar-26", Type::Date, FILE, "year first"),
            ("46082", Type::Date, FILE, "year first"),
            ("202603010900", Type::Timestamp { digits: 3 }, FILE, "year first"),
            ("20260301090000", Type::Timestamp { digits: 3 }, FILE, "year first"),
            ("4.90123E+12", Type::BigInt, FILE, "spreadsheet"),
        ];
        for (field, ty, habits, cause) in cases {
            assert!(value(field, &ty, habits).is_err_and(|reason| reason.contains(cause)), "{field}");
        }
        assert_eq!(value("1.234", &PRICE, Habits { decimal_separator: Some(b','), ..FILE }).unwrap(), "1234.000");
        assert_eq!(value("1,234", &PRICE, Habits { decimal_separator: Some(b','), ..FILE }).unwrap(), "1.234");
    }
}
