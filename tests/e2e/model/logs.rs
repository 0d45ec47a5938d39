//! Random database logs, delivered as Debezium would: at least once, and each table at its own pace.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use super::naive::{SOURCES, Source};
use crate::harness::Scratch;

/// Milliseconds. Every snapshot is taken then.
pub const START: i64 = 1_772_355_600_000;
/// An hour, so that a horizon which follows the clock stays between the same two times for a whole test.
pub const TICK: i64 = 3_600_000;
/// The snapshots' position, which is also that of each log's first change.
const FIRST_POSITION: usize = 100;

/// A row's values, in the order of its columns.
pub type Row = Vec<Value>;

/// One change as it happened, once.
#[derive(Clone)]
enum Change {
    Snapshot(Row),
    Upsert(Row),
    Delete {
        row: Row,
        tombstones: usize,
    },
    LoneTombstone(Row),
    Truncate,
    /// A row with text in one column, which may be its key's.
    Bad(Row),
}

struct Log {
    source: &'static Source,
    /// Each with its time and position.
    changes: Vec<(i64, usize, Change)>,
    delivered: usize,
    /// A tombstone has no position, so what came before a lone one could not be told from new.
    earliest_repeat: usize,
    erased: Vec<String>,
}

pub struct Logs {
    logs: Vec<Log>,
    random: Rng,
}

/// A key's versions: the time, and the row or `None` for a delete.
pub type History = BTreeMap<String, Vec<(i64, Option<Row>)>>;

impl Logs {
    pub fn new(mut random: Rng) -> Self {
        let logs = SOURCES.iter().map(|source| {
            let rows: BTreeMap<_, _> = (0..random.usize(..4))
                .map(|_| source.random_row(&mut random))
                .map(|row| (source.key(&row), row))
                .collect();
            let changes = rows.into_values().map(|row| (START, FIRST_POSITION, Change::Snapshot(row))).collect();
            Log { source, changes, delivered: 0, earliest_repeat: 0, erased: Vec::new() }
        });
        Self { logs: logs.collect(), random }
    }

    /// Makes about `count` more changes, and appends them, with repeats, to the tables' files.
    pub fn deliver(&mut self, scratch: &Scratch, count: usize) {
        for log in &mut self.logs {
            let file = format!("{}.jsonl", log.source.name);
            scratch.append(&file, log.messages(log.delivered..log.changes.len()));
            for _ in 0..self.random.usize(..=2 * count / SOURCES.len()) {
                log.grow(&mut self.random);
                let end = log.changes.len();
                scratch.append(&file, log.messages(end - 1..end));
                if self.random.u8(..8) == 0 {
                    scratch.append(&file, log.messages(self.random.usize(log.earliest_repeat..=end)..end));
                }
            }
            log.delivered = log.changes.len();
        }
    }

    /// Sends every row again as a new change, which differs only in its ignored column.
    pub fn resend(&mut self, scratch: &Scratch) {
        for log in &mut self.logs {
            for mut row in log.history().into_values().filter_map(|mut versions| versions.pop()?.1) {
                *row.last_mut().unwrap() = json!(99);
                log.push(START + TICK, Change::Upsert(row));
            }
        }
        self.deliver(scratch, 0);
    }

    /// Takes a key out of the expected history, for all time. Gives its table, its values, and a text that only its
    /// bad records hold.
    pub fn erase_some_key(&mut self) -> (&'static str, Row, String) {
        let at = self.random.usize(..self.logs.len());
        let (log, source) = (&mut self.logs[at], &SOURCES[at]);
        let row = log.bad_rows().find(|row| row[0].is_number()).cloned();
        let row = row.unwrap_or_else(|| source.random_row(&mut self.random));
        log.erased.push(source.key(&row));
        (source.name, row[..source.key_columns].to_vec(), log.secret(&row))
    }

    pub fn history(&self, table: &str) -> History {
        let log = self.logs.iter().find(|log| log.source.name == table).unwrap();
        log.history().into_iter().filter(|(key, _)| !log.erased.contains(key)).collect()
    }

    /// The table of each change that must be in `system.rejects`.
    pub fn rejects(&self) -> impl Iterator<Item = &str> {
        self.logs.iter().flat_map(|log| {
            log.bad_rows().filter(|row| !log.erased.contains(&log.source.key(row))).map(|_| log.source.name)
        })
    }

    /// Every time at which anything happened.
    pub fn times(&self) -> Vec<i64> {
        let times = self.logs.iter().flat_map(|log| &log.changes).map(|(time, ..)| *time);
        times.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

impl Log {
    fn grow(&mut self, random: &mut Rng) {
        let last = self.changes.last().map_or(START, |(time, ..)| *time);
        let time = (last + TICK * random.i64(-2..=4)).max(START + TICK);
        let mut row = self.source.random_row(random);
        // Most changes to a row leave most of it, or all of it, as it is.
        if let Some((_, Some(held))) = self.history().get(&self.source.key(&row)).and_then(|versions| versions.last()) {
            row.iter_mut().zip(held).filter(|_| random.u8(..3) > 0).for_each(|(new, old)| *new = old.clone());
        }
        let change = match random.u8(..40) {
            0 => Change::Truncate,
            1 | 2 => Change::LoneTombstone(row),
            3..9 => Change::Delete { row, tombstones: random.usize(..3) },
            9..13 => {
                let spoilt = if random.u8(..4) == 0 { 0 } else { self.source.key_columns };
                row[spoilt] = json!(if spoilt == 0 { "no key".to_owned() } else { self.secret(&row) });
                Change::Bad(row)
            }
            _ => Change::Upsert(row),
        };
        if matches!(change, Change::LoneTombstone(_)) {
            self.earliest_repeat = self.changes.len() + 1;
        }
        self.push(time, change);
    }

    fn push(&mut self, time: i64, change: Change) {
        let streamed = self.changes.iter().filter(|(.., change)| !matches!(change, Change::Snapshot(_))).count();
        self.changes.push((time, FIRST_POSITION + 10 * streamed, change));
    }

    fn bad_rows(&self) -> impl Iterator<Item = &Row> {
        self.changes.iter().filter_map(|(.., change)| if let Change::Bad(row) = change { Some(row) } else { None })
    }

    /// It is random enough to stay whole in a compressed file.
    fn secret(&self, row: &Row) -> String {
        let mut hasher = DefaultHasher::new();
        (self.source.name, self.source.key(row)).hash(&mut hasher);
        format!("x{:016x}", hasher.finish())
    }

    fn messages(&self, range: Range<usize>) -> String {
        let mut lines = String::new();
        for (time, position, change) in &self.changes[range] {
            let object = |row: &Row, width| {
                self.source.columns.iter().take(width).map(|&(name, _)| name).zip(row.clone()).collect::<Value>()
            };
            let (whole, is_snapshot) = (|row| object(row, usize::MAX), matches!(change, Change::Snapshot(_)));
            let source = json!({"connector": "mysql", "ts_ms": time, "snapshot": is_snapshot.to_string(),
                "server_id": u8::from(!is_snapshot), "file": "binlog.000001", "pos": position, "row": 0});
            // The connector's own time differs from one delivery to the next.
            let handled = START + self.changes.len() as i64;
            let event = |op, before, after| {
                Some(json!({"before": before, "after": after, "source": source, "op": op, "ts_ms": handled}))
            };
            let (row, value, tombstones) = match change {
                Change::Snapshot(row) => (Some(row), event("r", Value::Null, whole(row)), 0),
                Change::Upsert(row) | Change::Bad(row) => (Some(row), event("u", Value::Null, whole(row)), 0),
                Change::Delete { row, tombstones } => (Some(row), event("d", whole(row), Value::Null), *tombstones),
                Change::LoneTombstone(row) => (Some(row), None, 0),
                Change::Truncate => (None, event("t", Value::Null, Value::Null), 0),
            };
            let key = row.map(|row| object(row, self.source.key_columns).to_string());
            for payload in [value.map(|value| value.to_string())].into_iter().chain(vec![None; tombstones]) {
                lines += &format!("{}\n", json!({"partition": 0, "ts": time, "key": key, "payload": payload}));
            }
        }
        lines
    }

    /// Each change once; one that changes no more than the ignored last column is none; time never steps back.
    fn history(&self) -> History {
        let mut history = History::new();
        for (time, _, change) in &self.changes {
            let (keys, row) = match change {
                Change::Snapshot(row) | Change::Upsert(row) => (vec![self.source.key(row)], Some(row)),
                Change::Delete { row, .. } | Change::LoneTombstone(row) => (vec![self.source.key(row)], None),
                Change::Truncate => (history.keys().cloned().collect(), None),
                Change::Bad(_) => continue,
            };
            for key in keys {
                let versions = history.entry(key).or_default();
                let (last_time, held) = versions.last().map_or((0, None), |(time, row)| (*time, row.as_ref()));
                let counted = |row: Option<&Row>| row.map(|row| row[..row.len() - 1].to_vec());
                if counted(held) != counted(row) {
                    versions.push((last_time.max(*time), row.cloned()));
                }
            }
        }
        history
    }
}
