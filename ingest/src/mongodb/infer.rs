//! A collection's columns, from a sample of its documents.

use afterimage_model::{Column, Schema, Type, find_name};
use afterimage_sql::{MongoCollection, Settings};

use super::bson::{Value, kind};
use super::fault::Fault;
use super::server::{Server, documents};
use crate::IngestError;
use crate::runtime::block_on;

/// From each end of the `_id` index, which with ObjectIds gives the oldest and the newest documents.
const DOCUMENTS: u32 = 1_000;
/// More names than this are data, not columns.
const MAX_COLUMNS: usize = 1_000;
const DECIMAL: Type = Type::Decimal { precision: 38, scale: 10 };
const UUID_SUBTYPE: u8 = 4;

/// The top-level fields in the order in which they were met, each with the type of its values so far.
#[derive(Default)]
pub(super) struct Shape(Vec<(String, Option<Type>)>);

pub(crate) fn infer(collection: &MongoCollection, settings: &Settings) -> Result<Schema, IngestError> {
    let sample = async {
        let (server, mut shape) = (Server::connect(settings, collection).await?, Shape::default());
        for direction in [1, -1] {
            let mut cursor = server.ends(direction, DOCUMENTS).await?;
            while let Some(reply) = server.next(&mut cursor).await? {
                documents(reply.as_raw_document()).try_for_each(|document| shape.add(document))?;
            }
        }
        shape.into_schema()
    };
    block_on(sample)?.map_err(Fault::into_error)
}

impl Shape {
    pub fn add(&mut self, document: Value<'_>) -> Result<(), Fault> {
        for (name, value) in document.fields().filter(|(name, _)| !name.is_empty()) {
            let name = String::from_utf8_lossy(name);
            match find_name(self.0.iter().map(|(known, _)| known.as_str()), &name) {
                Some(at) => self.0[at].1 = widest(self.0[at].1.take(), type_of(value)),
                None if self.0.len() < MAX_COLUMNS => self.0.push((name.into_owned(), type_of(value))),
                None => return Err(Fault::setup(format!("it has over {MAX_COLUMNS} fields; write a column list"))),
            }
        }
        Ok(())
    }

    pub fn into_schema(self) -> Result<Schema, Fault> {
        let key = self.0.iter().position(|(name, _)| name == "_id");
        let key = key.ok_or_else(|| Fault::setup("the collection has no document to sample; write a column list"))?;
        let columns = self.0.into_iter().map(|(name, ty)| Column::new(name, ty.unwrap_or(Type::Json)));
        Ok(Schema { columns: columns.collect(), key: vec![key] })
    }
}

/// `None` where the value does not tell. A document is `JSON`, since a struct would lose the fields not sampled.
fn type_of(value: Value<'_>) -> Option<Type> {
    Some(match value.kind {
        kind::NULL | kind::UNDEFINED => return None,
        kind::STRING | kind::OBJECT_ID => Type::String,
        kind::INT | kind::LONG => Type::BigInt,
        kind::DOUBLE => Type::Double,
        kind::DECIMAL if value.decimal().and_then(|number| number.scaled(10)).is_some() => DECIMAL,
        kind::BOOLEAN => Type::Boolean,
        kind::DATE => Type::Timestamp { digits: 3 },
        kind::BINARY if value.binary().is_some_and(|(subtype, _)| subtype == UUID_SUBTYPE) => Type::String,
        kind::BINARY => Type::Bytes,
        kind::ARRAY if value.items().any(|item| matches!(item.kind, kind::ARRAY | kind::DOCUMENT)) => Type::Json,
        kind::ARRAY => match value.items().map(type_of).fold(None, widest)? {
            Type::Json => Type::Json,
            item => Type::Array(Box::new(item)),
        },
        _ => Type::Json,
    })
}

fn widest(one: Option<Type>, other: Option<Type>) -> Option<Type> {
    Some(match (one, other) {
        (None, other) | (other, None) => return other,
        (Some(one), Some(other)) if one == other => one,
        (Some(Type::BigInt), Some(wider @ (Type::Double | DECIMAL)))
        | (Some(wider @ (Type::Double | DECIMAL)), Some(Type::BigInt)) => wider,
        (Some(Type::Array(one)), Some(Type::Array(other))) => match widest(Some(*one), Some(*other))? {
            Type::Json => Type::Json,
            item => Type::Array(Box::new(item)),
        },
        _ => Type::Json,
    })
}
