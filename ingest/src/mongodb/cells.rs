//! A BSON value as a cell.
//!
//! What a value means in a column is decided once, by the reader of extended JSON, so a document gives the same
//! cells here as through Debezium. The usual pairs of type and column skip the text in between.

use afterimage_model::time::MILLISECOND;
use afterimage_model::{Column, RowBuilder, Type};

use super::bson::{Value, kind};
use crate::json::{Hint, MONGO, read_column, read_key_column};
use crate::number::Number;
use crate::patch::has_other_case;
use crate::scalar;

/// `true` if the value names a struct's field in another letter case.
#[inline]
pub(super) fn read_cell(value: Value<'_>, column: &Column, out: &mut RowBuilder) -> Result<bool, String> {
    let start = out.as_bytes().len();
    if directly(value, &column.ty, out).is_some() {
        return Ok(false);
    }
    out.truncate(start);
    let json = value.to_json()?;
    read_column(&json, column, &Hint::None, MONGO, out).map(|()| has_other_case(&column.ty, &[], &json))
}

/// As [`read_cell`], but refuses what would give two documents one key.
#[inline]
pub(super) fn read_key_cell(value: Value<'_>, column: &Column, out: &mut RowBuilder) -> Result<(), String> {
    match (value.kind, &column.ty) {
        (kind::OBJECT_ID | kind::STRING, Type::String) | (kind::INT | kind::LONG, Type::Int | Type::BigInt) => {
            read_cell(value, column, out).map(drop)
        }
        _ => read_key_column(&value.to_json()?, column, &Hint::None, MONGO, out),
    }
}

/// `None` where the value needs the long way, if only to say why it does not fit.
fn directly(value: Value<'_>, ty: &Type, out: &mut RowBuilder) -> Option<()> {
    match (value.kind, ty) {
        (kind::NULL, _) => out.null(),
        (_, Type::Json) => return None,
        (kind::STRING, _) => scalar::string(value.string()?, ty, out).ok()?,
        (kind::INT | kind::LONG, _) => {
            scalar::number(Number { digits: value.integer()?.into(), exponent: 0 }, ty, out).ok()?;
        }
        (kind::DOUBLE, Type::Double) => out.float(value.double()?),
        (kind::DOUBLE, Type::Decimal { .. }) => {
            let finite = value.double().filter(|double| double.is_finite())?;
            scalar::numeral(ryu::Buffer::new().format_finite(finite).as_bytes(), ty, out).ok()?;
        }
        (kind::DECIMAL, Type::Decimal { .. }) => scalar::number(value.decimal()?, ty, out).ok()?,
        (kind::BOOLEAN, _) => scalar::boolean(value.bytes != [0], ty, out).ok()?,
        (kind::DATE, _) => scalar::instant(value.integer()?.checked_mul(MILLISECOND)?.into(), ty, out).ok()?,
        (kind::OBJECT_ID, Type::String) => {
            let mut digits = [0; 24];
            hex::encode_to_slice(value.bytes, &mut digits).ok()?;
            out.bytes(&digits);
        }
        (kind::BINARY, Type::Bytes) => out.bytes(value.binary()?.1),
        (kind::ARRAY, Type::Array(item)) => {
            let mut items = value.fields();
            out.nested(|out| items.try_for_each(|(_, value)| directly(value, item, out)))?;
            items.finish().ok()?;
        }
        (kind::DOCUMENT, Type::Struct(columns)) => {
            let mut values = smallvec::SmallVec::<[Value<'_>; 8]>::from_elem(Value::NULL, columns.len());
            let mut fields = value.fields();
            for (name, value) in &mut fields {
                match columns.iter().position(|column| column.name.as_bytes() == name) {
                    Some(at) => values[at] = value,
                    None if might_match(name, columns) => return None,
                    None => {}
                }
            }
            fields.finish().ok()?;
            out.nested(|out| columns.iter().zip(values).try_for_each(|(at, value)| directly(value, &at.ty, out)))?;
        }
        _ => return None,
    }
    Some(())
}

/// Whether a name could be a column's in another letter case, or mark a value of extended JSON.
fn might_match(name: &[u8], columns: &[Column]) -> bool {
    let differs = |column: &Column| column.name.is_ascii() && !column.name.as_bytes().eq_ignore_ascii_case(name);
    name.starts_with(b"$") || !name.is_ascii() || !columns.iter().all(differs)
}
