//! What some commits did to a table, as whole rows. Sinks follow the store with this.

use std::ops::RangeInclusive;

use afterimage_model::{Key, Micros, Op, Row, columnar, key};
use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::{KeyRange, Slice, Table};
use crate::{Meta, Result};

/// One stored version.
#[derive(Clone, Debug)]
pub struct Revision {
    pub key: Key,
    pub op: Op,
    /// The row after it; for a delete, the one before it.
    pub row: Row,
    /// Retention or an erasure may have taken the versions before it. A delete's `row` then has only its key.
    pub lacks_past: bool,
    /// The row that it replaces or deletes. [`Pick::Last`] leaves it out.
    pub before: Option<Row>,
    pub before_seq: Option<i64>,
    pub commit: u64,
    pub seq: i64,
    pub time: Micros,
    pub actor: Option<String>,
}

/// Which versions of each key to read.
#[derive(Clone, Debug)]
pub enum Pick {
    Last,
    MadeBy(RangeInclusive<u64>),
}

impl Table {
    /// Whether a later commit may have changed the table. It reads no file.
    pub fn may_have_changed_after(&self, commit: u64) -> bool {
        self.runs.last().is_some_and(|run| run.last_commit > commit)
    }

    /// In order, the keys in `ranges` that one of the commits changed, each with when that first was committed.
    pub fn keys_changed(
        &self,
        commits: RangeInclusive<u64>,
        ranges: Vec<KeyRange>,
    ) -> impl Iterator<Item = Result<(Key, Micros)>> + Send + use<> {
        let first = self.runs.partition_point(|run| run.last_commit < *commits.start());
        let last = self.runs.partition_point(|run| run.last_commit < *commits.end());
        let table = self.with_runs(self.runs.iter().take(last + 1).skip(first).cloned());
        let portions = table.portions(ranges).map(move |portion| {
            let slice = table.read(&portion?)?;
            let (made_by, times) = (slice.commits()?, slice.commit_times()?);
            let found = slice.keys().filter_map(|mut versions| versions.find(|&at| commits.contains(&made_by[at])));
            let found = found.map(|at| at as u32).collect_vec();
            let keys = slice.meta(Meta::Key, &found)?;
            let keys = keys.as_binary::<i32>().iter().flatten().map(Key::from_slice);
            Ok(keys.zip(found.iter().map(|&at| times[at as usize])).collect_vec())
        });
        portions.flatten_ok()
    }

    /// The picked versions of the keys in `ranges`, a portion at a time, in order of key and then of arrival.
    pub fn revisions(&self, ranges: Vec<KeyRange>, pick: Pick) -> impl Iterator<Item = Result<Vec<Revision>>> {
        self.portions(ranges).map(move |portion| self.revisions_in(&self.read(&portion?)?, &pick))
    }

    /// The live rows in `ranges` with only these columns, and their keys and `_seq`, a portion at a time.
    pub fn project(
        &self,
        ranges: Vec<KeyRange>,
        columns: &[usize],
    ) -> impl Iterator<Item = Result<Vec<(Key, i64, Row)>>> {
        self.portions(ranges).map(move |portion| {
            let slice = self.read(&portion?)?;
            let last = slice.keys().map(|versions| versions.end - 1);
            let live = last.filter(|&at| slice.ops()[at] != Op::Delete).map(|at| at as u32).collect_vec();
            let (keys, seqs) = (slice.meta(Meta::Key, &live)?, slice.meta(Meta::Seq, &live)?);
            let keys = keys.as_binary::<i32>().iter().flatten().map(Key::from_slice);
            let seqs = seqs.as_primitive::<Int64Type>().values().iter().copied();
            Ok(itertools::izip!(keys, seqs, self.whole_rows(&slice, columns, &live)?).collect())
        })
    }

    fn revisions_in(&self, slice: &Slice, pick: &Pick) -> Result<Vec<Revision>> {
        let (commits, ops) = (slice.commits()?, slice.ops());
        // Each version whose row is needed, whether it is picked itself, and whether it is its key's first.
        let mut needed = Vec::new();
        for versions in slice.keys() {
            let (picked, earlier) = match pick {
                Pick::Last => (versions.end - 1..versions.end, 0),
                Pick::MadeBy(wanted) => {
                    let its = &commits[versions.clone()];
                    let start = its.partition_point(|commit| commit < wanted.start());
                    let end = its.partition_point(|commit| commit <= wanted.end());
                    (versions.start + start..versions.start + end, usize::from(0 < start && start < end))
                }
            };
            needed.extend(
                (picked.start - earlier..picked.end).map(|at| (at, picked.contains(&at), at == versions.start)),
            );
        }
        let versions = needed.iter().map(|&(at, ..)| at as u32).collect_vec();
        let rows = self.whole_rows(slice, &(0..self.schema().columns.len()).collect_vec(), &versions)?;
        let (keys, seqs) = (slice.meta(Meta::Key, &versions)?, slice.meta(Meta::Seq, &versions)?);
        let actors = slice.meta(Meta::Actor, &versions)?;
        let (keys, seqs, actors) =
            (keys.as_binary::<i32>(), seqs.as_primitive::<Int64Type>(), actors.as_string::<i32>());
        let commit_times = self.folded_until.map(|_| slice.commit_times()).transpose()?;
        let picked = needed.iter().enumerate().filter(|(_, (_, is_picked, _))| *is_picked);
        let revisions = picked.map(|(index, &(at, _, is_first))| {
            let (key, op) = (Key::from_slice(keys.value(index)), ops[at]);
            let has_before = matches!(pick, Pick::MadeBy(_)) && !is_first && op != Op::Insert;
            let is_bare = is_first && op == Op::Delete;
            let may_be_folded = commit_times.as_ref().is_some_and(|times| Some(times[at]) <= self.folded_until);
            Revision {
                lacks_past: is_first && (op != Op::Insert || may_be_folded),
                row: if is_bare { key::to_row(&key, self.schema()) } else { rows[index].clone() },
                before: has_before.then(|| rows[index - 1].clone()),
                before_seq: has_before.then(|| seqs.value(index - 1)),
                commit: commits[at],
                seq: seqs.value(index),
                time: slice.times()[at],
                actor: actors.is_valid(index).then(|| actors.value(index).to_owned()),
                key,
                op,
            }
        });
        Ok(revisions.collect())
    }

    pub(crate) fn whole_rows(&self, slice: &Slice, columns: &[usize], versions: &[u32]) -> Result<Vec<Row>> {
        let arrays: Vec<_> = columns.iter().map(|&column| slice.cells(column)?.at(versions)).try_collect()?;
        let types = columns.iter().map(|&column| &self.schema().columns[column].ty);
        Ok(columnar::to_rows(arrays.iter().zip(types), versions.len())?)
    }
}

impl Slice {
    pub(crate) fn commits(&self) -> Result<Vec<u64>> {
        let commits = self.meta(Meta::Commit, &(0..self.len() as u32).collect_vec())?;
        Ok(commits.as_primitive::<Int64Type>().values().iter().map(|commit| commit.cast_unsigned()).collect())
    }
}
