//! Values as text and as JSON: decimals with all their digits, instants in ISO 8601, bytes in hex.

use std::io::Write;

use chrono::{NaiveDate, NaiveTime};

use crate::cell::{self, Cell};
use crate::time::{self, SECOND};
use crate::{Column, Type};

/// The text of a value, as in `_old`, `_new` and `_actor`. A nested value is JSON.
pub fn to_string(bytes: &[u8], ty: &Type) -> String {
    let mut out = Vec::new();
    write_text(&mut out, bytes, ty);
    String::from_utf8(out).unwrap_or_default()
}

pub fn write_text(out: &mut Vec<u8>, bytes: &[u8], ty: &Type) {
    let small = || cell::small_integer(bytes);
    match ty {
        Type::Boolean => out.extend_from_slice(if small() == 0 { b"false" } else { b"true" }),
        Type::SmallInt | Type::Int | Type::BigInt | Type::BigIntUnsigned => write_decimal(out, cell::integer(bytes), 0),
        Type::Decimal { scale, .. } => write_decimal(out, cell::integer(bytes), (*scale).into()),
        Type::Float | Type::Double => {
            let mut buffer = ryu::Buffer::new();
            let text = match cell::float(bytes) {
                f64::INFINITY => "Infinity",
                f64::NEG_INFINITY => "-Infinity",
                value if *ty == Type::Float => buffer.format(value as f32),
                value => buffer.format(value),
            };
            out.extend_from_slice(text.as_bytes());
        }
        Type::String | Type::Json => out.extend_from_slice(bytes),
        Type::Bytes => out.extend_from_slice(hex::encode(bytes).as_bytes()),
        Type::Date => write_or(out, NaiveDate::from_epoch_days(small() as i32), small()),
        Type::Time => {
            let (seconds, nanos) = ((small() / SECOND) as u32, (small() % SECOND) as u32 * 1_000);
            write_or(out, NaiveTime::from_num_seconds_from_midnight_opt(seconds, nanos), small());
        }
        Type::Timestamp { .. } => out.extend_from_slice(time::format(small()).as_bytes()),
        Type::Array(item) => write_list(out, *b"[]", cell::sequence(bytes), |out, cell| write_json(out, cell, item)),
        Type::Struct(fields) => write_object(out, bytes, fields),
        Type::Map(ty) => write_list(out, *b"{}", cell::entries(bytes), |out, (name, value)| {
            write_member(out, cell::string(name), value, ty);
        }),
    }
}

/// A `JSON` column is written as a string that holds its text.
pub fn write_json(out: &mut Vec<u8>, cell: Cell<'_>, ty: &Type) {
    let Some(bytes) = cell else { return out.extend_from_slice(b"null") };
    let quoted = match ty {
        Type::String | Type::Json if !needs_no_escape(bytes) => return write_json_string(out, cell::string(bytes)),
        Type::String | Type::Json | Type::Bytes | Type::Date | Type::Time | Type::Timestamp { .. } => true,
        Type::Float | Type::Double => !cell::float(bytes).is_finite(),
        _ => false,
    };
    out.extend(quoted.then_some(b'"'));
    write_text(out, bytes, ty);
    out.extend(quoted.then_some(b'"'));
}

/// A row or a struct as one JSON object, with explicit nulls.
pub fn write_object(out: &mut Vec<u8>, cells: &[u8], columns: &[Column]) {
    write_list(out, *b"{}", columns.iter().zip(cell::sequence(cells)), |out, (column, cell)| {
        write_member(out, &column.name, cell, &column.ty);
    });
}

pub fn write_json_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to a vector cannot fail");
}

/// Whether JSON takes the text between quotes as it is.
pub fn needs_no_escape(text: &[u8]) -> bool {
    !text.iter().fold(false, |found, &byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
}

#[inline]
pub fn write_decimal(out: &mut Vec<u8>, unscaled: i128, scale: usize) {
    let mut buffer = itoa::Buffer::new();
    // Dividing 128 bits is slow, and seldom needed.
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small).as_bytes(),
        Err(_) => buffer.format(unscaled.unsigned_abs()).as_bytes(),
    };
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((unscaled < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Writes items between two brackets, with commas.
pub fn write_list<T>(
    out: &mut Vec<u8>,
    brackets: [u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(out, item);
    }
    out.push(brackets[1]);
}

/// Quotes an empty field, so that it differs from NULL, which is no field. The `csv` crate cannot tell the two apart.
pub fn write_csv_field(out: &mut Vec<u8>, field: &[u8], delimiter: u8) {
    if !field.is_empty() && !field.iter().any(|byte| [delimiter, b'"', b'\n', b'\r'].contains(byte)) {
        return out.extend_from_slice(field);
    }
    out.push(b'"');
    for part in field.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(part);
        out.extend(part.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
}

fn write_member(out: &mut Vec<u8>, name: &str, cell: Cell<'_>, ty: &Type) {
    write_json_string(out, name);
    out.push(b':');
    write_json(out, cell, ty);
}

/// An expression can make a date or a time outside the calendar; that prints as its number.
fn write_or(out: &mut Vec<u8>, value: Option<impl std::fmt::Display>, number: i64) {
    match value {
        Some(value) => write!(out, "{value}"),
        None => write!(out, "{number}"),
    }
    .expect("writing to a vector cannot fail");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RowBuilder;

    #[test]
    fn a_row_prints_every_digit() {
        let mut row = RowBuilder::default();
        row.integer(-5);
        row.integer(1_500_000);
        row.float(f64::NAN);
        row.nested(|list| {
            list.bytes(b"\x00\xff");
            list.null();
        });
        let columns = [
            Column::new("price", Type::Decimal { precision: 10, scale: 3 }),
            Column::new("at", Type::TIMESTAMP),
            Column::new("ratio", Type::Double),
            Column::new("\"blobs\"", Type::Array(Box::new(Type::Bytes))),
        ];
        let mut out = Vec::new();
        write_object(&mut out, row.as_bytes(), &columns);
        assert_eq!(
            String::from_utf8(out).unwrap(),
            r#"{"price":-0.005,"at":"1970-01-01T00:00:01.500Z","ratio":"NaN","\"blobs\"":["00ff",null]}"#
        );
    }
}
