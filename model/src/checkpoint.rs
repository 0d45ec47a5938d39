//! The progress that is committed together with the rows. Part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Micros, RelationId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// How far each source has been read, in that source's own terms.
    pub sources: BTreeMap<RelationId, Value>,
    /// What each relation's operator must remember beside its rows, such as an unfinished fan-out.
    pub operators: BTreeMap<RelationId, Value>,
    pub status: BTreeMap<RelationId, Status>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub erased: BTreeMap<RelationId, Erased>,
}

/// A source table's erased keys, whose records are dropped. Only their hashes are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erased(BTreeSet<(u64, u64)>);

impl Erased {
    pub fn insert(&mut self, key: &[u8]) {
        self.0.insert(Self::hash(key));
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        !self.0.is_empty() && self.0.contains(&Self::hash(key))
    }

    fn hash(key: &[u8]) -> (u64, u64) {
        let hash = xxhash_rust::xxh3::xxh3_128(key);
        ((hash >> 64) as u64, hash as u64)
    }
}

/// A relation's counts since the store was made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Records read; for a derived table, rows worked out again.
    pub read: u64,
    /// Of those, the ones that changed nothing, redeliveries included.
    pub unchanged: u64,
    /// Versions made.
    pub changed: u64,
    pub rejected: u64,
    /// Rows now.
    pub rows: u64,
    /// The latest source time read; for a derived table, the earliest among its inputs.
    pub complete_through: Option<Micros>,
    /// What was left to do: messages of a topic, bytes of files, or a derived table's unfinished fan-outs.
    pub backlog: Option<u64>,
    /// Why the source has stopped.
    pub error: Option<String>,
}
