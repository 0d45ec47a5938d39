//! One table, as the reader follows it through the log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use afterimage_model::Micros;
use afterimage_sql::TableName;

use super::change::{Address, Declared};
use super::copy::Cursor;
use super::delivery::{Item, Progress, Tracked};
use super::gtids::GtidSet;
use super::log::{Body, Layout, Shape, Statement};
use crate::Mode;

const MOST_SHADOWS: usize = 4;
/// After a copy, one for cascades waits this many times as long as that took, to spare the server.
const REST_FACTOR: u32 = 9;

pub(super) struct Followed {
    pub declared: Arc<Declared>,
    /// The transactions that it had before this run; `None` if it is to start at the present.
    pub had: Option<GtidSet>,
    pub tracked: Tracked,
    /// Someone has asked for a new snapshot, so a gap does not stop it.
    pub may_skip_gap: bool,
    pub was_asked_to_copy: bool,
    pub wanted: VecDeque<Address>,
    /// Counts the copies, so that a chunk of an abandoned one is known.
    pub copies: u64,
    /// While a chunk waits for the log, the transactions that it surely shows.
    pub chunk_shows: Option<GtidSet>,
    /// With the bytes of the table map that it was made from.
    pub shape: Option<(Vec<u8>, Arc<Shape>)>,
    pub is_stopped: bool,
    /// For the next batch.
    pub items: Vec<Item>,
    copy_began: Instant,
    rests_until: Instant,
    has_copied_for_cascades: bool,
}

impl Followed {
    pub fn new(declared: Arc<Declared>, progress: &Progress, may_skip_gap: bool) -> Self {
        Self {
            declared,
            had: progress.gtids.clone(),
            tracked: progress.tracked.clone(),
            may_skip_gap,
            was_asked_to_copy: progress.wants_copy,
            wanted: VecDeque::new(),
            copies: 0,
            chunk_shows: None,
            shape: None,
            is_stopped: false,
            items: Vec::new(),
            copy_began: Instant::now(),
            rests_until: Instant::now(),
            has_copied_for_cascades: false,
        }
    }

    pub fn has_work(&self) -> bool {
        let Tracked { is_described, is_dropped, cursor, needs_copy, .. } = &self.tracked;
        let needs_server = !is_described || cursor.is_some() || *needs_copy || !self.wanted.is_empty();
        !self.is_stopped && (self.was_asked_to_copy || (needs_server && !is_dropped))
    }

    pub fn begin_copy(&mut self, time: Micros, was_asked: bool) -> Item {
        (self.tracked.cursor, self.tracked.needs_copy) = (Some(Cursor::default()), false);
        (self.tracked.has_cascaded, self.copy_began) = (false, Instant::now());
        self.copies += 1;
        self.wanted.clear();
        if was_asked {
            (self.was_asked_to_copy, self.may_skip_gap) = (false, false);
        }
        Item::BeginCopy { time, was_asked }
    }

    pub fn note_chunk(&mut self, next: Option<Cursor>) {
        self.tracked.cursor = next;
        self.rests_until = Instant::now() + REST_FACTOR * self.copy_began.elapsed();
    }

    /// A copy under way is finished first, or steady cascades would let none end. `--once` makes one, and leaves
    /// what has cascaded since to the next run.
    pub fn copy_after_cascades(&mut self, mode: Mode) {
        let is_due =
            if mode == Mode::Once { !self.has_copied_for_cascades } else { self.rests_until <= Instant::now() };
        if is_due && self.tracked.has_cascaded && self.tracked.cursor.is_none() {
            (self.tracked.needs_copy, self.has_copied_for_cascades) = (true, true);
        }
    }

    /// Every row may have changed at `time`, with no word of it in the log.
    pub fn copy_again(&mut self, time: Micros) -> Vec<Item> {
        self.tracked.needs_copy = true;
        let begun = self.tracked.layout.is_some().then(|| self.begin_copy(time, false));
        begun.into_iter().chain([Item::Tracked(self.tracked.clone())]).collect()
    }

    /// `same` tells whether two names are one table's.
    pub fn on_statement(
        &mut self,
        statement: &Statement,
        time: Micros,
        same: &dyn Fn(&TableName, &TableName) -> bool,
    ) -> Vec<Item> {
        let declared = Arc::clone(&self.declared);
        let mut tables = Tables { own: &declared.table, tracked: self.tracked.clone(), same, has_new_rows: false };
        match statement {
            Statement::Truncate(table) if same(table, &declared.table) => return vec![Item::Truncate(time)],
            Statement::Create { table, if_missing, body } => {
                let is_own = same(table, &declared.table);
                let layout = match body {
                    Body::Like(model) => tables.layout(model).cloned(),
                    Body::Columns(layout) => {
                        layout.clone().filter(|_| is_own || table.name.contains(&declared.table.name))
                    }
                };
                // IF NOT EXISTS is logged even where it did nothing.
                if !if_missing || (is_own && tables.tracked.is_dropped) {
                    tables.put(table, layout);
                }
            }
            Statement::Alter { table, edits, moves_rows, new_name } => {
                let layout = tables.layout(table).zip(edits.as_ref()).and_then(|(layout, edits)| layout.edited(edits));
                let mut changed = edits.iter().flatten().flat_map(|edit| edit.columns());
                let keeps_rows =
                    !moves_rows && layout.is_some() && !changed.any(|name| declared.schema.find(name).is_some());
                tables.put(table, layout);
                tables.has_new_rows &= !keeps_rows;
                new_name.iter().for_each(|new_name| tables.rename(table, new_name));
            }
            Statement::Rename(pairs) => pairs.iter().for_each(|(old, new)| tables.rename(old, new)),
            Statement::Drop(dropped) => dropped.iter().for_each(|table| _ = tables.remove(table)),
            Statement::DropDatabase(database) => {
                tables.remove(&TableName { database: database.clone(), name: declared.table.name.clone() });
            }
            Statement::Truncate(_) | Statement::Write(_) => {}
        }
        let Tables { mut tracked, has_new_rows, .. } = tables;
        // A parent's columns may have moved, and it may have got parents of its own.
        let is_reshaped = |parent| statement.reshaped().into_iter().any(|table| same(table, parent));
        if self.tracked.cascades.iter().any(|cascade| is_reshaped(&cascade.parent)) {
            (tracked.is_described, tracked.has_cascaded) = (false, true);
        }
        if tracked == self.tracked && !has_new_rows {
            return Vec::new();
        }
        (self.tracked, self.shape) = (tracked, None);
        if has_new_rows && !self.tracked.is_dropped {
            return self.copy_again(time);
        }
        vec![Item::Tracked(self.tracked.clone())]
    }
}

/// The table and its shadows, while a statement changes them.
struct Tables<'a> {
    own: &'a TableName,
    tracked: Tracked,
    same: &'a dyn Fn(&TableName, &TableName) -> bool,
    has_new_rows: bool,
}

impl Tables<'_> {
    fn layout(&self, table: &TableName) -> Option<&Layout> {
        if (self.same)(table, self.own) {
            return self.tracked.layout.as_ref();
        }
        self.tracked.shadows.iter().find(|(name, _)| (self.same)(name, table)).map(|(_, layout)| layout)
    }

    fn remove(&mut self, table: &TableName) -> Option<Layout> {
        let layout = self.layout(table).cloned();
        self.tracked.shadows.retain(|(name, _)| !(self.same)(name, table));
        if (self.same)(table, self.own) {
            (self.tracked.layout, self.tracked.is_dropped) = (None, true);
        }
        layout
    }

    fn put(&mut self, table: &TableName, layout: Option<Layout>) {
        self.remove(table);
        if (self.same)(table, self.own) {
            (self.tracked.layout, self.tracked.is_dropped, self.tracked.is_described) = (layout, false, false);
            self.has_new_rows = true;
        } else if let Some(layout) = layout {
            self.tracked.shadows.insert(0, (table.clone(), layout));
            self.tracked.shadows.truncate(MOST_SHADOWS);
        }
    }

    fn rename(&mut self, old: &TableName, new: &TableName) {
        let layout = self.remove(old);
        self.put(new, layout);
    }
}
