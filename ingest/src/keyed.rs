//! `KEY_FORMAT`: spells each message's key as JSON, which is how every value format reads it.

use std::sync::Arc;

use afterimage_avro::Reader;
use afterimage_model::{ChangeId, Column, Key, Probe, RowBuilder, Schema, Type, cell, text};
use afterimage_sql::{KeyFormat, SourceSpec};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::avro::{BySchema, Catalog, Writer, write_json};
use crate::decoder::{Decoder, Event, Message};
use crate::{csv, primitive};

pub(crate) struct Keyed {
    values: Box<dyn Decoder>,
    keys: KeyReader,
}

#[derive(Clone)]
pub(crate) struct KeyReader {
    format: KeyFormat,
    delimiter: u8,
    schema: Arc<Schema>,
    avro: Option<BySchema<Arc<Writer>>>,
    cells: RowBuilder,
    json: Vec<u8>,
}

impl KeyReader {
    /// `None` where keys are JSON already.
    pub fn new(schema: &Arc<Schema>, spec: &SourceSpec, avro: Option<&Arc<Catalog>>) -> Option<Self> {
        (spec.spelling.key_format != KeyFormat::Json).then(|| Self {
            format: spec.spelling.key_format,
            delimiter: spec.spelling.key_delimiter.unwrap_or(b','),
            schema: Arc::clone(schema),
            avro: avro.and_then(|catalog| Some(BySchema::new(catalog, catalog.keys.as_ref()?))),
            cells: RowBuilder::default(),
            json: Vec::new(),
        })
    }

    pub fn before(self, values: Box<dyn Decoder>) -> Box<dyn Decoder> {
        Box::new(Keyed { values, keys: self })
    }

    pub fn read<'a>(&'a mut self, key: Option<&'a [u8]>) -> Result<Option<&'a [u8]>, String> {
        let Some(key) = key.filter(|_| !self.schema.key.is_empty()) else { return Ok(None) };
        self.cells.clear();
        self.json.clear();
        if let Some(schemas) = &mut self.avro {
            let (writer, value) = schemas.open(key, Ok)?;
            let mut reader = Reader::new(value);
            write_json(&mut self.json, &mut reader, writer, writer.schema.root, 0)?;
            reader.expect_end()?;
            return Ok(Some(&self.json));
        }
        match (self.format, &self.schema.key[..]) {
            (KeyFormat::None | KeyFormat::Json | KeyFormat::Avro, _) => return Ok(None),
            (KeyFormat::Delimited, _) => csv::read_key(key, self.delimiter, &self.schema, &mut self.cells)?,
            (KeyFormat::Kafka, &[at]) => match &self.schema.columns[at].ty {
                Type::String if key.starts_with(&[0]) => return Err("it is no text; is it Avro?".into()),
                Type::BigInt | Type::Double | Type::Timestamp { .. } if key.iter().all(u8::is_ascii_digit) => {
                    return Err("it is a number in digits, not in binary; is it JSON?".into());
                }
                ty => primitive::read(key, ty, &mut self.cells)?,
            },
            (KeyFormat::Kafka, _) => return Err("the KAFKA format holds only one column".into()),
        }
        let cells = self.schema.key_columns().zip(cell::sequence(self.cells.as_bytes()));
        text::write_list(&mut self.json, *b"{}", cells, |out, (Column { name, ty, .. }, cell)| {
            text::write_json_string(out, name);
            out.push(b':');
            match (cell, ty) {
                (Some(bytes), Type::Bytes) => text::write_json_string(out, &BASE64_STANDARD.encode(bytes)),
                (Some(bytes), Type::Json) => out.extend_from_slice(bytes),
                _ => text::write_json(out, cell, ty),
            }
        });
        Ok(Some(&self.json))
    }
}

impl Decoder for Keyed {
    /// A key that cannot be read matters only where the value does not name the row.
    fn decode(
        &mut self,
        message: Message<'_>,
        held: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String> {
        match self.keys.read(message.key) {
            Ok(key) => self.values.decode(Message { key, ..message }, held, emit),
            Err(reason) => {
                let of_key = format!("the message's key does not fit KEY_FORMAT: {reason}");
                message.value.ok_or_else(|| of_key.clone())?;
                let keyless = Message { key: None, ..message };
                self.values.decode(keyless, held, emit).map_err(|of_value| format!("{of_value} ({of_key})"))
            }
        }
    }

    fn key(&mut self, message: Message<'_>) -> Option<Key> {
        self.values.key(Message { key: self.keys.read(message.key).unwrap_or_default(), ..message })
    }

    fn change_id(&mut self, message: Message<'_>) -> Option<ChangeId> {
        self.values.change_id(message)
    }
}
