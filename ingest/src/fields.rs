//! Rows of the formats whose fields go by place: their key, their hash and, only where that is not held, their cells.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::{Edit, Key, Micros, Probe, Record, Row, RowBuilder, Schema, TimePattern, cell, key};
use afterimage_sql::SourceSpec;

use crate::IngestError;
use crate::decoder::{Decoder, Event, Message, Provenance};
use crate::json::{PLAIN, key_of_message};
use crate::time_column::{time_column, time_in_cell};

/// One format's view of a value. The methods after [`Fields::split`] are given the value that it was.
pub(crate) trait Fields: Send {
    /// Finds the fields. `message_key` is for formats that describe their value there.
    fn split(&mut self, value: &[u8], message_key: Option<&[u8]>) -> Result<(), String>;

    /// Whether the key's fields can be trusted although [`Fields::split`] has failed.
    fn key_is_intact(&self) -> bool {
        false
    }

    /// Whether the value has a field for the column, null or not.
    fn has(&self, column: usize) -> bool;

    /// Appends the column's cell, or says why the field does not fit it.
    fn cell(&self, value: &[u8], column: usize, out: &mut RowBuilder) -> Result<(), String>;

    /// What the hash leaves out, in order, and a salt for all else that decides which row the bytes mean.
    fn holes(&self) -> (impl Iterator<Item = Range<usize>>, u64);

    /// What a row that Debezium has flattened says in place of the envelope: that it is deleted, and when.
    fn flattened(&self, _value: &[u8]) -> (bool, Option<Micros>) {
        (false, None)
    }
}

#[derive(Clone)]
pub(crate) struct RowReader<F> {
    pub fields: F,
    pub schema: Arc<Schema>,
    salt: u64,
    hashed: Vec<u8>,
    row: RowBuilder,
}

impl<F: Fields> RowReader<F> {
    pub fn new(fields: F, schema: Arc<Schema>, spec: &SourceSpec) -> Self {
        let SourceSpec { format, spelling, ignored, rest, time_column, .. } = spec;
        let settings = format!("{schema:?} {format:?} {spelling:?} {ignored:?} {rest:?} {time_column:?}");
        let salt = xxhash_rust::xxh3::xxh3_64(settings.as_bytes());
        Self { fields, schema, salt, hashed: Vec::new(), row: RowBuilder::default() }
    }

    /// The key of the value that has been split. Its columns come from `outside`, if that is given.
    pub fn key(&mut self, value: &[u8], outside: Option<&Row>) -> Result<Key, String> {
        if let Some(cells) = outside {
            return Ok(key::of_row(cells, &self.schema));
        }
        let mut key = Key::new();
        for &at in &self.schema.key {
            let column = &self.schema.columns[at];
            self.row.clear();
            self.fields.cell(value, at, &mut self.row).map_err(|reason| format!("{}: {reason}", column.name))?;
            let cell = cell::sequence(self.row.as_bytes()).next().flatten();
            let cell = cell.ok_or_else(|| format!("the key column {} is missing or NULL", column.name))?;
            key::push(&mut key, Some(cell), &column.ty);
        }
        Ok(key)
    }

    pub fn image(
        &mut self,
        value: &[u8],
        outside: Option<&Row>,
        held: Option<&dyn Probe>,
        created: bool,
    ) -> Result<(Key, Edit), String> {
        let (key, hash) = (self.key(value, outside)?, Some(self.hash(value)));
        if held.is_some_and(|held| held.holds(&key, hash)) {
            return Ok((key, Edit::Image { hash, row: None, created }));
        }
        self.row.clear();
        for (at, column) in self.schema.columns.iter().enumerate() {
            match outside.filter(|_| self.schema.key.contains(&at)) {
                Some(cells) => self.row.cell(cells.cell(at)),
                None => self.fields.cell(value, at, &mut self.row).map_err(|why| format!("{}: {why}", column.name))?,
            }
        }
        Ok((key, Edit::Image { hash, row: Some(self.row.finish()), created }))
    }

    /// A hole needs no mark: what stays of a value that could be split still tells where each field ends.
    fn hash(&mut self, value: &[u8]) -> u128 {
        let (holes, salt) = self.fields.holes();
        self.hashed.clear();
        let mut from = 0;
        for hole in holes {
            self.hashed.extend_from_slice(&value[from..hole.start]);
            from = hole.end;
        }
        self.hashed.extend_from_slice(&value[from..]);
        self.hashed.extend_from_slice([self.salt, salt].map(u64::to_le_bytes).as_flattened());
        xxhash_rust::xxh3::xxh3_128(&self.hashed)
    }
}

/// Each message is its key's whole row.
#[derive(Clone)]
pub(crate) struct Upserts<F> {
    rows: RowReader<F>,
    time_column: Option<(usize, Option<TimePattern>)>,
}

impl<F: Fields> Upserts<F> {
    pub fn new(fields: F, schema: Arc<Schema>, spec: &SourceSpec) -> Result<Self, IngestError> {
        Ok(Self { rows: RowReader::new(fields, schema, spec), time_column: time_column(spec)? })
    }

    /// The key columns, where the value does not have them all.
    fn outside_key(&self, message: Message<'_>) -> Result<Option<Row>, String> {
        let schema = &self.rows.schema;
        let is_outside = !schema.key.iter().all(|&at| self.rows.fields.has(at));
        is_outside.then(|| key_of_message(message.key, schema, PLAIN)).transpose()
    }

    fn time(&mut self, value: &[u8]) -> Result<Option<Micros>, String> {
        let Some((at, pattern)) = &self.time_column else { return Ok(None) };
        let (column, row) = (&self.rows.schema.columns[*at], &mut self.rows.row);
        row.clear();
        self.rows.fields.cell(value, *at, row).map_err(|reason| format!("{}: {reason}", column.name))?;
        let cell = cell::sequence(row.as_bytes()).next().flatten();
        cell.map(|bytes| time_in_cell(bytes, column, pattern.as_ref())).transpose()
    }

    fn read(&mut self, message: Message<'_>, held: Option<&dyn Probe>) -> Result<(Key, Option<Micros>, Edit), String> {
        let Some(value) = message.value else {
            let key = key::of_row(&key_of_message(message.key, &self.rows.schema, PLAIN)?, &self.rows.schema);
            return Ok((key, None, Edit::Tombstone));
        };
        self.rows.fields.split(value, message.key)?;
        let (outside, (is_deleted, source_time)) = (self.outside_key(message)?, self.rows.fields.flattened(value));
        let (key, edit) = match is_deleted && !self.rows.schema.key.is_empty() {
            true => (self.rows.key(value, outside.as_ref())?, Edit::Delete),
            false => self.rows.image(value, outside.as_ref(), held, false)?,
        };
        Ok((key, self.time(value)?.or(source_time), edit))
    }
}

impl<F: Fields> Decoder for Upserts<F> {
    fn decode(
        &mut self,
        message: Message<'_>,
        held: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String> {
        let (key, time, edit) = self.read(message, held)?;
        let time = time.unwrap_or(message.time);
        let record = Record { key, time, position: None, partition: None, snapshot: false, edit };
        emit(Event::Change { record, provenance: Provenance::default() });
        Ok(())
    }

    fn key(&mut self, message: Message<'_>) -> Option<Key> {
        let value = message.value?;
        if self.rows.fields.split(value, message.key).is_err() && !self.rows.fields.key_is_intact() {
            return None;
        }
        let outside = self.outside_key(message).ok()?;
        self.rows.key(value, outside.as_ref()).ok()
    }
}
