//! Fits one value into a column, without loss or not at all. Every format's values end here.

use afterimage_model::time::{self, DAY, MILLISECOND, SECOND};
use afterimage_model::{Micros, RowBuilder, Type, cell, text};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::number::Number;

/// The value cannot be held by the column as it is.
#[derive(Debug)]
pub(crate) struct Misfit;

type Fit = Result<(), Misfit>;

#[inline(always)]
fn within(value: Option<i128>, ty: &Type, out: &mut RowBuilder) -> Fit {
    let (value, (least, most)) = value.zip(ty.integer_range()).ok_or(Misfit)?;
    (least..=most).contains(&value).then(|| out.integer(value)).ok_or(Misfit)
}

/// A number written in decimal. For a time, it counts the column's own unit.
#[inline]
pub(crate) fn numeral(text: &[u8], ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::Float | Type::Double => float_numeral(text, ty, out),
        Type::String => {
            // 1 and 1.0 are the same value, so they must be the same text.
            let canonical = crate::json::Json::number(text).map_err(|_| Misfit)?;
            out.bytes(&canonical.to_text());
            Ok(())
        }
        _ => number(Number::parse(text).ok_or(Misfit)?, ty, out),
    }
}

#[inline(always)]
pub(crate) fn number(number: Number, ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::Decimal { scale, .. } => within(number.scaled(*scale), ty, out),
        Type::Timestamp { digits: 0..=3 } => within(number.scaled(3), ty, out),
        Type::Float | Type::Double => float_numeral(number.to_string().as_bytes(), ty, out),
        Type::String | Type::Json => {
            out.bytes(number.to_string().as_bytes());
            Ok(())
        }
        _ => within(number.scaled(0), ty, out),
    }
}

fn float_numeral(text: &[u8], ty: &Type, out: &mut RowBuilder) -> Fit {
    let written = simdutf8::basic::from_utf8(text).map_err(|_| Misfit)?;
    let value: f64 = written.parse().map_err(|_| Misfit)?;
    let overflowed = value.is_infinite() && text.last().is_some_and(u8::is_ascii_digit);
    // A fraction is taken to be a float's nearest spelling, but a whole number means all its digits.
    let rounded = value.abs() >= 2_f64.powi(53) && written.parse::<i128>().is_ok_and(|whole| whole != value as i128);
    if overflowed || rounded {
        return Err(Misfit);
    }
    float(value, ty, out)
}

/// A binary float.
pub(crate) fn float(value: f64, ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::Double => out.float(value),
        Type::Float => {
            let narrow = value as f32;
            if !value.is_nan() && f64::from(narrow) != value && narrow.to_string().parse() != Ok(value) {
                return Err(Misfit);
            }
            out.float(narrow.into());
        }
        _ => return numeral(format!("{value:e}").as_bytes(), ty, out),
    }
    Ok(())
}

pub(crate) fn boolean(value: bool, ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::String | Type::Json => out.bytes(if value { b"true" } else { b"false" }),
        _ if *ty == Type::Boolean || ty.is_integer() => out.integer(value.into()),
        _ => return Err(Misfit),
    }
    Ok(())
}

/// Text, which may spell a value of any scalar type. Bytes are spelled in base64.
#[inline]
pub(crate) fn string(text: &str, ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::String => {
            out.bytes(text.as_bytes());
            Ok(())
        }
        Type::Bytes => bytes(&BASE64_STANDARD.decode(text).map_err(|_| Misfit)?, ty, out),
        Type::Boolean if text.eq_ignore_ascii_case("true") => boolean(true, ty, out),
        Type::Boolean if text.eq_ignore_ascii_case("false") => boolean(false, ty, out),
        Type::Date | Type::Timestamp { .. } => instant(time::parse(text).ok_or(Misfit)?.into(), ty, out),
        Type::Time => {
            let nanos = arrow::compute::kernels::cast_utils::string_to_time_nanoseconds(text).map_err(|_| Misfit)?;
            within((nanos % 1_000 == 0).then_some((nanos / 1_000).into()), ty, out)
        }
        _ => numeral(text.trim().as_bytes(), ty, out),
    }
}

pub(crate) fn bytes(value: &[u8], ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::Bytes => out.bytes(value),
        Type::String => out.bytes(BASE64_STANDARD.encode(value).as_bytes()),
        _ => return Err(Misfit),
    }
    Ok(())
}

/// A bit field, as Debezium writes it: little-endian.
pub(crate) fn bits(value: &[u8], ty: &Type, out: &mut RowBuilder) -> Fit {
    let big_endian: Vec<_> = [0].into_iter().chain(value.iter().rev().copied()).collect();
    number(Number::from_unscaled_bytes(&big_endian, 0).ok_or(Misfit)?, ty, out)
}

/// Of 16 bytes.
pub(crate) fn uuid_text(bytes: &[u8]) -> String {
    uuid::Uuid::from_slice(bytes).unwrap_or_default().to_string()
}

/// Microseconds since 1970. An integer column holds milliseconds, as in ksqlDB.
pub(crate) fn instant(micros: i128, ty: &Type, out: &mut RowBuilder) -> Fit {
    let whole = |unit: Micros| (micros % i128::from(unit) == 0).then(|| micros / i128::from(unit));
    match ty {
        Type::Timestamp { .. } => within(Some(micros), ty, out),
        Type::Date => within(whole(DAY), ty, out),
        Type::BigInt => within(whole(MILLISECOND), ty, out),
        Type::String => as_text(micros, &Type::TIMESTAMP, out),
        _ => Err(Misfit),
    }
}

/// Days since 1970.
pub(crate) fn date(days: i128, ty: &Type, out: &mut RowBuilder) -> Fit {
    match ty {
        Type::Timestamp { .. } => within(days.checked_mul(DAY.into()), ty, out),
        Type::String => as_text(days, &Type::Date, out),
        _ if *ty == Type::Date || ty.is_integer() => within(Some(days), ty, out),
        _ => Err(Misfit),
    }
}

/// A time of day, or one of MySQL's, which runs from -838 to 838 hours.
pub(crate) fn time_of_day(micros: i128, ty: &Type, out: &mut RowBuilder) -> Fit {
    if *ty != Type::String {
        return within(Some(micros).filter(|_| *ty == Type::Time || ty.is_integer()), ty, out);
    }
    let (seconds, fraction) = (micros.unsigned_abs() / SECOND as u128, micros.unsigned_abs() % SECOND as u128);
    let sign = if micros < 0 { "-" } else { "" };
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:06}") };
    string(&format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60), ty, out)
}

fn as_text(value: i128, ty: &Type, out: &mut RowBuilder) -> Fit {
    let mut typed = RowBuilder::default();
    within(Some(value), ty, &mut typed)?;
    let bytes = cell::sequence(typed.as_bytes()).next().flatten().unwrap_or_default();
    out.bytes(text::to_string(bytes, ty).as_bytes());
    Ok(())
}
