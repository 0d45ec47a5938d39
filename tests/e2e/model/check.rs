//! Compares every form of query with what the naive replay gives.

use afterimage_model::time;
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::logs::{History, Logs, Row, START, TICK};
use super::naive::{self, SOURCES};
use super::rig::{Rig, sorted};

struct Table {
    name: &'static str,
    columns: Vec<&'static str>,
    key_columns: usize,
    history: History,
}

fn as_of(history: &History, time: i64) -> Vec<Row> {
    history.values().filter_map(|versions| version_at(versions, time).cloned()).collect()
}

fn version_at(versions: &[(i64, Option<Row>)], time: i64) -> Option<&Row> {
    versions.iter().rfind(|(at, _)| *at <= time)?.1.as_ref()
}

fn instant(millis: i64) -> String {
    time::format(millis * time::MILLISECOND)
}

/// A derived table's history is its query worked out at every instant.
fn tables(logs: &Logs, edited: bool) -> Vec<Table> {
    let sources = SOURCES.iter().map(|source| Table {
        name: source.name,
        columns: source.columns.iter().map(|(name, _)| *name).collect(),
        key_columns: source.key_columns,
        history: logs.history(source.name),
    });
    let mut tables = sources.collect_vec();
    for naive::Derived { name, columns, key_columns, rows, .. } in naive::derived(edited) {
        let mut history = History::new();
        for time in logs.times() {
            let rows = rows(&|input| as_of(&tables.iter().find(|table| table.name == input).unwrap().history, time));
            let key = |row: &Row| json!(row[..key_columns]).to_string();
            rows.iter().for_each(|row| _ = history.entry(key(row)).or_default());
            for (own, versions) in &mut history {
                let row = rows.iter().find(|row| key(row) == *own);
                if row != version_at(versions, time) {
                    versions.push((time, row.cloned()));
                }
            }
        }
        tables.push(Table { name, columns: columns.to_vec(), key_columns, history });
    }
    tables
}

#[track_caller]
fn expect(rig: &Rig, query: &str, rows: impl IntoIterator<Item = Row>) {
    assert_eq!(
        json!(rig.rows(query)).to_string(),
        json!(sorted(rows.into_iter().map(Value::Array))).to_string(),
        "{query}"
    );
}

pub fn present(rig: &Rig, logs: &Logs, edited: bool) {
    for Table { name, history, .. } in tables(logs, edited) {
        expect(rig, &format!("SELECT * FROM {name}"), as_of(&history, i64::MAX));
    }
    rejects(rig, logs);
}

fn rejects(rig: &Rig, logs: &Logs) {
    expect(rig, "SELECT relation FROM system.rejects", logs.rejects().map(|table| vec![json!(table)]));
}

/// What a few queries can tell: every table's size, the rejects, the versions of one source table and of one derived
/// table, and the present rows of the latter. Gives the present rows of `catalog`.
pub fn sample(rig: &Rig, logs: &Logs, random: &mut Rng) -> Vec<Row> {
    let (tables, snapshot) = (tables(logs, false), rig.store().snapshot().unwrap().unwrap());
    for Table { name, history, .. } in &tables {
        let status = &snapshot.checkpoint().status[&snapshot.catalog().find(name).unwrap().id];
        assert_eq!(status.rows, as_of(history, i64::MAX).len() as u64, "the rows of {name}");
    }
    rejects(rig, logs);
    let (sources, derived) = tables.split_at(SOURCES.len());
    let [source, table] = [sources, derived].map(|tables| random.choice(tables).unwrap());
    [source, table].into_iter().for_each(|table| check_versions(rig, table));
    expect(rig, &format!("SELECT * FROM {}", table.name), as_of(&table.history, i64::MAX));
    as_of(&derived[0].history, i64::MAX)
}

pub fn versions(rig: &Rig, logs: &Logs, edited: bool) {
    tables(logs, edited).iter().for_each(|table| check_versions(rig, table));
}

/// Every time from `horizon` on reads as if nothing had been folded away, and an earlier one is refused.
pub fn retained(rig: &Rig, logs: &Logs, horizon: i64) {
    for Table { name, history, .. } in tables(logs, false) {
        let query = |time| format!("SELECT * FROM {name} FOR SYSTEM_TIME AS OF TIMESTAMP '{}'", instant(time));
        (0..3).map(|ticks| horizon + ticks * TICK).for_each(|time| expect(rig, &query(time), as_of(&history, time)));
        assert!(rig.scratch.try_rows(&query(horizon - TICK)).is_err(), "{name} answers from before its horizon");
    }
}

pub fn past(rig: &Rig, logs: &Logs, edited: bool, random: &mut Rng) {
    versions(rig, logs, edited);
    let mut some_time = || START + TICK / 2 * random.i64(-1..=2 * (logs.times().last().unwrap() - START) / TICK);
    for table in tables(logs, edited) {
        let (name, first, second) = (table.name, some_time(), some_time());
        let past = format!("{name} FOR SYSTEM_TIME AS OF TIMESTAMP '{}'", instant(first));
        expect(rig, &format!("SELECT * FROM {past}"), as_of(&table.history, first));
        let of_one_key =
            as_of(&table.history, first).into_iter().filter(|row| row[0] == 1).map(|row| vec![row[1].clone()]);
        expect(rig, &format!("SELECT {} FROM {past} WHERE {} = 1", table.columns[1], table.columns[0]), of_one_key);

        let key = table.columns[..table.key_columns].join(", ");
        let changes = table.history.values().flat_map(|versions| {
            let befores = [None].into_iter().chain(versions.iter().map(|(_, row)| row.as_ref()));
            let cells = versions.iter().zip(befores).flat_map(|((time, after), before)| {
                cell_changes(&table, before, after.as_ref())
                    .into_iter()
                    .map(|row| [row, vec![json!(instant(*time))]].concat())
            });
            cells.collect_vec()
        });
        expect(rig, &format!("SELECT {key}, _op, _column, _old, _new, _at FROM changes('{name}')"), changes);

        let (from, to) = (first.min(second), first.max(second));
        let net = table
            .history
            .values()
            .flat_map(|versions| cell_changes(&table, version_at(versions, from), version_at(versions, to)));
        let diff = format!("diff('{name}', TIMESTAMP '{}', TIMESTAMP '{}')", instant(from), instant(to));
        expect(rig, &format!("SELECT {key}, _op, _column, _old, _new FROM {diff}"), net);
    }
}

fn check_versions(rig: &Rig, Table { name, columns, history, .. }: &Table) {
    let rows = history.values().flat_map(|versions| {
        let ends = versions.iter().skip(1).map(|(time, _)| Some(instant(*time))).chain([None]);
        versions
            .iter()
            .zip(ends)
            .filter_map(|((time, row), end)| Some([row.clone()?, vec![json!(instant(*time)), json!(end)]].concat()))
    });
    expect(rig, &format!("SELECT {}, _valid_from, _valid_to FROM versions('{name}')", columns.join(", ")), rows);
}

/// The key, `_op`, `_column`, `_old` and `_new` of each cell that differs.
fn cell_changes(table: &Table, before: Option<&Row>, after: Option<&Row>) -> Vec<Row> {
    let Some(either) = after.or(before) else { return Vec::new() };
    let row = |op: &str, column: Option<&str>, old: Value, new: Value| {
        [&either[..table.key_columns], &[json!(op), json!(column), old, new]].concat()
    };
    let text =
        |row: Option<&Row>, at: usize| json!(row.and_then(|row| row[at].as_i64()).map(|value| value.to_string()));
    let op = if before.is_some() { "update" } else { "insert" };
    let cells = (table.key_columns..table.columns.len()).filter(|&at| text(before, at) != text(after, at));
    let cells = cells.map(|at| row(op, Some(table.columns[at]), text(before, at), text(after, at)));
    if after.is_some() { cells.collect() } else { vec![row("delete", None, Value::Null, Value::Null)] }
}
