//! Parameters, from Postgres's text and binary formats.

use afterimage_model::time::DAY;
use afterimage_model::{BoxError, Type};
use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use pgwire::types::FromSqlText;
use pgwire::types::format::FormatOptions;
use postgres_types::{FromSql, Kind, Type as Pg};

use super::encode::{NEGATIVE, WORD_DIGITS};
use super::types::{self, EPOCH_DAYS};
use crate::values;

type Result<T> = std::result::Result<T, BoxError>;

pub fn parameter(bytes: Option<&[u8]>, ty: &Pg, is_binary: bool) -> Result<ScalarValue> {
    match bytes {
        None => Ok(ScalarValue::try_new_null(&arrow_type(ty))?),
        Some(bytes) if is_binary => binary(bytes, ty),
        Some(bytes) => text(str::from_utf8(bytes)?, ty),
    }
}

pub fn arrow_type(ty: &Pg) -> DataType {
    if *ty == Pg::INTERVAL { DataType::Interval(IntervalUnit::MonthDayNano) } else { types::ours(ty).to_arrow() }
}

fn text(text: &str, ty: &Pg) -> Result<ScalarValue> {
    if let Kind::Array(item) = ty.kind() {
        let items = Vec::<Option<String>>::from_sql_text(&Pg::TEXT_ARRAY, text.as_bytes(), &FormatOptions::default())?;
        return list(items.iter().map(|text| parameter(text.as_ref().map(String::as_bytes), item, false)), item);
    }
    if *ty == Pg::INTERVAL {
        return Ok(ScalarValue::try_from_string(text.to_owned(), &arrow_type(ty))?);
    }
    let ours = types::ours(ty);
    // JDBC writes its time zone after a date and after a time of day.
    let text = match (&ours, text.split_once(' ')) {
        (Type::Bytes, _) => match text.strip_prefix(r"\x") {
            Some(hex) => hex,
            None if text.contains('\\') => return Err(r"write bytes as \x and hex".into()),
            None => return Ok(ScalarValue::Binary(Some(text.into()))),
        },
        (Type::Date, Some((date, _))) => date,
        (Type::Timestamp { .. }, Some((date, zone))) if zone.starts_with(['+', '-']) => {
            &format!("{date} 00:00:00{zone}")
        }
        (Type::Time, _) => text.split(['+', '-']).next().unwrap_or(text),
        _ => text,
    };
    Ok(values::parse(text, &ours)?)
}

fn binary(bytes: &[u8], ty: &Pg) -> Result<ScalarValue> {
    let out_of_range = "the time is out of range";
    Ok(match *ty {
        Pg::BOOL => bool::from_sql(ty, bytes)?.into(),
        Pg::INT2 => i16::from_sql(ty, bytes)?.into(),
        Pg::INT4 => i32::from_sql(ty, bytes)?.into(),
        Pg::INT8 => i64::from_sql(ty, bytes)?.into(),
        Pg::OID => i64::from(u32::from_sql(ty, bytes)?).into(),
        Pg::FLOAT4 => f32::from_sql(ty, bytes)?.into(),
        Pg::FLOAT8 => f64::from_sql(ty, bytes)?.into(),
        Pg::NUMERIC => text(&numeric(bytes).ok_or("it is not a finite number")?, ty)?,
        Pg::BYTEA => ScalarValue::Binary(Some(bytes.into())),
        Pg::DATE => ScalarValue::Date32(Some(i32::from_sql(ty, bytes)?.checked_add(EPOCH_DAYS).ok_or(out_of_range)?)),
        Pg::TIME => ScalarValue::Time64Microsecond(Some(i64::from_sql(ty, bytes)?)),
        Pg::TIMESTAMP | Pg::TIMESTAMPTZ => {
            let micros = i64::from_sql(ty, bytes)?.checked_add(i64::from(EPOCH_DAYS) * DAY).ok_or(out_of_range)?;
            ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into()))
        }
        Pg::INTERVAL => {
            let all = i128::from_be_bytes(bytes.try_into()?);
            let nanos = ((all >> 64) as i64).checked_mul(1_000).ok_or(out_of_range)?;
            ScalarValue::new_interval_mdn(all as i32, (all >> 32) as i32, nanos)
        }
        Pg::UUID => uuid::Uuid::from_slice(bytes)?.to_string().into(),
        Pg::TEXT | Pg::VARCHAR | Pg::BPCHAR | Pg::CHAR | Pg::NAME | Pg::JSON => str::from_utf8(bytes)?.into(),
        _ => match ty.kind() {
            Kind::Array(item) => list(
                Vec::<Item>::from_sql(ty, bytes)?.into_iter().map(|Item(bytes)| parameter(bytes, item, true)),
                item,
            )?,
            _ => return Err(format!("send a value of type {ty} as text").into()),
        },
    })
}

fn numeric(bytes: &[u8]) -> Option<String> {
    let mut words = bytes.as_chunks().0.iter().map(|&word| u16::from_be_bytes(word));
    let (count, weight, sign, scale) = words.next_tuple()?;
    let sign = [(0, ""), (NEGATIVE, "-")].into_iter().find(|&(code, _)| code == sign)?.1;
    let mut digits = format!("0{:04}", words.format(""));
    let mut exponent = (i32::from(weight.cast_signed()) + 1 - i32::from(count)) * WORD_DIGITS as i32;
    while exponent < -i32::from(scale) && digits.len() > 1 && digits.ends_with('0') {
        digits.pop();
        exponent += 1;
    }
    Some(format!("{sign}{digits}e{exponent}"))
}

/// Decimals are brought to the greatest scale among them.
fn list(items: impl Iterator<Item = Result<ScalarValue>>, item: &Pg) -> Result<ScalarValue> {
    let items: Vec<_> = items.try_collect()?;
    let scales = items.iter().filter_map(|item| match item {
        ScalarValue::Decimal128(_, _, scale) => Some(*scale),
        _ => None,
    });
    let ty = scales.max().map_or_else(|| arrow_type(item), |scale| DataType::Decimal128(38, scale));
    let items: Vec<_> = items.iter().map(|item| item.cast_to(&ty)).try_collect()?;
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &ty)))
}

/// An item of a binary array, not yet decoded.
struct Item<'a>(Option<&'a [u8]>);

impl<'a> FromSql<'a> for Item<'a> {
    fn from_sql(_: &Pg, bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(Some(bytes)))
    }

    fn from_sql_null(_: &Pg) -> Result<Self> {
        Ok(Self(None))
    }

    fn accepts(_: &Pg) -> bool {
        true
    }
}
