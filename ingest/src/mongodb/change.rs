//! Changes to documents, on their way from the server to the table.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::time::MILLISECOND;
use afterimage_model::{Edit, Key, Micros, Position, Probe, Record, Reject};

use super::bson::Value;
use super::document::DocumentReader;
use crate::patch::{Action, NOT_HELD, Step, apply};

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
}

/// Changes that lie in one buffer.
#[derive(Default)]
pub(super) struct Changes {
    bytes: Vec<u8>,
    /// Each with the places of its key and its body.
    entries: Vec<(Header, Range<usize>, Range<usize>)>,
}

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
        self.entries.push((change.header, key, body));
    }

    pub fn get(&self, at: usize) -> Change<'_> {
        let (header, key, body) = self.entries[at].clone();
        Change { header, key: Value::document(&self.bytes[key]), body: Value::document(&self.bytes[body]) }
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
                let (steps, schema, rest) = (steps(self.body)?, Arc::clone(&reader.schema), reader.rest);
                Edit::Patch(Box::new(move |row| apply(row.ok_or(NOT_HELD)?, &schema.columns, rest, &steps)))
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
