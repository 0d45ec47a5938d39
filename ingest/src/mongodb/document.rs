//! A document as a whole row: its key, its hash and, only where that is not held, its cells.
//!
//! The hash covers the raw bytes of the fields that a column takes, unless that is ignored.

use std::ops::Range;

use afterimage_model::{Column, ColumnSet, Edit, Key, Probe, RowBuilder, cell, key};
use hashbrown::HashMap;

use super::bson::Value;
use super::cells::{read_cell, read_key_cell};
use crate::json::{Json, rest_cell};
use crate::patch::Table;

/// Documents may use data as names, without end.
const MAX_KNOWN_NAMES: usize = 16_384;

/// Each thread has its own.
#[derive(Clone)]
pub(super) struct DocumentReader {
    pub table: Table,
    ignored: ColumnSet,
    /// Covers all settings that decide which row the bytes mean.
    salt: u64,
    /// The first stands for the start of a document.
    names: Vec<Name>,
    name_ids: HashMap<Vec<u8>, usize>,
    /// The type and the place of each column's value in the current document.
    values: Vec<Option<(u8, Range<usize>)>>,
    hashed: Vec<u8>,
    row: RowBuilder,
}

#[derive(Clone, Default)]
struct Name {
    bytes: Vec<u8>,
    column: Option<usize>,
    exact: bool,
    is_hashed: bool,
    /// The name that followed it last time.
    next: usize,
}

impl DocumentReader {
    pub fn new(table: Table, ignored: ColumnSet) -> Self {
        let Table { schema, rest, .. } = &table;
        Self {
            salt: xxhash_rust::xxh3::xxh3_64(format!("{schema:?} {rest:?} {ignored:?} BSON").as_bytes()),
            values: vec![None; schema.columns.len()],
            table,
            ignored,
            names: vec![Name::default()],
            name_ids: HashMap::new(),
            hashed: Vec::new(),
            row: RowBuilder::default(),
        }
    }

    /// The key in a document, or in an event's `documentKey`.
    pub fn key(&mut self, document: Value<'_>) -> Result<Key, String> {
        let (column, mut key) = (&self.table.schema.columns[self.table.schema.key[0]], Key::new());
        self.row.clear();
        read_key_cell(document.get("_id").unwrap_or(Value::NULL), column, &mut self.row)?;
        key::push(&mut key, cell::sequence(self.row.as_bytes()).next().flatten(), &column.ty);
        Ok(key)
    }

    /// Without `held`, the image has its row.
    pub fn image(
        &mut self,
        document: Value<'_>,
        key: &Key,
        created: bool,
        held: Option<&dyn Probe>,
    ) -> Result<Edit, String> {
        let hash = Some(self.walk(document)?);
        if held.is_some_and(|held| held.holds(key, hash)) {
            return Ok(Edit::Image { hash, row: None, created });
        }
        self.row.clear();
        for (at, (column, found)) in self.table.schema.columns.iter().zip(&self.values).enumerate() {
            match found.clone() {
                Some((kind, span)) => {
                    if read_cell(Value { kind, bytes: &document.bytes[span] }, column, &mut self.row)? {
                        self.table.spellings.note_mixed(at);
                    }
                }
                None if self.table.rest == Some(at) => self.row.cell(self.rest_of(document)?.as_deref()),
                None => self.row.null(),
            }
        }
        Ok(Edit::Image { hash, row: Some(self.row.finish()), created })
    }

    fn rest_of(&self, document: Value<'_>) -> Result<Option<Vec<u8>>, String> {
        let is_left = |name: &[u8]| self.name_ids.get(name).is_none_or(|&id| self.names[id].column.is_none());
        let fields = document.fields().filter(|(name, _)| is_left(name)).map(|(name, value)| {
            let name = std::str::from_utf8(name).map_err(|_| "a field's name is not UTF-8")?;
            Ok((name.to_owned(), Json::parse(&value.to_json()?, true)?))
        });
        fields.collect::<Result<_, String>>().map(rest_cell)
    }

    /// Finds each column's value, and gives the hash.
    fn walk(&mut self, document: Value<'_>) -> Result<u128, String> {
        if self.names.len() > MAX_KNOWN_NAMES {
            (self.names, self.name_ids) = (vec![Name::default()], HashMap::new());
        }
        self.values.fill(None);
        self.hashed.clear();
        let (mut fields, mut previous) = (document.fields(), 0);
        let mut end = document.bytes.len() - fields.rest().len();
        let mut unhashed = end;
        loop {
            let expected = self.names[previous].next;
            let (id, value) = match (expected > 0).then(|| fields.next_named(&self.names[expected].bytes)).flatten() {
                Some(value) => (expected, value),
                None => match fields.next() {
                    Some((name, value)) => (self.name_id(name), value),
                    None => break,
                },
            };
            self.names[previous].next = id;
            previous = id;
            let (name, start) = (&self.names[id], end);
            end = document.bytes.len() - fields.rest().len();
            if !name.is_hashed {
                self.hashed.extend_from_slice(&document.bytes[unhashed..start]);
                unhashed = end;
            }
            if let Some(at) = name.column.filter(|&at| name.exact || self.values[at].is_none()) {
                self.values[at] = Some((value.kind, end - value.bytes.len()..end));
            }
        }
        fields.finish()?;
        self.hashed.extend_from_slice(&document.bytes[unhashed..end]);
        self.hashed.extend_from_slice(&self.salt.to_le_bytes());
        Ok(xxhash_rust::xxh3::xxh3_128(&self.hashed))
    }

    #[cold]
    fn name_id(&mut self, bytes: &[u8]) -> usize {
        *self.name_ids.entry_ref(bytes).or_insert_with(|| {
            let (columns, rest) = (&self.table.schema.columns, self.table.rest);
            let column = Column::find(columns, &String::from_utf8_lossy(bytes)).filter(|&at| rest != Some(at));
            column.inspect(|&at| self.table.spellings.note(at, bytes));
            self.names.push(Name {
                bytes: bytes.to_vec(),
                column,
                exact: column.is_some_and(|at| columns[at].name.as_bytes() == bytes),
                is_hashed: column.or(rest).is_some_and(|at| !self.ignored.contains(at)),
                next: 0,
            });
            self.names.len() - 1
        })
    }
}
