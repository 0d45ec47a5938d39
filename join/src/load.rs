//! Loads the tables from history.

use afterimage_model::{Key, Latest, Reject, RelationId, Row, RowBuilder};

use crate::capture::Capture;
use crate::dataflow::{Dataflow, Role};
use crate::delta::Delta;
use crate::error::Result;
use crate::head::Head;
use crate::layout::Layout;
use crate::operator;

impl Dataflow {
    /// The columns of the pipeline's `table`th table that [`Dataflow::load`] takes.
    pub fn loaded_columns(&self, table: usize) -> Vec<usize> {
        let layout = self.loaded_layout(table);
        let all = 0..self.tables[table].relation.schema.columns.len();
        all.filter(|&column| layout.is_none_or(|layout| layout.copied[column].is_none())).collect()
    }

    /// Those columns of the key's row, where the state can tell them.
    pub fn loaded_row(&self, table: usize, key: &Key) -> Result<Option<Row>> {
        let own = &self.tables[table];
        match self.loaded_layout(table) {
            Some(layout) => Ok(own.rows.held(key)?.map(|held| layout.held_part(held, &mut RowBuilder::default()))),
            None if own.is_rebuilding() => Ok(None),
            None => self.present().row(table, key),
        }
    }

    /// Of a derived table whose copies of its root's columns need not be read.
    fn loaded_layout(&self, table: usize) -> Option<&Layout> {
        let Role::Derived { derive, work } = &self.tables[table].role else { return None };
        (!work.is_rebuilding() && !self.indexes.has_any_on(table)).then_some(&derive.layout)
    }

    /// Sets rows of the table as history has them. A table's inputs are loaded before it.
    pub fn load(&mut self, table: usize, latest: Vec<Latest>) -> Result<()> {
        let (mut deltas, mut scratch) = (Vec::new(), RowBuilder::default());
        let is_indexed = self.indexes.has_any_on(table);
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
                Role::Derived { derive, .. } if is_indexed => {
                    own.hold(key, row.map(|row| derive.layout.strip(&row, &mut scratch)), false)
                }
                Role::Derived { .. } => own.hold(key, row, false),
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
}
