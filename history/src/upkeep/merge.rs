//! Rewrites neighbouring runs as one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use afterimage_model::{Micros, Op, RelationId};
use arrow::array::{ArrayRef, Int32Array};
use rayon::prelude::*;

use crate::file::{DenseWriter, Effort, op_code, stored_columns};
use crate::manifest::Run;
use crate::writer::Head;
use crate::{KeyRange, Meta, REJECTS, Result, Slice, Snapshot};

pub struct Merge {
    pub relation: RelationId,
    pub runs: Vec<Arc<Run>>,
    pub effort: Effort,
    /// Each key's versions up to this time become one. Only for a merge that begins with the oldest run.
    pub fold_until: Option<Micros>,
    /// The keys to carry over.
    pub keys: Vec<KeyRange>,
}

impl Merge {
    pub fn decoded_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.decoded_bytes()).sum()
    }

    /// Commits the merged run, unless `stop` is raised first. `snapshot` holds the runs.
    pub fn run(&self, head: &Head, snapshot: &Snapshot, stop: &AtomicBool) -> Result<()> {
        let table = snapshot.table(self.relation)?.with_runs(self.runs.iter().cloned()).uncached();
        let columns = stored_columns(table.schema());
        let drafts = head.drafts.begin();
        let size = (table.version_count(), table.decoded_bytes());
        let mut writer = DenseWriter::new(&head.store, &drafts, self.relation, columns.clone(), self.effort, size);
        let mut published_horizon = None;
        for portion in table.portions(self.keys.clone()) {
            let slice = table.read(&portion?)?;
            let kept = self.kept(&slice, &mut published_horizon)?;
            let versions: Vec<_> = kept.iter().map(|(version, _)| *version).collect();
            let column = |index: usize| match Meta::ALL.get(index) {
                _ if stop.load(Ordering::Relaxed) => Ok(None),
                Some(Meta::Op) => Ok(Some(ops(&slice, &kept))),
                Some(&meta) => slice.meta(meta, &versions).map(Some),
                None => slice.stored_or_filled(&columns[index], &kept).map(Some),
            };
            let arrays: Result<Option<_>> = match self.effort {
                Effort::Full => (0..columns.len()).into_par_iter().map(column).collect(),
                _ => (0..columns.len()).map(column).collect(),
            };
            let Some(arrays) = arrays? else { return Ok(()) };
            writer.write(arrays)?;
        }
        let last_commit = self.runs.iter().map(|run| run.last_commit).max().unwrap_or_default();
        let merged = Run { last_commit, dense: self.effort != Effort::Quick, files: writer.finish()? };
        head.advance(|manifest| {
            // A commit may have dropped the relation meanwhile.
            let Some(stored) = manifest.tables.get_mut(&self.relation) else { return Ok(()) };
            let same = |runs: &[Arc<Run>]| runs.iter().zip(&self.runs).all(|(a, b)| Arc::ptr_eq(a, b));
            let Some(first) = stored.runs.windows(self.runs.len()).position(same) else { return Ok(()) };
            stored.runs.splice(first..first + self.runs.len(), (!merged.files.is_empty()).then(|| Arc::new(merged)));
            stored.horizon = stored.horizon.max(self.fold_until);
            stored.published_horizon = stored.published_horizon.max(published_horizon);
            Ok(())
        })?;
        Ok(())
    }

    /// The versions that stay, each with whether it becomes a whole row in place of those before it.
    fn kept(&self, slice: &Slice, published_horizon: &mut Option<Micros>) -> Result<Vec<(u32, bool)>> {
        let commit_times = self.fold_until.map(|_| slice.commit_times()).transpose()?.unwrap_or_default();
        let (ops, times) = (slice.ops(), slice.times());
        let mut kept = Vec::with_capacity(slice.len());
        for versions in slice.keys() {
            // A dropped reject leaves no trace, but a table's delete stays for its position and for the sinks.
            if self.relation == REJECTS && versions.len() > 1 && ops[versions.start] == Op::Insert {
                continue;
            }
            let old = times[versions.clone()].partition_point(|&time| Some(time) <= self.fold_until);
            let first = versions.start + old.saturating_sub(1);
            if old > 1 {
                *published_horizon = (*published_horizon).max(Some(commit_times[first]));
            }
            let is_base = |at: usize| old > 1 && at == first && ops[at] == Op::Update;
            kept.extend((first..versions.end).map(|at| (at as u32, is_base(at))));
        }
        Ok(kept)
    }
}

fn ops(slice: &Slice, kept: &[(u32, bool)]) -> ArrayRef {
    let ops = kept.iter().map(|&(version, base)| if base { Op::Insert } else { slice.ops()[version as usize] });
    Arc::new(ops.map(op_code).collect::<Int32Array>())
}
