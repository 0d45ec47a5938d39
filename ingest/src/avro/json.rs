//! An Avro value as JSON text, for `JSON` columns, keys and envelopes. Logical types are spelled as a query prints
//! them, bytes in base64, and a union as its branch alone.

use afterimage_avro::{Kind, Malformed, NodeId, Reader};
use afterimage_model::text::{write_decimal, write_json_string};
use afterimage_model::{RowBuilder, Type, cell};

use super::Writer;
use super::value::{read_scalar, text};
use crate::json::{Hint, Json, PLAIN};

pub(crate) fn write_json(
    out: &mut Vec<u8>,
    reader: &mut Reader<'_>,
    writer: &Writer,
    id: NodeId,
    depth: usize,
) -> Result<(), String> {
    reader.enter(depth)?;
    match (&writer.schema[id].kind, writer.hint(id)) {
        (Kind::Null, _) => out.extend_from_slice(b"null"),
        (Kind::Int | Kind::Long, Hint::Plain) => write_decimal(out, reader.long()?.into(), 0),
        (Kind::String, Hint::Json) => out.extend(Json::parse(reader.bytes()?, false)?.to_text()),
        (Kind::String, _) => write_json_string(out, text(reader.bytes()?)?),
        (Kind::Union(branches), _) => {
            let branch = *reader.choice(branches)?;
            write_json(out, reader, writer, branch, depth + 1)?;
        }
        (Kind::Array(item), _) => list(out, *b"[]", |out| {
            reader.each(|reader| write_json(out, reader, writer, *item, depth + 1).map(|()| out.push(b',')))
        })?,
        (Kind::Map(value), _) => list(out, *b"{}", |out| {
            reader.each(|reader| member(out, text(reader.bytes()?)?, reader, writer, *value, depth))
        })?,
        (Kind::Record(fields), hint) if !matches!(hint, Hint::VariableDecimal) => list(out, *b"{}", |out| {
            fields.iter().try_for_each(|field| member(out, &field.name, reader, writer, field.node, depth))
        })?,
        (kind, hint) => {
            let mut row = RowBuilder::default();
            read_scalar(reader, writer, id, &Type::String, PLAIN, &mut row)?;
            let spelled = cell::sequence(row.as_bytes()).next().flatten().ok_or(Malformed)?;
            let is_bare = match kind {
                Kind::Float | Kind::Double => spelled.last().is_some_and(u8::is_ascii_digit),
                _ => {
                    matches!(kind, Kind::Boolean)
                        || matches!(hint, Hint::Decimal { .. } | Hint::VariableDecimal | Hint::Bits)
                }
            };
            if is_bare { out.extend_from_slice(spelled) } else { write_json_string(out, cell::string(spelled)) }
        }
    }
    Ok(())
}

/// The value's canonical form.
pub(super) fn to_json(reader: &mut Reader<'_>, writer: &Writer, id: NodeId) -> Result<Json, String> {
    let mut text = Vec::new();
    write_json(&mut text, reader, writer, id, 0)?;
    Json::parse(&text, false)
}

/// `items` ends each item with a comma.
fn list(
    out: &mut Vec<u8>,
    brackets: [u8; 2],
    items: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    out.push(brackets[0]);
    items(out)?;
    out.pop_if(|last| *last == b',');
    out.push(brackets[1]);
    Ok(())
}

fn member(
    out: &mut Vec<u8>,
    name: &str,
    reader: &mut Reader<'_>,
    writer: &Writer,
    id: NodeId,
    depth: usize,
) -> Result<(), String> {
    write_json_string(out, name);
    out.push(b':');
    write_json(out, reader, writer, id, depth + 1).map(|()| out.push(b','))
}
