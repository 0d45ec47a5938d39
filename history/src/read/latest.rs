//! Each key's last state, as whole rows.

use afterimage_model::{BoxError, Key, Latest, Op, Position};
use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use itertools::Itertools;
use rayon::prelude::*;

use super::{KeyRange, Slice, Table};
use crate::{Meta, Result};

/// Portions decoded at once, which bounds memory on a machine of many cores.
const AT_ONCE: usize = 4;

type Each<'a> = &'a mut dyn FnMut(Vec<Latest>) -> Result<(), BoxError>;

impl Table {
    /// Streams every key's last state, in key order.
    pub fn latest(&self, each: Each) -> Result<()> {
        self.latest_in(vec![KeyRange::default()], each)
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

    pub(super) fn states_of(&self, slice: &Slice, last: &[u32]) -> Result<Vec<Latest>> {
        let is_live = |version: u32| slice.ops()[version as usize] != Op::Delete;
        let live: Vec<_> = last.iter().copied().filter(|&version| is_live(version)).collect();
        let columns = (0..self.schema().columns.len()).collect_vec();
        let mut rows = self.whole_rows(slice, &columns, &live)?.into_iter();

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
