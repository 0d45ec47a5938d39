//! A row's key columns, from the key of its message.

use afterimage_model::{Row, RowBuilder, Schema, Type, find_name};

use super::image::read_key_column;
use super::{Cursor, Dialect, Hint, Malformed, Style, members, text, unquoted};
use crate::scalar;

/// A row that has only its key columns. The message's key is an object of them, with or without a schema; or
/// MongoDB's `{"id": "<extended JSON>"}`; or, for a single column, its value as JSON or as bare text.
pub(crate) fn key_of_message(raw: Option<&[u8]>, schema: &Schema, style: Style) -> Result<Row, String> {
    let raw = raw.ok_or("it names no row: its key is not in its value, and the message has no key")?;
    let (payload, hints) = match fields_of(raw).unwrap_or_default()[..] {
        [(b"schema", described), (b"payload", payload)] | [(b"payload", payload), (b"schema", described)] => {
            let described = serde_json::from_slice(described).map_err(|_| Malformed)?;
            (payload, Hint::of_columns(&described, &schema.columns))
        }
        _ => (raw, Hint::None),
    };
    let fields = fields_of(payload);
    let mut row = RowBuilder::default();
    for (at, column) in schema.columns.iter().enumerate() {
        let names = fields.iter().flatten().map(|(name, _)| std::str::from_utf8(name).unwrap_or_default());
        match (fields.as_deref(), find_name(names, &column.name)) {
            _ if !schema.key.contains(&at) => row.null(),
            (Some(fields), Some(field)) => read_key_column(fields[field].1, column, hints.field(at), style, &mut row)?,
            (Some([(b"id" | b"_id", id)]), None) if column.name.eq_ignore_ascii_case("_id") => {
                let style = Style { dialect: Dialect::Mongo, base64_decimals: false };
                let inner = unquoted(id).map(text).transpose()?;
                let id = inner.as_deref().and_then(|inner| whole_value(inner.as_bytes())).unwrap_or(id);
                read_key_column(id, column, &Hint::None, style, &mut row)?;
            }
            // ksqlDB's default for a key is Kafka's own format, whatever the value's.
            (None, _) if schema.key.len() == 1 && is_binary_number(payload, &column.ty) => {
                crate::primitive::read(payload, &column.ty, &mut row)?;
            }
            (None, _) if schema.key.len() == 1 => match whole_value(payload) {
                Some(value) if column.ty != Type::String || unquoted(value).is_some() => {
                    read_key_column(value, column, &Hint::None, style, &mut row)?;
                }
                _ => std::str::from_utf8(payload)
                    .ok()
                    .and_then(|text| scalar::string(text, &column.ty, &mut row).ok())
                    .ok_or_else(|| format!("the message's key does not fit {} {}", column.name, column.ty))?,
            },
            _ => return Err(format!("the message's key does not have the key column {}", column.name)),
        }
    }
    Ok(row.finish())
}

fn is_binary_number(key: &[u8], ty: &Type) -> bool {
    let is_text = key.iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ');
    !is_text && matches!((ty, key.len()), (Type::Int, 4) | (Type::BigInt | Type::Double, 8))
}

fn fields_of(object: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let mut fields = Vec::new();
    members(object, |name, value| {
        fields.push((name, value));
        Ok::<_, Malformed>(())
    })
    .ok()?;
    Some(fields)
}

fn whole_value(raw: &[u8]) -> Option<&[u8]> {
    let mut cursor = Cursor::new(raw);
    cursor.value().ok().filter(|_| cursor.expect_end().is_ok())
}
