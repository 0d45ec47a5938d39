//! How far a collection has been read. Part of the stored format.

use afterimage_model::{Micros, Position};
use mongodb::bson::Timestamp;
use serde::{Deserialize, Serialize};

use super::bson::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    pub namespace: String,
    /// A hash of the columns that the rows were read into.
    pub columns: u64,
    /// The collection's UUID, once it is known to be the one that the stream follows.
    pub identity: Option<Bytes>,
    /// `None` in a new source.
    pub place: Option<Place>,
    /// The time of the latest change, or the one at which the source began. The collection has been the same from
    /// then until `place`, so this is also the time of the documents that are copied there.
    pub time: Micros,
    pub copy: Option<Copy>,
}

/// Where the change stream goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// After this resume token.
    Token(Bytes),
    /// Exactly the changes up to this time have been read.
    Through(ClusterTime),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Copy {
    /// By `resnapshot`: wanted once the stream has reached the present, or has been given up at a gap.
    Asked,
    Wanted,
    /// The parts that are left, and about how many documents they hold.
    Running {
        parts: Vec<Part>,
        documents: u64,
    },
}

/// A range of the `_id` index. A bound is a document `{_id: value}`; only the server compares them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub from: Option<Bytes>,
    pub until: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Bytes(#[serde(serialize_with = "to_hex", deserialize_with = "from_hex")] pub Vec<u8>);

/// A second, and an ordinal within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ClusterTime(u32, u32);

impl Progress {
    /// Has the collection copied again, from the start. The copy must be later than the rows that it may delete.
    pub fn copy_again(&mut self) {
        if self.copy != Some(Copy::Asked) {
            (self.copy, self.time) = (Some(Copy::Wanted), self.time + 1);
        }
    }
}

impl Bytes {
    /// `{_id: MaxKey}`. A range of the index that has a start ends before it, so it is a part of its own.
    pub fn max_key() -> Self {
        Self(mongodb::bson::rawdoc! { "_id": mongodb::bson::RawBson::MaxKey }.into_bytes())
    }

    /// The document `{_id: value}`.
    pub fn id_of(document: Value<'_>) -> Option<Self> {
        let id = document.get("_id")?;
        let fields = [&[id.kind], &b"_id\0"[..], id.bytes, &[0]].concat();
        Some(Self([&(fields.len() as u32 + 4).to_le_bytes()[..], &fields].concat()))
    }
}

impl Place {
    pub fn time(&self) -> Option<ClusterTime> {
        match self {
            Place::Token(token) => ClusterTime::of_token(Value::document(&token.0)),
            Place::Through(time) => Some(*time),
        }
    }
}

impl ClusterTime {
    pub fn of(value: Value<'_>) -> Option<Self> {
        value.timestamp().map(|Timestamp { time, increment }| Self(time, increment))
    }

    /// Tokens sort as text, so each starts with its time, after the tag of a timestamp.
    pub fn of_token(token: Value<'_>) -> Option<Self> {
        let digits = token.get("_data")?.string()?.strip_prefix("82")?;
        let word = |at: usize| u32::from_str_radix(digits.get(at..at + 8)?, 16).ok();
        Some(Self(word(0)?, word(8)?))
    }

    pub fn next(self) -> Self {
        Self(self.0, self.1.saturating_add(1))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp { time: self.0, increment: self.1 }
    }

    /// Whether a Debezium event's position is no later, where its time may be the wall clock's.
    pub fn covers(self, millis: i64, ordinal: u32) -> bool {
        (millis.div_euclid(1_000), ordinal) <= (self.0.into(), self.1)
    }

    pub fn position(self) -> Position {
        Position::Oplog { millis: i64::from(self.0) * 1_000, ordinal: self.1 }
    }
}

fn to_hex<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(bytes))
}

fn from_hex<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
