//! Each key's last state, as whole rows.

use afterimage_model::{BoxError, Key, Latest, Op, Position, columnar};
use arrow::array::{Array, AsArray};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use itertools::Itertools;
use rayon::prelude::*;

use super::{KeyRange, Slice, Table};
use crate::{Meta, Result};

/// Portions decoded at once, which bounds memory on a machine of many cores.
const AT_ONCE: usize = 4;

type Each<'a> = &'a mut dyn FnMut(Vec<Latest>) -> Result<(), BoxError>;

impl Table {
    pub(crate) fn latest(&self, changed_after: Option<u64>, each: Each) -> Result<()> {
        let everything = vec![KeyRange::default()];
        let Some(commit) = changed_after else { return self.latest_in(everything, each) };
        let newer = self.with_runs(self.runs.iter().filter(|run| run.last_commit > commit).cloned());
        for portion in newer.portions(everything) {
            let slice = newer.read(&portion?)?;
            let mut last = last_versions(&slice);
            let commits = slice.meta(Meta::Commit, &last)?;
            let mut commits = commits.as_primitive::<Int64Type>().values().iter();
            last.retain(|_| commits.next().is_some_and(|its| its.cast_unsigned() > commit));
            let keys = slice.meta(Meta::Key, &last)?;
            self.latest_in(keys.as_binary::<i32>().iter().flatten().map(KeyRange::with_prefix).collect(), each)?;
        }
        Ok(())
    }

    /// Some keys after `after`, in order: each one's last state, or every state that it has had. None at the end.
    pub fn states(&self, after: Option<&[u8]>, every: bool) -> Result<Vec<Latest>> {
        let start = after.map_or_else(Key::new, |after| after.iter().copied().chain([0]).collect());
        for portion in self.portions(vec![KeyRange { start, end: None }]) {
            let slice = self.read(&portion?)?;
            let versions: Vec<_> = if every { (0..slice.len() as u32).collect() } else { last_versions(&slice) };
            if !versions.is_empty() {
                return self.states_of(&slice, &versions);
            }
        }
        Ok(Vec::new())
    }

    /// Streams the last state of each key in the ranges, which are in order and apart.
    pub fn latest_in(&self, ranges: Vec<KeyRange>, each: Each) -> Result<()> {
        for portions in &self.portions(ranges).chunks(AT_ONCE.min(rayon::current_num_threads())) {
            let portions: Vec<_> = portions.collect::<Result<_>>()?;
            let batches: Vec<_> = portions.par_iter().map(|portion| self.latest_of(portion)).collect::<Result<_>>()?;
            batches.into_iter().filter(|batch| !batch.is_empty()).try_for_each(&mut *each)?;
        }
        Ok(())
    }

    fn latest_of(&self, portion: &[KeyRange]) -> Result<Vec<Latest>> {
        let slice = self.read(portion)?;
        self.states_of(&slice, &last_versions(&slice))
    }

    fn states_of(&self, slice: &Slice, last: &[u32]) -> Result<Vec<Latest>> {
        let is_live = |version: u32| slice.ops()[version as usize] != Op::Delete;
        let live: Vec<_> = last.iter().copied().filter(|&version| is_live(version)).collect();
        let columns = &self.schema().columns;
        let arrays = (0..columns.len()).map(|index| slice.cells(index)?.at(&live)).collect::<Result<Vec<_>>>()?;
        let typed = arrays.iter().zip(columns.iter().map(|column| &column.ty));
        let mut rows = columnar::to_rows(typed, live.len())?.into_iter();

        let (keys, positions) = (slice.meta(Meta::Key, last)?, slice.meta(Meta::Position, last)?);
        let (keys, positions) = (keys.as_binary::<i32>(), positions.as_binary::<i32>());
        let source_times = slice.meta(Meta::SourceAt, last)?;
        let source_times = source_times.as_primitive::<TimestampMicrosecondType>();
        let latest = last.iter().enumerate().map(|(at, &version)| {
            let time = slice.times()[version as usize];
            Latest {
                key: Key::from_slice(keys.value(at)),
                time,
                source_time: if source_times.is_valid(at) { source_times.value(at) } else { time },
                position: positions.is_valid(at).then(|| Position::read(positions.value(at))).flatten(),
                row: is_live(version).then(|| rows.next()).flatten(),
            }
        });
        Ok(latest.collect())
    }
}

fn last_versions(slice: &Slice) -> Vec<u32> {
    slice.keys().map(|versions| versions.end as u32 - 1).collect()
}
