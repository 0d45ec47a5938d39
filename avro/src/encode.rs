//! Rows as Avro values, under a schema that is made from their columns.

use afterimage_model::{Cell, Column, Row, Type, cell};
use serde_json::{Value, json};

use crate::binary::{write_bytes, write_long};
use crate::{Kind, NodeId, Schema};

const NAMESPACE: &str = "afterimage";
const MAX_DEFAULT_DEPTH: usize = 32;

/// Every field is optional with a default of null, so that adding or dropping a column is compatible both ways.
pub struct Encoder {
    schema: String,
    /// One for each cell of a row; `None` for those that are left out.
    types: Vec<Option<Type>>,
    is_record: bool,
}

impl Encoder {
    /// A record of the columns that are written.
    pub fn record(name: &str, columns: &[Column], is_written: impl Fn(usize) -> bool) -> Result<Self, String> {
        let written = || columns.iter().enumerate().map(|(at, column)| is_written(at).then_some(column));
        let schema = record_schema(&record_name(name), NAMESPACE, written().flatten())?.to_string();
        Ok(Self { schema, types: written().map(|column| Some(column?.ty.clone())).collect(), is_record: true })
    }

    /// One column with no record around it, as ksqlDB writes a key. It must not be NULL.
    pub fn bare(columns: &[Column], column: usize) -> Result<Self, String> {
        let Column { name, ty, .. } = &columns[column];
        let types = (0..columns.len()).map(|at| (at == column).then(|| ty.clone())).collect();
        Ok(Self { schema: type_schema(ty, &record_name(name), NAMESPACE)?.to_string(), types, is_record: false })
    }

    pub fn schema(&self) -> &str {
        &self.schema
    }

    pub fn write(&self, row: &Row, out: &mut Vec<u8>) {
        for (ty, cell) in self.types.iter().zip(row.cells()) {
            match ty {
                Some(ty) if self.is_record => write_optional(out, cell, ty),
                Some(ty) => write_value(out, cell.unwrap_or_default(), ty),
                None => {}
            }
        }
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// No reader goes by a record's name, so any will do.
fn record_name(name: &str) -> String {
    if is_name(name) { format!("{name}_record") } else { "unnamed_record".to_owned() }
}

fn record_schema<'a>(name: &str, namespace: &str, columns: impl Iterator<Item = &'a Column>) -> Result<Value, String> {
    let fields = columns.map(|Column { name: field, ty, .. }| {
        if !is_name(field) {
            return Err(format!("an Avro name has only ASCII letters, digits and _; rename {field} with AS"));
        }
        let ty = type_schema(ty, &record_name(field), &format!("{namespace}.{name}"))?;
        Ok(json!({"name": field, "type": ["null", ty], "default": null}))
    });
    Ok(json!({"type": "record", "name": name, "namespace": namespace, "fields": fields.collect::<Result<Value, _>>()?}))
}

fn type_schema(ty: &Type, name: &str, namespace: &str) -> Result<Value, String> {
    let decimal =
        |precision, scale| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
    Ok(match ty {
        Type::Boolean => json!("boolean"),
        Type::SmallInt | Type::Int => json!("int"),
        Type::BigInt => json!("long"),
        Type::BigIntUnsigned => decimal(20, 0),
        Type::Float => json!("float"),
        Type::Double => json!("double"),
        Type::Decimal { precision, scale } => decimal(*precision, *scale),
        Type::String => json!("string"),
        Type::Json => json!({"type": "string", "connect.name": "io.debezium.data.Json"}),
        Type::Bytes => json!("bytes"),
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Type::Timestamp { .. } => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Type::Array(item) => json!({"type": "array", "items": ["null", type_schema(item, name, namespace)?]}),
        Type::Map(value) => json!({"type": "map", "values": ["null", type_schema(value, name, namespace)?]}),
        Type::Struct(fields) => record_schema(name, namespace, fields.iter())?,
    })
}

fn write_optional(out: &mut Vec<u8>, cell: Cell<'_>, ty: &Type) {
    write_long(out, cell.is_some().into());
    cell.inspect(|bytes| write_value(out, bytes, ty));
}

fn write_value(out: &mut Vec<u8>, bytes: &[u8], ty: &Type) {
    match ty {
        Type::Boolean => out.push(cell::small_integer(bytes) as u8),
        Type::SmallInt | Type::Int | Type::BigInt | Type::Date | Type::Time | Type::Timestamp { .. } => {
            write_long(out, cell::small_integer(bytes));
        }
        Type::BigIntUnsigned | Type::Decimal { .. } => {
            write_bytes(out, &cell::integer(bytes).to_be_bytes()[16 - bytes.len().max(1)..]);
        }
        Type::Float => out.extend((cell::float(bytes) as f32).to_le_bytes()),
        Type::Double => out.extend(cell::float(bytes).to_le_bytes()),
        Type::String | Type::Json | Type::Bytes => write_bytes(out, bytes),
        Type::Array(item) => {
            write_block(out, cell::sequence(bytes).count(), |out| {
                cell::sequence(bytes).for_each(|cell| write_optional(out, cell, item));
            });
        }
        Type::Map(value) => write_block(out, cell::entries(bytes).count(), |out| {
            for (name, cell) in cell::entries(bytes) {
                write_bytes(out, name);
                write_optional(out, cell, value);
            }
        }),
        Type::Struct(fields) => {
            fields.iter().zip(cell::sequence(bytes)).for_each(|(field, cell)| write_optional(out, cell, &field.ty));
        }
    }
}

fn write_block<T>(out: &mut Vec<u8>, count: usize, items: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    write_long(out, count as i64);
    let written = items(out);
    out.extend((count > 0).then_some(0));
    written
}

/// A field's default as a value of its type, if it is one.
pub fn encode_default(schema: &Schema, id: NodeId, default: &Value) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    write_default(&mut out, schema, id, default, 0).map(|()| out)
}

fn write_default(out: &mut Vec<u8>, schema: &Schema, id: NodeId, value: &Value, depth: usize) -> Option<()> {
    // Each character stands for the byte of its number.
    let bytes = || value.as_str()?.chars().map(|character| u8::try_from(character).ok()).collect::<Option<Vec<_>>>();
    let number = || value.as_f64().or_else(|| value.as_str()?.parse().ok().filter(|number: &f64| !number.is_finite()));
    let depth = (depth < MAX_DEFAULT_DEPTH).then_some(depth + 1)?;
    match &schema[id].kind {
        Kind::Null => value.as_null()?,
        Kind::Boolean => out.push(value.as_bool()?.into()),
        Kind::Int | Kind::Long => write_long(out, value.as_i64()?),
        Kind::Float => out.extend((number()? as f32).to_le_bytes()),
        Kind::Double => out.extend(number()?.to_le_bytes()),
        Kind::Bytes => write_bytes(out, &bytes()?),
        Kind::String => write_bytes(out, value.as_str()?.as_bytes()),
        Kind::Fixed(size) => out.extend(bytes().filter(|bytes| bytes.len() == *size)?),
        Kind::Enum(symbols) => write_long(out, symbols.iter().position(|symbol| value == symbol)? as i64),
        Kind::Array(item) => {
            let items = value.as_array()?;
            write_block(out, items.len(), |out| {
                items.iter().try_for_each(|it| write_default(out, schema, *item, it, depth))
            })?;
        }
        Kind::Map(inner) => {
            let entries = value.as_object()?;
            write_block(out, entries.len(), |out| {
                entries.iter().try_for_each(|(name, value)| {
                    write_bytes(out, name.as_bytes());
                    write_default(out, schema, *inner, value, depth)
                })
            })?;
        }
        Kind::Record(fields) => {
            for field in fields {
                write_default(
                    out,
                    schema,
                    field.node,
                    value.as_object()?.get(&field.name).or(field.default.as_ref())?,
                    depth,
                )?;
            }
        }
        Kind::Union(branches) => {
            let start = out.len();
            branches.iter().zip(0..).find_map(|(&branch, at)| {
                out.truncate(start);
                write_long(out, at);
                write_default(out, schema, branch, value, depth)
            })?;
        }
    }
    Some(())
}
