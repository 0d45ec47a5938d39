//! The progress that is committed together with the rows. Part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Micros, RelationId, Shard};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// How far each source has been read, in that source's own terms.
    pub sources: BTreeMap<RelationId, Value>,
    /// What each relation's operator must remember beside its rows, such as an unfinished fan-out.
    pub operators: BTreeMap<RelationId, Value>,
    pub status: BTreeMap<RelationId, Status>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub erased: BTreeMap<RelationId, Erased>,
    /// The relations that are being built, and so lack rows or have old ones. One that has nothing in `operators`
    /// is yet to begin.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unready: BTreeSet<RelationId>,
}

/// A source table's erased keys, whose records are dropped. Only their hashes are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erased(BTreeSet<(u64, u64)>);

impl Erased {
    pub fn insert(&mut self, key: &[u8]) {
        self.0.insert(Self::hash(key));
    }

    pub fn add_all(&mut self, other: &Erased) {
        self.0.extend(&other.0);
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
    /// When the source's server may drop the first change that has not been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_expires_at: Option<Micros>,
    /// Why the source has stopped.
    pub error: Option<String>,
    /// What a stream adds to `rows` to number its next record, once its records have been moved between shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<u64>,
}

impl Status {
    /// A relation's status in several shards together.
    pub fn of_shards<'a>(all: impl Iterator<Item = &'a Status> + Clone) -> Option<Status> {
        let sum = |of: fn(&Status) -> u64| all.clone().map(of).sum();
        // A shard that has nothing left to read holds nothing up.
        let behind = all.clone().filter(|status| status.backlog > Some(0) || status.error.is_some());
        let latest = all.clone().map(|status| status.complete_through).max()?;
        Some(Status {
            read: sum(|status| status.read),
            unchanged: sum(|status| status.unchanged),
            changed: sum(|status| status.changed),
            rejected: sum(|status| status.rejected),
            rows: sum(|status| status.rows),
            complete_through: behind.map(|status| status.complete_through).min().unwrap_or(latest),
            backlog: all.clone().map(|status| status.backlog).sum(),
            log_expires_at: all.clone().filter_map(|status| status.log_expires_at).min(),
            error: all.clone().find_map(|status| status.error.clone()),
            skipped: None,
        })
    }

    /// The number of a stream's record that comes `ahead` places after the next.
    pub fn next_record(&self, shard: Shard, ahead: usize) -> i64 {
        shard.number((self.rows + self.skipped.unwrap_or(0) + ahead as u64).cast_signed())
    }
}
