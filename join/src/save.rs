//! Writes the state to the disk behind capture, and evicts what has been written.

use std::path::Path;
use std::thread::JoinHandle;

use afterimage_model::BoxError;
use itertools::Itertools;

use crate::dataflow::Dataflow;
use crate::disk::{Disk, Put};
use crate::error::{JoinError, Result};
use crate::sorted::SortedSet;

/// The thread of the save under way.
#[derive(Default)]
pub(crate) struct Saving(Option<JoinHandle<Result<()>>>);

impl Drop for Saving {
    /// No thread of a run that has ended may still write.
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl Dataflow {
    /// Removes the state in `folder`, which nobody may have open.
    pub fn discard(folder: &Path) -> Result<()> {
        Disk::discard(folder)
    }

    /// Starts to save the state as it is now, once the save before has ended. There must be no change since
    /// [`Dataflow::settle`].
    ///
    /// `label` runs last: it waits for the commit that the state mirrors, and names it. With no label, the old
    /// one stays.
    pub fn begin_save(
        &mut self,
        label: impl FnOnce() -> Result<Option<Vec<u8>>, BoxError> + Send + 'static,
    ) -> Result<()> {
        self.await_save()?;
        let tables = self.tables.iter_mut().map(|table| table.rows.begin_save());
        let mut tables = tables.sorted_by_key(|batch| batch.id).collect_vec();
        let sets = self.sets().map(SortedSet::begin_save).sorted_by_key(|batch| batch.space).collect_vec();
        let fill = move |put: &mut Put<'_>| {
            tables.iter_mut().for_each(|table| table.sort());
            tables.iter().try_for_each(|table| table.put_heads(put))?;
            tables.iter().try_for_each(|table| table.put_rows(put))?;
            sets.iter().try_for_each(|set| set.put(put))
        };
        let disk = self.disk.clone();
        self.saving.0 = Some(std::thread::spawn(move || disk.write(fill, || label().map_err(JoinError::State))));
        Ok(())
    }

    pub fn is_saving(&self) -> bool {
        self.saving.0.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    pub fn await_save(&mut self) -> Result<()> {
        if let Some(thread) = self.saving.0.take() {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            self.sets().for_each(SortedSet::end_save);
        }
        Ok(())
    }

    /// Keeps what has been saved within `bytes`, beside what has not. It waits for a save only when those are spent.
    pub fn make_room(&mut self, bytes: usize) -> Result<()> {
        let has_saved = self.saving.0.as_ref().is_some_and(JoinHandle::is_finished);
        if has_saved || self.memory_bytes() > bytes {
            self.await_save()?;
            if self.memory_bytes() > bytes / 4 * 3 {
                self.shrink_to(bytes / 2);
            }
        }
        Ok(())
    }

    /// Evicts the largest tables' rows first, then their heads, whose hashes stay. Small tables go last: they free
    /// little, and joins look rows up in them all the time.
    fn shrink_to(&mut self, saved_bytes: usize) {
        let bytes = |at: &usize| self.tables[*at].rows.memory_bytes();
        let largest_first = (0..self.tables.len()).sorted_by_key(bytes).rev();
        let (large, small): (Vec<_>, Vec<_>) = largest_first.partition(|at| bytes(at) > saved_bytes / 8);
        for (heads, at) in
            [large, small].into_iter().flat_map(|tables| [false, true].into_iter().cartesian_product(tables))
        {
            let cold_elsewhere = self.tables.iter().map(|table| table.rows.cold_bytes()).sum::<usize>()
                - self.tables[at].rows.cold_bytes();
            match heads {
                _ if self.memory_bytes() <= saved_bytes + self.unsaved_bytes() => return,
                false => self.tables[at].rows.evict_rows(),
                true => self.tables[at].rows.evict_heads(saved_bytes.saturating_sub(cold_elsewhere)),
            }
        }
    }

    /// Lets go of the disk at once, and frees the memory behind the caller's back: that takes long.
    pub fn close(mut self) {
        let slots = self.tables.iter_mut().map(|table| table.rows.take_slots()).collect_vec();
        std::thread::spawn(move || drop(slots));
    }

    pub fn memory_bytes(&self) -> usize {
        self.tables.iter().map(|table| table.rows.memory_bytes()).sum::<usize>() + self.of_sets(SortedSet::memory_bytes)
    }

    pub fn unsaved_bytes(&self) -> usize {
        let of_rows = self.tables.iter().map(|table| table.rows.unsaved_bytes());
        of_rows.sum::<usize>() + self.of_sets(SortedSet::unsaved_bytes)
    }

    fn of_sets(&self, measure: fn(&SortedSet) -> usize) -> usize {
        let members = self.tables.iter().flat_map(|table| &table.members).map(measure);
        members.chain(self.indexes.0.iter().map(|index| measure(&index.entries.read()))).sum()
    }

    fn sets(&mut self) -> impl Iterator<Item = &mut SortedSet> {
        let members = self.tables.iter_mut().flat_map(|table| &mut table.members);
        members.chain(self.indexes.0.iter_mut().map(|index| index.entries.get_mut()))
    }
}
