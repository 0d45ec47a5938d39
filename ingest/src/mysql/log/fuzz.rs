//! Damaged row events and statements.

use std::sync::Arc;

use afterimage_fuzz::fuzz;
use afterimage_model::ColumnSet;
use afterimage_sql::{Pipeline, TableName};
use itertools::Itertools;

use super::statement::parse;
use super::{Body, Layout, Shape, Statement, changes, tokenize};
use crate::mysql::change::{Declared, New};
use crate::mysql::value::{Charset, Kind};
use crate::tests::fuzz::assert_sound;

const INSERT: u8 = 30;
const PARTIAL_UPDATE: u8 = 39;

/// `{"k": [1, "x", 1.5]}`, whose last item is an opaque decimal.
const JSONB: &[u8] =
    b"\0\x01\0\x21\0\x0b\0\x01\0\x02\x0c\0k\x03\0\x15\0\x05\x01\0\x0c\x0d\0\x0f\x0f\0\x01x\xf6\x04\x02\x01\x81\x05";

/// Each column's declared type, how it is stored, and a value.
fn columns() -> Vec<(&'static str, Kind, Vec<u8>)> {
    let labels = || vec![Some("a".to_owned()), Some("b".to_owned()), None];
    vec![
        ("INT PRIMARY KEY", Kind::Integer { bytes: 3, unsigned: false }, vec![1, 0, 0]),
        ("DOUBLE", Kind::Float, 1.5_f32.to_le_bytes().into()),
        ("DECIMAL(12,2)", Kind::Decimal { precision: 12, scale: 2 }, vec![0x80, 0, 0, 0, 7, 50]),
        ("INT", Kind::Year, vec![126]),
        ("DATE", Kind::Date, vec![0x61, 0xd4, 0x0f]),
        ("TIMESTAMP", Kind::DateTime { digits: 6 }, vec![0x99, 0xb9, 0x42, 0x90, 0, 0, 0, 1]),
        ("TIMESTAMP", Kind::Timestamp { digits: 3 }, vec![0x69, 0, 0, 0, 0, 10]),
        ("STRING", Kind::Time { digits: 1 }, vec![0x80, 0x10, 0, 50]),
        ("BYTES", Kind::Bits { bytes: 2 }, vec![1, 2]),
        ("STRING", Kind::Text { header: 1, charset: Arc::new(Charset::Utf8) }, b"\x02hi".into()),
        ("STRING", Kind::Text { header: 2, charset: Arc::new(Charset::Utf32) }, b"\x04\0\0\0\0h".into()),
        ("BYTES", Kind::Bytes { header: 1, least: 4 }, vec![1, 9]),
        ("STRING", Kind::Enum { bytes: 1, labels: labels() }, vec![2]),
        ("STRING", Kind::Set { bytes: 1, labels: labels() }, vec![3]),
        ("JSON", Kind::Json { header: 1 }, [&[JSONB.len() as u8], JSONB].concat()),
    ]
}

#[test]
fn fuzz_binlog_rows() {
    let (types, kinds, values): (Vec<_>, Vec<_>, Vec<_>) = columns().into_iter().multiunzip();
    let (width, list) = (types.len(), types.iter().enumerate().map(|(at, ty)| format!("c{at} {ty}")).join(", "));
    let text = format!("CREATE TABLE t ({list}) WITH (FILE = 't', VALUE_FORMAT = 'JSON');");
    let schema = Pipeline::parse(&text, ".".as_ref(), &|_| None).unwrap().tables.remove(0).relation.schema;
    let table = TableName { database: "d".into(), name: "t".into() };
    let declared = Declared { table, schema, ignored: ColumnSet::default() };
    let (sources, defaults) = ((0..width).map(Some).collect(), vec![None; width]);
    let shape = Shape { columns: kinds, sources, defaults, key_names: vec!["c0".into()] };

    // An input starts with its event's type.
    let head = |event_type| [&[event_type][..], &[0; 8], &[2, 0, width as u8, 0xff, 0xff]].concat();
    let image = [vec![0, 0], values.concat()].concat();
    let diffs = b"\x01\x0b$.\"k\"[last]\x02\x04\x01\x02\x06$.k[0]";
    let edited = [&[0xff, 0xff][..], &image, &[1, 1, 0, 0], &values[..width - 1].concat(), &[diffs.len() as u8], diffs];
    let samples = [[head(INSERT), image.clone()].concat(), [head(PARTIAL_UPDATE), edited.concat()].concat()];
    fuzz(6_000, &samples, &[], |input| {
        let read =
            input.split_first().and_then(|(&event_type, event)| changes(event_type, event, &shape, &declared, true));
        let whole = read
            .iter()
            .flatten()
            .filter_map(|change| if let New::Whole(image) = &change.new { Some(image) } else { None });
        whole.inspect(|image| assert_sound(&image.row, &declared.schema)).count() > 0
    });
}

#[test]
fn fuzz_binlog_statements() {
    let samples = [
        "CREATE TABLE IF NOT EXISTS d.`t``x` (id INT PRIMARY KEY, e ENUM('a\\'b', \"한\") DEFAULT 'a', KEY k (e)) /*!50100 x */",
        "ALTER TABLE t ADD COLUMN (a INT, b SET('x')), CHANGE e f TEXT AFTER id, DROP id, RENAME COLUMN e TO d -- why\n",
        "RENAME TABLE a TO b, d.c TO a",
        "UPDATE t JOIN d.u ON 1 SET a = 1 # why",
    ];
    let words =
        ["(", ")", ",", "'", "`", "/*", "*/", "\\", "FIRST", "AFTER", "MODIFY", "DROP", "id", "e", "LIKE", "\u{85}"];
    let mut layout = Layout(Vec::new());
    fuzz(4_000, &samples, &words, |input| {
        let statement = parse(&tokenize(&String::from_utf8_lossy(input), true), "d");
        match &statement {
            Some(Statement::Create { body: Body::Columns(Some(columns)), .. }) => layout.clone_from(columns),
            Some(Statement::Alter { edits: Some(edits), .. }) => _ = layout.edited(edits),
            _ => {}
        }
        statement.is_some()
    });
}
