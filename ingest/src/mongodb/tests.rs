//! Raw documents and the rows that they must give.

use std::sync::Arc;

use afterimage_model::{ColumnSet, Edit, Probe, Row, RowBuilder, Schema, text};
use afterimage_sql::{Body, Pipeline};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Document, Timestamp, bson, doc};
use serde_json::json;

use super::bson::Value;
use super::cells::read_cell;
use super::change::{Change, Header, Op};
use super::document::DocumentReader;
use super::infer::Shape;
use crate::Feed;
use crate::json::{Hint, MONGO, read_column};
use crate::patch::{Spellings, Table};

fn table(columns: &str) -> afterimage_sql::Table {
    let text = format!("SET 'mongodb.url' = 'x'; CREATE TABLE t ({columns}) WITH (MONGODB_COLLECTION = 'a.b');");
    Pipeline::parse(&text, ".".as_ref(), &|_| None).unwrap().tables.remove(0)
}

fn schema(columns: &str) -> Arc<Schema> {
    Arc::new(table(columns).relation.schema)
}

fn reader(schema: Arc<Schema>, ignored: ColumnSet) -> DocumentReader {
    DocumentReader::new(Table { schema, rest: None, spellings: Spellings::default() }, ignored)
}

fn bytes(document: &Document) -> Vec<u8> {
    document.to_vec().unwrap()
}

fn decimal(text: &str) -> Bson {
    Bson::Decimal128(text.parse().unwrap())
}

fn change<'a>(op: Op, key: &'a [u8], body: &'a [u8]) -> Change<'a> {
    let header = Header { op, time: 5_000, position: None, transaction: None };
    Change { header, key: Value::document(key), body: Value::document(body), looked_up: None }
}

fn shown(row: &Row, schema: &Schema) -> serde_json::Value {
    let mut out = Vec::new();
    text::write_object(&mut out, row.bytes(), &schema.columns);
    serde_json::from_slice(&out).unwrap()
}

/// Values, and how Debezium spells them in `after`.
fn values() -> Vec<(Bson, &'static str)> {
    let binary = |subtype, bytes: &[u8]| Bson::Binary(Binary { subtype, bytes: bytes.to_vec() });
    vec![
        (bson!(1), "1"),
        (bson!(-70_000), "-70000"),
        (bson!(i64::MAX), r#"{"$numberLong": "9223372036854775807"}"#),
        (bson!(2.0), "2.0"),
        (bson!(-0.0), "-0.0"),
        (bson!(19.99), "19.99"),
        (bson!(0.001), "0.001"),
        (bson!(1e25), "1.0E25"),
        (bson!(f64::NEG_INFINITY), r#"{"$numberDouble": "-Infinity"}"#),
        (bson!(f64::NAN), r#"{"$numberDouble": "NaN"}"#),
        (decimal("-12.50"), r#"{"$numberDecimal": "-12.50"}"#),
        (decimal("1E+3"), r#"{"$numberDecimal": "1E+3"}"#),
        (decimal("0.125"), r#"{"$numberDecimal": "0.125"}"#),
        (decimal("NaN"), r#"{"$numberDecimal": "NaN"}"#),
        (bson!("12"), r#""12""#),
        (bson!("한\"\0"), r#""한\"\u0000""#),
        (bson!("2026-03-01"), r#""2026-03-01""#),
        (bson!(true), "true"),
        (Bson::Null, "null"),
        (Bson::Undefined, r#"{"$undefined": true}"#),
        (Bson::MinKey, r#"{"$minKey": 1}"#),
        (bson!(ObjectId::from_bytes([0xab; 12])), r#"{"$oid": "abababababababababababab"}"#),
        (bson!(DateTime::from_millis(-86_400_000)), r#"{"$date": -86400000}"#),
        (bson!(DateTime::from_millis(1_500)), r#"{"$date": 1500}"#),
        (bson!(Timestamp { time: 7, increment: 2 }), r#"{"$timestamp": {"t": 7,"i": 2}}"#),
        (binary(BinarySubtype::Generic, b"abc"), r#"{"$binary": "YWJj","$type": "00"}"#),
        (binary(BinarySubtype::BinaryOld, b"abc"), r#"{"$binary": "YWJj","$type": "02"}"#),
        (binary(BinarySubtype::Uuid, &[0; 16]), r#"{"$binary": "AAAAAAAAAAAAAAAAAAAAAA==","$type": "04"}"#),
        (Bson::JavaScriptCode("f()".into()), r#"{"$code": "f()"}"#),
        (bson!([]), "[]"),
        (bson!([1, null, 2.0]), "[1,null,2.0]"),
        (bson!([1, "x"]), r#"[1,"x"]"#),
        (bson!({"b": "x", "z": 0, "a": 1_i64}), r#"{"b": "x","z": 0,"a": {"$numberLong": "1"}}"#),
        (bson!({"A": 1, "B": [2]}), r#"{"A": 1,"B": [2]}"#),
        (bson!({"A": 1, "a": 2}), r#"{"A": 1,"a": 2}"#),
    ]
}

#[test]
fn every_value_gives_the_cell_that_it_gives_through_debezium() {
    let types = "BOOLEAN;SMALLINT;BIGINT;BIGINT UNSIGNED;FLOAT;DOUBLE;DECIMAL(12,2);STRING;BYTES;DATE;TIME;TIMESTAMP;\
                 TIMESTAMP(6);JSON;ARRAY<INT>;ARRAY<JSON>;STRUCT<a INT, b STRING>;MAP<STRING,STRING>";
    let mut fitted = 0;
    for ty in types.split(';') {
        let schema = schema(&format!("_id INT PRIMARY KEY, v {ty}"));
        for (value, debezium) in values() {
            let (document, mut ours, mut theirs) =
                (bytes(&doc! {"v": value}), RowBuilder::default(), RowBuilder::default());
            let native = read_cell(Value::document(&document).get("v").unwrap(), &schema.columns[1], &mut ours);
            let through = read_column(debezium.as_bytes(), &schema.columns[1], &Hint::None, MONGO, &mut theirs);
            let native = native.ok().map(|_| ours.finish());
            assert_eq!(native, through.ok().map(|()| theirs.finish()), "{debezium} as {ty}");
            fitted += usize::from(native.is_some());
        }
    }
    assert!(fitted > 200, "{fitted}");
}

struct Held(u128);

impl Probe for Held {
    fn holds(&self, _: &[u8], hash: Option<u128>) -> bool {
        hash == Some(self.0)
    }
}

#[test]
fn only_declared_fields_that_are_not_ignored_make_a_document_new() {
    let mut reader = reader(schema("_id INT PRIMARY KEY, a INT, synced INT"), ColumnSet::from_iter([2]));
    let mut read = |document: Document, held| {
        let document = bytes(&document);
        match change(Op::Replace, &document, &document).record(&mut reader, Some(&Held(held))).unwrap().edit {
            Edit::Image { hash, row, .. } => (hash.unwrap(), row.is_some()),
            _ => panic!("a replacement is an image"),
        }
    };
    let (hash, _) = read(doc! {"_id": 1, "other": 1, "a": 1, "synced": 1}, 0);
    assert!(!read(doc! {"_id": 1, "a": 1, "synced": 2, "other": "longer", "new": {}}, hash).1);
    assert!(read(doc! {"_id": 1, "other": 1, "a": 2, "synced": 1}, hash).1);
    assert!(read(doc! {"_id": 1, "other": 1, "synced": 1}, hash).1);
}

#[test]
fn damaged_bytes_are_refused_without_a_panic() {
    let fields = values().into_iter().enumerate().map(|(at, (value, _))| (format!("f{at}"), value));
    let whole = bytes(&doc! {"_id": 1, "v": fields.collect::<Document>()});
    let mut reader = reader(schema("_id INT PRIMARY KEY, v JSON"), ColumnSet::default());
    for at in 4..whole.len() {
        let cut = change(Op::Insert, &whole[..at], &whole[..at]);
        assert!(cut.record(&mut reader, None).is_err());
        for byte in [0x00, 0x05, 0x0f, 0xff] {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            let change = change(Op::Insert, &damaged, &damaged);
            if let Err(reason) = change.record(&mut reader, None) {
                serde_json::from_slice::<serde_json::Value>(&change.reject("a.b", reason, None).record).unwrap();
            }
        }
    }
}

#[test]
fn fuzz_bson() {
    let all = values().into_iter().enumerate().map(|(at, (value, _))| (format!("f{at}"), value)).collect::<Document>();
    let typed = doc! {"_id": 1, "n": decimal("1.5"), "t": DateTime::from_millis(5), "a": [{"x": 1.5}], "m": {"k": "v"}};
    let update = doc! {"updatedFields": {"a.1.x": 2, "v.k": [1]}, "removedFields": ["m.k"], "truncatedArrays": [{"field": "a", "newSize": 1}]};
    let columns =
        "_id INT PRIMARY KEY, n DECIMAL(9,2), t TIMESTAMP, a ARRAY<STRUCT<x DOUBLE>>, m MAP<STRING, STRING>, v JSON";
    let (schema, key, mut held) = (schema(columns), bytes(&doc! {"_id": 1}), None);
    let mut reader = reader(Arc::clone(&schema), ColumnSet::default());
    let samples = [typed, doc! {"_id": 1, "v": all}, update].map(|document| bytes(&document));
    afterimage_fuzz::fuzz(4_000, &samples, &[], |input| {
        _ = Shape::default().add(Value::document(input));
        let rows = [Op::Insert, Op::Update].map(|op| {
            let change = change(op, &key, input);
            serde_json::from_slice::<serde::de::IgnoredAny>(&change.reject("a.b", String::new(), None).record).unwrap();
            match change.record(&mut reader, None).ok()?.edit {
                Edit::Image { row, .. } => row.inspect(|row| _ = held.get_or_insert(row.clone())),
                Edit::Patch(patch) => patch(held.as_ref()).ok(),
                _ => None,
            }
        });
        rows.iter().flatten().inspect(|row| crate::tests::fuzz::assert_sound(row, &schema)).count() > 0
    });
}

#[test]
fn a_change_that_was_set_aside_decodes_again() {
    let table = table("_id STRING PRIMARY KEY, price DECIMAL(6,2), tags ARRAY<INT>, notes JSON");
    let (Body::Source(spec), schema) = (&table.body, &table.relation.schema) else { panic!("t is a source") };
    let feed = Feed::new(&table.relation, spec, None).unwrap();
    let id = ObjectId::from_bytes([1; 12]);
    let again = |op, body: Document| {
        let (key, body) = (bytes(&doc! {"_id": id}), bytes(&body));
        let record = feed.decode_again(&change(op, &key, &body).reject("a.b", "why".into(), None)).unwrap().remove(0);
        assert_eq!(record.time, 5_000);
        record.edit
    };
    let Edit::Image { row: Some(row), .. } =
        again(Op::Insert, doc! {"_id": id, "price": decimal("1.5"), "tags": [1, 2]})
    else {
        panic!("an insert is an image")
    };
    let description = doc! {
        "updatedFields": {"notes.a.b": 1},
        "removedFields": ["price"],
        "truncatedArrays": [{"field": "tags", "newSize": 1}],
        "disambiguatedPaths": {"notes.a.b": ["notes", "a.b"]},
    };
    let Edit::Patch(patch) = again(Op::Update, description) else { panic!("an update is a patch") };
    let expected = json!({"_id": id.to_hex(), "price": null, "tags": [1], "notes": r#"{"a.b":1}"#});
    assert_eq!(shown(&patch(Some(&row)).unwrap(), schema), expected);
}

#[test]
fn inferred_types_hold_every_sampled_value() {
    let mut shape = Shape::default();
    for document in [
        doc! {"_id": ObjectId::new(), "n": 1, "price": 3, "tags": [], "mixed": 1, "none": null, "details": {"a": 1}},
        doc! {"_id": ObjectId::new(), "N": 2.5, "price": decimal("1.25"), "tags": ["x"], "mixed": "a", "at": DateTime::MIN},
    ] {
        assert!(shape.add(Value::document(&bytes(&document))).is_ok());
    }
    let columns = "_id STRING PRIMARY KEY, n DOUBLE, price DECIMAL(38,10), tags ARRAY<STRING>, mixed JSON, none JSON, \
                   details JSON, at TIMESTAMP";
    assert_eq!(shape.into_schema().ok().as_ref(), Some(&*schema(columns)));
}
