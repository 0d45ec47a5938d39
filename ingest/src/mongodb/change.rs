//! Changes to documents, on their way from the server to the table.

use std::ops::Range;

use afterimage_model::time::MILLISECOND;
use afterimage_model::{Edit, Key, Micros, Position, Probe, Record, Reject};

use super::bson::Value;
use super::document::DocumentReader;
use crate::patch::{Action, NOT_HELD, Step, Table, has_other_case};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    /// Read by a snapshot.
    Copy,
    /// Read again, since its row has fallen behind.
    Repair,
    Insert,
    Replace,
    Update,
    Delete,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub op: Op,
    pub time: Micros,
    pub position: Option<Position>,
    /// A hash of the session and the number of its transaction.
    pub transaction: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub header: Header,
    /// A document that has the `_id`, and in a sharded collection the shard key.
    pub key: Value<'a>,
    /// The document, or an update's description.
    pub body: Value<'a>,
    /// An updated document as it was some time later, if that was asked for.
    pub looked_up: Option<Value<'a>>,
}

/// Changes that lie in one buffer.
#[derive(Default)]
pub(super) struct Changes {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

/// A change's header, with the places of its key, its body and what was looked up.
type Entry = (Header, Range<usize>, Range<usize>, Option<Range<usize>>);

impl Changes {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), entries: Vec::new() }
    }

    pub fn push(&mut self, change: Change<'_>) {
        let mut append = |value: Value<'_>| {
            self.bytes.extend_from_slice(value.bytes);
            self.bytes.len() - value.bytes.len()..self.bytes.len()
        };
        let body = append(change.body);
        let key = if matches!(change.header.op, Op::Copy | Op::Repair) { body.clone() } else { append(change.key) };
        let looked_up = change.looked_up.map(append);
        self.entries.push((change.header, key, body, looked_up));
    }

    pub fn get(&self, at: usize) -> Change<'_> {
        let (header, key, body, looked_up) = self.entries[at].clone();
        let document = |place: Range<usize>| Value::document(&self.bytes[place]);
        Change { header, key: document(key), body: document(body), looked_up: looked_up.map(document) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        (0..self.len()).map(|at| self.get(at))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }
}

impl Change<'_> {
    /// Without `held`, an image has its row.
    pub fn record(&self, reader: &mut DocumentReader, held: Option<&dyn Probe>) -> Result<Record, String> {
        let Header { op, time, position, .. } = self.header;
        let key = reader.key(self.key)?;
        let edit = match op {
            Op::Copy | Op::Repair | Op::Insert | Op::Replace => {
                reader.image(self.body, &key, op == Op::Insert, held)?
            }
            Op::Update => {
                let steps = steps(self.body)?;
                steps.iter().for_each(|step| note_other_case(step, &reader.table));
                let patch = reader.table.clone().patch(steps, || self.looked_up?.to_json().ok());
                Edit::Patch(Box::new(move |row| patch(row.ok_or(NOT_HELD)?)))
            }
            Op::Delete => Edit::Delete,
        };
        if matches!(op, Op::Update | Op::Delete) {
            held.inspect(|held| _ = held.holds(&key, None));
        }
        Ok(Record { key, time, position, partition: None, snapshot: op == Op::Copy, edit })
    }

    /// The change as a Debezium event, which people can read and a later run can decode.
    pub fn reject(&self, namespace: &str, reason: String, key: Option<Key>) -> Reject {
        let Header { op, time, position, .. } = self.header;
        let (letter, member) = match op {
            Op::Copy | Op::Repair => ('r', "after"),
            Op::Insert => ('c', "after"),
            Op::Replace => ('u', "after"),
            Op::Update => ('u', "updateDescription"),
            Op::Delete => ('d', "before"),
        };
        let id = self.key.get("_id").unwrap_or(Value::NULL).to_lossy_json();
        let (body, millis) = (self.body.to_lossy_json(), time / MILLISECOND);
        let source = match position {
            Some(Position::Oplog { millis: second, ordinal }) => format!(r#","ts_ms":{second},"ord":{ordinal}"#),
            _ => String::new(),
        };
        let source = format!(r#"{{"connector":"mongodb","wallTime":{millis}{source}}}"#);
        let record = format!(r#"{{"op":"{letter}","filter":{{"_id":{id}}},"{member}":{body},"source":{source}}}"#);
        let place = position.map_or_else(|| "snapshot".to_owned(), |position| position.to_string());
        let position = format!("{namespace} {place}");
        Reject { position, reason, record: record.into_bytes(), message_time: Some(time), key, ..Reject::default() }
    }
}

/// Spellings are not kept for the fields of structs, so any but the declared one counts as a second.
fn note_other_case(step: &Step, table: &Table) {
    let raw = if let Action::Set(raw) = &step.action { &raw[..] } else { &[] };
    if let Some(at) = table.column(step)
        && has_other_case(&table.schema.columns[at].ty, &step.path[1..], raw)
    {
        table.spellings.note_mixed(at);
    }
}

/// The steps of an `updateDescription`. Arrays are cut first, since other steps may lengthen them again.
fn steps(description: Value<'_>) -> Result<Vec<Step>, String> {
    let member = |name| description.get(name).unwrap_or(Value::NULL);
    // A dot can be part of a name. The server spells such a path out.
    let spelled_out = member("disambiguatedPaths");
    let step = |path: Option<&str>, action| -> Result<Step, String> {
        let path = path.ok_or("it updates a field whose name is not UTF-8")?;
        let path = match spelled_out.get(path) {
            Some(parts) => parts
                .items()
                .filter_map(|part| part.string().map(str::to_owned).or_else(|| Some(part.integer()?.to_string())))
                .collect(),
            None => path.split('.').map(str::to_owned).collect(),
        };
        Ok(Step { path, action })
    };
    let truncated = member("truncatedArrays").items().map(|truncation| {
        let length = truncation.get("newSize").and_then(|size| usize::try_from(size.integer()?).ok());
        let action = Action::Resize(length.ok_or("it cuts an array to no valid length")?);
        step(truncation.get("field").and_then(Value::string), action)
    });
    let removed = member("removedFields").items().map(|path| step(path.string(), Action::Remove));
    let updated = member("updatedFields")
        .fields()
        .map(|(path, value)| step(std::str::from_utf8(path).ok(), Action::Set(value.to_json()?)));
    truncated.chain(removed).chain(updated).collect()
}
