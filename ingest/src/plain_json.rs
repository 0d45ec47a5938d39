//! `VALUE_FORMAT = 'JSON'`: each message is its key's whole row.

use std::sync::Arc;

use afterimage_model::time::MILLISECOND;
use afterimage_model::{ColumnSet, Edit, Key, Micros, Probe, Record, Row, RowBuilder, Schema, TimePattern, cell, key};
use afterimage_sql::{DecimalHandling, SourceSpec};

use crate::IngestError;
use crate::decoder::{Decoder, Event, Message, Provenance};
use crate::json::{
    Cursor, Dialect, Hint, ImageReader, Malformed, SchemaCache, Style, integer, key_of_message, read_column,
};
use crate::time_column::{time_column, time_in_cell};

/// What Debezium's `ExtractNewRecordState` adds to a row in place of the envelope.
pub(crate) const DELETED: &str = "__deleted";
pub(crate) const SOURCE_TIME: &str = "__source_ts_ms";

#[derive(Clone)]
pub(crate) struct PlainJson {
    image: ImageReader,
    schemas: SchemaCache,
    /// For messages with no schema.
    hints: Hint,
    decimals: Option<DecimalHandling>,
    time_column: Option<(usize, Option<TimePattern>)>,
    /// The places of [`DELETED`] and [`SOURCE_TIME`] among the members that `image` finds.
    deleted: usize,
    source_time: usize,
    /// The table has no column that could be mistaken for Kafka Connect's wrapper.
    may_be_wrapped: bool,
}

impl PlainJson {
    pub fn new(schema: Arc<Schema>, spec: &SourceSpec) -> Result<Self, IngestError> {
        let width = schema.columns.len();
        let time_column = time_column(spec)?;
        let mut hints = vec![Hint::None; width];
        if let Some((column, Some(pattern))) = &time_column {
            hints[*column] = Hint::Pattern(pattern.clone());
        }
        let (deleted, source_time) =
            (schema.find(DELETED).unwrap_or(width), schema.find(SOURCE_TIME).unwrap_or(width + 1));
        let always: ColumnSet =
            [deleted, source_time].into_iter().chain(time_column.as_ref().map(|time| time.0)).collect();
        let ignored = spec.ignored.iter().chain([width + 1]).collect();
        Ok(Self {
            may_be_wrapped: schema.find("payload").is_none(),
            image: ImageReader::new(
                schema,
                &[DELETED, SOURCE_TIME],
                ignored,
                always,
                &format!("{:?} {hints:?}", spec.decimals),
            )
            .with_rest(spec.rest),
            schemas: SchemaCache::default(),
            hints: Hint::Fields(hints),
            decimals: spec.decimals,
            time_column,
            deleted,
            source_time,
        })
    }

    /// The row inside `{"schema": ..., "payload": ...}`, if that is what the value is.
    fn unwrap<'a>(&mut self, value: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let mut cursor = Cursor::new(value);
        if !self.may_be_wrapped || !cursor.take(b'{') || cursor.name()? != b"schema" {
            return Err(Malformed);
        }
        self.schemas.read(&mut cursor, &self.image.schema.columns, |schema| schema)?;
        cursor.expect(b',')?;
        let (name, payload) = (cursor.name()?, cursor.value()?);
        cursor.expect(b'}')?;
        cursor.expect_end()?;
        if name == b"payload" { Ok(payload) } else { Err(Malformed) }
    }

    /// A row that Debezium has flattened spells decimals in Debezium's way.
    fn style(&self, object: &[u8]) -> Style {
        let is_flattened =
            || [self.deleted, self.source_time].iter().any(|&at| self.image.member(object, at).is_some());
        let base64_decimals = self.decimals.map_or_else(is_flattened, |decimals| decimals == DecimalHandling::Precise);
        Style { dialect: Dialect::Plain, base64_decimals }
    }

    /// The key columns, where the object does not have them all.
    fn outside_key(&self, object: &[u8], message: Message<'_>) -> Result<Option<Row>, String> {
        let schema = &self.image.schema;
        let is_outside = message.key.is_some() && schema.key.iter().any(|&at| self.image.member(object, at).is_none());
        is_outside.then(|| key_of_message(message.key, schema, self.style(object))).transpose()
    }

    fn time(&self, object: &[u8], hints: &Hint) -> Result<Option<Micros>, String> {
        let Some((at, pattern)) = &self.time_column else {
            let millis = self.image.member(object, self.source_time).and_then(integer::<Micros>);
            return Ok(millis.filter(|&millis| millis != 0).map(|millis| millis.saturating_mul(MILLISECOND)));
        };
        let Some(raw) = self.image.member(object, *at) else { return Ok(None) };
        let (column, mut row) = (&self.image.schema.columns[*at], RowBuilder::default());
        read_column(raw, column, hints.field(*at), self.style(object), &mut row)?;
        let bytes = cell::sequence(row.as_bytes()).next().flatten().unwrap_or_default();
        time_in_cell(bytes, column, pattern.as_ref()).map(Some)
    }

    fn read(&mut self, message: Message<'_>, held: Option<&dyn Probe>) -> Result<Option<(Key, Micros, Edit)>, String> {
        let value = message.value.unwrap_or(b"null").trim_ascii();
        let (object, has_schema) = self.unwrap(value).map_or((value, false), |payload| (payload, true));
        if object == b"null" {
            // A dump of values alone prints a tombstone as null.
            let Some(raw) = message.key else { return Ok(None) };
            let style = Style { dialect: Dialect::Plain, base64_decimals: false };
            let key = key::of_row(&key_of_message(Some(raw), &self.image.schema, style)?, &self.image.schema);
            return Ok(Some((key, message.time, Edit::Tombstone)));
        }
        let hints = if has_schema { self.schemas.hints(true) } else { (&self.hints, 0) };
        let guessed_style =
            Style { dialect: Dialect::Plain, base64_decimals: self.decimals == Some(DecimalHandling::Precise) };
        let (key, edit) = match held.and_then(|held| self.image.read_held(object, hints, guessed_style, held)) {
            Some(image) => image.into_edit(false),
            None => {
                self.image.walk(object)?;
                let (style, outside) = (self.style(object), self.outside_key(object, message)?);
                let names_row = !self.image.schema.key.is_empty();
                if names_row && matches!(self.image.member(object, self.deleted), Some(b"true" | b"\"true\"")) {
                    let key = outside.map(|cells| key::of_row(&cells, &self.image.schema));
                    (key.map_or_else(|| self.image.key(object, hints.0, style), Ok)?, Edit::Delete)
                } else {
                    self.image.read_walked(object, hints, style, outside.as_ref(), held)?.into_edit(false)
                }
            }
        };
        Ok(Some((key, self.time(object, hints.0)?.unwrap_or(message.time), edit)))
    }
}

impl Decoder for PlainJson {
    fn decode(
        &mut self,
        message: Message<'_>,
        held: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String> {
        if let Some((key, time, edit)) = self.read(message, held)? {
            let record = Record { key, time, position: None, partition: None, snapshot: false, edit };
            emit(Event::Change { record, provenance: Provenance::default() });
        }
        Ok(())
    }

    fn key(&mut self, message: Message<'_>) -> Option<Key> {
        let value = message.value?.trim_ascii();
        let (object, has_schema) = self.unwrap(value).map_or((value, false), |payload| (payload, true));
        self.image.walk(object).ok()?;
        match self.outside_key(object, message).ok()? {
            Some(cells) => Some(key::of_row(&cells, &self.image.schema)),
            None => self.image.key(object, self.schemas.hints(has_schema).0, self.style(object)).ok(),
        }
    }
}
