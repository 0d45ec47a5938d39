//! A capture of Debezium on MySQL and MongoDB, replayed through a real broker. The answers were read from the databases.

use std::fs;

use serde::Deserialize;

use crate::cases;
use crate::harness::Scratch;
use crate::topic::{Message, Topic};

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
    let case = cases::folder("core/shop");
    let read = |name| fs::read_to_string(case.join(name)).unwrap();
    let mut pipeline = read("pipeline.sql");
    for file in ["products.jsonl", "sellers.jsonl"] {
        let topic = Topic::new(partitions);
        topic.send(read(file).lines().map(|line| message(line, partitions)));
        let origin = format!("FILE = '{file}', FILE_FORMAT = 'KCAT'");
        pipeline = pipeline.replace(&origin, &format!("KAFKA_TOPIC = '{}'", topic.name));
    }
    let scratch = Scratch::new(&format!("SET 'kafka.bootstrap.servers' = '${{KAFKA}}';\n{pipeline}"));
    cases::steps(&case).iter().for_each(|step| step.take(&scratch));
}

fn message(line: &str, partitions: i32) -> Message {
    let Dumped { key, payload, ts } = serde_json::from_str(line).unwrap();
    let partition = key.bytes().map(i32::from).sum::<i32>() % partitions;
    Message { partition, key: Some(key), value: payload, time_ms: Some(ts) }
}
