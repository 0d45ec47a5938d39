//! Avro topics, as Confluent's serializers write them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::Scratch;
use crate::registry::{AvroTopic, USER_INFO};
use crate::servers::variable;

const STOCK: &str =
    "CREATE TABLE stock (id INT PRIMARY KEY, n INT) WITH (KAFKA_TOPIC = 'TOPIC_NAME', VALUE_FORMAT = 'AVRO');";

/// Each field is `[name, type]`, or `[name, type, its other members]`.
fn record(name: &str, fields: Value) -> Value {
    let field = |field: &Value| {
        let mut whole = field.get(2).cloned().unwrap_or(json!({}));
        (whole["name"], whole["type"]) = (field[0].clone(), field[1].clone());
        whole
    };
    json!({"type": "record", "name": name, "fields": fields.as_array().unwrap().iter().map(field).collect::<Value>()})
}

fn optional(name: &str, ty: Value) -> Value {
    json!([name, ["null", ty], {"default": null}])
}

fn stock_schema() -> Value {
    json!({"value_schema": record("Stock", json!([["id", "int"], ["n", "int"]]))})
}

#[test]
#[ignore = "needs tests/servers"]
fn every_type_is_inferred_and_read() {
    let avro = AvroTopic::new();
    let logical = |ty: &str, logical: &str| json!({"type": ty, "logicalType": logical});
    let fields = json!([
        ["ok", "boolean"], ["ratio", "float"], ["score", ["double", "null"]], ["blob", "bytes"],
        ["price", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
        ["cost", {"type": "fixed", "name": "Cost", "size": 8, "logicalType": "decimal", "precision": 12, "scale": 3}],
        ["day", logical("int", "date")], ["opens", logical("int", "time-millis")],
        ["seen", logical("long", "timestamp-micros")], ["local", logical("long", "local-timestamp-millis")],
        ["state", {"type": "enum", "name": "State", "symbols": ["NEW", "SOLD"]}],
        ["tags", {"type": "array", "items": ["null", "string"]}], ["sizes", {"type": "map", "values": "long"}],
        ["either", ["null", "long", "string", "State"]], ["origin", "shop.Place"],
        ["chain", record("Link", json!([["at", logical("int", "date")], optional("next", json!("Link"))]))],
    ]);
    let value = json!({
        "ok": true, "ratio": 1.1, "score": null, "blob": {"$hex": "00ff"}, "price": {"$decimal": "-7.90"},
        "cost": {"$decimal": "128.001"}, "day": 20513, "opens": 32_400_500, "seen": 1_772_355_600_000_001_i64,
        "local": -1, "state": "SOLD", "tags": ["湯呑", null], "sizes": {"m": i64::MIN, "l": 2}, "either": "x",
        "origin": {"city": "Seto"}, "chain": {"at": 0, "next": {"at": 1, "next": null}},
    });
    avro.order(json!([
        {"register": "shop/place", "schema": record("shop.Place", json!([["city", "string"]]))},
        {"key_schema": record("Key", json!([["shop", "string"], ["id", "long"]])),
         "value_schema": record("Item", fields), "references": [["shop.Place", "shop/place"]]},
        {"key": {"shop": "a", "id": 1}, "value": value},
        {"key": {"shop": "a", "id": 1}, "value": value},
        {"key": {"shop": "a", "id": 2}, "value": value},
        {"key": {"shop": "a", "id": 2}, "value": null},
    ]));
    let scratch =
        Scratch::new(&avro.pipeline("CREATE TABLE items WITH (KAFKA_TOPIC = 'TOPIC_NAME', FORMAT = 'AVRO');"));
    assert!(scratch.run_once(0).contains("4 read, 1 unchanged, 3 changed"));
    assert_eq!(
        scratch.rows("SELECT * FROM items"),
        json!([[
            "a", 1, true, 1.1, null, "00ff", -7.9, 128.001, "2026-03-01", "09:00:00.500", "2026-03-01T09:00:00.000001Z",
            "1969-12-31T23:59:59.999Z", "SOLD", ["湯呑", null], {"l": 2, "m": i64::MIN}, "\"x\"", {"city": "Seto"},
            {"at": "1970-01-01", "next": r#"{"at":"1970-01-02","next":null}"#}
        ]])
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn each_record_is_read_by_its_writers_schema() {
    let avro = AvroTopic::new();
    avro.set_mode("NONE");
    let old = json!([["name", "string"], ["n", "int"], ["box", record("Box", json!([["w", "int"]]))], ["gone", "int"]]);
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2});
    let new = json!([
        ["n", "long"], ["title", "string", {"aliases": ["name"]}], ["price", price, {"default": "\u{0}\u{ff}"}],
        ["box", record("Box", json!([["unit", "string", {"default": "cm"}], ["width", "int", {"aliases": ["w"]}]]))],
    ]);
    let key = |id: u8| json!({"$hex": format!("000000{id:02x}")});
    let boxed = json!({"unit": "in", "width": 2});
    avro.order(json!([
        {"value_schema": record("Item", old)},
        {"key": key(1), "value": {"name": "Mug", "n": 1, "box": {"w": 9}, "gone": 5}},
        {"value_schema": record("Item", new)},
        {"key": key(2), "value": {"title": "Cup", "n": 2, "box": boxed, "price": {"$decimal": "1"}}},
        {"key": key(3), "value": {"title": "Big", "n": 1_i64 << 40, "box": boxed, "price": {"$decimal": "1"}}},
        {"key": key(4), "value": {"$hex": "7b7d"}},
        {"key": key(5), "value": {"$hex": "000000006300"}},
        {"key": key(6), "value": {"$hex": "000000000106"}},
    ]));
    let scratch = Scratch::new(&avro.pipeline(
        "CREATE TABLE items (id INT PRIMARY KEY, title STRING, name STRING, n INT, price DECIMAL(6,2),
                             box STRUCT<width INT, unit STRING>, never INT)
         WITH (KAFKA_TOPIC = 'TOPIC_NAME', VALUE_FORMAT = 'AVRO', REST = 'more');",
    ));
    scratch.run_once(3);
    assert_eq!(
        scratch.rows("SELECT * FROM items ORDER BY id"),
        json!([
            [1, "Mug", "Mug", 1, 2.55, {"width": 9, "unit": "cm"}, null, r#"{"gone":5}"#],
            [2, "Cup", "Cup", 2, 1.0, {"width": 2, "unit": "in"}, null, null]
        ])
    );
    let reasons = scratch.rows("SELECT reason FROM system.rejects ORDER BY position");
    for (at, cause) in
        ["n: 1099511627776 does not fit INT", "zero byte", "no schema 99", "cut short"].iter().enumerate()
    {
        assert!(reasons[at][0].as_str().unwrap().contains(cause), "{reasons}");
    }

    let widened = std::fs::read_to_string(scratch.path("pipeline.sql")).unwrap().replace(" n INT", " n BIGINT");
    scratch.write("pipeline.sql", widened);
    scratch.call(&["retry", "pipeline.sql"]);
    assert_eq!(scratch.rows("SELECT n FROM items WHERE id = 3"), json!([[1_i64 << 40]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn debezium_mysql_events_keep_their_time_and_are_applied_once() {
    let avro = AvroTopic::new();
    let named = |ty: &str, name: &str| json!({"type": ty, "connect.name": format!("io.debezium.{name}")});
    let row = json!([
        ["id", "int"],
        optional("made", named("int", "time.Date")),
        optional("seen", named("long", "time.MicroTimestamp")),
        optional("paid", named("string", "time.ZonedTimestamp")),
        optional("specs", named("string", "data.Json")),
        optional("flags", named("bytes", "data.Bits")),
        ["synced", "long"],
    ]);
    let source = json!([
        ["connector", "string"],
        ["ts_ms", "long"],
        ["snapshot", [named("string", "data.Enum"), "null"]],
        ["db", "string"],
        optional("ts_us", json!("long")),
        ["server_id", "long"],
        optional("gtid", json!("string")),
        ["file", "string"],
        ["pos", "long"],
        ["row", "int"],
        optional("query", json!("string")),
    ]);
    let envelope = json!([
        optional("before", record("Value", row)),
        optional("after", json!("Value")),
        ["source", record("Source", source)],
        optional("transaction", record("block", json!([["id", "string"]]))),
        ["op", "string"],
    ]);
    let row = |id: u8, flags: &str, synced: u8| {
        json!({"id": id, "made": 1, "seen": 1, "paid": "2026-03-01T09:00:00Z", "specs": "{\"b\": 1.0, \"a\": []}",
               "flags": {"$hex": flags}, "synced": synced})
    };
    let event = |second: i64, op: &str, before: Value, after: Value| {
        let source = json!({"connector": "mysql", "ts_ms": second * 1_000, "ts_us": second * 1_000_000 + 7, "db": "shop",
                            "snapshot": "false", "server_id": 1, "file": "binlog.000002", "pos": second * 100, "row": 0});
        json!({"key": {"id": 1}, "value": {"before": before, "after": after, "source": source, "op": op}})
    };
    avro.order(json!([
        {"key_schema": record("Key", json!([["id", "int"]])), "value_schema": record("Envelope", envelope)},
        event(1, "c", json!(null), row(1, "0100", 0)),
        event(2, "u", row(1, "0100", 0), row(1, "0001", 0)),
        event(1, "c", json!(null), row(1, "0100", 0)),
        event(3, "u", row(1, "0001", 0), row(1, "0001", 9)),
        event(4, "u", row(1, "0001", 9), row(2, "0001", 9)),
        event(5, "c", json!(null), row(1, "0100", 0)),
        event(6, "d", row(1, "0100", 0), json!(null)),
        {"key": {"id": 1}, "value": null},
    ]));
    let scratch = Scratch::new(&avro.pipeline(
        "CREATE TABLE items WITH (KAFKA_TOPIC = 'TOPIC_NAME', VALUE_FORMAT = 'DEBEZIUM_AVRO', IGNORE_CHANGES = 'synced');",
    ));
    scratch.run_once(0);
    assert_eq!(
        scratch.rows("SELECT * FROM items"),
        json!([[2, "1970-01-02", "1970-01-01T00:00:00.000001Z", "2026-03-01T09:00:00Z", r#"{"a":[],"b":1}"#, 256, 9]])
    );
    let at = |second: u8| format!("1970-01-01T00:00:0{second}.000007Z");
    assert_eq!(
        scratch.rows("SELECT flags, _valid_from, _valid_to FROM versions('items') WHERE id = 1 ORDER BY 2"),
        json!([[1, at(1), at(2)], [256, at(2), at(4)], [1, at(5), at(6)]])
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn debezium_mongodb_updates_patch_the_held_row() {
    let avro = AvroTopic::new();
    let text = json!({"type": "string", "connect.name": "io.debezium.data.Json"});
    let truncated = record("Truncated", json!([["field", "string"], ["size", "int"]]));
    let description = json!([
        optional("removedFields", json!({"type": "array", "items": "string"})),
        optional("updatedFields", text.clone()),
        optional("truncatedArrays", json!({"type": "array", "items": truncated})),
    ]);
    let envelope = json!([
        optional("before", text.clone()),
        optional("after", text),
        optional("updateDescription", record("Description", description)),
        ["source", record("Source", json!([["ts_ms", "long"], ["ord", "int"]]))],
        optional("op", json!("string")),
    ]);
    let event = |id: &str, ord: u8, mut value: Value| {
        value["source"] = json!({"ts_ms": 1_000, "ord": ord});
        json!({"key": {"id": format!(r#"{{"$oid": "{id}"}}"#)}, "value": value})
    };
    let document =
        |id: &str| format!(r#"{{"_id": {{"$oid": "{id}"}}, "n": {{"$numberLong": "1"}}, "tags": [1, 2], "x": 1}}"#);
    let update = json!({"updatedFields": r#"{"n": 2, "y.z": 3}"#, "removedFields": ["x"],
                        "truncatedArrays": [{"field": "tags", "size": 1}]});
    avro.order(json!([
        {"key_schema": record("Key", json!([["id", "string"]])), "value_schema": record("Envelope", envelope)},
        event("aa", 1, json!({"op": "c", "after": document("aa")})),
        event("bb", 2, json!({"op": "c", "after": document("bb")})),
        event("aa", 3, json!({"op": "u", "updateDescription": update})),
        event("bb", 4, json!({"op": "d"})),
    ]));
    let options = "WITH (KAFKA_TOPIC = 'TOPIC_NAME', VALUE_FORMAT = 'DEBEZIUM_AVRO', REST = 'more');";
    let scratch = Scratch::new(&avro.pipeline(&format!("CREATE TABLE items {options}")));
    assert!(scratch.run_once(2).contains("list the columns"));
    let columns = "(_id STRING PRIMARY KEY, n BIGINT, tags ARRAY<INT>)";
    scratch.write("pipeline.sql", avro.pipeline(&format!("CREATE TABLE items {columns} {options}")));
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT * FROM items"), json!([["aa", 2, [1], r#"{"y":{"z":3}}"#]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_registrys_outage_holds_up_only_its_own_source() {
    let avro = AvroTopic::new();
    avro.order(json!([stock_schema(), {"value": {"id": 1, "n": 1}}]));
    avro.call(Method::PUT, "outage", json!({}));
    let other = "CREATE TABLE other (id INT PRIMARY KEY) WITH (FILE = '*.jsonl', VALUE_FORMAT = 'JSON');";
    let scratch = Scratch::new(&avro.pipeline(&format!("{STOCK} {other}")));
    let mut service = scratch.start(&["run", "pipeline.sql"]);
    service.await_log("could not reach the schema registry");
    scratch.write("other.jsonl", "{\"id\":1}\n");
    scratch.await_rows("SELECT id FROM other", &json!([[1]]));
    assert_eq!(service.stop(), 0);

    let mut batch = scratch.start(&["run", "pipeline.sql", "--once"]);
    batch.await_log("could not reach the schema registry");
    avro.call(Method::DELETE, "outage", json!({}));
    assert_eq!(batch.await_exit(), 0);
    assert_eq!(scratch.rows("SELECT id, n FROM stock"), json!([[1, 1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn wrong_credentials_stop_the_source_and_are_not_shown() {
    let avro = AvroTopic::new();
    avro.order(json!([stock_schema(), {"value": {"id": 1, "n": 1}}]));
    let scratch = Scratch::new(&avro.pipeline(STOCK).replace(USER_INFO, "reader:hunter2"));
    let message = scratch.run_once(1);
    assert!(message.contains("401") && !message.contains("hunter2"), "{message}");

    // Nothing listens on the first address.
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let urls = format!("http://{closed},{}", avro.url.replace("//", "//reader:p%40ss%3Aword@"));
    let in_url = avro.pipeline(STOCK).replace(&avro.url, &urls);
    scratch.write(
        "pipeline.sql",
        in_url.replace(&format!("SET 'schema.registry.basic.auth.user.info' = '{USER_INFO}';"), ""),
    );
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT id, n FROM stock"), json!([[1, 1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_registry_is_reached_over_tls_with_a_token_once_its_authority_is_named() {
    let avro = AvroTopic::new();
    avro.order(json!([stock_schema(), {"value": {"id": 1, "n": 1}}]));
    let with_token = avro.pipeline(STOCK).replace("basic.auth.user.info", "bearer.auth.token");
    let pipeline = with_token.replace(USER_INFO, "secret-token").replace(&avro.url, &avro.tls_url);
    let scratch = Scratch::new(&pipeline);
    assert!(scratch.run_once(1).contains("certificate"));
    scratch.write(
        "pipeline.sql",
        format!("SET 'schema.registry.ssl.ca.location' = '{}'; {pipeline}", variable("KAFKA_CA")),
    );
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT id, n FROM stock"), json!([[1, 1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn inferred_columns_follow_the_subject_and_keep_a_dropped_field() {
    let avro = AvroTopic::new();
    avro.order(json!([stock_schema(), {"value": {"id": 1, "n": 1}}]));
    let scratch = Scratch::new(&avro.pipeline(&STOCK.replace(", n INT", "")));
    scratch.run_once(0);
    let newer = record("Stock", json!([["id", "int"], ["note", ["string", "null"], {"default": "none"}]]));
    avro.order(json!([{"value_schema": newer}, {"value": {"id": 2, "note": null}}, {"value": {"id": 3, "note": "x"}}]));
    scratch.run_once(0);
    assert_eq!(
        scratch.rows("SELECT id, n, note FROM stock ORDER BY id"),
        json!([[1, 1, null], [2, null, null], [3, null, "x"]])
    );
}

#[test]
fn unframed_messages_are_read_by_their_schema_file() {
    let scratch = Scratch::new(
        "CREATE TABLE stock (id INT PRIMARY KEY)
         WITH (FILE = 'dump', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'AVRO', VALUE_SCHEMA_FILE = 'stock.avsc');",
    );
    let fields = json!([["id", "int"], ["sizes", {"type": "array", "items": "int"}], ["__deleted", "boolean"]]);
    scratch.write("stock.avsc", format!("\u{feff}{}", record("Stock", fields)));
    // The first array is in two blocks, and one of them tells its size.
    let payloads = ["\x02\x03\x04\x0a\x0c\x02\x0e\0\0", "\x04\0\0", "\x04\0\x01", "\x06\0\0\0"];
    scratch.write("dump", payloads.map(|payload| format!("{}\n", json!({"payload": payload}))).concat());
    assert!(scratch.run_once(3).contains("3 changed, 1 rejected"));
    assert_eq!(scratch.rows("SELECT * FROM stock"), json!([[1, [5, 6, 7]]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_sink_writes_avro_that_confluents_deserializer_and_another_afterimage_read() {
    let avro = AvroTopic::new();
    let scratch = Scratch::new(&avro.pipeline(
        "CREATE TABLE items (id INT PRIMARY KEY, ok BOOLEAN, big BIGINT UNSIGNED, price DECIMAL(9,2), zero DECIMAL(9,2),
                             ratio DOUBLE, blob BYTES, day DATE, clock TIME, at TIMESTAMP(6), extra JSON,
                             size STRUCT<w FLOAT, tags ARRAY<STRING>>, counts MAP<STRING, INT>)
         WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON');
         CREATE SINK out FROM items WITH (KAFKA_TOPIC = 'TOPIC_NAME', FORMAT = 'AVRO');",
    ));
    let row = json!({
        "id": -1, "ok": true, "big": u64::MAX, "price": -1.28, "zero": 0, "ratio": 0.5, "blob": "AP8=", "day": "1969-03-01",
        "clock": "09:30:00.000001", "at": "2026-03-01T09:00:00.000123Z", "extra": {"a": [1]},
        "size": {"w": 1.5, "tags": ["湯呑", null]}, "counts": {},
    });
    scratch.write("items.jsonl", format!("{row}\n{}\n", json!({"id": 2})));
    scratch.run_once(0);
    let copy = Scratch::new(&avro.pipeline("CREATE TABLE items WITH (KAFKA_TOPIC = 'TOPIC_NAME', FORMAT = 'AVRO');"));
    copy.run_once(0);
    assert_eq!(copy.rows("SELECT * FROM items ORDER BY id"), scratch.rows("SELECT * FROM items ORDER BY id"));

    let messages = avro.order(json!([{"read": 2}]));
    assert_eq!(
        messages.as_array().unwrap().iter().find(|message| message[0] == json!({"id": -1})).unwrap()[1],
        json!({
            "id": -1, "ok": true, "big": u64::MAX.to_string(), "price": "-1.28", "zero": "0.00", "ratio": 0.5, "blob": "00ff",
            "day": "1969-03-01", "clock": "09:30:00.000001", "at": "2026-03-01 09:00:00.000123+00:00",
            "extra": r#"{"a":[1]}"#, "size": {"w": 1.5, "tags": ["湯呑", null]}, "counts": {},
        })
    );

    scratch.append("items.jsonl", "{\"id\":2,\"__deleted\":true}\n");
    scratch.run_once(0);
    copy.run_once(0);
    assert_eq!(copy.rows("SELECT id FROM items"), json!([[-1]]));
    assert_eq!(scratch.call(&["verify", "out"]).status, 0);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_sink_respects_the_subjects_compatibility_mode() {
    let avro = AvroTopic::new();
    let subject = format!("{}-value", avro.topic.name);
    avro.order(json!([{"register": subject, "schema": record("afterimage.stock_record", json!([["n", "string"]]))}]));
    let scratch = Scratch::new(&avro.pipeline(
        "CREATE TABLE stock (id INT PRIMARY KEY, n INT) WITH (FILE = 'stock.jsonl', VALUE_FORMAT = 'JSON');
         CREATE SINK out FROM stock WITH (KAFKA_TOPIC = 'TOPIC_NAME', VALUE_FORMAT = 'AVRO');",
    ));
    scratch.write("stock.jsonl", "{\"id\":1,\"n\":1}\n");
    let checked = scratch.call(&["check", "pipeline.sql"]);
    assert!(checked.status == 1 && checked.stdout.contains("compatibility mode"), "{}", checked.stdout);
    assert!(scratch.run_once(1).contains("compatibility mode"));

    avro.set_mode("NONE");
    let version =
        || avro.call(Method::GET, &format!("subjects/{subject}/versions/latest"), json!({}))["version"].clone();
    assert_eq!((scratch.call(&["check", "pipeline.sql"]).status, version()), (0, json!(1)));
    scratch.run_once(0);
    assert_eq!(version(), 2);
}
