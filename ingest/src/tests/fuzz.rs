//! Damaged messages. None may panic, give a row that does not print as JSON, or be taken for a row that it is not.

use afterimage_avro::{Encoder, Schema as AvroSchema};
use afterimage_fuzz::fuzz;
use afterimage_model::columnar;
use serde::de::IgnoredAny;

use super::*;
use crate::avro::Catalog;
use crate::json::Json;

const COLUMNS: &str = "_id STRING PRIMARY KEY, n DECIMAL(9,2), t TIMESTAMP, a ARRAY<STRUCT<x DOUBLE>>, \
                       m MAP<STRING, BYTES>, j JSON, d DATE, c TIME, u BIGINT UNSIGNED, f FLOAT, b BOOLEAN, seen INT";
const ROW: &str = r#"{"_id": "k\u00e9", "n": 1.5e1, "t": "2026-03-01T09:00:00Z", "a": [{"x": -0.5}], "seen": 1,
    "m": {"b": "AA=="}, "j": [[1e-3], {"seen": "\ud83d\ude00"}], "d": 5, "c": 7, "u": 1, "f": 0.5, "b": true, "z": 0}"#;
const DOCUMENT: &str = r#"{"_id": {"$oid": "abababababababababababab"}, "n": {"$numberDecimal": "1.5"}, "seen": 2,
    "t": {"$date": {"$numberLong": "5"}}, "m": {"b": {"$binary": "AA==", "$type": "00"}}, "j": [{"$timestamp": {"t": 1, "i": 2}}]}"#;
const JSON_WORDS: &[&str] = &[
    "null",
    "true",
    "{",
    "}",
    "[",
    "]",
    "\"",
    "\\",
    "\\\"",
    "\\u0000",
    "\\ud800",
    ",",
    ":",
    "{}",
    "[]",
    "-",
    ".",
    "e",
    " ",
    "_id",
    "seen",
    "\"seen\":3,",
    "\"_id\":\"q\",",
    "한",
    "NaN",
    "$date",
    "$numberLong",
    "$numberDouble",
];

/// Holds no hash.
struct Nothing;

impl Probe for Nothing {
    fn holds(&self, _: &[u8], _: Option<u128>) -> bool {
        false
    }
}

/// A table that holds the rows of some samples.
struct Checked {
    table: Table,
    held: HashMap<Key, Row>,
}

impl Checked {
    fn new(table: Table) -> Self {
        Self { table, held: HashMap::new() }
    }

    /// Each key's first row is held from then on.
    fn accepts(&mut self, key: Option<&[u8]>, value: &[u8]) -> bool {
        let Table { schema, decoder, hashes } = &mut self.table;
        let message = Message { key, value: Some(value), time: 7, partition: None, offset: None };
        _ = (decoder.key(message), decoder.change_id(message));
        let mut decode = |held: &dyn Probe| {
            let mut last = None;
            decoder.decode(message, Some(held), &mut |event| last = Some(event)).ok()?;
            if let Event::Change { record, .. } = last? { Some(record) } else { None }
        };
        let (quick, Some(Record { key, edit, .. })) = (decode(hashes), decode(&Nothing)) else { return false };
        let row = match edit {
            Edit::Image { hash, row: Some(row), .. } => {
                if let Some(Record { key: taken_for, edit: Edit::Image { row: None, .. }, .. }) = quick {
                    let seen = schema.find("seen");
                    let counted =
                        |row| Row::cells(row).enumerate().filter(|(at, _)| Some(*at) != seen).collect::<Vec<_>>();
                    assert!(counted(&self.held[&taken_for]) == counted(&row), "a change is taken for none");
                }
                if self.held.len() < 64 && !self.held.contains_key(&key) {
                    hashes.0.extend(hash.map(|hash| (key.clone(), hash)));
                    self.held.insert(key, row.clone());
                }
                Some(row)
            }
            Edit::Patch(patch) => patch(self.held.get(&key)).ok(),
            _ => return true,
        };
        row.inspect(|row| assert_sound(row, schema)).is_some()
    }
}

/// It prints as JSON, and can be stored.
pub fn assert_sound(row: &Row, schema: &Schema) {
    let mut out = Vec::new();
    text::write_object(&mut out, row.bytes(), &schema.columns);
    assert!(serde_json::from_slice::<IgnoredAny>(&out).is_ok(), "a row prints as no JSON: {}", out.escape_ascii());
    let types = || schema.columns.iter().map(|column| &column.ty);
    let arrays: Vec<_> = row.cells().zip(types()).map(|(cell, ty)| columnar::to_array(&[cell], ty).unwrap()).collect();
    let back = columnar::to_rows(arrays.iter().zip(types()), 1).unwrap();
    assert!(back[0] == *row, "a row does not come back from its arrays");
}

fn table(format: &str) -> Checked {
    Checked::new(Table::new(COLUMNS, &format!("{format}, IGNORE_CHANGES = 'seen'")))
}

/// With every number as a double.
fn by_value(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.into_iter().map(by_value).collect(),
        Value::Object(members) => members.into_iter().map(|(name, value)| (name, by_value(value))).collect(),
        other => other,
    }
}

/// Ours takes a little more, such as `1.`, and less of exponents that are beyond any type.
#[test]
fn fuzz_json_values_against_another_parser() {
    fuzz(5_000, &[ROW, DOCUMENT, "-0.10e+2"], JSON_WORDS, |input| {
        let ours = Json::parse(input, false).ok().map(|json| json.to_text());
        let theirs = |text: &[u8]| serde_json::from_slice(text).ok().map(by_value);
        let is_huge = input.windows(10).any(|digits| digits.iter().all(u8::is_ascii_digit));
        if let Some(expected) = theirs(input).filter(|_| ours.is_some() || !is_huge) {
            assert!(ours.as_deref().and_then(theirs) == Some(expected), "the parsers disagree");
        }
        let Some(text) = ours else { return false };
        assert!(serde_json::from_slice::<IgnoredAny>(&text).is_ok(), "it prints as no JSON");
        assert!(Json::parse(&text, false).is_ok_and(|again| again.to_text() == text), "the spelling is not canonical");
        true
    });
}

#[test]
fn fuzz_json_rows() {
    let mut tables = [table(JSON), table(&format!("{JSON}, REST = 'rest'"))];
    fuzz(3_000, &[ROW], JSON_WORDS, |input| tables.each_mut().map(|table| table.accepts(None, input))[0]);
}

#[test]
fn fuzz_debezium_events() {
    let source =
        json!({"connector": "mysql", "ts_us": 5, "file": "binlog.000001", "pos": 4, "gtid": "a:7", "snapshot": "last"});
    let field = |name: &str, logical: &str| json!({"field": name, "name": logical, "parameters": {"scale": "2"}});
    let fields = [field("t", "io.debezium.time.NanoTimestamp"), field("n", "org.apache.kafka.connect.data.Decimal")];
    let after = json!({"_id": "s", "t": 5_000, "n": "CVY="});
    let with_schema = json!({"schema": {"fields": [{"field": "after", "fields": fields}]},
        "payload": {"before": {"_id": "r"}, "after": after, "source": source, "op": "u"}});
    let deletion = json!({"before": {"_id": "s"}, "source": source, "op": "d"});
    let samples = [mysql(ROW), mongo(DOCUMENT), with_schema.to_string(), deletion.to_string()];
    let mut table = table(DEBEZIUM);
    fuzz(4_000, &samples, JSON_WORDS, |input| table.accepts(input.get(10..40), input));
}

#[test]
fn fuzz_patches() {
    let set = r#""a.1.x": 5, "m.280": "AA==", "j.1.k.2": true, "more.k": [1]"#;
    let diff = r#"{"$v":2,"diff":{"sa":{"a":true,"l":3,"s1":{"u":{"x":1}}},"sj":{"u4":0},"d":{"n":false}}}"#;
    let samples = [
        format!(r#""patch":{{"$v":1,"$set":{{{set}}},"$unset":{{"a.0.x":true}}}}"#),
        format!(r#""patch":{diff}"#),
        format!(
            r#""updateDescription":{{"updatedFields":{{{set}}},"removedFields":["m.b","j.0"],
            "truncatedArrays":[{{"field":"a","newSize":1}}],"disambiguatedPaths":{{"more.k":["more.k"]}}}}"#
        ),
    ];
    let mut table = table(&format!("{DEBEZIUM}, REST = 'rest'"));
    assert!(table.accepts(None, mongo(ROW).as_bytes()));
    fuzz(
        2_000,
        &samples,
        &["a", "j", "m", "n", ".", ".0", "null", "[]", "{}", "l", "u", "s", "_id", "rest"],
        |input| table.accepts(None, &[r#"{"op":"u","filter":"{\"_id\":\"ké\"}","#.as_bytes(), input, b"}"].concat()),
    );
}

#[test]
fn fuzz_csv_rows() {
    let header =
        br#"{"delimiter":44,"names":["seen","_id","n","t","a","d","c","f","b","z"],"is_padded":false,"path":[]}"#;
    let samples = [
        r#"1,k,"1,234.50",2026/3/1 9:00,"[{""x"":1}]",1 Mar 2026,09:00:00.5,1e3,yes,"a""b""#,
        "2,q,８．５０,2026-03-01T09:00:00+09:00,,2026-03-01,9:00,-0.5,0,",
    ];
    let mut tables = ["", ", REST = 'rest'"].map(|rest| table(&format!("VALUE_FORMAT = 'CSV'{rest}")));
    let words = ["\"", "\"\"", ",", ".", "-", "/", ":", " ", "\r\n", "PM", "Z", "+", "年", "５", "\u{a0}", "e"];
    fuzz(4_000, &samples, &words, |input| tables.each_mut().map(|table| table.accepts(Some(header), input))[0]);
}

/// A table that reads Avro of this schema.
fn avro_table(format: &str, schema: &[u8]) -> Option<Checked> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, schema).unwrap();
    let options = format!(
        "VALUE_FORMAT = '{format}', KEY_FORMAT = 'JSON', REST = 'rest', VALUE_SCHEMA_FILE = '{}'",
        file.path().display()
    );
    let text = format!(
        "CREATE TABLE t ({COLUMNS}) WITH (FILE = 't', FILE_FORMAT = 'KCAT', IGNORE_CHANGES = 'seen', {options});"
    );
    let table = Pipeline::parse(&text, ".".as_ref(), &|_| None).unwrap().tables.remove(0);
    let Body::Source(spec) = &table.body else { panic!("t is a source") };
    let decoder =
        decoders(&table.relation.schema, spec, Catalog::of(spec).ok()?.as_ref(), &Spellings::default()).unwrap()();
    Some(Checked::new(Table { schema: table.relation.schema, decoder, hashes: Hashes::default() }))
}

/// A schema with a field that no column takes, and a record of it.
fn avro_sample() -> (String, Vec<u8>) {
    let mut table = Table::new(&format!("{COLUMNS}, z ARRAY<MAP<STRING, INT>>"), JSON);
    let row = table.image(&ROW.replace("\"z\": 0", r#""z": [{"k": 1}]"#)).unwrap().unwrap();
    let (encoder, mut record) = (Encoder::record("row", &table.schema.columns, |_| true).unwrap(), Vec::new());
    encoder.write(&row, &mut record);
    (encoder.schema().to_owned(), record)
}

#[test]
fn fuzz_avro_records() {
    let (schema, record) = avro_sample();
    let event = format!(
        r#"{{"type":"record","name":"event","fields":[{{"name":"after","type":["null",{schema}]}},{{"name":"op","type":"string"}}]}}"#
    );
    let mut rows = avro_table("AVRO", schema.as_bytes()).unwrap();
    let mut events = avro_table("DEBEZIUM_AVRO", event.as_bytes()).unwrap();
    fuzz(4_000, &[record], &[], |input| {
        events.accepts(None, &[&[2], input, b"\x02c"].concat()) & rows.accepts(None, input)
    });
}

#[test]
fn fuzz_avro_schemas() {
    let (schema, record) = avro_sample();
    let words = [
        "row",
        "fixed",
        "enum",
        "long",
        "int",
        "bytes",
        "null",
        "array",
        "map",
        "decimal",
        "\"size\":9,",
        "\"default\":[],",
    ];
    fuzz(300, &[schema], &words, |input| {
        std::str::from_utf8(input).is_ok_and(|text| AvroSchema::parse(text, &[]).is_ok())
            && avro_table("AVRO", input).is_some_and(|mut table| table.accepts(None, &record))
    });
}
