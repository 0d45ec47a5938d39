//! How each sink is doing. Its lag is worked out from the store, so it grows even while no sink process runs.

use std::time::Duration;

use afterimage_model::{Micros, time};
use itertools::Itertools;

use crate::{KeyRange, Result, SinkState, Snapshot};

#[derive(Clone, Debug)]
pub struct SinkStatus {
    pub state: SinkState,
    /// When the oldest change that the target lacks was committed.
    pub behind_since: Option<Micros>,
    /// The source time through which the target is known to be complete.
    pub complete_through: Option<Micros>,
}

impl SinkStatus {
    /// That of one sink in two shards.
    fn and(mut self, other: Self) -> Self {
        self.complete_through = match (self.behind_since, other.behind_since) {
            (None, None) => self.complete_through.max(other.complete_through),
            (Some(_), Some(_)) => self.complete_through.min(other.complete_through),
            (Some(_), None) => self.complete_through,
            (None, Some(_)) => other.complete_through,
        };
        self.behind_since = self.behind_since.into_iter().chain(other.behind_since).min();
        self.state.sent += other.state.sent;
        self.state.rejected += other.state.rejected;
        self.state.error = self.state.error.or(other.state.error);
        self
    }

    pub fn lag(&self) -> Duration {
        let micros = self.behind_since.map_or(0, |since| time::now().saturating_sub(since).max(0));
        Duration::from_micros(micros.unsigned_abs())
    }
}

impl Snapshot {
    /// The sinks that the pipeline declares, by name.
    pub fn sinks(&self) -> Result<Vec<SinkStatus>> {
        if !self.parts.is_empty() {
            let mut all: Vec<SinkStatus> = self.parts.iter().map(|part| part.sinks()).flatten_ok().try_collect()?;
            all.sort_by(|a, b| a.state.name.cmp(&b.state.name));
            let same_sinks = all.chunk_by(|a, b| a.state.name == b.state.name);
            return Ok(same_sinks.filter_map(|same| same.iter().cloned().reduce(SinkStatus::and)).collect());
        }
        let declared = self.store.sinks()?.into_iter().filter(|state| !state.retired);
        let status = |state: SinkState| {
            let behind_since = self.behind_since(&state)?;
            let of_relation = self.checkpoint().status.get(&state.cursor.relation).filter(|_| behind_since.is_none());
            let complete_through = of_relation.map_or(state.complete_through, |status| status.complete_through);
            Ok(SinkStatus { state, behind_since, complete_through })
        };
        declared.map(status).collect()
    }

    fn behind_since(&self, SinkState { cursor, .. }: &SinkState) -> Result<Option<Micros>> {
        match (cursor.owed.first(), self.catalog().get(cursor.relation)) {
            (Some(span), _) => Ok(Some(span.since)),
            (None, Some(relation)) => self.table(relation.id)?.first_changed_after(cursor.through),
            (None, None) => Ok(None),
        }
    }
}

impl crate::Table {
    /// When the first change after a commit was committed, as far as a sample of its run tells.
    pub fn first_changed_after(&self, commit: u64) -> Result<Option<Micros>> {
        const SAMPLE: usize = 4096;
        for run in self.runs.iter().filter(|run| run.last_commit > commit) {
            let changed = self.keys_changed(commit + 1..=run.last_commit, vec![KeyRange::default()]).take(SAMPLE);
            let earliest = itertools::process_results(changed, |changed| changed.map(|(_, time)| time).min())?;
            if earliest.is_some() {
                return Ok(earliest);
            }
        }
        Ok(None)
    }
}
