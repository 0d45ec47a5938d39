//! A capture of Debezium on MySQL and MongoDB, replayed through a real broker. The answers were read from the databases.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::Scratch;
use crate::topic::{Message, Topic};

#[derive(Deserialize)]
struct Case {
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Step {
    Run { run: i32 },
    Query { sql: String, rows: Value },
    DropState { drop_state: bool },
}

/// A line of `kcat -J`.
#[derive(Deserialize)]
struct Dumped {
    key: String,
    payload: Option<String>,
    ts: i64,
}

#[test]
#[ignore = "needs tests/servers"]
fn the_shop_capture_gives_the_databases_answers() {
    check_through_topics(1);
}

#[test]
#[ignore = "needs tests/servers"]
fn the_shop_capture_gives_the_same_answers_from_several_partitions() {
    check_through_topics(3);
}

fn check_through_topics(partitions: i32) {
    let mut pipeline = read("pipeline.sql");
    for file in ["products.jsonl", "sellers.jsonl"] {
        let topic = Topic::new(partitions);
        topic.send(read(file).lines().map(|line| message(line, partitions)));
        let origin = format!("FILE = '{file}', FILE_FORMAT = 'KCAT'");
        pipeline = pipeline.replace(&origin, &format!("KAFKA_TOPIC = '{}'", topic.name));
    }
    let scratch = Scratch::new(&format!("SET 'kafka.bootstrap.servers' = '${{KAFKA}}';\n{pipeline}"));
    for step in serde_json::from_str::<Case>(&read("case.json")).unwrap().steps {
        match step {
            Step::Run { run } => _ = scratch.run_once(run),
            Step::Query { sql, rows } => assert_eq!(bag(&scratch.rows(&sql)), bag(&rows), "{sql}"),
            Step::DropState { drop_state: true } => fs::remove_dir_all(scratch.path("data/state")).unwrap(),
            Step::DropState { drop_state: false } => {}
        }
    }
}

fn read(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/captures/shop/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn message(line: &str, partitions: i32) -> Message {
    let Dumped { key, payload, ts } = serde_json::from_str(line).unwrap();
    let partition = key.bytes().map(i32::from).sum::<i32>() % partitions;
    Message { partition, key: Some(key), value: payload, time_ms: Some(ts) }
}

fn bag(rows: &Value) -> Vec<String> {
    let mut rows: Vec<_> = rows.as_array().unwrap().iter().map(|row| by_value(row).to_string()).collect();
    rows.sort();
    rows
}

/// One spelling for each value. The answers hold decimals as strings, and leave out a struct's null fields.
fn by_value(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::String(text) => match (text.parse::<f64>(), chrono::DateTime::parse_from_rfc3339(text)) {
            (Ok(number), _) => json!(number),
            (_, Ok(time)) => json!(time.to_utc()),
            _ => value.clone(),
        },
        Value::Array(items) => items.iter().map(by_value).collect(),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().filter(|(_, field)| !field.is_null()).collect();
            fields.sort_by_key(|(name, _)| *name);
            fields.into_iter().map(|(name, field)| (name.clone(), by_value(field))).collect()
        }
        Value::Null | Value::Bool(_) => value.clone(),
    }
}
