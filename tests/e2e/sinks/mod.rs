//! Sinks, against real servers.

mod converge;
mod elasticsearch;
mod erase;
mod kafka;
mod mongodb;
mod moves;
pub mod proxy;
pub mod stand_in;
pub mod targets;

use serde_json::{Value, json};

use crate::harness::Scratch;

const RUN: &[&str] = &["run", "pipeline.sql"];
const ITEMS: &str = "CREATE TABLE items (id INT PRIMARY KEY, shop STRING, price INT)
                     WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON');";

/// Appends a change event for each row of `table`.
fn send(scratch: &Scratch, table: &str, op: &str, rows: impl IntoIterator<Item = Value>) {
    let event = |row| format!("{}\n", json!({"op": op, if op == "d" { "before" } else { "after" }: row}));
    scratch.append(&format!("{table}.jsonl"), rows.into_iter().map(event).collect::<String>());
}

fn item(id: i64, shop: &str, price: i64) -> Value {
    json!({"id": id, "shop": shop, "price": price})
}

fn edit(scratch: &Scratch, from: &str, to: &str) {
    let text = std::fs::read_to_string(scratch.path("pipeline.sql")).unwrap();
    assert!(text.contains(from), "{text}");
    scratch.write("pipeline.sql", text.replace(from, to));
}

/// Expects `verify` to find one row missing, one different and one extra, and `--repair` to mend them.
#[track_caller]
fn assert_found_and_mended(scratch: &Scratch, sink: &str) {
    let found = scratch.call(&["verify", sink]);
    assert!(
        found.status == 1 && found.stdout.contains("1 missing, 1 different, 1 extra"),
        "{}{}",
        found.stdout,
        found.stderr
    );
    for call in [&["verify", sink, "--repair"][..], &["verify", sink]] {
        let ran = scratch.call(call);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    }
}
