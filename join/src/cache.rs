//! The tables as a cache of history: loading them from it, saving them, and keeping them within memory.

use std::path::Path;

use afterimage_model::{Latest, Reject, RelationId, RowBuilder};
use itertools::Itertools;

use crate::capture::Capture;
use crate::dataflow::{Dataflow, Role};
use crate::delta::Delta;
use crate::disk::Disk;
use crate::error::{JoinError, Result};
use crate::head::Head;
use crate::operator;
use crate::sorted::SortedSet;

impl Dataflow {
    /// Removes the state in `folder`, which nobody may have open.
    pub fn discard(folder: &Path) -> Result<()> {
        Disk::discard(folder)
    }

    /// Sets rows of the pipeline's `table`th table as history has them. A table's inputs are loaded before it.
    pub fn load(&mut self, table: usize, latest: Vec<Latest>) -> Result<()> {
        let (mut deltas, mut scratch) = (Vec::new(), RowBuilder::default());
        let is_indexed = self.indexes.0.iter().any(|index| index.table == table);
        for Latest { key, time, source_time, position, row } in latest {
            if is_indexed {
                // A derived row's root is already newer, so an old entry may stay. That only costs a look.
                let is_source = self.tables[table].relation.is_source();
                let before = if is_source { self.present().row(table, &key)? } else { None };
                deltas.extend(Delta::between(key.clone(), before, row.clone()));
            }
            if let Some(Capture { groups: Some(mut groups), rows, .. }) = self.capture(table) {
                groups.note(&key, rows.get(&key)?.as_ref(), row.as_ref());
            }
            let row = row.filter(|row| !self.is_done_with(table, row));
            let own = &mut self.tables[table];
            match &own.role {
                Role::Operator { .. } => own.rows.set(key, Head::UNKNOWN, row),
                Role::State => own
                    .members
                    .iter_mut()
                    .for_each(|order| operator::hold(&mut own.rows, order, key.clone(), row.clone())),
                Role::Source { .. } => own.rows.set(key, Head { time, source_time, position, ..Head::UNKNOWN }, row),
                Role::Derived { work, .. } if work.is_rebuilding() => own.hold(key, row, true),
                Role::Derived { derive, .. } => {
                    own.hold(key, row.map(|row| derive.layout.strip(&row, &mut scratch)), false)
                }
            }
        }
        self.indexes.update(table, &deltas);
        Ok(())
    }

    /// Tells of a reject that history has, after its table's rows and in the order of the rejects.
    pub fn load_reject(&mut self, relation: RelationId, reject: &Reject) -> Result<()> {
        let table = self.tables.iter().position(|table| table.relation.id == relation);
        table.and_then(|table| self.capture(table)).map_or(Ok(()), |mut capture| capture.note_reject(reject))
    }

    /// Tells that the state was not saved at the newest commit, and so lacks what history does not hold.
    pub fn mark_recovered(&mut self) {
        for table in &mut self.tables {
            if let Role::Source { memory, .. } = &mut table.role {
                memory.forget_epochs(&table.relation.name);
            }
        }
    }

    /// Writes the state to the disk. `label` runs last: it waits for the commit that the state mirrors, and names
    /// it. With no label, the old one stays. There must be no change since [`Dataflow::settle`].
    pub fn save<E: From<JoinError>>(&mut self, label: impl FnOnce() -> Result<Option<Vec<u8>>, E>) -> Result<(), E> {
        let by_id = self.tables.iter().sorted_by_key(|table| table.relation.id);
        let unsaved = by_id.map(|table| table.rows.unsaved()).collect_vec();
        let fill = |put: &mut crate::disk::Put<'_>| {
            unsaved.iter().try_for_each(|rows| rows.put_heads(put))?;
            self.sets().sorted_by_key(|set| set.space()).try_for_each(|set| set.put_unsaved(put))
        };
        self.disk.write(fill, |put| unsaved.iter().try_for_each(|rows| rows.put_rows(put)), label)?;
        for table in &mut self.tables {
            table.rows.mark_saved();
            table.members.iter_mut().for_each(SortedSet::mark_saved);
        }
        self.indexes.0.iter_mut().for_each(|index| index.entries.mark_saved());
        Ok(())
    }

    /// Frees memory until at most `bytes` are held: the largest tables' rows first, then their heads, whose hashes
    /// stay. The state must have been saved.
    pub fn shrink_to(&mut self, bytes: usize) {
        let largest_first = (0..self.tables.len()).sorted_by_key(|&at| self.tables[at].rows.memory_bytes()).rev();
        for (heads, at) in [false, true].into_iter().cartesian_product(largest_first.collect_vec()) {
            let cold_elsewhere = self.tables.iter().map(|table| table.rows.cold_bytes()).sum::<usize>()
                - self.tables[at].rows.cold_bytes();
            match heads {
                _ if self.memory_bytes() <= bytes => return,
                false => self.tables[at].rows.evict_rows(),
                true => self.tables[at].rows.evict_heads(bytes.saturating_sub(cold_elsewhere)),
            }
        }
    }

    /// Lets go of the disk at once, and frees the memory behind the caller's back: that takes long.
    pub fn close(mut self) {
        let slots = self.tables.iter_mut().map(|table| table.rows.take_slots()).collect_vec();
        std::thread::spawn(move || drop(slots));
    }

    pub fn memory_bytes(&self) -> usize {
        self.tables.iter().map(|table| table.rows.memory_bytes()).chain(self.sets().map(SortedSet::memory_bytes)).sum()
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.tables.iter().map(|table| table.rows.unsaved_bytes()).chain(self.sets().map(SortedSet::memory_bytes)).sum()
    }

    fn sets(&self) -> impl Iterator<Item = &SortedSet> {
        self.tables.iter().flat_map(|table| &table.members).chain(self.indexes.0.iter().map(|index| &index.entries))
    }
}
