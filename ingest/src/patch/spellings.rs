//! Which columns a collection's documents have named in more than one letter case. Part of the source's progress.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use afterimage_model::Schema;
use serde_json::Value;

use crate::IngestError;
use crate::source::resume;

const MEMBER: &str = "spellings";
const UNSEEN: u32 = 0;
const MIXED: u32 = 1;

/// Each column's name, with [`UNSEEN`], [`MIXED`] or a hash of its one spelling. All clones share them.
#[derive(Clone, Default)]
pub(crate) struct Spellings(Arc<[(String, AtomicU32)]>);

impl Spellings {
    /// It notes nothing for a table that is no collection's.
    pub fn resume(schema: &Schema, progress: Option<&Value>) -> Result<Self, IngestError> {
        if !schema.key_columns().any(|column| column.name.eq_ignore_ascii_case("_id")) {
            return Ok(Self::default());
        }
        let stored: BTreeMap<String, u32> = resume(progress, MEMBER)?;
        let seen = |name: &String| (name.clone(), stored.get(name).copied().unwrap_or(UNSEEN).into());
        Ok(Self(schema.columns.iter().map(|column| seen(&column.name)).collect()))
    }

    /// What several shards have seen together.
    pub fn of_shards(progress: &[&Value]) -> Result<Self, IngestError> {
        let mut all = BTreeMap::<String, AtomicU32>::new();
        for &progress in progress {
            for (name, seen) in resume::<BTreeMap<String, u32>>(Some(progress), MEMBER)? {
                add(all.entry(name).or_default(), seen);
            }
        }
        Ok(Self(all.into_iter().collect()))
    }

    pub fn added_to(&self, mut progress: Value) -> Value {
        let all = self.0.iter().map(|(name, seen)| (name, seen.load(Relaxed)));
        let seen: BTreeMap<_, _> = all.filter(|(_, seen)| *seen != UNSEEN).collect();
        if !seen.is_empty() {
            progress[MEMBER] = serde_json::json!(seen);
        }
        progress
    }

    pub fn note(&self, column: usize, name: &[u8]) {
        self.0.get(column).inspect(|(_, seen)| add(seen, (xxhash_rust::xxh3::xxh3_64(name) as u32).max(MIXED + 1)));
    }

    pub fn note_mixed(&self, column: usize) {
        self.0.get(column).inspect(|(_, seen)| add(seen, MIXED));
    }

    pub fn is_mixed(&self, column: usize) -> bool {
        self.0.get(column).is_some_and(|(_, seen)| seen.load(Relaxed) == MIXED)
    }

    pub fn is_any_mixed(&self) -> bool {
        (0..self.0.len()).any(|column| self.is_mixed(column))
    }
}

fn add(seen: &AtomicU32, spelling: u32) {
    // The load spares the usual case a write that all threads would contend for.
    if seen.load(Relaxed) != spelling
        && seen.compare_exchange(UNSEEN, spelling, Relaxed, Relaxed).is_err_and(|earlier| earlier != spelling)
    {
        seen.store(MIXED, Relaxed);
    }
}
