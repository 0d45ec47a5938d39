//! Prometheus metrics. Those of the pipeline come from the newest commit, so they outlive a restart.

use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use afterimage_history::{SinkStatus, Snapshot, Table};
use afterimage_model::time::{self, SECOND};
use afterimage_model::{Micros, Status};
use itertools::Itertools;

use crate::failure::Result;
use crate::queries::Counts;

/// A name without the prefix, its help, and its value where it has one. A name that ends in `_total` is a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_SOURCES: [Metric<Status>; 7] = [
    ("source_records_total", "Records read.", |status| Some(status.read as f64)),
    ("source_unchanged_total", "Records that changed nothing.", |status| Some(status.unchanged as f64)),
    ("source_unchanged_ratio", "The share of all records that changed nothing.", |status| {
        (status.read > 0).then(|| status.unchanged as f64 / status.read as f64)
    }),
    ("source_backlog", "What is left to read of the log: messages of a topic, or bytes of files.", |status| {
        status.backlog.map(|left| left as f64)
    }),
    ("source_lag_seconds", "The age of the latest change read. It also grows while a source is idle.", |status| {
        status.complete_through.map(|through| seconds(time::now().saturating_sub(through)))
    }),
    ("source_log_left_seconds", "The time until the server may drop a change that has not been read.", |status| {
        status.log_expires_at.map(|at| seconds(at.saturating_sub(time::now())))
    }),
    ("source_up", "0 while an error keeps the source from being read.", |status| Some(status.error.is_none().into())),
];

const OF_TABLES: [Metric<Status>; 3] = [
    ("table_rows", "Rows now.", |status| Some(status.rows as f64)),
    ("table_changes_total", "Versions made.", |status| Some(status.changed as f64)),
    ("table_rejects_total", "Records set aside in system.rejects.", |status| Some(status.rejected as f64)),
];

const OF_FILES: [Metric<Table>; 2] = [
    ("table_stored_bytes", "The size of the table's history.", |table| Some(table.stored_bytes() as f64)),
    ("table_runs", "Sorted runs that a read must merge.", |table| Some(table.run_count() as f64)),
];

const OF_SINKS: [Metric<SinkStatus>; 4] = [
    ("sink_writes_total", "Writes that the target has acknowledged.", |sink| Some(sink.state.sent as f64)),
    ("sink_rejects_total", "Writes that the target has refused.", |sink| Some(sink.state.rejected as f64)),
    ("sink_lag_seconds", "The age of the oldest commit that the target lacks.", |sink| Some(sink.lag().as_secs_f64())),
    ("sink_up", "0 while an error keeps the sink from sending.", |sink| Some(sink.state.error.is_none().into())),
];

const OF_STORE: [Metric<Snapshot>; 2] = [
    ("commits_total", "Commits to the store.", |snapshot| Some(snapshot.number() as f64)),
    ("commit_timestamp_seconds", "When the newest commit was made.", |snapshot| Some(seconds(snapshot.committed_at()))),
];

const OF_QUERIES: [Metric<Counts>; 4] = [
    ("queries_total", "Queries that have ended.", |counts| Some(count(&counts.ended))),
    ("query_failures_total", "Queries that ended in an error.", |counts| Some(count(&counts.failed))),
    ("query_seconds_total", "The time that they took, waiting included.", |counts| Some(count(&counts.micros) / 1e6)),
    ("queries_running", "Queries that run or wait for a turn.", |counts| {
        Some((count(&counts.started) - count(&counts.ended)).max(0.0))
    }),
];

pub fn of_store(snapshot: &Snapshot) -> Result<String> {
    let (relations, never_read) = (snapshot.catalog().declared().collect_vec(), Status::default());
    let status = |id| snapshot.checkpoint().status.get(id).unwrap_or(&never_read);
    let sources = relations.iter().filter(|relation| relation.is_source());
    let sources = sources.map(|source| (label("source", &source.name), status(&source.id))).collect_vec();
    let tables = relations.iter().map(|table| (label("table", &table.name), status(&table.id))).collect_vec();
    let files: Vec<_> = relations.iter().map(|table| snapshot.table(table.id)).try_collect()?;
    let files = tables.iter().map(|(label, _)| label).zip(&files).collect_vec();
    let sinks = snapshot.sinks()?;
    let sinks = sinks.iter().map(|sink| (label("sink", &sink.state.name), sink)).collect_vec();
    let families = [
        render(&OF_STORE, &[("", snapshot)]),
        render(&OF_SOURCES, &sources),
        render(&OF_TABLES, &tables),
        render(&OF_FILES, &files),
        render(&OF_SINKS, &sinks),
    ];
    Ok(families.concat())
}

pub fn of_queries(counts: &Counts) -> String {
    render(&OF_QUERIES, &[("", counts)])
}

fn render<T>(metrics: &[Metric<T>], subjects: &[(impl Display, &T)]) -> String {
    let mut out = String::new();
    for (name, help, value) in metrics {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(out, "# HELP afterimage_{name} {help}\n# TYPE afterimage_{name} {kind}");
        for (label, value) in subjects.iter().filter_map(|(label, subject)| Some((label, value(subject)?))) {
            _ = writeln!(out, "afterimage_{name}{label} {value}");
        }
    }
    out
}

fn label(name: &str, value: &str) -> String {
    format!("{{{name}=\"{}\"}}", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn seconds(micros: Micros) -> f64 {
    micros as f64 / SECOND as f64
}

fn count(counter: &AtomicU64) -> f64 {
    counter.load(Ordering::Relaxed) as f64
}
