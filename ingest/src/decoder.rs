//! From one message to what it means for a table.

use std::sync::Arc;

use afterimage_model::{ChangeId, Key, Micros, Position, Probe, Record, Schema};
use afterimage_sql::{SourceSpec, ValueFormat};

use crate::IngestError;
use crate::avro::{AvroRows, Catalog, RowPlan};
use crate::csv::Csv;
use crate::debezium::{DebeziumAvro, DebeziumJson};
use crate::fields::Upserts;
use crate::keyed::KeyReader;
use crate::patch::Spellings;
use crate::plain_json::PlainJson;
use crate::primitive::Primitive;

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    /// The message's timestamp, or else the time of reading.
    pub time: Micros,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
}

pub(crate) enum Event {
    Change { record: Record, provenance: Provenance },
    Truncate { time: Micros, position: Option<Position> },
}

/// What an envelope says about where its record comes from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Provenance {
    /// A hash of the connector's, database's and table's names; 0 with no envelope.
    pub origin: u64,
    pub opens_snapshot: bool,
    pub closes_snapshot: bool,
}

/// Each thread has its own, so it may keep buffers and what it has learned of the messages' shape.
pub(crate) trait Decoder: Send {
    /// Emits the message's events in order, or gives the reason to set it aside and emits nothing.
    /// Without `held`, every image has its row.
    fn decode(
        &mut self,
        message: Message<'_>,
        held: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String>;

    /// The key of the row that a message is for, where that much of it can be read.
    fn key(&mut self, message: Message<'_>) -> Option<Key>;

    /// What tells a redelivery of a message that cannot be decoded.
    fn change_id(&mut self, _message: Message<'_>) -> Option<ChangeId> {
        None
    }
}

pub(crate) type NewDecoder = Box<dyn Fn() -> Box<dyn Decoder> + Send + Sync>;

pub(crate) fn decoders(
    schema: &Schema,
    spec: &SourceSpec,
    avro: Option<&Arc<Catalog>>,
    spellings: &Spellings,
) -> Result<NewDecoder, IngestError> {
    fn copies_of(decoder: impl Decoder + Clone + Sync + 'static) -> NewDecoder {
        Box::new(move || Box::new(decoder.clone()))
    }
    if schema.is_stream() {
        return crate::stream::stream_decoders(schema, spec, avro);
    }
    let schema = Arc::new(schema.clone());
    let keys = KeyReader::new(&schema, spec, avro);
    let avro =
        || avro.and_then(|catalog| Some((catalog, catalog.values.as_ref()?))).expect("an Avro source has schemas");
    let values = match spec.format {
        ValueFormat::DebeziumJson => copies_of(DebeziumJson::new(schema, spec, spellings)),
        ValueFormat::Json => copies_of(PlainJson::new(schema, spec)?),
        ValueFormat::DebeziumAvro => copies_of(DebeziumAvro::new(schema, spec, spellings, avro().0, avro().1)),
        ValueFormat::Avro => {
            copies_of(Upserts::new(AvroRows::new(RowPlan::new(&schema, spec), avro().0, avro().1), schema, spec)?)
        }
        ValueFormat::Csv | ValueFormat::Delimited => {
            copies_of(Upserts::new(Csv::new(Arc::clone(&schema), spec)?, schema, spec)?)
        }
        ValueFormat::Kafka => copies_of(Upserts::new(Primitive::new(Arc::clone(&schema))?, schema, spec)?),
    };
    Ok(match keys {
        Some(keys) => Box::new(move || keys.clone().before(values())),
        None => values,
    })
}
