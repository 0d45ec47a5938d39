//! Messages as their producers spell them, and the rows that they must give.

pub mod fuzz;

use std::collections::HashMap;

use afterimage_model::{Edit, Key, Probe, Record, Row, Schema, text, time};
use afterimage_sql::{Body, Pipeline};
use serde_json::{Value, json};

use crate::decoder::{Decoder, Event, Message, decoders};
use crate::patch::Spellings;

const DEBEZIUM: &str = "VALUE_FORMAT = 'DEBEZIUM_JSON'";
const JSON: &str = "VALUE_FORMAT = 'JSON'";

struct Table {
    schema: Schema,
    decoder: Box<dyn Decoder>,
    hashes: Hashes,
}

#[derive(Default)]
struct Hashes(HashMap<Key, u128>);

impl Probe for Hashes {
    fn holds(&self, key: &[u8], hash: Option<u128>) -> bool {
        hash.is_some() && self.0.get(key).copied() == hash
    }
}

impl Table {
    fn new(columns: &str, options: &str) -> Self {
        let text = format!("CREATE TABLE t ({columns}) WITH (FILE = 't', {options});");
        let table = Pipeline::parse(&text, ".".as_ref(), &|_| None).unwrap().tables.remove(0);
        let Body::Source(spec) = &table.body else { panic!("t is a source") };
        let decoder = decoders(&table.relation.schema, spec, None, &Spellings::default()).unwrap()();
        Self { schema: table.relation.schema, decoder, hashes: Hashes::default() }
    }

    fn records(&mut self, key: Option<&str>, value: Option<&[u8]>) -> Result<Vec<Record>, String> {
        let (mut records, message) =
            (Vec::new(), Message { key: key.map(str::as_bytes), value, time: 7, partition: None, offset: None });
        self.decoder.decode(message, Some(&self.hashes), &mut |event| {
            if let Event::Change { record, .. } = event {
                records.push(record);
            }
        })?;
        Ok(records)
    }

    fn record(&mut self, value: &str) -> Record {
        self.records(None, Some(value.as_bytes())).unwrap().remove(0)
    }

    /// The row, or `None` where its hash was held. Its hash is held from then on.
    fn image(&mut self, value: &str) -> Result<Option<Row>, String> {
        let Record { key, edit: Edit::Image { hash, row, .. }, .. } =
            self.records(None, Some(value.as_bytes()))?.remove(0)
        else {
            panic!("{value} is no image")
        };
        self.hashes.0.extend(hash.map(|hash| (key, hash)));
        Ok(row)
    }

    fn json(&self, row: &Row) -> Value {
        let mut out = Vec::new();
        text::write_object(&mut out, row.bytes(), &self.schema.columns);
        serde_json::from_slice(&out).unwrap()
    }
}

fn mysql(after: &str) -> String {
    format!(r#"{{"before":null,"after":{after},"source":{{"connector":"mysql","ts_ms":1}},"op":"c"}}"#)
}

fn mongo(document: &str) -> String {
    json!({"after": document, "source": {"connector": "mongodb", "ts_ms": 1}, "op": "c"}).to_string()
}

/// The text of the one value that `wrap` makes of `raw`, in a column of this type.
fn cell(ty: &str, options: &str, wrap: fn(&str) -> String, raw: &str) -> Result<String, String> {
    let mut table = Table::new(&format!("id INT PRIMARY KEY, v {ty}"), options);
    let row = table.image(&wrap(&format!(r#"{{"id":1,"v":{raw}}}"#)))?.unwrap();
    Ok(row.cell(1).map_or("NULL".into(), |bytes| text::to_string(bytes, &table.schema.columns[1].ty)))
}

#[test]
fn a_value_fits_without_loss_or_not_at_all() {
    let cases = [
        ("INT", "4.0", Some("4")),
        ("INT", "4e2", Some("400")),
        ("INT", "\"-12\"", Some("-12")),
        ("INT", "4.5", None),
        ("INT", "2147483648", None),
        ("INT", "12x", None),
        ("BIGINT", "-9223372036854775808", Some("-9223372036854775808")),
        ("BIGINT UNSIGNED", "-1", None),
        ("BOOLEAN", "1", Some("true")),
        ("BOOLEAN", "5", None),
        ("DECIMAL(5,2)", "123.400", Some("123.40")),
        ("DECIMAL(5,2)", "1234.5", None),
        ("DECIMAL(5,2)", "0.001", None),
        ("DECIMAL(38,0)", "1e2147483647", None),
        ("DOUBLE", "9007199254740993", None),
        ("DOUBLE", "1e999", None),
        ("DOUBLE", "-0.0", Some("0.0")),
        ("FLOAT", "3.140000104904175", Some("3.14")),
        ("FLOAT", "0.123456789012", None),
        ("TIMESTAMP", "1500", Some("1970-01-01T00:00:01.500Z")),
        ("TIMESTAMP(6)", "1500", Some("1970-01-01T00:00:00.001500Z")),
        ("TIMESTAMP", "\"2026-03-01 18:00:00+09:00\"", Some("2026-03-01T09:00:00Z")),
        ("TIMESTAMP", "\"2026-03-01T09:00:00.0000001Z\"", None),
        ("DATE", "-165", Some("1969-07-20")),
        ("DATE", "\"2026-03-01T09:00:00Z\"", None),
        ("TIME", "86400000000", None),
        ("STRING", "1.50", Some("1.5")),
        ("JSON", r#"{"b": [1.0, 1e2, 0.10], "a": "\u00e9"}"#, Some(r#"{"a":"é","b":[1,100,0.1]}"#)),
        ("JSON", "123456789012345678901234567890123456789012", Some("123456789012345678901234567890123456789012")),
        ("MAP<STRING, INT>", r#"{"b":1,"a":null}"#, Some(r#"{"a":null,"b":1}"#)),
        ("STRUCT<Name STRING>", r#"{"NAME":"x","other":1}"#, Some(r#"{"Name":"x"}"#)),
        ("ARRAY<INT>", "[1,\"x\"]", None),
    ];
    for (ty, raw, expected) in cases {
        assert_eq!(cell(ty, JSON, str::to_owned, raw).ok().as_deref(), expected, "{raw} as {ty}");
    }
}

#[test]
fn mysql_without_a_schema_is_read_by_the_declared_types() {
    assert_eq!(cell("DECIMAL(12,2)", DEBEZIUM, mysql, "\"/h3A\"").unwrap(), "-1234.56");
    assert!(cell("DECIMAL(12,2)", DEBEZIUM, mysql, "\"12.50\"").unwrap_err().contains("DECIMAL_HANDLING"));
    assert_eq!(
        cell("DECIMAL(12,2)", &format!("{DEBEZIUM}, DECIMAL_HANDLING = 'string'"), mysql, "\"1234\"").unwrap(),
        "1234.00"
    );
    assert_eq!(cell("BIGINT UNSIGNED", DEBEZIUM, mysql, "-1").unwrap(), u64::MAX.to_string());
    assert_eq!(cell("JSON", DEBEZIUM, mysql, r#""{\"b\": 1, \"a\": 2}""#).unwrap(), r#"{"a":2,"b":1}"#);
}

#[test]
fn a_schema_decides_how_values_are_spelled() {
    let field = |name: &str, logical: &str| json!({"field": name, "name": logical, "parameters": {"scale": "3"}});
    let fields = [
        field("at", "io.debezium.time.MicroTimestamp"),
        field("span", "io.debezium.time.MicroTime"),
        field("price", "org.apache.kafka.connect.data.Decimal"),
        field("bits", "io.debezium.data.Bits"),
    ];
    let after = json!({"id": 1, "at": 1_000_000, "span": -3_020_399_000_000_i64, "price": "CVY=", "bits": "Awo="});
    let schema = json!({"fields": [{"field": "after", "fields": fields}]});
    let mut table = Table::new("id INT PRIMARY KEY, at TIMESTAMP, span STRING, price DOUBLE, bits INT", DEBEZIUM);
    let row =
        table.image(&json!({"payload": {"op": "c", "after": after}, "schema": schema}).to_string()).unwrap().unwrap();
    assert_eq!(
        table.json(&row),
        json!({"id": 1, "at": "1970-01-01T00:00:01Z", "span": "-838:59:59", "price": 2.39, "bits": 2563})
    );
}

#[test]
fn a_date_or_a_time_of_day_is_not_taken_for_another_kind_of_value() {
    let fits = |logical: &str, ty: &str| {
        let fields = [json!({"field": "v", "name": format!("io.debezium.time.{logical}")})];
        let schema = json!({"fields": [{"field": "after", "fields": fields}]});
        let event = json!({"schema": schema, "payload": {"op": "c", "after": {"id": 1, "v": 20_000}}});
        Table::new(&format!("id INT PRIMARY KEY, v {ty}"), DEBEZIUM).image(&event.to_string()).is_ok()
    };
    let types = ["DATE", "TIME", "TIMESTAMP", "INT", "DECIMAL(12,2)"];
    assert_eq!(types.map(|ty| fits("Date", ty)), [true, false, true, true, false]);
    assert_eq!(types.map(|ty| fits("MicroTime", ty)), [false, true, false, true, false]);
}

#[test]
fn both_dialects_of_extended_json_give_one_value() {
    let alike = [
        ("TIMESTAMP", r#"{"$date": -1000}"#, r#"{"$date": {"$numberLong": "-1000"}}"#, "1969-12-31T23:59:59Z"),
        (
            "BYTES",
            r#"{"$binary": "AP8=", "$type": "00"}"#,
            r#"{"$binary": {"base64": "AP8=", "subType": "00"}}"#,
            "00ff",
        ),
        ("DOUBLE", "NaN", r#"{"$numberDouble": "NaN"}"#, "NaN"),
        (
            "JSON",
            r#"[{"$numberLong": "7"}, {"$date": 0}]"#,
            r#"[7.0, {"$date": "1970-01-01T00:00:00Z"}]"#,
            r#"[7,{"$date":"1970-01-01T00:00:00Z"}]"#,
        ),
    ];
    for (ty, strict, relaxed, expected) in alike {
        assert_eq!([strict, relaxed].map(|raw| cell(ty, DEBEZIUM, mongo, raw).unwrap()), [expected; 2]);
    }
}

#[test]
fn a_number_and_its_text_are_different_mongodb_keys() {
    let mut strings = Table::new("_id STRING PRIMARY KEY", DEBEZIUM);
    assert!(strings.image(&mongo(r#"{"_id": 1}"#)).unwrap_err().contains("declare a key of mixed types as JSON"));
    let mut mixed = Table::new("_id JSON PRIMARY KEY", DEBEZIUM);
    let [number, text] = [r#"{"_id": {"$numberLong": "1"}}"#, r#"{"_id": "1"}"#].map(|id| mixed.record(&mongo(id)).key);
    assert_ne!(number, text);
    assert_eq!(mixed.records(Some(r#"{"id": "1"}"#), None).unwrap()[0].key, number);
}

#[test]
fn a_held_hash_ends_only_records_that_change_nothing() {
    let mut table =
        Table::new("id INT PRIMARY KEY, d JSON, n INT, seen INT", &format!("{JSON}, IGNORE_CHANGES = 'seen'"));
    let mut is_held = |value: &str| table.image(value).unwrap().is_none();
    assert!(!is_held(r#"{"id":1,"d":{"x":1},"n":5,"seen":1,"extra":"a"}"#));
    assert!(is_held(r#"{"id":1,"d":{"x":1},"n":5,"seen":22,"extra":{"b":[]}}"#));
    assert!(!is_held(r#"{"id":1,"d":{"x":1},"n":6,"seen":22,"extra":"a"}"#));
    // The names of the key and of the holes also stand further in, where a guess finds them first.
    assert!(!is_held(r#"{"d":{"id":2,"seen":1},"id":1,"n":5,"seen":1}"#));
    assert!(is_held(r#"{"d":{"id":2,"seen":1},"id":1,"n":5,"seen":2}"#));
    assert!(!is_held(r#"{"d":{"id":2,"seen":2},"id":1,"n":5,"seen":2}"#));
}

#[test]
fn patches_of_every_generation_give_one_row() {
    let columns = "_id STRING PRIMARY KEY, tags ARRAY<INT>, d STRUCT<a INT, b INT>, sizes MAP<STRING, INT>, j JSON";
    let mut table = Table::new(columns, DEBEZIUM);
    let held = table.image(&mongo(r#"{"_id":"k","tags":[1,2,3],"d":{"a":1,"b":2},"j":{"x":[0]}}"#)).unwrap().unwrap();
    let set = r#""d.a": 5, "sizes.280": 1, "j.x.2": true"#;
    let updates = [
        json!({"patch": format!(r#"{{"$v": 1, "$set": {{"tags": [1, 9], {set}}}, "$unset": {{"d.b": true}}}}"#)}),
        json!({"patch": r#"{"$v": 2, "diff": {"stags": {"a": true, "l": 2, "u1": 9}, "i": {"sizes": {"280": 1}},
            "sd": {"u": {"a": 5}, "d": {"b": false}}, "sj": {"sx": {"a": true, "u2": true}}}}"#}),
        json!({"after": r#"{"_id": "k", "tags": [7, 7, 7, 7]}"#, "updateDescription": {"removedFields": ["d.b"],
            "updatedFields": format!(r#"{{"tags.1": 9, {set}}}"#), "truncatedArrays": [{"field": "tags", "newSize": 2}]}}),
    ];
    for mut update in updates {
        update["op"] = json!("u");
        let record = table.records(Some(r#"{"id": "\"k\""}"#), Some(update.to_string().as_bytes())).unwrap().remove(0);
        let Edit::Patch(patch) = record.edit else { panic!("{update} is no patch") };
        let expected = json!({"_id": "k", "tags": [1, 9], "d": {"a": 5, "b": null}, "sizes": {"280": 1}, "j": r#"{"x":[0,null,true]}"#});
        assert_eq!(table.json(&patch(Some(&held)).unwrap()), expected);
        assert_eq!(patch(None).is_ok(), update.get("after").is_some());
    }
}

#[test]
fn an_update_of_the_key_deletes_the_old_one() {
    let mut table = Table::new("id INT PRIMARY KEY", DEBEZIUM);
    let mut edits = |before: i32, after: i32| {
        let event = json!({"before": {"id": before}, "after": {"id": after}, "op": "u"}).to_string();
        table
            .records(None, Some(event.as_bytes()))
            .unwrap()
            .iter()
            .map(|r| matches!(r.edit, Edit::Delete))
            .collect::<Vec<_>>()
    };
    assert_eq!([edits(1, 1), edits(12, 1), edits(1, 12)], [vec![false], vec![true, false], vec![true, false]]);
}

#[test]
fn a_plain_feed_takes_its_time_key_and_deletes_as_declared() {
    let options = format!("{JSON}, TIMESTAMP = 'at', TIMESTAMP_FORMAT = 'dd/MM/yyyy''T''HH:mm:ss.SSSX'");
    let mut table = Table::new("id STRING PRIMARY KEY, at STRING", &options);
    let record = table.record(r#"{"id":"a","at":"01/03/2026T18:00:00.250+09"}"#);
    assert_eq!(time::format(record.time), "2026-03-01T09:00:00.250Z");
    for key in ["a", "\"a\"", r#"{"ID": "a"}"#] {
        assert_eq!(table.records(Some(key), Some(b"{}")).unwrap()[0].key, record.key);
    }
    let flattened = Table::new("id INT PRIMARY KEY", JSON).record(r#"{"id":1,"__deleted":"true","__source_ts_ms":5}"#);
    assert!(matches!(flattened, Record { edit: Edit::Delete, time: 5_000, .. }));
}

#[test]
fn undeclared_fields_go_to_the_rest_column_and_count_as_changes() {
    let mut table = Table::new("id INT PRIMARY KEY, more JSON", &format!("{DEBEZIUM}, REST = 'more'"));
    let row = table.image(&mongo(r#"{"id":1,"b":{"$numberLong":"2"},"more":[1.0],"a":null}"#)).unwrap().unwrap();
    assert_eq!(table.json(&row), json!({"id": 1, "more": r#"{"b":2,"more":[1]}"#}));
    assert!(table.image(&mongo(r#"{"id":1,"b":{"$numberLong":"3"},"more":[1.0],"a":null}"#)).unwrap().is_some());

    let mut patched = |description: Value| {
        let event = json!({"after": r#"{"id":1}"#, "updateDescription": description, "op": "u"});
        let Edit::Patch(patch) = table.record(&event.to_string()).edit else { panic!("it is a patch") };
        table.json(&patch(Some(&row)).unwrap())["more"].clone()
    };
    assert_eq!(patched(json!({"updatedFields": r#"{"more.1":5,"c.d":1,"b":null}"#})), r#"{"c":{"d":1},"more":[1,5]}"#);
    assert_eq!(patched(json!({"removedFields": ["b", "more"]})), Value::Null);
}

#[test]
fn an_unchanged_csv_row_ends_at_its_hash() {
    let header = r#"{"delimiter":44,"names":["at","id","v","extra"],"is_padded":false,"path":[]}"#;
    let rows_of = |options: &str| {
        let options = format!("VALUE_FORMAT = 'CSV', IGNORE_CHANGES = 'at'{options}");
        let mut table = Table::new("id INT PRIMARY KEY, v STRING, at STRING", &options);
        ["x,1,a,p", "\"y,z\",1,a,p", "x,1,a,q", "x,1,b,q"].map(|line| {
            let Record { key, edit, .. } = table.records(Some(header), Some(line.as_bytes())).unwrap().remove(0);
            let Edit::Image { hash, row, .. } = edit else { panic!("{line} is no image") };
            table.hashes.0.extend(hash.map(|hash| (key, hash)));
            row.map(|row| table.json(&row))
        })
    };
    assert_eq!(rows_of("").map(|row| row.is_some()), [true, false, false, true]);
    let with_rest = rows_of(", REST = 'more'");
    assert_eq!(with_rest[1..3], [None, Some(json!({"id": 1, "v": "a", "at": "x", "more": r#"{"extra":"q"}"#}))]);
}

#[test]
fn delimited_and_kafka_messages_read_as_ksqldb_writes_them() {
    let row_of = |columns: &str, options: &str, key: &str, value: &[u8]| {
        let mut table = Table::new(columns, options);
        let Edit::Image { row, .. } = table.records(Some(key), Some(value))?.remove(0).edit else { panic!("no image") };
        assert!(matches!(table.records(Some(key), None)?[0].edit, Edit::Tombstone));
        Ok::<_, String>(table.json(&row.unwrap()))
    };
    let (columns, delimited) = ("v STRING, id INT PRIMARY KEY, day DATE", "VALUE_FORMAT = 'DELIMITED'");
    let expected = Ok(json!({"v": "a,b", "id": 258, "day": "1970-01-03"}));
    assert_eq!(row_of(columns, delimited, "\0\0\x01\x02", b"\"a,b\",2"), expected);
    assert_eq!(row_of(columns, "FORMAT = 'DELIMITED', VALUE_DELIMITER = 'TAB'", "258", b"a,b\t258\t2"), expected);
    assert!(row_of(columns, delimited, "\0\0\0\x01", b"a,5,2").unwrap_err().contains("lack quotes"));
    assert!(row_of("v STRING, id BIGINT PRIMARY KEY", delimited, "12345678", b"a").unwrap_err().contains("in digits"));
    assert!(row_of(columns, delimited, "258", b"a,2").unwrap_err().contains("KEY_FORMAT"));
    assert!(row_of(columns, delimited, "\0\0\0\0", b"a").unwrap_err().contains("it has 1 fields"));
    assert_eq!(
        row_of("id STRING PRIMARY KEY, v DOUBLE", "FORMAT = 'KAFKA'", "\"1\"", &2.5_f64.to_be_bytes()),
        Ok(json!({"id": "\"1\"", "v": 2.5}))
    );
}
