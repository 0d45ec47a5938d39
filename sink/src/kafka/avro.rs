//! Keys and values in Avro, with Confluent's framing.

use std::sync::OnceLock;

use afterimage_avro::{Encoder, Registry, RegistryError, frame, unframe};
use afterimage_model::Op;
use afterimage_sql::{Settings, Topic};

use super::format::Format;
use crate::error::{Result, SinkError};
use crate::shape::{Item, Shape};

pub(super) struct Avro {
    registry: Registry,
    subject: String,
    encoder: Encoder,
    part: Part,
    /// The schema's id, once the registry has it.
    id: OnceLock<u32>,
}

enum Part {
    Key,
    /// This column's value, with no record around it.
    BareKey(usize),
    Value,
}

impl Avro {
    pub fn of_keys(topic: &Topic, shape: &Shape, settings: &Settings) -> Result<Self> {
        let (sent, name) = (&shape.sent, format!("{}_key", shape.relation.name));
        let (encoder, part) = match sent.key[..] {
            [column] if !topic.key_in_value => (Encoder::bare(&sent.columns, column), Part::BareKey(column)),
            _ => (Encoder::record(&name, &sent.columns, |at| sent.key.contains(&at)), Part::Key),
        };
        Self::new(format!("{}-key", topic.name), encoder, part, settings)
    }

    pub fn of_values(topic: &Topic, shape: &Shape, settings: &Settings) -> Result<Self> {
        let is_written = |at| topic.key_in_value || !shape.sent.key.contains(&at);
        let encoder = Encoder::record(&shape.relation.name, &shape.sent.columns, is_written);
        Self::new(format!("{}-value", topic.name), encoder, Part::Value, settings)
    }

    fn new(subject: String, encoder: Result<Encoder, String>, part: Part, settings: &Settings) -> Result<Self> {
        let (registry, encoder) = (Registry::new(settings)?, encoder.map_err(SinkError::Setup)?);
        Ok(Self { registry, subject, encoder, part, id: OnceLock::new() })
    }
}

impl Format for Avro {
    fn check(&self) -> Result<()> {
        if self.id.get().is_none() {
            self.registry.check(&self.subject, self.encoder.schema())?.map(|id| self.id.set(id));
        }
        Ok(())
    }

    fn prepare(&self) -> Result<()> {
        if self.id.get().is_none() {
            _ = self.id.set(self.registry.register(&self.subject, self.encoder.schema())?);
        }
        Ok(())
    }

    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        match self.part {
            Part::Value if item.op == Op::Delete => return Ok(None),
            Part::BareKey(column) if item.row.cell(column).is_none() => return Ok(None),
            _ => {}
        }
        let mut message = frame(*self.id.get().ok_or("its schema is not registered")?);
        self.encoder.write(&item.row, &mut message);
        Ok(Some(message))
    }

    /// A row that was written under an older schema differs, and so is sent again by a repair.
    fn digest(&self, value: &[u8]) -> u64 {
        unframe(value).map_or(0, |(id, bytes)| xxhash_rust::xxh3::xxh3_64_with_seed(bytes, id.into()))
    }
}

impl From<RegistryError> for SinkError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Unreachable(_) => Self::Unreachable(error.to_string()),
            RegistryError::Refused(reason) | RegistryError::Unusable(reason) => Self::Setup(reason),
        }
    }
}
