//! How a derived row is held: without the columns that it copies from its root row.
//!
//! A root's change reaches its derived rows in the same commit, so those columns always equal the root's. A wide
//! product is thus held once, however many tables copy it.

use afterimage_model::{Cell, ColumnSet, Row, RowBuilder};

pub(crate) struct Layout {
    /// For each column, the root column that it copies.
    pub copied: Vec<Option<usize>>,
    runs: Vec<Run>,
    root_width: usize,
}

enum Run {
    Root { first: usize, count: usize },
    Held { count: usize },
}

impl Layout {
    pub fn new(copied: Vec<Option<usize>>, root_width: usize) -> Self {
        let mut runs = Vec::new();
        for &column in &copied {
            match (runs.last_mut(), column) {
                (Some(Run::Root { first, count }), Some(column)) if column == *first + *count => *count += 1,
                (Some(Run::Held { count }), None) => *count += 1,
                (_, Some(first)) => runs.push(Run::Root { first, count: 1 }),
                (_, None) => runs.push(Run::Held { count: 1 }),
            }
        }
        Self { copied, runs, root_width }
    }

    /// The columns that copy these of the root.
    pub fn copies_of(&self, root_columns: &ColumnSet) -> ColumnSet {
        let copies = self.copied.iter().enumerate();
        copies.filter(|(_, root)| root.is_some_and(|root| root_columns.contains(root))).map(|(at, _)| at).collect()
    }

    pub fn assemble(&self, held: &Row, root: &Row, out: &mut RowBuilder) -> Row {
        let mut held = held.cells();
        let (mut root_cells, mut next_column) = (root.cells(), 0);
        for run in &self.runs {
            match *run {
                Run::Held { count } => out.sequence(take(&mut held, count)),
                Run::Root { first, count } => {
                    if first < next_column {
                        (root_cells, next_column) = (root.cells(), 0);
                    }
                    take(&mut root_cells, first - next_column);
                    next_column = first + count;
                    out.sequence(if next_column == self.root_width {
                        root_cells.rest()
                    } else {
                        take(&mut root_cells, count)
                    });
                }
            }
        }
        out.finish()
    }

    /// Of a row after whether it is whole. One can outlast its rebuild, in state that was saved during that.
    pub fn held_part(&self, (is_whole, row): (bool, Row), out: &mut RowBuilder) -> Row {
        if is_whole { self.strip(&row, out) } else { row }
    }

    /// The part of a whole row that is held.
    pub fn strip(&self, whole: &Row, out: &mut RowBuilder) -> Row {
        let mut cells = whole.cells();
        for run in &self.runs {
            match *run {
                Run::Held { count } => out.sequence(take(&mut cells, count)),
                Run::Root { count, .. } => _ = take(&mut cells, count),
            }
        }
        out.finish()
    }
}

/// The bytes of the next `count` cells.
fn take<'a>(cells: &mut afterimage_model::cell::Cells<'a>, count: usize) -> &'a [u8] {
    let start = cells.rest();
    cells.take(count).for_each(drop::<Cell<'_>>);
    &start[..start.len() - cells.rest().len()]
}
