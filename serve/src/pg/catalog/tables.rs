//! The store's tables and columns, and the session's settings, as rows.

use std::sync::Arc;

use afterimage_model::{Catalog, Relation};
use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::json::reader::infer_json_schema_from_iterator;
use arrow::json::{ReaderBuilder, StructMode};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::pg::settings::Settings;
use crate::pg::types::{self, KNOWN};

/// Where Postgres starts to number its users' objects.
const FIRST_OID: i64 = 16_384;

/// The next number is that of the table's primary key.
pub fn oid(relation: &Relation) -> i64 {
    FIRST_OID + 2 * i64::from(relation.id.0)
}

/// A key with a hidden column, such as a stream's, is none to a client.
fn shown_key(relation: &Relation) -> &[usize] {
    let schema = &relation.schema;
    if schema.key.iter().all(|&at| at < schema.shown().len()) { &schema.key } else { &[] }
}

pub fn all(catalog: &Catalog, settings: &Settings) -> Result<[(&'static str, RecordBatch); 4], ArrowError> {
    let relations = catalog.declared().map(|relation| {
        let (schema, key) = (&relation.schema, shown_key(relation).iter().map(|at| at + 1).collect_vec());
        json!([oid(relation), relation.name, relation.definition.text(), schema.shown().len(), key.len(), key])
    });
    let columns = catalog.declared().flat_map(|relation| {
        relation.schema.shown().iter().enumerate().map(move |(at, column)| {
            let (ty, in_key) = (types::of(&column.ty), shown_key(relation).iter().position(|&key| key == at));
            json!([
                oid(relation),
                relation.name,
                column.name,
                at + 1,
                ty.oid(),
                ty.name(),
                types::modifier(&column.ty),
                types::length(&ty),
                in_key.map(|at| at + 1),
                in_key.is_some() && relation.is_source(),
            ])
        })
    });
    let types = KNOWN.iter().flat_map(|(ty, array, _, length)| {
        [json!([ty.oid(), ty.name(), length, 0, array.oid()]), json!([array.oid(), array.name(), -1, ty.oid(), 0])]
    });
    let of_relations = json!({"oid": 0, "name": "", "definition": "", "width": 0, "key_width": 0, "key_numbers": [0]});
    let of_columns = json!({
        "relation": 0, "table_name": "", "name": "", "number": 0, "type_oid": 0, "type_name": "", "modifier": 0,
        "length": 0, "key_position": 0, "is_required": false,
    });
    Ok([
        ("our_relations", batch(of_relations, relations)?),
        ("our_columns", batch(of_columns, columns)?),
        ("our_types", batch(json!({"oid": 0, "name": "", "length": 0, "item": 0, "of_arrays": 0}), types)?),
        ("our_settings", batch(json!({"name": "", "setting": ""}), settings.all().map(|setting| json!(setting)))?),
    ])
}

/// `example` gives the names and types of the columns, and each row is an array.
fn batch(example: Value, rows: impl Iterator<Item = Value>) -> Result<RecordBatch, ArrowError> {
    let schema = Arc::new(infer_json_schema_from_iterator([Ok(example)].into_iter())?);
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema)).with_struct_mode(StructMode::ListOnly).build_decoder()?;
    decoder.serialize(&rows.collect_vec())?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
