//! One Avro value that is no container, as a cell of a declared type.

use afterimage_avro::{Kind, Malformed, NodeId, Reader};
use afterimage_model::{RowBuilder, Type};

use super::Writer;
use crate::json::{Dialect, Hint, Style, read_string};
use crate::number::Number;
use crate::scalar::{self, Misfit};

#[inline]
pub(super) fn text(bytes: &[u8]) -> Result<&str, String> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".to_owned())
}

#[inline]
pub(super) fn read_scalar(
    reader: &mut Reader<'_>,
    writer: &Writer,
    id: NodeId,
    ty: &Type,
    style: Style,
    out: &mut RowBuilder,
) -> Result<(), String> {
    let (node, hint) = (&writer.schema[id], writer.hint(id));
    let misfit = |shown: &dyn std::fmt::Display| format!("{shown} does not fit {ty}");
    match &node.kind {
        Kind::Null => {
            out.null();
            Ok(())
        }
        Kind::Boolean => reader.boolean().map(|value| scalar::boolean(value, ty, out).map_err(|_| misfit(&value)))?,
        Kind::Int | Kind::Long => {
            reader.long().map(|value| long(value, hint, ty, style, out).map_err(|_| misfit(&value)))?
        }
        Kind::Float => reader.float().map(|value| float(value, ty, out).map_err(|_| misfit(&value)))?,
        Kind::Double => reader.double().map(|value| double(value, ty, out).map_err(|_| misfit(&value)))?,
        Kind::String => read_string(text(reader.bytes()?)?, ty, hint, style, out),
        Kind::Enum(symbols) => read_string(reader.choice(symbols)?, ty, &Hint::Plain, style, out),
        Kind::Fixed(16) if node.logical == "uuid" && *ty == Type::String => {
            out.bytes(scalar::uuid_text(reader.fixed(16)?).as_bytes());
            Ok(())
        }
        kind @ (Kind::Bytes | Kind::Fixed(_)) => {
            let value = if let Kind::Fixed(size) = kind { reader.fixed(*size) } else { reader.bytes() }?;
            match hint {
                Hint::Decimal { scale } if *ty != Type::Bytes => decimal(value, *scale, ty, out),
                Hint::Bits if *ty != Type::Bytes => scalar::bits(value, ty, out).map_err(|_| misfit(&"a bit field")),
                _ => scalar::bytes(value, ty, out).map_err(|_| misfit(&"a run of bytes")),
            }
        }
        Kind::Record(fields) if matches!(hint, Hint::VariableDecimal) && fields.len() == 2 => {
            let scale = reader.long()?.try_into().map_err(|_| Malformed)?;
            decimal(reader.bytes()?, scale, ty, out)
        }
        Kind::Array(_) => Err(misfit(&"an array")),
        Kind::Map(_) | Kind::Record(_) | Kind::Union(_) => Err(misfit(&"a record or a map")),
    }
}

#[inline]
fn long(value: i64, hint: &Hint, ty: &Type, style: Style, out: &mut RowBuilder) -> Result<(), Misfit> {
    let micros = |digits: i32| Number { digits: value.into(), exponent: -digits }.scaled(6).ok_or(Misfit);
    let whole = |digits| Number { digits, exponent: 0 };
    match (hint, ty) {
        (_, Type::BigIntUnsigned) if style.dialect == Dialect::MySql => {
            scalar::number(whole(value.cast_unsigned().into()), ty, out)
        }
        // An integer column takes a time as it is sent.
        (Hint::Date, _) if !ty.is_integer() => scalar::date(value.into(), ty, out),
        (Hint::Instant { digits }, _) if !ty.is_integer() => scalar::instant(micros(*digits)?, ty, out),
        (Hint::Time { digits }, _) if !ty.is_integer() => scalar::time_of_day(micros(*digits)?, ty, out),
        _ => scalar::number(whole(value.into()), ty, out),
    }
}

/// Outside a float column it is the shortest number that spells it, as in JSON.
fn float(value: f32, ty: &Type, out: &mut RowBuilder) -> Result<(), Misfit> {
    match ty {
        Type::Float | Type::Double => scalar::float(value.into(), ty, out),
        _ => double(value.to_string().parse().map_err(|_| Misfit)?, ty, out),
    }
}

fn double(value: f64, ty: &Type, out: &mut RowBuilder) -> Result<(), Misfit> {
    match value {
        _ if *ty != Type::String || value.is_finite() => scalar::float(value, ty, out),
        f64::INFINITY => scalar::string("Infinity", ty, out),
        f64::NEG_INFINITY => scalar::string("-Infinity", ty, out),
        _ => scalar::string("NaN", ty, out),
    }
}

#[inline]
fn decimal(bytes: &[u8], scale: i32, ty: &Type, out: &mut RowBuilder) -> Result<(), String> {
    let number = Number::from_unscaled_bytes(bytes, scale).ok_or("its decimal is empty, or has over 38 digits")?;
    scalar::number(number, ty, out).map_err(|_| format!("{number} does not fit {ty}"))
}
