//! The order and the times of a workload's events.

use fastrand::Rng;

use crate::debezium::{Change, Logs};
use crate::rows::Rows;
use crate::{Config, Table, Workload};

pub(crate) const DAY_MS: u64 = 86_400_000;
/// 2025-01-01T02:00:00Z.
const LOAD_START_MS: u64 = 1_735_696_800_000;

/// When a round begins, in milliseconds since 1970: 02:00 UTC on its day. It runs at about 5,000 events a second.
pub fn round_start_ms(round: u32) -> u64 {
    LOAD_START_MS + u64::from(round) * DAY_MS
}

/// One Debezium message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub table: Table,
    /// 0 for the load, then one more each day.
    pub round: u32,
    /// When the source committed the change, in microseconds since 1970.
    pub time_us: u64,
    pub key: String,
    pub value: String,
}

/// A shop's events in time order, made as they are asked for.
pub struct Events {
    config: Config,
    rng: Rng,
    logs: Logs,
    /// Indexed by [`Table`].
    rows: [Rows; 3],
    sends: Box<dyn Iterator<Item = Sending> + Send>,
    time_us: u64,
}

#[derive(Clone, Copy)]
struct Sending {
    round: u32,
    table: Table,
    row: u32,
}

impl Config {
    pub fn events(&self) -> Events {
        let config = *self;
        let pass = |round, table, rows| (0..rows).map(move |row| Sending { round, table, row });
        let (rounds, table, rows) = match config.workload {
            Workload::Load => (1, Table::Products, 0),
            Workload::Nightly { nights } => (nights, Table::Products, config.products),
            Workload::Sale => (2, Table::Products, config.products),
            Workload::FanOut => (2, Table::Sellers, config.sellers.min(1)),
        };
        let load = Table::ALL.into_iter().flat_map(move |table| pass(0, table, config.rows(table)));
        let later = (1..rounds).flat_map(move |round| pass(round, table, rows));
        Events {
            config,
            rng: Rng::with_seed(config.seed),
            logs: Logs::default(),
            rows: [Table::Products, Table::Sellers, Table::Categories].map(|table| Rows::new(config, table)),
            sends: Box::new(load.chain(later)),
            time_us: 0,
        }
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let Sending { round, table, row } = self.sends.next()?;
        let rows = &mut self.rows[table as usize];
        match self.config.workload {
            _ if round == 0 => {}
            Workload::Nightly { .. } if self.rng.u8(..10) == 0 => rows.edit_some(row, &mut self.rng),
            Workload::Sale => rows.edit_named(row, "price"),
            Workload::FanOut => rows.edit_named(row, "name"),
            Workload::Load | Workload::Nightly { .. } => {}
        }
        self.time_us = self.time_us.max(round_start_ms(round) * 1_000) + self.rng.u64(100..300);
        let time_us = self.time_us;
        let cells = rows.cells(row, time_us / 1_000);
        let change = Change { table, id: u64::from(row) + 1, is_insert: round == 0, time_us, cells };
        let (key, value) = self.logs.append(self.config.shape_of(table), change);
        Some(Event { table, round, time_us, key, value })
    }
}
