//! Brings rows that a caller holds up to date, at a cost that follows the changes rather than the table's size.

use std::ops::Range;

use afterimage_model::{BoxError, Key, Latest, Op, Row, RowBuilder};
use itertools::Itertools;
use rayon::prelude::*;

use super::{KeyRange, Slice, Table};
use crate::Result;

/// The keys of one portion that have changed after a commit.
pub struct Updates<'a> {
    table: &'a Table,
    /// Of the newer runs alone, so a key's first version may be an update.
    slice: Slice,
    changed: Vec<Range<usize>>,
}

impl Table {
    pub fn updates_after(&self, commit: u64) -> impl Iterator<Item = Result<Updates<'_>>> {
        let newer = self.with_runs(self.runs.iter().filter(|run| run.last_commit > commit).cloned());
        newer.portions(vec![KeyRange::default()]).map(move |portion| {
            let slice = newer.read(&portion?)?;
            let commits = slice.commits()?;
            let changed = slice.keys().filter(|versions| commits[versions.end - 1] > commit).collect();
            Ok(Updates { table: self, slice, changed })
        })
    }
}

impl Updates<'_> {
    /// Each key's last state. `held` gives a key's row as of that commit or a later one; where it has none, the
    /// older runs are read too.
    pub fn onto(self, held: &(dyn Fn(&Key) -> Result<Option<Row>, BoxError> + Sync)) -> Result<Vec<Latest>> {
        if self.changed.is_empty() {
            return Ok(Vec::new());
        }
        let last = self.changed.iter().map(|versions| versions.end as u32 - 1).collect_vec();
        let states = self.table.states_of(&self.slice, &last)?.into_par_iter().zip(&self.changed);
        let states = states.map_init(RowBuilder::default, |scratch, (state, versions)| {
            let is_partial = self.slice.ops()[versions.clone()].iter().all(|&op| op == Op::Update);
            let Some(set) = state.row.as_ref().filter(|_| is_partial) else { return Ok(Ok(state)) };
            Ok(match held(&state.key)? {
                Some(old) => Ok(Latest { row: Some(self.patch(&old, set, versions, scratch)), ..state }),
                None => Err(KeyRange::with_prefix(&state.key)),
            })
        });
        let (mut states, unheld): (Vec<_>, Vec<_>) = states.collect::<Result<Vec<_>>>()?.into_iter().partition_result();
        self.table.latest_in(unheld, &mut |whole| {
            states.extend(whole);
            Ok(())
        })?;
        Ok(states)
    }

    /// `set` is NULL where the versions have set NULL, and also where they have set nothing.
    fn patch(&self, old: &Row, set: &Row, versions: &Range<usize>, out: &mut RowBuilder) -> Row {
        for (column, (old, set)) in self.table.schema().columns.iter().zip(old.cells().zip(set.cells())) {
            out.cell(set.or_else(|| old.filter(|_| !self.slice.has_cleared(column, versions))));
        }
        out.finish()
    }
}
