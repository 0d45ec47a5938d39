//! Applies set-aside records again, as the pipeline reads them now.

use std::collections::{HashMap, HashSet};
use std::fmt;

use afterimage_history::{RejectId, StoredReject};
use afterimage_ingest::Feed;
use afterimage_model::{BoxError, Key, Outcome, Reject, RelationId, Target};
use afterimage_sql::Body;

use crate::Engine;
use crate::error::{EngineError, Result};

/// What became of the rejects of the source tables. Only those that were applied leave `system.rejects`.
#[derive(Default)]
pub(crate) struct Retried {
    applied: u64,
    overtaken: u64,
    still_bad: u64,
}

impl fmt::Display for Retried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Retried { applied, overtaken, still_bad } = self;
        write!(f, "{applied} applied, {overtaken} overtaken by later records, {still_bad} still bad")
    }
}

#[derive(Default)]
struct Retry {
    /// By relation: its place in the pipeline, and its decoder.
    feeds: HashMap<RelationId, (usize, Feed)>,
    /// The last note of each key that has been overtaken.
    notes: HashMap<(RelationId, Key), RejectId>,
    /// The keys that this retry has met, and whether a reject of theirs stays.
    met: HashMap<(RelationId, Key), bool>,
    counts: Retried,
}

impl Engine {
    /// The outcome is durable when this returns.
    pub(crate) fn retry(&mut self) -> Result<Retried> {
        self.commit()?;
        self.await_commit()?;
        let (snapshot, mut retry) = (self.snapshot(), Retry::default());
        for (at, afterimage_sql::Table { relation, body, .. }) in self.pipeline.tables.iter().enumerate() {
            if let Body::Source(spec) = body {
                let feed = Feed::new(relation, spec, snapshot.checkpoint().sources.get(&relation.id));
                let feed = feed.map_err(|cause| EngineError::Source { table: relation.name.clone(), cause })?;
                retry.feeds.insert(relation.id, (at, feed));
            }
        }
        snapshot.rejects(&mut |rejects| {
            let notes = rejects.into_iter().filter(|stored| stored.reject.is_note());
            retry.notes.extend(notes.filter_map(|note| Some(((note.relation, note.reject.key?), note.id))));
            Ok(())
        })?;
        snapshot.rejects(&mut |rejects| {
            rejects.iter().filter(|stored| !stored.reject.is_note()).try_for_each(|stored| retry.one(self, stored))?;
            Ok(self.commit_and_save()?)
        })?;
        self.await_commit()?;
        Ok(retry.counts)
    }
}

impl Retry {
    fn one(
        &mut self,
        engine: &mut Engine,
        StoredReject { id, relation, reject, .. }: &StoredReject,
    ) -> Result<(), BoxError> {
        let Some((table, feed)) = self.feeds.get(relation) else { return Ok(()) };
        let own_key = reject.key.clone().map(|key| (*relation, key));
        if own_key.as_ref().is_some_and(|key| self.notes.get(key) > Some(id)) {
            self.counts.overtaken += 1;
            return Ok(());
        }
        let records = feed.decode_again(reject).unwrap_or_default();
        let keys: HashSet<_> = records.iter().map(|record| (*relation, record.key.clone())).collect();
        for key in keys.iter().filter(|key| !self.met.contains_key(key)) {
            // Its key could not be read at the time, so any row of that key has come since.
            if own_key.is_none() && engine.dataflow.has_known(*table, &key.1)? {
                self.counts.overtaken += 1;
                return Ok(());
            }
        }
        // Applying a record overtakes only the rejects before it, not the ones still to be tried.
        for key in keys.into_iter() {
            if !*self.met.entry(key.clone()).or_default() {
                engine.dataflow.load_reject(*relation, &Reject::overtaken(key.1))?;
            }
        }
        let mut is_applied = !records.is_empty();
        if let Some(mut target) = engine.dataflow.target(*table) {
            target.enter_partition(afterimage_ingest::partition_of(reject));
            for record in records {
                is_applied &= target.apply(record)? == Outcome::Taken;
            }
        }
        if is_applied {
            self.counts.applied += 1;
            engine.dropped_rejects.push(*id);
        } else {
            self.counts.still_bad += 1;
            self.met.extend(own_key.map(|key| (key, true)));
            engine.dataflow.load_reject(*relation, reject)?;
        }
        Ok(())
    }
}
