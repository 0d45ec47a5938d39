//! Rewrites neighbouring runs as one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use afterimage_model::{Key, Micros, Op, RelationId, time};
use arrow::array::AsArray;
use itertools::Itertools;

use crate::file::{DenseWriter, DraftRun, Effort, stored_columns};
use crate::manifest::{FileEntry, Run};
use crate::writer::Head;
use crate::{KeyRange, Meta, REJECTS, Result, Slice, Snapshot, Store, Table};

/// Files with fewer decoded bytes are worth rewriting for their number alone.
const KEPT_FILE_BYTES: u64 = 4 << 20;

pub struct Merge {
    relation: RelationId,
    /// With only the runs to merge.
    table: Table,
    effort: Effort,
    /// Each key's versions up to this time become one. Only for a merge that begins with the oldest run.
    pub fold_until: Option<Micros>,
    /// The prefix of keys to leave out, and whether their last deletes stay.
    pub erased: Option<(Key, bool)>,
    /// Leaves out the keys that fold to a delete.
    pub drops_deleted: bool,
    /// What a sink that holds retention back has yet to send is not folded.
    pub spares_unsent: bool,
}

impl Merge {
    /// `runs` are some of the relation's.
    pub fn of(snapshot: &Snapshot, relation: RelationId, runs: Range<usize>, effort: Effort) -> Option<Self> {
        let table = snapshot.table(relation).ok()?;
        let retention = snapshot.catalog().get(relation).and_then(|relation| relation.retention_micros);
        let fold_until = retention.filter(|_| runs.start == 0).map(|kept| time::now().saturating_sub(kept));
        let table = table.with_runs(table.runs[runs].iter().cloned()).uncached();
        Some(Self { relation, table, effort, fold_until, erased: None, drops_deleted: false, spares_unsent: true })
    }

    /// `None` for a relation with no runs.
    pub fn of_all(snapshot: &Snapshot, relation: RelationId, effort: Effort) -> Option<Self> {
        let count = snapshot.manifest.tables.get(&relation).map(|stored| stored.runs.len()).filter(|&runs| runs > 0)?;
        Self::of(snapshot, relation, 0..count, effort)
    }

    pub fn newest_run(&self) -> Arc<Run> {
        Arc::clone(&self.table.runs[self.table.runs.len() - 1])
    }

    /// Whether it would do more than copy one dense run.
    pub fn is_useful(&self) -> bool {
        self.has_old() || !matches!(&*self.table.runs, [only] if only.dense)
    }

    fn has_old(&self) -> bool {
        self.table.files().any(|file| Some(file.earliest) <= self.fold_until)
    }

    /// Commits the merged run, unless `stop` is raised first.
    pub fn run(self, head: &Head, stop: &AtomicBool) -> Result<()> {
        let (runs, drafts, mut published_horizon) = (&*self.table.runs, head.drafts.begin(), None);
        let files = match self.keeps_files() {
            true => Some(self.files_in_order().cloned().collect()),
            false => self.rewrite(&head.store, &drafts, stop, &mut published_horizon)?,
        };
        let Some(files) = files else { return Ok(()) };
        let last_commit = runs.iter().map(|run| run.last_commit).max().unwrap_or_default();
        let merged = Run { last_commit, dense: self.effort != Effort::Quick, shard: 0, files };
        let files = |run: &Run| run.files.iter().map(|file| file.path.clone()).collect();
        head.replaced.lock().extend(runs.iter().map(|run| (Arc::downgrade(run), files(run))));
        head.advance(|manifest| {
            // A commit may have dropped the relation meanwhile.
            let Some(stored) = manifest.tables.get_mut(&self.relation) else { return Ok(()) };
            let same = |others: &[Arc<Run>]| others.iter().zip(runs).all(|(a, b)| Arc::ptr_eq(a, b));
            let Some(first) = stored.runs.windows(runs.len()).position(same) else { return Ok(()) };
            stored.runs.splice(first..first + runs.len(), (!merged.files.is_empty()).then(|| Arc::new(merged)));
            stored.horizon = stored.horizon.max(self.fold_until);
            stored.published_horizon = stored.published_horizon.max(published_horizon);
            Ok(())
        })?;
        Ok(())
    }

    /// Large files of different keys, as a load or a stream leaves them, make one run as they are.
    pub fn keeps_files(&self) -> bool {
        let is_fit = |run: &Arc<Run>| !run.dense && run.decoded_bytes() > KEPT_FILE_BYTES * run.files.len() as u64;
        let are_apart = || self.files_in_order().tuple_windows().all(|(a, b)| a.last_key < b.first_key);
        let only_copies = self.effort == Effort::Quick && self.erased.is_none() && !self.has_old();
        only_copies && self.table.runs.iter().all(is_fit) && are_apart()
    }

    fn files_in_order(&self) -> impl Iterator<Item = &FileEntry> {
        self.table.files().sorted_by_key(|file| &file.first_key)
    }

    /// `None` if it was stopped.
    fn rewrite(
        &self,
        store: &Store,
        drafts: &DraftRun,
        stop: &AtomicBool,
        published_horizon: &mut Option<Micros>,
    ) -> Result<Option<Vec<FileEntry>>> {
        let (table, sent_through) = (&self.table, self.sent_through(store)?);
        let (columns, size) = (stored_columns(table.schema()), (table.version_count(), table.decoded_bytes()));
        let mut writer = DenseWriter::new(store, drafts, self.relation, columns.clone(), self.effort, size);
        for portion in table.portions(vec![KeyRange::default()]) {
            let slice = table.read(&portion?)?;
            let kept = self.kept(&slice, sent_through, published_horizon)?;
            let on_every_core = matches!(self.effort, Effort::Full | Effort::Utmost);
            let arrays = slice.to_stored(&columns, &kept, on_every_core, &|| stop.load(Ordering::Relaxed))?;
            let Some(arrays) = arrays else { return Ok(None) };
            writer.write(arrays)?;
        }
        writer.finish().map(Some)
    }

    fn sent_through(&self, store: &Store) -> Result<Option<u64>> {
        let sinks = if self.spares_unsent && self.fold_until.is_some() { store.sinks()? } else { Vec::new() };
        let cursors = sinks.iter().filter(|sink| !sink.retired).map(|sink| &sink.cursor);
        let holding = cursors.filter(|cursor| cursor.holds_retention && cursor.relation == self.relation);
        Ok(holding.map(|cursor| cursor.sent_through()).min())
    }

    /// The versions that stay, each with whether it becomes a whole row in place of those before it.
    fn kept(
        &self,
        slice: &Slice,
        sent_through: Option<u64>,
        published_horizon: &mut Option<Micros>,
    ) -> Result<Vec<(u32, bool)>> {
        let commit_times = self.fold_until.map(|_| slice.commit_times()).transpose()?.unwrap_or_default();
        let commits = sent_through.map(|_| slice.commits()).transpose()?;
        let (ops, times) = (slice.ops(), slice.times());
        let mut kept = Vec::with_capacity(slice.len());
        let keys = self.erased.as_ref().map(|_| slice.meta(Meta::Key, slice.firsts())).transpose()?;
        for (index, versions) in slice.keys().enumerate() {
            if let Some(((prefix, keeps_delete), keys)) = self.erased.as_ref().zip(keys.as_ref())
                && keys.as_binary::<i32>().value(index).starts_with(prefix)
            {
                let last = versions.end - 1;
                kept.extend((*keeps_delete && ops[last] == Op::Delete).then_some((last as u32, false)));
                continue;
            }
            // A dropped reject leaves no trace, but a table's delete stays for its position and for the sinks.
            if self.relation == REJECTS && versions.len() > 1 && ops[versions.start] == Op::Insert {
                continue;
            }
            let old = times[versions.clone()].partition_point(|&time| Some(time) <= self.fold_until);
            let sent =
                commits.as_ref().map(|all| all[versions.clone()].partition_point(|&it| Some(it) <= sent_through));
            let old = old.min(sent.unwrap_or(old));
            // A stream has no present rows to spare.
            if old > 0 && self.table.schema().is_stream() {
                continue;
            }
            let first = versions.start + old.saturating_sub(1);
            if old > 1 {
                *published_horizon = (*published_horizon).max(Some(commit_times[first]));
            }
            if self.drops_deleted && old == versions.len() && ops[first] == Op::Delete {
                continue;
            }
            let is_base = |at: usize| old > 1 && at == first && ops[at] == Op::Update;
            kept.extend((first..versions.end).map(|at| (at as u32, is_base(at))));
        }
        Ok(kept)
    }
}
