//! Debezium's change events in JSON, for MySQL and MongoDB, from 0.10 to 3.x.

mod avro;
mod envelope;
mod update;

use std::sync::Arc;

use afterimage_model::{ChangeId, ColumnSet, Edit, Key, Probe, Record, Schema, key};
use afterimage_sql::{DecimalHandling, SourceSpec};

pub(crate) use self::avro::DebeziumAvro;
use self::envelope::{Envelope, EnvelopeReader, Member};
use self::update::Update;
use crate::decoder::{Decoder, Event, Message, Provenance};
use crate::json::{Dialect, ImageReader, MONGO, Style, key_of_message, unescape, unquoted};
use crate::patch::{Spellings, Table};

#[derive(Clone)]
pub(crate) struct DebeziumJson {
    image: ImageReader,
    envelopes: EnvelopeReader,
    mysql: Style,
    /// A MongoDB document, taken out of its string.
    document: Vec<u8>,
}

/// What an event does: to one key, or to two when an update changes the key.
struct Edits {
    old_key: Option<Key>,
    key: Key,
    edit: Edit,
}

impl DebeziumJson {
    pub fn new(schema: Arc<Schema>, spec: &SourceSpec, spellings: &Spellings) -> Self {
        let mysql = Style { dialect: Dialect::MySql, base64_decimals: spec.decimals != Some(DecimalHandling::String) };
        let mut image =
            ImageReader::new(schema, &[], spec.ignored.clone(), ColumnSet::default(), &format!("{mysql:?}"));
        image.spellings = spellings.clone();
        Self { image: image.with_rest(spec.rest), envelopes: EnvelopeReader::default(), mysql, document: Vec::new() }
    }

    fn style(&self, envelope: &Envelope<'_>) -> Style {
        if envelope.is_mongo() { MONGO } else { self.mysql }
    }

    fn key_of_message(&self, message: Message<'_>, style: Style) -> Result<Key, String> {
        Ok(key::of_row(&key_of_message(message.key, &self.image.schema, style)?, &self.image.schema))
    }

    /// The key in a row, a document or a filter of the envelope.
    fn key_in(&mut self, raw: &[u8], envelope: &Envelope<'_>) -> Result<Key, String> {
        let (style, object) = (self.style(envelope), object_in(raw, &mut self.document)?);
        self.image.walk(object)?;
        self.image.key(object, self.envelopes.schemas.hints(envelope.has_row_schema()).0, style)
    }

    /// The key of an event that need not have `after`. Old MongoDB connectors give it only as the message's.
    fn key_of(&mut self, envelope: &Envelope<'_>, message: Message<'_>) -> Result<Key, String> {
        let style = self.style(envelope);
        if envelope.is_mongo()
            && let Ok(key) = self.key_of_message(message, style)
        {
            return Ok(key);
        }
        let mut objects = [Member::Before, Member::Filter, Member::After, Member::Patch]
            .into_iter()
            .filter_map(|member| envelope.get(member));
        let found = objects.find_map(|raw| self.key_in(raw, envelope).ok());
        found.map_or_else(|| self.key_of_message(message, style), Ok)
    }

    fn image(&mut self, raw: &[u8], envelope: &Envelope<'_>, held: Option<&dyn Probe>) -> Result<(Key, Edit), String> {
        let (style, object) = (self.style(envelope), object_in(raw, &mut self.document)?);
        let hints = self.envelopes.schemas.hints(envelope.has_row_schema());
        let image = match held.and_then(|held| self.image.read_held(object, hints, style, held)) {
            Some(image) => image,
            None => {
                self.image.walk(object)?;
                self.image.read_walked(object, hints, style, None, held)?
            }
        };
        Ok(image.into_edit(envelope.op() == b"c"))
    }

    fn edits(
        &mut self,
        envelope: &Envelope<'_>,
        message: Message<'_>,
        held: Option<&dyn Probe>,
    ) -> Result<Edits, String> {
        let mut update = None;
        let mut whole = envelope.get(Member::After);
        if envelope.op() == b"u" {
            if let Some(description) = envelope.get(Member::UpdateDescription) {
                update = Some(Update::from_description(description)?);
            } else if let Some(patch) = envelope.get(Member::Patch) {
                update = Update::from_oplog(object_in(patch, &mut self.document)?)?;
                whole = update.is_none().then_some(patch).or(whole);
            }
        }
        let (key, edit) = match (envelope.op(), update, whole) {
            (b"d", ..) => (self.key_of(envelope, message)?, Edit::Delete),
            (_, Some(update), looked_up) => {
                let ImageReader { schema, rest, spellings, .. } = &self.image;
                let table = Table { schema: Arc::clone(schema), rest: *rest, spellings: spellings.clone() };
                let patch = update.into_patch(table, looked_up.map(<[u8]>::to_vec));
                (self.key_of(envelope, message)?, Edit::Patch(patch))
            }
            (b"c" | b"r" | b"u", None, Some(raw)) => {
                let (key, edit) = self.image(raw, envelope, held)?;
                return Ok(Edits { old_key: self.key_before(envelope, raw).filter(|old| *old != key), key, edit });
            }
            (b"c" | b"r" | b"u", None, None) => {
                return Err("it has no \"after\", and no other account of the change".into());
            }
            (other, ..) => return Err(format!("its op \"{}\" is unknown", String::from_utf8_lossy(other))),
        };
        held.inspect(|held| _ = held.holds(&key, None));
        Ok(Edits { old_key: None, key, edit })
    }

    /// The key before an update, unless that is plainly the one of the image just read from `after`.
    fn key_before(&mut self, envelope: &Envelope<'_>, after: &[u8]) -> Option<Key> {
        let before = envelope.get(Member::Before).filter(|_| envelope.op() == b"u" && !envelope.is_mongo())?;
        let through_key = after.get(..=self.image.key_end())?;
        (!before.starts_with(through_key)).then(|| self.key_in(before, envelope).ok())?
    }
}

impl Decoder for DebeziumJson {
    fn decode(
        &mut self,
        message: Message<'_>,
        held: Option<&dyn Probe>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<(), String> {
        let Some(envelope) = self.envelopes.read(message.value, &self.image.schema.columns)? else {
            // A dump of values alone prints a tombstone as null, right after the delete that it belongs to.
            if message.key.is_some() {
                let (key, edit) = (self.key_of_message(message, self.mysql)?, Edit::Tombstone);
                let record = Record { key, time: message.time, position: None, partition: None, snapshot: false, edit };
                emit(Event::Change { record, provenance: Provenance::default() });
            }
            return Ok(());
        };
        emit_events(&envelope, message, emit, || self.edits(&envelope, message, held))
    }

    fn key(&mut self, message: Message<'_>) -> Option<Key> {
        match self.envelopes.read(message.value, &self.image.schema.columns) {
            Ok(Some(envelope)) => self.key_of(&envelope, message),
            _ => self.key_of_message(message, self.mysql),
        }
        .ok()
    }

    fn change_id(&mut self, message: Message<'_>) -> Option<ChangeId> {
        self.envelopes.read(message.value, &self.image.schema.columns).ok()??.change_id(message.key, [None; 2])
    }
}

#[inline]
fn emit_events(
    envelope: &Envelope<'_>,
    message: Message<'_>,
    emit: &mut dyn FnMut(Event),
    edits: impl FnOnce() -> Result<Edits, String>,
) -> Result<(), String> {
    let (time, position) = (envelope.time().unwrap_or(message.time), envelope.position());
    if envelope.op() == b"t" {
        emit(Event::Truncate { time, position });
        return Ok(());
    }
    let Edits { old_key, key, edit } = edits()?;
    let (snapshot, provenance) = (envelope.is_full_snapshot(), envelope.provenance());
    let mut change = |key, edit| {
        emit(Event::Change {
            record: Record { key, time, position, partition: message.partition, snapshot, edit },
            provenance,
        });
    };
    old_key.into_iter().for_each(|old_key| change(old_key, Edit::Delete));
    change(key, edit);
    Ok(())
}

/// An object, which MongoDB's connector puts inside a string.
fn object_in<'a>(raw: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8], String> {
    let Some(escaped) = unquoted(raw) else { return Ok(raw) };
    buffer.clear();
    unescape(escaped, buffer)?;
    Ok(buffer)
}
