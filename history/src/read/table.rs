//! One relation's runs, and the portions in which to read them.

use std::collections::VecDeque;
use std::sync::Arc;

use afterimage_model::{Key, Micros, Relation, Schema, time};

use super::KeyRange;
use crate::cache::Cache;
use crate::file::DataFile;
use crate::manifest::{FileEntry, Run, Stored};
use crate::{Hold, Result, Store};

/// About how much of a table is decoded at a time.
const PORTION_BYTES: u64 = 16 << 20;
const PORTION_ROWS: u64 = 1 << 15;
/// An untouched cell still has a slot in its decoded block.
const SLOT_BYTES: u64 = 8;

/// A relation's stored versions, read under its present schema. Cheap to clone.
#[derive(Clone)]
pub struct Table {
    pub(crate) store: Store,
    pub(crate) runs: Arc<[Arc<Run>]>,
    schema: Arc<Schema>,
    horizon: Option<Micros>,
    published_horizon: Option<Micros>,
    /// A version that was committed by this time may stand for earlier ones.
    pub(crate) folded_until: Option<Micros>,
    until: Micros,
    cached: bool,
    /// A key may have versions in several shards.
    pub(crate) has_strays: bool,
    _hold: Option<Arc<Hold>>,
}

impl Table {
    pub(crate) fn new(store: &Store, relation: &Relation, stored: &Stored, hold: Option<Arc<Hold>>) -> Self {
        let horizon = stored.horizon.max(relation.retention_micros.map(|kept| time::now().saturating_sub(kept)));
        Self {
            store: store.clone(),
            runs: stored.runs.as_slice().into(),
            schema: Arc::new(relation.schema.clone()),
            horizon,
            published_horizon: horizon.max(stored.published_horizon),
            folded_until: stored.published_horizon,
            until: Micros::MAX,
            cached: true,
            has_strays: false,
            _hold: hold,
        }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The earliest time at which the table can be read, whether or not compaction has caught up with it.
    pub fn horizon(&self) -> Option<Micros> {
        self.horizon
    }

    /// The earliest time for which it is known what had been committed.
    pub fn published_horizon(&self) -> Option<Micros> {
        self.published_horizon
    }

    pub fn version_count(&self) -> u64 {
        self.runs.iter().map(|run| run.rows()).sum()
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.files().map(|file| file.bytes).sum()
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.files().map(|file| file.decoded_bytes).sum()
    }

    /// Lets reads leave out versions after `time`. A key's time never steps back, so the earlier ones stay whole.
    pub fn until(self, time: Micros) -> Self {
        Self { until: time, ..self }
    }

    /// Has rows read with only the columns at these indexes.
    pub fn only(self, columns: &[usize]) -> Self {
        let columns = columns.iter().map(|&at| self.schema.columns[at].clone()).collect();
        Self { schema: Arc::new(Schema { columns, key: Vec::new() }), ..self }
    }

    /// For one pass over the table, which would only push more useful things out of the cache.
    pub fn uncached(self) -> Self {
        Self { cached: false, ..self }
    }

    /// Reads a key that has strayed into several shards, with one past after the other, where others would fail.
    pub fn with_strays(self) -> Self {
        Self { has_strays: true, ..self }
    }

    /// Cuts ranges, which are in order and apart, into portions that each fit in memory.
    pub fn portions(&self, ranges: Vec<KeyRange>) -> Portions {
        let rows = self.version_count().max(1);
        let row_bytes = self.decoded_bytes() / rows + SLOT_BYTES * self.schema.columns.len() as u64;
        let share = (PORTION_BYTES / row_bytes.max(1)).clamp(1, PORTION_ROWS) as f64 / rows as f64;
        let budgets = self.runs.iter().map(|run| (run.rows() as f64 * share).ceil() as usize).collect();
        Portions { table: self.clone(), rest: ranges.into(), budgets }
    }

    pub(crate) fn with_runs(&self, runs: impl IntoIterator<Item = Arc<Run>>) -> Self {
        Self { runs: runs.into_iter().collect(), ..self.clone() }
    }

    pub(crate) fn cache(&self) -> Option<&Cache> {
        self.cached.then(|| self.store.cache())
    }

    /// Those of all runs, oldest run first.
    pub(crate) fn files(&self) -> impl Iterator<Item = &FileEntry> {
        self.runs.iter().flat_map(|run| self.files_of(run))
    }

    pub(crate) fn files_of<'a>(&self, run: &'a Run) -> impl Iterator<Item = &'a FileEntry> {
        let until = self.until;
        run.files.iter().filter(move |file| file.earliest <= until)
    }
}

/// Each item is what to pass to [`Table::read`]. All of a key's versions are in one portion.
pub struct Portions {
    table: Table,
    rest: VecDeque<KeyRange>,
    /// How many rows each run may add to a portion.
    budgets: Vec<usize>,
}

impl Portions {
    /// The first key past `start` at which some run has spent its budget.
    fn end(&self, start: &[u8]) -> Result<Option<Key>> {
        let mut ends = Vec::new();
        for (run, &budget) in self.table.runs.iter().zip(&self.budgets) {
            let mut rows = 0;
            'run: for entry in self.table.files_of(run).filter(|file| file.last_key.as_slice() >= start) {
                let file = DataFile::open(&self.table.store, entry)?;
                for block in &file.blocks[file.blocks.partition_point(|block| block.last_key.as_slice() < start)..] {
                    // The block that holds `start` is free, or a small run would end every portion early.
                    if block.first_key.as_slice() <= start {
                        continue;
                    }
                    if rows >= budget {
                        ends.push(Key::from_slice(&block.first_key));
                        break 'run;
                    }
                    rows += block.rows.len();
                }
            }
        }
        Ok(ends.into_iter().min())
    }
}

impl Iterator for Portions {
    type Item = Result<Vec<KeyRange>>;

    fn next(&mut self) -> Option<Self::Item> {
        let end = match self.end(&self.rest.front()?.start) {
            Ok(Some(end)) => end,
            Ok(None) => return Some(Ok(self.rest.drain(..).collect())),
            Err(error) => {
                self.rest.clear();
                return Some(Err(error));
            }
        };
        let mut portion: Vec<_> = self.rest.drain(..self.rest.partition_point(|range| range.ends_by(&end))).collect();
        if let Some(cut) = self.rest.front_mut().filter(|range| range.start < end) {
            portion.push(KeyRange { start: std::mem::replace(&mut cut.start, end.clone()), end: Some(end) });
        }
        Some(Ok(portion))
    }
}
