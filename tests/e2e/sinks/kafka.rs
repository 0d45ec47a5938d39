//! Topics that sinks write.

use serde_json::json;

use super::targets::compacted;
use super::{ITEMS, assert_found_and_mended, item, send};
use crate::harness::Scratch;
use crate::servers::variable;
use crate::topic::{Message, Topic};

fn publishing(table: &str, options: &str) -> (Scratch, Topic) {
    let topic = Topic::named_on(&variable("KAFKA"));
    let Topic { broker, name } = &topic;
    let sink = format!("CREATE SINK out FROM items WITH (KAFKA_TOPIC = '{name}'{options});");
    (Scratch::new(&format!("SET 'kafka.bootstrap.servers' = '{broker}'; {table} {sink}")), topic)
}

#[test]
#[ignore = "needs tests/servers"]
fn another_afterimage_reads_back_every_type_and_version() {
    let table = "CREATE TABLE items (id DECIMAL(9,2), day DATE, big BIGINT UNSIGNED, ratio DOUBLE, price DECIMAL(38,4),
                   blob BYTES, clock TIME, at TIMESTAMP, extra JSON, size STRUCT<w FLOAT, tags ARRAY<JSON>>,
                   counts MAP<STRING, DATE>, PRIMARY KEY (id, day)) WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON');";
    let (scratch, topic) = publishing(table, ", VALUE_FORMAT = 'DEBEZIUM_JSON'");
    let row = r#"{"id":1.5,"day":"1969-03-01","big":18446744073709551615,"ratio":"NaN","blob":"AP8=",
        "price":-1234567890123456789012345678901234.0001,"clock":"09:30:00.000001","at":"2026-03-01T09:00:00.000123Z",
        "extra":"text","size":{"w":0.1,"tags":[{"a":1}]},"counts":{"$date":"2026-03-01","b":null}}"#
        .replace('\n', "");
    scratch.write("items.jsonl", format!("{row}\n{}\n", row.replace("\"text\"", "[1]")));
    scratch.run_once(0);

    let source = format!("KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON'", topic.name);
    let table = table.replace("FILE = 'items.jsonl', VALUE_FORMAT = 'JSON'", &source);
    let copy = Scratch::new(&format!("SET 'kafka.bootstrap.servers' = '{}'; {table}", topic.broker));
    copy.run_once(0);
    let versions =
        |of: &Scratch| of.call(&["sql", "--format", "json", "SELECT * FROM versions('items') ORDER BY extra"]).stdout;
    assert_eq!((versions(&copy).lines().count(), versions(&copy)), (2, versions(&scratch)));
}

#[test]
#[ignore = "needs tests/servers"]
fn keys_go_where_java_puts_them_and_a_tombstone_spares_a_survivor() {
    let (scratch, topic) = publishing(ITEMS, ", KEY = 'shop', PARTITIONS = 7");
    send(&scratch, "items", "c", [item(1, "foobar", 1), item(2, "foobar", 2), item(3, "21", 3)]);
    scratch.run_once(0);
    // Java's murmur2 gives -790332482 for "foobar" and -973932308 for "21".
    for message in topic.messages() {
        let hash: i32 = if message.key.unwrap() == "foobar" { -790_332_482 } else { -973_932_308 };
        assert_eq!(message.partition, (hash & i32::MAX) % 7);
    }
    send(&scratch, "items", "d", [json!({"id": 2})]);
    send(&scratch, "items", "u", [item(3, "moved", 3)]);
    scratch.run_once(0);
    assert_eq!(json!(compacted(&topic)), json!({"foobar": item(1, "foobar", 1), "moved": item(3, "moved", 3)}));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_message_that_is_too_large_is_set_aside_alone() {
    for limit in ["", "SET 'kafka.message.max.bytes' = '9000000';"] {
        let (scratch, topic) = publishing(&format!("{limit} {ITEMS}"), ", COMPRESSION = 'none'");
        send(&scratch, "items", "c", [item(1, "a", 1), item(2, &"b".repeat(1_100_000), 2), item(3, "c", 3)]);
        scratch.run_once(3);
        assert_eq!(json!(compacted(&topic)), json!({"1": item(1, "a", 1), "3": item(3, "c", 3)}));
        assert_eq!(scratch.rows("SELECT relation, position FROM system.rejects"), json!([["out", "2"]]));
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn verify_mends_a_topic() {
    let (scratch, topic) = publishing(ITEMS, ", PARTITIONS = 1");
    send(&scratch, "items", "c", (1..4).map(|id| item(id, "a", id)));
    scratch.run_once(0);
    let expected = compacted(&topic);
    topic.send([("1", None), ("2", Some("{}")), ("9", Some("{}"))].map(|(key, value)| Message {
        key: Some(key.to_owned()),
        value: value.map(str::to_owned),
        ..Message::default()
    }));
    assert_found_and_mended(&scratch, "out");
    assert_eq!(compacted(&topic), expected);
}

#[test]
#[ignore = "needs tests/servers"]
fn retention_waits_for_a_sink_of_every_change() {
    let topic = Topic::new(1);
    let scratch = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '${{KAFKA}}';
         CREATE TABLE items (id INT PRIMARY KEY, price INT, at BIGINT)
           WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON', TIMESTAMP = 'at', RETENTION = '1 day');
         CREATE SINK log FROM items WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON');",
        topic.name
    ));
    scratch.write("items.jsonl", "");
    scratch.run_once(0);
    scratch.append(
        "items.jsonl",
        [1, 2, 3].map(|price| format!("{}\n", json!({"id": 1, "price": price, "at": price}))).concat(),
    );
    for call in [&["run", "pipeline.sql", "--once", "--role", "pipeline"][..], &["compact"]] {
        assert_eq!(scratch.call(call).status, 0);
    }
    scratch.run_once(0);
    assert_eq!(topic.messages().len(), 3);
    assert_eq!(scratch.call(&["compact"]).status, 0);
    assert_eq!(scratch.rows("SELECT versions FROM system.status WHERE relation = 'items'"), json!([[1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_delimited_value_tells_null_from_empty_text() {
    let table =
        "CREATE TABLE items (id INT PRIMARY KEY, none STRING, empty STRING, note STRING, blob BYTES, price DOUBLE)
                 WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON');";
    let (scratch, topic) = publishing(table, ", VALUE_FORMAT = 'DELIMITED', VALUE_DELIMITER = '.'");
    scratch.write(
        "items.jsonl",
        json!({"id": 1, "empty": "", "note": "=\"\"\n", "blob": "AP8=", "price": 1.5}).to_string(),
    );
    scratch.run_once(0);
    assert_eq!(topic.messages()[0].value.as_deref(), Some("1..\"\".\"=\"\"\"\"\n\".AP8=.\"1.5\""));
}
