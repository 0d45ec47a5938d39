//! Spells a row change as Debezium 3 does with `schemas.enable=false` and `decimal.handling.mode=string`.

use crate::values::Value;
use crate::{Shape, Table};

const VERSION: &str = "3.6.3.Final";
const SERVER_UUID: &str = "5f0c1d52-c7e3-11ef-8a41-0242ac120002";
const BINLOG_FILE_BYTES: u64 = 1 << 30;
/// The binlog events around a row: GTID, BEGIN, table map and commit.
const TRANSACTION_BYTES: u64 = 290;
const CONNECTOR_DELAY_US: u64 = 7_412;

pub(crate) struct Change<Cells> {
    pub table: Table,
    pub id: u64,
    pub is_insert: bool,
    pub time_us: u64,
    pub cells: Cells,
}

/// The logs of the shop's two databases. Each change is a transaction of its own.
#[derive(Default)]
pub(crate) struct Logs {
    transactions: u64,
    binlog_bytes: u64,
    oplog_second: u64,
    oplog_ordinal: u64,
}

impl Logs {
    /// Logs a change and returns its message's key and value.
    pub fn append(
        &mut self,
        shape: Shape,
        change: Change<impl Iterator<Item = (&'static str, Value)>>,
    ) -> (String, String) {
        let Change { table, id, is_insert, time_us, cells } = change;
        let op = if is_insert { 'c' } else { 'u' };
        let seen_us = time_us + CONNECTOR_DELAY_US;
        let (seen_ms, table) = (seen_us / 1_000, table.name());
        match shape {
            Shape::MySql => {
                let after = mysql_row(id, cells);
                let source = self.mysql_source(table, time_us, after.len() as u64);
                let value = format!(
                    r#"{{"before":null,"after":{after},"source":{source},"transaction":null,"op":"{op}","ts_ms":{seen_ms},"ts_us":{seen_us},"ts_ns":{seen_us}000}}"#
                );
                (format!(r#"{{"id":{id}}}"#), value)
            }
            Shape::MongoDb => {
                let object_id = format!(r#"{{\"$oid\": \"6774a1a05e1ec7ed{id:08x}\"}}"#);
                let after = quoted_document(&object_id, cells);
                let source = self.mongodb_source(table, time_us / 1_000);
                let value = format!(
                    r#"{{"before":null,"after":"{after}","updateDescription":null,"source":{source},"op":"{op}","ts_ms":{seen_ms},"transaction":null}}"#
                );
                (format!(r#"{{"id":"{object_id}"}}"#), value)
            }
        }
    }

    fn mysql_source(&mut self, table: &str, us: u64, row_bytes: u64) -> String {
        self.transactions += 1;
        self.binlog_bytes += TRANSACTION_BYTES + row_bytes;
        let (ms, transaction) = (us / 1_000, self.transactions);
        let (file, pos) = (1 + self.binlog_bytes / BINLOG_FILE_BYTES, 4 + self.binlog_bytes % BINLOG_FILE_BYTES);
        format!(
            r#"{{"version":"{VERSION}","connector":"mysql","name":"mysql","ts_ms":{ms},"snapshot":"false","db":"shop","sequence":null,"ts_us":{us},"ts_ns":{us}000,"table":"{table}","server_id":1,"gtid":"{SERVER_UUID}:{transaction}","file":"binlog.{file:06}","pos":{pos},"row":0,"thread":8,"query":null}}"#
        )
    }

    fn mongodb_source(&mut self, collection: &str, ms: u64) -> String {
        if self.oplog_second != ms / 1_000 {
            (self.oplog_second, self.oplog_ordinal) = (ms / 1_000, 0);
        }
        self.oplog_ordinal += 1;
        let ord = self.oplog_ordinal;
        format!(
            r#"{{"version":"{VERSION}","connector":"mongodb","name":"mongo","ts_ms":{ms},"snapshot":"false","db":"shop","sequence":null,"ts_us":{ms}000,"ts_ns":{ms}000000,"collection":"{collection}","ord":{ord},"lsid":null,"txnNumber":null,"wallTime":{ms}}}"#
        )
    }
}

/// Timestamps are `DATETIME(3)` columns and flags are `BIT(1)`.
fn mysql_row(id: u64, cells: impl Iterator<Item = (&'static str, Value)>) -> String {
    let mut out = format!(r#"{{"id":{id}"#);
    for (name, value) in cells {
        out.extend([",\"", name, "\":"]);
        let quote = if matches!(value, Value::Text(_) | Value::Decimal { .. }) { "\"" } else { "" };
        push_between(&mut out, quote, &value, quote);
    }
    out + "}"
}

/// Extended JSON v1 in strict mode, escaped to stand inside a JSON string.
fn quoted_document(object_id: &str, cells: impl Iterator<Item = (&'static str, Value)>) -> String {
    let mut out = format!(r#"{{\"_id\": {object_id}"#);
    for (name, value) in cells {
        out.extend([r#",\""#, name, r#"\": "#]);
        match value {
            Value::Text(text) => {
                out.push_str(r#"\""#);
                push_with_surrogates(&mut out, &text);
                out.push_str(r#"\""#);
            }
            Value::Decimal { .. } => push_between(&mut out, r#"{\"$numberDecimal\": \""#, &value, r#"\"}"#),
            Value::Timestamp { .. } => push_between(&mut out, r#"{\"$date\": "#, &value, "}"),
            _ => push_between(&mut out, "", &value, ""),
        }
    }
    out + "}"
}

/// MongoDB's Java driver escapes characters beyond the basic plane, and leaves letters as they are.
fn push_with_surrogates(out: &mut String, text: &str) {
    for character in text.chars() {
        match character.encode_utf16(&mut [0; 2]) {
            [high, low] => out.push_str(&format!(r"\\u{high:04x}\\u{low:04x}")),
            _ => out.push(character),
        }
    }
}

fn push_between(out: &mut String, open: &str, value: &Value, close: &str) {
    out.push_str(open);
    match *value {
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => out.push_str(if flag { "true" } else { "false" }),
        Value::Int(number) | Value::Timestamp { ms: number } => out.push_str(itoa::Buffer::new().format(number)),
        Value::Double { tenths } => push_fixed_point(out, tenths, 1),
        Value::Decimal { unscaled, scale } => push_fixed_point(out, unscaled, scale),
        Value::Text(ref text) => out.push_str(text),
    }
    out.push_str(close);
}

fn push_fixed_point(out: &mut String, unscaled: u64, scale: u8) {
    let one = 10_u64.pow(scale.into());
    out.extend([itoa::Buffer::new().format(unscaled / one), "."]);
    // Adding one whole keeps the fraction's leading zeros.
    out.push_str(&itoa::Buffer::new().format(one + unscaled % one)[1..]);
}
