//! A small shop with a history that can be followed by eye, and the check that a store holds no trace of a text.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow::util::pretty::pretty_format_batches;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::harness::Scratch;

pub const PIPELINE: &str = "
    CREATE TABLE products (id INT PRIMARY KEY, seller_id INT, title STRING, price DECIMAL(8,2), tags ARRAY<STRING>,
                           editor STRING)
    WITH (FILE = 'products.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON', DECIMAL_HANDLING = 'string', ACTOR = 'editor');
    CREATE TABLE sellers (id INT PRIMARY KEY, name STRING, phone STRING, editor STRING)
    WITH (FILE = 'sellers.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON', ACTOR = 'editor');
    CREATE TABLE catalog AS
      SELECT p.id, p.title, p.price, s.name AS seller FROM products p LEFT JOIN sellers s ON p.seller_id = s.id;
    CREATE TABLE cheap AS SELECT id, seller FROM catalog WHERE price < 10;";

/// 2026-03-01T09:00:00Z.
const START_MS: i64 = 1_772_355_600_000;

/// A second of the shop's first minute, as results print it.
pub fn at(second: u32) -> String {
    format!("2026-03-01T09:00:{second:02}Z")
}

pub fn event(second: i64, row: Value) -> String {
    format!("{}\n", json!({"op": "u", "after": row, "source": {"ts_ms": START_MS + second * 1000}}))
}

pub fn deletion(second: i64, id: i32) -> String {
    format!("{}\n", json!({"op": "d", "before": {"id": id}, "source": {"ts_ms": START_MS + second * 1000}}))
}

pub fn product(second: i64, id: i32, seller_id: i32, title: &str, price: Option<&str>, editor: &str) -> String {
    let row =
        json!({"id": id, "seller_id": seller_id, "title": title, "price": price, "tags": ["new"], "editor": editor});
    event(second, row)
}

pub fn seller(second: i64, id: i32, name: &str, phone: &str, editor: &str) -> String {
    event(second, json!({"id": id, "name": name, "phone": phone, "editor": editor}))
}

/// The files, not yet read.
pub fn inputs(pipeline: &str) -> Scratch {
    let scratch = Scratch::new(pipeline);
    let products = [
        product(1, 1, 1, "Teapot", Some("12.00"), "import"),
        product(1, 2, 2, "Whisk", Some("4.00"), "import"),
        product(1, 3, 2, "Kettle", Some("30.00"), "import"),
        product(10, 1, 1, "Teapot", Some("9.00"), "minji"),
        product(20, 2, 2, "Whisk", None, "bot"),
        product(30, 1, 2, "Teapot", Some("9.00"), "haruto"),
        deletion(40, 3),
    ];
    scratch.write("products.jsonl", products.concat());
    let sellers = [
        seller(0, 1, "Hanbit", "555-0101", "import"),
        seller(5, 2, "Sakura", "555-0102", "import"),
        seller(12, 1, "Hanbit", "555-0103", "clerk"),
        seller(15, 1, "Hanbit Co", "555-0103", "owner"),
    ];
    scratch.write("sellers.jsonl", sellers.concat());
    scratch
}

pub fn market() -> Scratch {
    let scratch = inputs(PIPELINE);
    scratch.run_once(0);
    scratch
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// The files whose bytes or decoded rows hold the text, as it is or in hex.
pub fn files_holding(folder: &Path, text: &str) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| {
        let mut content = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        if let Ok(Ok(reader)) = File::open(path).map(ParquetRecordBatchReaderBuilder::try_new) {
            let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
            content += &pretty_format_batches(&batches).unwrap().to_string();
        }
        content.contains(text) || content.contains(&hex::encode(text))
    };
    files_under(folder).into_iter().filter(holds).collect()
}
