//! The present rows of one table.
//!
//! A cell is a function of the seed, its place and how often it was edited. So only the edit counts are held, and
//! millions of wide rows fit in memory.

use fastrand::Rng;

use crate::tables::Column;
use crate::values::{Context, Kind, Value, skewed};
use crate::{Config, Table};

pub(crate) struct Rows {
    config: Config,
    table: Table,
    revisions: Vec<u16>,
}

impl Rows {
    pub fn new(config: Config, table: Table) -> Self {
        Self { config, table, revisions: vec![0; config.rows(table) as usize * table.columns().len()] }
    }

    pub fn cells(&self, row: u32, now_ms: u64) -> impl Iterator<Item = (&'static str, Value)> {
        let context = self.context(row, now_ms);
        let columns = self.table.columns().iter().enumerate();
        columns.map(move |(index, column)| (column.name, self.cell(row, index, &context)))
    }

    /// Gives the named column another value.
    pub fn edit_named(&mut self, row: u32, name: &str) {
        self.edit(row, |_, column| column.name == name);
    }

    /// Gives one to three columns another value, mostly prices and stock.
    pub fn edit_some(&mut self, row: u32, rng: &mut Rng) {
        let columns = self.table.columns();
        let chosen: Vec<_> = (0..rng.u8(1..=3)).filter_map(|_| choose_by_weight(columns, rng)).collect();
        self.edit(row, |index, _| chosen.contains(&index));
    }

    fn edit(&mut self, row: u32, is_chosen: impl Fn(usize, &Column) -> bool) {
        // The limit is for a column that has only one value, such as the seller in a shop with one seller.
        const DRAWS: usize = 200;
        let context = self.context(row, 0);
        for (index, column) in self.table.columns().iter().enumerate() {
            if is_chosen(index, column) {
                let old = self.cell(row, index, &context);
                for _ in 0..DRAWS {
                    self.redraw(row, index);
                    if self.cell(row, index, &context) != old {
                        break;
                    }
                }
            } else if matches!(column.kind, Kind::Actor) {
                self.redraw(row, index);
            }
        }
    }

    fn redraw(&mut self, row: u32, index: usize) {
        let slot = self.slot(row, index);
        self.revisions[slot] = self.revisions[slot].wrapping_add(1);
    }

    fn cell(&self, row: u32, index: usize, context: &Context) -> Value {
        let column = &self.table.columns()[index];
        let mut rng = self.rng(row, index as u8, self.revisions[self.slot(row, index)]);
        if rng.u8(..100) < column.null_percent { Value::Null } else { column.kind.draw(&mut rng, context) }
    }

    fn context(&self, row: u32, now_ms: u64) -> Context {
        let price_level_cents = 300 + skewed(&mut self.rng(row, u8::MAX, 0), 40_000);
        Context { config: self.config, price_level_cents, now_ms }
    }

    fn slot(&self, row: u32, index: usize) -> usize {
        row as usize * self.table.columns().len() + index
    }

    fn rng(&self, row: u32, column: u8, revision: u16) -> Rng {
        let place = u64::from(row) << 32 | u64::from(revision) << 16 | u64::from(column) << 8 | self.table as u64;
        // Each fork scrambles its seed, so that neighbouring seeds and places give unrelated numbers.
        Rng::with_seed(Rng::with_seed(self.config.seed).u64(..) ^ place).fork().fork()
    }
}

fn choose_by_weight(columns: &[Column], rng: &mut Rng) -> Option<usize> {
    let ticket = rng.u32(..columns.iter().map(|column| column.edit_weight).sum::<u32>());
    let mut passed = 0;
    columns.iter().position(|column| {
        passed += column.edit_weight;
        ticket < passed
    })
}
