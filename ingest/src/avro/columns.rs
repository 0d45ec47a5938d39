//! A table's columns, from the schemas of its topic.

use std::path::Path;
use std::sync::Arc;

use afterimage_avro::{Field, Kind, NodeId, Registry};
use afterimage_model::{Column, Schema, Type};
use afterimage_sql::{KeyFormat, Origin, SourceSpec};

use super::Writer;
use super::plan::map_entry;
use crate::IngestError;
use crate::json::Hint;
use crate::plain_json::{DELETED, SOURCE_TIME};

/// What ksqlDB calls a key that is no record.
const BARE_KEY: &str = "ROWKEY";
const MAX_PRECISION: u64 = 38;
const MAX_DEPTH: usize = 16;
/// A column's type may have no more. Named types that use each other multiply, so a short schema can have billions.
const MAX_PARTS: usize = 16_384;

/// How far one column's type has been worked out.
#[derive(Default)]
struct Descent {
    within: Vec<NodeId>,
    parts: usize,
}

/// With no list, all columns are inferred. With a list of only the key, the others are, as in ksqlDB.
pub(crate) fn infer_columns(spec: &SourceSpec, declared: Option<&Schema>) -> Result<Option<Schema>, IngestError> {
    if !spec.format.is_avro() || declared.is_some_and(|declared| declared.key.len() < declared.columns.len()) {
        return Ok(None);
    }
    let (spelling, wrong) = (&spec.spelling, |problem: &str| IngestError::Setup(problem.to_owned()));
    let values = versions(spec, spelling.value_schema.as_deref(), spelling.value_subject.as_deref())?;
    if values.is_empty() {
        return Err(wrong("the registry has no schema for its values yet; list the columns"));
    }
    let rows = values.iter().filter_map(|value| {
        let root = value.schema.root;
        let row = if spec.format.is_debezium() { value.schema.field(root, "after")? } else { root };
        Some(columns_of(value, value.schema.fields(row)?))
    });
    let Some(columns) = rows.reduce(with_former) else {
        let untold = || wrong("its schema does not describe a row, as MongoDB's never does; list the columns");
        return declared.map(|_| None).ok_or_else(untold);
    };
    let mut schema = match declared {
        Some(declared) => declared.clone(),
        None => key_columns(spec)?,
    };
    for column in columns {
        if schema.find(&column.name).is_none_or(|at| !schema.key.contains(&at))
            && ![DELETED, SOURCE_TIME].contains(&&*column.name)
        {
            schema.columns.push(column);
        }
    }
    Ok(Some(schema))
}

fn key_columns(spec: &SourceSpec) -> Result<Schema, IngestError> {
    let subject = match &spec.origin {
        Origin::Kafka { topic, .. } => Some(format!("{topic}-key")),
        _ => None,
    };
    let is_avro = spec.spelling.key_format == KeyFormat::Avro;
    let key = is_avro.then(|| versions(spec, spec.spelling.key_schema.as_deref(), subject.as_deref())).transpose()?;
    let columns = key.into_iter().flatten().next().map_or(Vec::new(), |key| match key.schema.fields(key.schema.root) {
        Some(fields) => columns_of(&key, fields),
        None => vec![Column::new(BARE_KEY, column_type(&key, key.schema.root))],
    });
    Ok(Schema { key: (0..columns.len()).collect(), columns })
}

/// The newest first.
fn versions(spec: &SourceSpec, file: Option<&Path>, subject: Option<&str>) -> Result<Vec<Arc<Writer>>, IngestError> {
    let (None, Some(subject)) = (file, subject) else { return file.into_iter().map(Writer::from_file).collect() };
    let schemas = Registry::new(&spec.settings).and_then(|registry| registry.versions(subject));
    let schemas = schemas.map_err(|error| IngestError::Setup(error.to_string()))?;
    Ok(schemas.into_iter().map(|schema| Writer::new(schema, None)).collect())
}

/// A field that a newer schema has dropped keeps its column, since old records and history have its values.
fn with_former(mut columns: Vec<Column>, former: Vec<Column>) -> Vec<Column> {
    fn merge(ty: &mut Type, former: Type) {
        match (ty, former) {
            (Type::Struct(fields), Type::Struct(former)) => *fields = with_former(std::mem::take(fields), former),
            (Type::Array(inner), Type::Array(former)) | (Type::Map(inner), Type::Map(former)) => merge(inner, *former),
            _ => {}
        }
    }
    for column in former {
        match Column::find(&columns, &column.name) {
            Some(at) => merge(&mut columns[at].ty, column.ty),
            None => columns.push(column),
        }
    }
    columns
}

fn columns_of(writer: &Writer, fields: &[Field]) -> Vec<Column> {
    fields.iter().map(|field| Column::new(&field.name, column_type(writer, field.node))).collect()
}

fn column_type(writer: &Writer, id: NodeId) -> Type {
    let mut descent = Descent::default();
    let ty = type_of(writer, id, &mut descent);
    if descent.parts > MAX_PARTS { Type::Json } else { ty }
}

/// A type that holds every value. What no SQL type does, such as a union or a record within itself, is `JSON`.
fn type_of(writer: &Writer, id: NodeId, descent: &mut Descent) -> Type {
    let id = writer.schema.non_null(id);
    descent.parts += 1;
    if descent.within.contains(&id) || descent.within.len() > MAX_DEPTH || descent.parts > MAX_PARTS {
        return Type::Json;
    }
    let node = &writer.schema[id];
    descent.within.push(id);
    let ty = match (&node.kind, writer.hint(id)) {
        (_, Hint::Decimal { scale: scale @ 0..=38 }) => {
            let precision =
                node.precision.unwrap_or(MAX_PRECISION).clamp(u64::from(*scale as u8).max(1), MAX_PRECISION);
            Type::Decimal { precision: precision as u8, scale: *scale as u8 }
        }
        (_, Hint::Decimal { .. } | Hint::VariableDecimal) => Type::String,
        (_, Hint::Date) => Type::Date,
        (_, Hint::Time { .. }) => Type::Time,
        (_, Hint::Instant { digits }) => Type::Timestamp { digits: (*digits).min(6) as u8 },
        (_, Hint::Bits) => Type::BigIntUnsigned,
        (_, Hint::Json) => Type::Json,
        (Kind::String, _) if node.connect_name == "io.debezium.time.ZonedTimestamp" => Type::TIMESTAMP,
        (Kind::Fixed(16), _) if node.logical == "uuid" => Type::String,
        (Kind::Null | Kind::String | Kind::Enum(_), _) => Type::String,
        (Kind::Boolean, _) => Type::Boolean,
        (Kind::Int, _) => Type::Int,
        (Kind::Long, _) => Type::BigInt,
        (Kind::Float, _) => Type::Float,
        (Kind::Double, _) => Type::Double,
        (Kind::Bytes | Kind::Fixed(_), _) => Type::Bytes,
        (Kind::Array(item), _) => {
            match map_entry(writer, *item).filter(|(key, _)| type_of(writer, *key, descent) == Type::String) {
                Some((_, value)) => Type::Map(Box::new(type_of(writer, value, descent))),
                None => Type::Array(Box::new(type_of(writer, *item, descent))),
            }
        }
        (Kind::Map(value), _) => Type::Map(Box::new(type_of(writer, *value, descent))),
        (Kind::Record(fields), _) if !fields.is_empty() => {
            Type::Struct(fields.iter().map(|it| Column::new(&it.name, type_of(writer, it.node, descent))).collect())
        }
        (Kind::Record(_) | Kind::Union(_), _) => Type::Json,
    };
    descent.within.pop();
    ty
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_types_that_multiply_past_the_limit_are_json() {
        let inferred = |levels: usize| {
            let schema = (1..=levels).fold(json!({"type": "fixed", "name": "t0", "size": 1}), |inner, level| {
                let again = (1..10).map(|at| json!({"name": format!("f{at}"), "type": format!("t{}", level - 1)}));
                let fields: Vec<_> = [json!({"name": "f0", "type": inner})].into_iter().chain(again).collect();
                json!({"type": "record", "name": format!("t{level}"), "fields": fields})
            });
            let writer = Writer::new(afterimage_avro::Schema::parse(&schema.to_string(), &[]).unwrap(), None);
            column_type(&writer, writer.schema.root)
        };
        assert!(matches!([inferred(3), inferred(15)], [Type::Struct(_), Type::Json]));
    }
}
