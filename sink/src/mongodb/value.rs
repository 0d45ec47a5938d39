//! Cells as BSON.

use afterimage_model::time::{DAY, MILLISECOND};
use afterimage_model::{Cell, Type, cell, text};
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime};
use serde_json::Value;

pub(super) fn to_bson(cell: Cell<'_>, ty: &Type) -> Result<Bson, String> {
    let Some(bytes) = cell else { return Ok(Bson::Null) };
    let decimal = || {
        let digits = text::to_string(bytes, ty);
        digits.parse().map(Bson::Decimal128).map_err(|_| format!("{digits} has more digits than a Decimal128 holds"))
    };
    let small = || cell::small_integer(bytes);
    Ok(match ty {
        Type::Boolean => Bson::Boolean(small() != 0),
        Type::SmallInt | Type::Int => Bson::Int32(small() as i32),
        Type::BigInt | Type::BigIntUnsigned => {
            i64::try_from(cell::integer(bytes)).map(Bson::Int64).or_else(|_| decimal())?
        }
        Type::Float | Type::Double => Bson::Double(cell::float(bytes)),
        Type::Decimal { .. } => decimal()?,
        Type::String | Type::Time => Bson::String(text::to_string(bytes, ty)),
        Type::Bytes => Bson::Binary(Binary { subtype: BinarySubtype::Generic, bytes: bytes.to_vec() }),
        Type::Date => Bson::DateTime(DateTime::from_millis(small() * (DAY / MILLISECOND))),
        Type::Timestamp { .. } => Bson::DateTime(DateTime::from_millis(small().div_euclid(MILLISECOND))),
        Type::Json => of_json(serde_json::from_slice(bytes).map_err(|error| error.to_string())?),
        Type::Array(item) => {
            Bson::Array(cell::sequence(bytes).map(|cell| to_bson(cell, item)).collect::<Result<_, _>>()?)
        }
        Type::Struct(fields) => {
            document(fields.iter().zip(cell::sequence(bytes)).map(|(field, cell)| (&*field.name, cell, &field.ty)))?
        }
        Type::Map(value) => document(cell::entries(bytes).map(|(name, cell)| (cell::string(name), cell, &**value)))?,
    })
}

fn document<'a>(members: impl Iterator<Item = (&'a str, Cell<'a>, &'a Type)>) -> Result<Bson, String> {
    members
        .map(|(name, cell, ty)| Ok((name.to_owned(), to_bson(cell, ty)?)))
        .collect::<Result<_, _>>()
        .map(Bson::Document)
}

/// Members such as `$oid` stay data.
fn of_json(value: Value) -> Bson {
    match value {
        Value::Null => Bson::Null,
        Value::Bool(value) => Bson::Boolean(value),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Bson::Int64(whole),
            None => Bson::Double(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => Bson::String(text),
        Value::Array(items) => Bson::Array(items.into_iter().map(of_json).collect()),
        Value::Object(members) => Bson::Document(members.into_iter().map(|(name, it)| (name, of_json(it))).collect()),
    }
}

/// One spelling for the numbers that MongoDB takes as equal. For comparing, null members can be left out.
pub(super) fn canonical(value: Bson, keeps_nulls: bool) -> Bson {
    match value {
        Bson::Array(items) => items.into_iter().map(|item| canonical(item, keeps_nulls)).collect(),
        Bson::Document(members) => {
            let kept = members.into_iter().filter(|(_, value)| keeps_nulls || *value != Bson::Null);
            Bson::Document(kept.map(|(name, value)| (name, canonical(value, keeps_nulls))).collect())
        }
        Bson::Int32(number) => Bson::Int64(number.into()),
        Bson::Double(number) if number.fract() == 0.0 && number.abs() < 1e18 => Bson::Int64(number as i64),
        Bson::Decimal128(number) => {
            let digits = number.to_string();
            let is_plain_fraction = digits.contains('.') && !digits.contains('E');
            let short = if is_plain_fraction { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
            short.parse().map_or_else(|_| Bson::Decimal128(short.parse().unwrap_or(number)), Bson::Int64)
        }
        other => other,
    }
}
