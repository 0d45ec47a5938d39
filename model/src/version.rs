//! What history keeps.

use crate::{ColumnSet, Key, Micros, Position, RelationId, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
        }
    }
}

/// One change to one key, on its way into a commit.
#[derive(Clone, Debug)]
pub struct Version {
    pub key: Key,
    /// The source's time, raised so that it never steps back for a key. History gives a derived table's
    /// versions the time of their commit instead.
    pub time: Micros,
    /// The time as the source gave it.
    pub source_time: Micros,
    /// Its place among the changes of its commit, in the order of arrival.
    pub ordinal: u32,
    pub op: Op,
    pub position: Option<Position>,
    /// The partition of the topic that it came through, which decides its shard.
    pub partition: Option<i32>,
    /// The whole row after the change; for a delete, the one before it.
    pub row: Row,
    /// The columns that it sets: all for an insert, none for a delete.
    pub changed: ColumnSet,
}

/// Says that a derived table's row has some columns of the row with its key in another table, as of each commit.
#[derive(Clone, Debug)]
pub struct Copies {
    pub root: RelationId,
    /// For each column, the root's that it equals.
    pub columns: Vec<Option<usize>>,
}

/// What history knows of a key after its last version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latest {
    pub key: Key,
    pub time: Micros,
    pub source_time: Micros,
    pub position: Option<Position>,
    /// `None` after a delete.
    pub row: Option<Row>,
}

/// A record set aside, whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reject {
    /// Where it was read, for people: `products.jsonl:17` or `shop.products/0@42`.
    pub position: String,
    pub reason: String,
    pub record: Vec<u8>,
    /// The message's own key and timestamp, so that it can be decoded again.
    pub message_key: Option<Vec<u8>>,
    pub message_time: Option<Micros>,
    /// The key of its row, where that could be read.
    pub key: Option<Key>,
    /// Where its envelope gives a position.
    pub change: Option<ChangeId>,
}

/// What is the same in every delivery of one change. Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangeId {
    pub time: Micros,
    /// Of what it does, since changes can share a position.
    pub hash: u128,
    pub position: Position,
}

impl ChangeId {
    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [&self.time.to_be_bytes()[..], &self.hash.to_be_bytes()].concat();
        self.position.write(&mut bytes);
        bytes
    }

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (time, rest) = bytes.split_first_chunk()?;
        let (hash, position) = rest.split_first_chunk()?;
        Some(Self {
            time: Micros::from_be_bytes(*time),
            hash: u128::from_be_bytes(*hash),
            position: Position::read(position)?,
        })
    }
}

impl Reject {
    /// No record, but a note among the rejects: a later record has come for this key, so the ones set aside
    /// before it are out of date. That record may have changed nothing, and so left no other trace.
    pub fn overtaken(key: Key) -> Self {
        Self { key: Some(key), ..Self::default() }
    }

    pub fn is_note(&self) -> bool {
        self.reason.is_empty()
    }
}
