//! Stores that earlier versions wrote. They are never made again: a new format adds its own.

use std::fmt::Write;

use afterimage_model::{columnar, text};

use super::fixture::*;
use crate::file::stored_columns;
use crate::{KeyRange, Meta, Snapshot, Store};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");

/// Every version as a whole row, then the rejects.
fn listing(snapshot: &Snapshot) -> String {
    let table = snapshot.table(ITEMS).unwrap();
    let slice = table.read(&[KeyRange::default()]).unwrap();
    let (all, columns) = (Vec::from_iter(0..slice.len() as u32), stored_columns(table.schema()));
    let meta = Meta::ALL.iter().map(|&meta| slice.meta(meta, &all).unwrap());
    let cells = (0..table.schema().columns.len()).map(|column| slice.cells(column).unwrap().at(&all).unwrap());
    let arrays: Vec<_> = meta.chain(cells).collect();
    let mut lines = Vec::new();
    for row in columnar::to_rows(arrays.iter().zip(columns.iter().map(|column| &column.ty)), all.len()).unwrap() {
        text::write_object(&mut lines, row.bytes(), &columns);
        lines.push(b'\n');
    }
    let mut lines = String::from_utf8(lines).unwrap();
    let mut list = |rejects: Vec<crate::StoredReject>| {
        Ok(rejects.iter().try_for_each(|its| writeln!(lines, "{} {:?}", its.reject.reason, its.reject.record))?)
    };
    snapshot.rejects(&mut list).unwrap();
    lines
}

#[test]
fn format_1_still_reads() {
    let snapshot = Store::open(&format!("{GOLDEN}/format-1")).unwrap().snapshot().unwrap().unwrap();
    assert_eq!(snapshot.catalog().relations[0].schema, every_type().relations[0].schema);
    assert_eq!(listing(&snapshot), std::fs::read_to_string(format!("{GOLDEN}/format-1.txt")).unwrap());
}
