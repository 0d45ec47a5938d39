//! Which field each column has, and the update or delete for one row.

use std::sync::Arc;

use afterimage_model::{Op, Row};
use itertools::Itertools;
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Bson, Document, RawDocumentBuf, doc};

use super::value::{canonical, to_bson};
use crate::error::{Result, SinkError};
use crate::shape::{Item, Shape};
use crate::target::Id;

const ID: &str = "_id";

pub(super) struct Layout {
    shape: Arc<Shape>,
    /// One for each column.
    fields: Vec<String>,
    /// The fields that find a row's document.
    filter: Vec<String>,
}

pub(super) struct Statement {
    pub is_delete: bool,
    pub body: RawDocumentBuf,
}

impl Layout {
    pub fn new(shape: &Arc<Shape>, key_is_given: bool) -> Result<Self> {
        let sent = &shape.sent;
        if let Some(column) = sent.columns.iter().find(|it| it.name.starts_with('$') || it.name.contains(['.', '\0'])) {
            return Err(SinkError::Setup(format!("MongoDB would read the name {} as a path; rename it", column.name)));
        }
        let is_by_id = shape.is_append_only() || (sent.key.len() == 1 && !key_is_given);
        // An `_id` that is no part of the filter could change, or clash with another row's.
        let field =
            |(at, name): (usize, &String)| match name == ID && (shape.is_append_only() || !sent.key.contains(&at)) {
                true => shape.free_name(name),
                false => name.clone(),
            };
        let fields = sent.columns.iter().map(|column| &column.name).enumerate().map(field).collect_vec();
        let filter =
            if is_by_id { vec![ID.to_owned()] } else { sent.key.iter().map(|&at| fields[at].clone()).collect() };
        Ok(Self { shape: Arc::clone(shape), fields, filter })
    }

    /// The index that the filter needs.
    pub fn index(&self) -> Option<Document> {
        let key: Document = self.filter.iter().map(|field| (field.clone(), Bson::Int32(1))).collect();
        (!key.contains_key(ID)).then_some(key)
    }

    pub fn projection(&self) -> Document {
        self.fields.iter().map(|field| (field.clone(), Bson::Int32(1))).collect()
    }

    fn key(&self, item: &Item) -> Result<Vec<Bson>, String> {
        if self.shape.is_append_only() {
            return Ok(vec![Bson::String(item.origin.id())]);
        }
        self.shape.key_cells(&item.row).map(|(column, cell)| to_bson(cell, &column.ty)).collect()
    }

    /// Each value stands under an operator, so that none can be taken for one.
    fn query<'a>(fields: impl IntoIterator<Item = &'a String>, key: &[Bson]) -> Document {
        let condition = |field: &str, value: &Bson| match as_object_id(field, value) {
            Some(id) => doc! {"$in": [value.clone(), id]},
            None => doc! {"$eq": value.clone()},
        };
        fields.into_iter().zip(key).map(|(field, value)| (field.clone(), condition(field, value).into())).collect()
    }

    pub fn statement(&self, item: &Item) -> Result<Statement, String> {
        let key = self.key(item)?;
        if item.op == Op::Delete {
            return Statement::delete(Self::query(&self.filter, &key));
        }
        // The other columns are there for the case that the document is not.
        let (mut set, mut unset) = (Document::new(), Document::new());
        let mut on_insert: Document = self.filter.iter().cloned().zip(key.iter().cloned()).collect();
        let columns = self.shape.sent.columns.iter().zip(&self.fields).zip(item.row.cells()).enumerate();
        for (at, ((column, field), cell)) in columns.filter(|(_, ((_, field), _))| !self.filter.contains(field)) {
            let value = to_bson(cell, &column.ty).map_err(|reason| format!("{}: {reason}", column.name))?;
            match (cell, item.changed.contains(at) && !self.shape.is_append_only()) {
                (Some(_), true) => set.insert(field, value),
                (Some(_), false) => on_insert.insert(field, value),
                (None, true) => unset.insert(field, ""),
                (None, false) => None,
            };
        }
        let parts = [("$set", set), ("$unset", unset), ("$setOnInsert", on_insert)].into_iter();
        let update: Document =
            parts.filter(|(_, part)| !part.is_empty()).map(|(name, it)| (name.into(), it.into())).collect();
        Statement::new(false, &doc! {"q": Self::query(&self.filter, &key), "u": update, "upsert": true})
    }

    pub fn removal(&self, id: &Id) -> Result<Statement, String> {
        let key = Document::from_reader(&id[..]).map_err(|error| error.to_string())?;
        Statement::delete(Self::query(&self.filter, &key.values().cloned().collect_vec()))
    }

    /// Finds a row's documents by the table's own key. `None` if that cannot be spelled in BSON, so none was written.
    pub fn query_by_own_key(&self, row: &Row) -> Option<Document> {
        let own_key = self.shape.own_key();
        let key = own_key.iter().map(|&at| to_bson(row.cell(at), &self.shape.sent.columns[at].ty).ok());
        Some(Self::query(own_key.iter().map(|&at| &self.fields[at]), &key.collect::<Option<Vec<_>>>()?))
    }

    /// `None` for a document that lacks a field of the filter, which is none of ours.
    pub fn identify(&self, document: &Document) -> Option<(Id, u64)> {
        let pick = |fields: &[String], keeps_nulls| {
            let members = fields.iter().filter_map(|field| match document.get(field)? {
                Bson::ObjectId(id) if field == ID => Some((field.clone(), id.to_hex().into())),
                value => Some((field.clone(), value.clone())),
            });
            canonical(Bson::Document(members.collect()), keeps_nulls).as_document()?.to_vec().ok()
        };
        let has_key = self.filter.iter().all(|field| document.contains_key(field));
        let digest = xxhash_rust::xxh3::xxh3_64(&pick(&self.fields, false).unwrap_or_default());
        Some((pick(&self.filter, true).filter(|_| has_key)?, digest))
    }

    pub fn identify_item(&self, item: &Item) -> (Id, u64) {
        let cells = self.shape.sent.columns.iter().zip(item.row.cells());
        let values = cells.map(|(column, cell)| to_bson(cell, &column.ty).unwrap_or(Bson::Undefined));
        let key = self.filter.iter().cloned().zip(self.key(item).unwrap_or_default());
        self.identify(&self.fields.iter().cloned().zip(values).chain(key).collect()).unwrap_or_default()
    }
}

impl Statement {
    fn delete(query: Document) -> Result<Self, String> {
        Self::new(true, &doc! {"q": query, "limit": 0})
    }

    fn new(is_delete: bool, body: &Document) -> Result<Self, String> {
        Ok(Self { is_delete, body: RawDocumentBuf::try_from(body).map_err(|error| error.to_string())? })
    }
}

/// An ObjectId reads as its hex string, so such a string may stand for either.
fn as_object_id(field: &str, value: &Bson) -> Option<ObjectId> {
    let text = value.as_str().filter(|_| field == ID)?;
    ObjectId::parse_str(text).ok().filter(|id| id.to_hex() == text)
}
