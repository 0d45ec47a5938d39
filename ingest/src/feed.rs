//! Takes batches of messages to a table: decoded on many threads, then applied in order on one.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::time::{self, DAY};
use afterimage_model::{Key, Micros, Outcome, Position, Probe, Record, Reject, Relation, SnapshotState, Target};
use afterimage_sql::SourceSpec;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::avro::Catalog;
use crate::decoder::{Decoder, Event, Message, NewDecoder, Provenance, decoders};
use crate::patch::Spellings;
use crate::source::resume;
use crate::{IngestError, Mode};

/// Four times the largest MongoDB document, which a Debezium update can hold three times.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// Fits a core's cache together with what is made of it.
pub(crate) const BATCH_BYTES: usize = 384 << 10;

/// A Debezium snapshot can be filtered, and does not say so. One that lacks more rows than this is taken to be.
const MAX_SNAPSHOT_DELETES: f64 = 0.5;

const TRUNCATES_KEPT: usize = 256;

/// Messages that lie in one buffer.
#[derive(Default)]
pub(crate) struct Batch {
    pub bytes: Vec<u8>,
    pub frames: Vec<Frame>,
}

#[derive(Default)]
pub(crate) struct Frame {
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    pub time: Option<Micros>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// Its offset or line.
    pub place: u64,
    /// Why it cannot even be decoded.
    pub problem: Option<String>,
}

/// A batch's events, each after the index of its frame.
pub(crate) type Decoded = Vec<(usize, Result<Event, String>)>;

pub struct Feed {
    new_decoder: NewDecoder,
    idle_decoders: Mutex<Vec<Box<dyn Decoder>>>,
    avro: Option<Arc<Catalog>>,
    snapshot_deletes: bool,
    seen: Seen,
    spellings: Spellings,
}

/// A snapshot's end proves that its other rows have come only if all come from one table through one partition.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Seen {
    origin: Option<u64>,
    mixed: bool,
    /// The latest that a topic has brought, oldest first, for the shards that read its other partitions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    truncates: Vec<Truncate>,
}

type Truncate = (Micros, Option<Position>);

impl Seen {
    fn note(&mut self, truncate: Truncate) {
        if self.lacks(&truncate) {
            self.truncates.insert(self.truncates.partition_point(|earlier| earlier.0 <= truncate.0), truncate);
            self.truncates.drain(..self.truncates.len().saturating_sub(TRUNCATES_KEPT));
        }
    }

    fn lacks(&self, truncate: &Truncate) -> bool {
        let is_forgotten = self.truncates.len() == TRUNCATES_KEPT && truncate.0 <= self.truncates[0].0;
        !is_forgotten && !self.truncates.contains(truncate)
    }
}

/// Whether sources with this progress have all applied the same truncates.
pub fn have_same_truncates<'a>(progress: impl Iterator<Item = &'a Value>) -> bool {
    let all: Vec<Seen> = progress.map(|progress| resume(Some(progress), "seen").unwrap_or_default()).collect();
    all.iter().flat_map(|seen| &seen.truncates).all(|truncate| all.iter().all(|seen| !seen.lacks(truncate)))
}

impl Batch {
    pub fn append(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    fn message(&self, frame: &Frame, now: Micros) -> Message<'_> {
        let bytes = |range: &Option<Range<usize>>| range.clone().map(|range| &self.bytes[range]);
        Message {
            key: bytes(&frame.key),
            value: bytes(&frame.value),
            time: frame.time.unwrap_or(now),
            partition: frame.partition,
            offset: frame.offset,
        }
    }

    fn reject(&self, frame: &Frame, position: String, reason: String) -> Reject {
        let Message { key: message_key, value, .. } = self.message(frame, 0);
        let (record, message_key) = (value.unwrap_or_default().to_vec(), message_key.map(<[u8]>::to_vec));
        Reject { position, reason, record, message_key, message_time: frame.time, ..Reject::default() }
    }
}

impl Feed {
    pub fn new(relation: &Relation, spec: &SourceSpec, progress: Option<&Value>) -> Result<Self, IngestError> {
        let (avro, spellings) = (Catalog::of(spec)?, Spellings::resume(&relation.schema, progress)?);
        Ok(Self {
            new_decoder: decoders(&relation.schema, spec, avro.as_ref(), &spellings)?,
            avro,
            idle_decoders: Mutex::default(),
            snapshot_deletes: spec.snapshot_deletes,
            seen: resume(progress, "seen")?,
            spellings,
        })
    }

    /// A source's progress, with what the feed must remember.
    pub(crate) fn progress(&self, member: &str, own: impl Serialize) -> Value {
        self.spellings.added_to(serde_json::json!({ member: own, "seen": self.seen }))
    }

    pub(crate) fn has_many_partitions(&mut self) {
        self.seen.mixed = true;
    }

    /// Whether the batch can be decoded now. If not, the registry is being asked for its schemas.
    pub(crate) fn has_schemas(&self, batch: &Batch, mode: Mode) -> Result<bool, IngestError> {
        let messages = batch.frames.iter().map(|frame| batch.message(frame, 0));
        self.avro.as_ref().map_or(Ok(true), |catalog| catalog.has_all(messages, mode))
    }

    pub(crate) fn decode(&self, batch: &Batch, held: &dyn Probe) -> Decoded {
        let now = time::now();
        let mut decoded = Vec::with_capacity(batch.frames.len());
        self.with_decoder(|decoder| {
            for (at, frame) in batch.frames.iter().enumerate() {
                let mut emit = |event| decoded.push((at, Ok(event)));
                let outcome = match &frame.problem {
                    Some(problem) => Err(problem.clone()),
                    None => decoder.decode(batch.message(frame, now), Some(held), &mut emit),
                };
                decoded.extend(outcome.err().map(|reason| (at, Err(reason))));
            }
        });
        decoded
    }

    /// The key of each message's row, where it can be read.
    pub(crate) fn keys(&self, batch: &Batch) -> Vec<Option<Key>> {
        self.with_decoder(|decoder| {
            let key = |frame: &Frame| frame.problem.is_none().then(|| decoder.key(batch.message(frame, 0)))?;
            batch.frames.iter().map(key).collect()
        })
    }

    /// `position` tells people where a frame was read.
    pub(crate) fn apply(
        &mut self,
        batch: &Batch,
        decoded: Decoded,
        table: &mut dyn Target,
        position: &dyn Fn(&Frame) -> String,
    ) -> Result<(), IngestError> {
        let now = time::now();
        for (at, event) in decoded {
            let frame = &batch.frames[at];
            self.seen.mixed |= frame.partition > Some(0);
            table.enter_partition(frame.partition);
            let message = || batch.message(frame, now);
            let outcome = match event.and_then(|event| in_time(event, now.max(frame.time.unwrap_or(now)))) {
                Ok(Event::Change { record, provenance }) => self.change(record, provenance, table, &message)?,
                Ok(Event::Truncate { time, position }) => {
                    frame.partition.inspect(|_| self.seen.note((time, position)));
                    table.truncate(time, position);
                    Outcome::Taken
                }
                Err(reason) => Outcome::Refused(reason),
            };
            if let Outcome::Refused(reason) = outcome {
                let (key, change) = self.with_decoder(|decoder| (decoder.key(message()), decoder.change_id(message())));
                table.reject(Reject { key, change, ..batch.reject(frame, position(frame), reason) });
            }
        }
        Ok(())
    }

    pub(crate) fn follow_truncates(&mut self, others: &[&Value], table: &mut dyn Target) -> Result<bool, IngestError> {
        let mut new = Seen::default();
        for other in others {
            let truncates = resume::<Seen>(Some(other), "seen")?.truncates;
            truncates.into_iter().filter(|truncate| self.seen.lacks(truncate)).for_each(|truncate| new.note(truncate));
        }
        for &(time, position) in &new.truncates {
            self.seen.note((time, position));
            table.truncate(time, position);
        }
        Ok(!new.truncates.is_empty())
    }

    /// A set-aside message's records, as the pipeline reads it now.
    pub fn decode_again(&self, reject: &Reject) -> Result<Vec<Record>, String> {
        let now = time::now();
        let time = reject.message_time.unwrap_or(now);
        // An empty value is kept just as a tombstone is, and must not be taken for one.
        let value = Some(Some(reject.record.as_slice()).filter(|value| !value.is_empty()).ok_or("it has no value")?);
        let message = Message { key: reject.message_key.as_deref(), value, time, partition: None, offset: None };
        self.avro.iter().try_for_each(|catalog| catalog.fetch(message))?;
        self.records(message, now.max(time))
    }

    fn records(&self, message: Message<'_>, latest: Micros) -> Result<Vec<Record>, String> {
        let mut events = Vec::new();
        self.with_decoder(|decoder| decoder.decode(message, None, &mut |event| events.push(event)))?;
        let records = events.into_iter().map(|event| match in_time(event, latest)? {
            Event::Change { record, .. } => Ok(record),
            Event::Truncate { .. } => Err("a truncate cannot be applied out of order".to_owned()),
        });
        records.collect()
    }

    fn change<'a>(
        &mut self,
        record: Record,
        provenance: Provenance,
        table: &mut dyn Target,
        message: &dyn Fn() -> Message<'a>,
    ) -> Result<Outcome, IngestError> {
        self.seen.mixed |=
            provenance.origin != 0 && *self.seen.origin.get_or_insert(provenance.origin) != provenance.origin;
        let is_complete_copy = record.snapshot && self.snapshot_deletes && !self.seen.mixed;
        if is_complete_copy && (provenance.opens_snapshot || table.snapshot_state() == SnapshotState::None) {
            table.begin_snapshot(record.time);
        }
        let mut outcome = table.apply(record).map_err(IngestError::Table)?;
        if outcome == Outcome::NeedsRow {
            outcome = match self.records(message(), Micros::MAX - DAY).map(|mut records| records.pop()) {
                Ok(Some(record)) => table.apply(record).map_err(IngestError::Table)?,
                Ok(None) => Outcome::Taken,
                Err(reason) => Outcome::Refused(reason),
            };
        }
        if provenance.closes_snapshot {
            table.end_snapshot(if is_complete_copy { MAX_SNAPSHOT_DELETES } else { 0.0 });
        }
        Ok(outcome)
    }

    fn with_decoder<T>(&self, work: impl FnOnce(&mut dyn Decoder) -> T) -> T {
        let idle = self.idle_decoders.lock().pop();
        let mut decoder = idle.unwrap_or_else(&self.new_decoder);
        let result = work(decoder.as_mut());
        self.idle_decoders.lock().push(decoder);
        result
    }
}

/// A key's time never steps back, so one time far in the future would hide all its later changes from AS OF.
fn in_time(event: Event, latest: Micros) -> Result<Event, String> {
    let (Event::Change { record: Record { time, .. }, .. } | Event::Truncate { time, .. }) = event;
    if time > latest.saturating_add(DAY) {
        return Err(format!("its time, {}, is over a day in the future; is it in the right unit?", time::format(time)));
    }
    if time < time::EARLIEST {
        return Err(format!("its time, {time} microseconds, is before the year 0"));
    }
    Ok(event)
}
