//! A row as the key and the value of a message.

use std::sync::Arc;

use afterimage_model::time::{self, MILLISECOND};
use afterimage_model::{Op, Row, Type, cell, text};
use afterimage_sql::{Settings, Topic, TopicKeyFormat, TopicValueFormat};
use serde_json::Value;

use super::avro::Avro;
use crate::error::Result;
use crate::json::{self, ObjectWriter, Spelling};
use crate::shape::{Item, Shape};

/// One way to write a message's key or value.
pub(super) trait Format: Send + Sync {
    /// Fails where [`Format::prepare`] would be refused. It changes nothing outside.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Does what must precede the first message, such as registering a schema.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// `None` is a null key or value. An error sets the row aside.
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String>;

    /// The same for two values that hold the same row.
    fn digest(&self, value: &[u8]) -> u64 {
        json::digest_of_text(value)
    }
}

/// Like [`of_values`], it changes nothing outside.
pub(super) fn of_keys(topic: &Topic, shape: &Arc<Shape>, settings: &Settings) -> Result<Box<dyn Format>> {
    if let Some(window) = topic.window {
        let mut plain = Shape::clone(shape);
        let mut bounds = plain.sent.key.split_off(plain.sent.key.len() - 2);
        if matches!(window, afterimage_sql::Shape::Session { .. }) {
            bounds.reverse()
        } else {
            bounds.truncate(1)
        }
        let key = of_keys(&Topic { window: None, ..topic.clone() }, &Arc::new(plain), settings)?;
        return Ok(Box::new(WindowedKey { key, bounds }));
    }
    let is_debezium = topic.value_format == TopicValueFormat::DebeziumJson;
    Ok(match topic.key_format {
        TopicKeyFormat::None => Box::new(NoKey),
        TopicKeyFormat::Avro => Box::new(Avro::of_keys(topic, shape, settings)?),
        TopicKeyFormat::Kafka => Box::new(PrimitiveKey(Arc::clone(shape))),
        TopicKeyFormat::Json if shape.sent.key.len() == 1 && !is_debezium => {
            Box::new(BareKey { shape: Arc::clone(shape), spelling: spelling(topic) })
        }
        TopicKeyFormat::Json => Box::new(JsonKey(object(topic, shape, |at| shape.sent.key.contains(&at)))),
    })
}

pub(super) fn of_values(topic: &Topic, shape: &Arc<Shape>, settings: &Settings) -> Result<Box<dyn Format>> {
    let is_written = |at: usize| topic.key_in_value || !shape.sent.key.contains(&at);
    let row = object(topic, shape, is_written);
    Ok(match topic.value_format {
        TopicValueFormat::Avro => Box::new(Avro::of_values(topic, shape, settings)?),
        TopicValueFormat::Json => Box::new(JsonValue(row)),
        TopicValueFormat::Delimited(delimiter) => {
            let types =
                shape.sent.columns.iter().enumerate().map(|(at, column)| is_written(at).then(|| column.ty.clone()));
            Box::new(Delimited { types: types.collect(), delimiter })
        }
        TopicValueFormat::DebeziumJson => Box::new(Debezium::new(row, shape)),
    })
}

fn spelling(topic: &Topic) -> Spelling {
    match topic.value_format {
        TopicValueFormat::DebeziumJson => Spelling::Debezium,
        _ if topic.key_in_value => Spelling::Plain,
        _ => Spelling::Ksql,
    }
}

fn object(topic: &Topic, shape: &Shape, is_written: impl Fn(usize) -> bool) -> ObjectWriter {
    ObjectWriter::new(&shape.sent.columns, spelling(topic), |at, name| is_written(at).then(|| name.to_owned()))
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

struct NoKey;

impl Format for NoKey {
    fn encode(&self, _: &Item) -> Result<Option<Vec<u8>>, String> {
        Ok(None)
    }
}

/// The key, then a session's end, then the window's start.
struct WindowedKey {
    key: Box<dyn Format>,
    bounds: Vec<usize>,
}

impl Format for WindowedKey {
    fn check(&self) -> Result<()> {
        self.key.check()
    }

    fn prepare(&self) -> Result<()> {
        self.key.prepare()
    }

    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        let bounds = self.bounds.iter().map(|&at| item.row.cell(at).map_or(0, cell::small_integer));
        Ok(Some(self.key.encode(item)?.into_iter().flatten().chain(bounds.flat_map(i64::to_be_bytes)).collect()))
    }
}

struct PrimitiveKey(Arc<Shape>);

impl Format for PrimitiveKey {
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        let Some((column, Some(bytes))) = self.0.key_cells(&item.row).next() else { return Ok(None) };
        Ok(Some(match column.ty {
            Type::Int => (cell::small_integer(bytes) as i32).to_be_bytes().to_vec(),
            Type::BigInt => cell::small_integer(bytes).to_be_bytes().to_vec(),
            Type::Double => cell::float(bytes).to_be_bytes().to_vec(),
            _ => bytes.to_vec(),
        }))
    }
}

/// One column's value, with no object around it.
struct BareKey {
    shape: Arc<Shape>,
    spelling: Spelling,
}

impl Format for BareKey {
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        let key = self.shape.key_cells(&item.row).next();
        Ok(key.map(|(column, cell)| written(|out| json::write_value(out, cell, &column.ty, self.spelling))))
    }
}

struct JsonKey(ObjectWriter);

impl Format for JsonKey {
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        Ok(Some(written(|out| self.0.write(out, &item.row))))
    }
}

struct JsonValue(ObjectWriter);

impl Format for JsonValue {
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        Ok((item.op != Op::Delete).then(|| written(|out| self.0.write(out, &item.row))))
    }
}

/// One row of CSV, with times as ksqlDB's numbers. NULL is an empty field.
struct Delimited {
    /// Of the columns that are written.
    types: Vec<Option<Type>>,
    delimiter: u8,
}

impl Format for Delimited {
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        let (mut out, mut json) = (Vec::new(), Vec::new());
        let fields = item.row.cells().zip(&self.types).filter_map(|(cell, ty)| Some((cell, ty.as_ref()?)));
        for (at, (cell, ty)) in fields.enumerate() {
            out.extend((at > 0).then_some(self.delimiter));
            match (cell, ty) {
                (None, _) => {}
                (Some(bytes), Type::String | Type::Json) => text::write_csv_field(&mut out, bytes, self.delimiter),
                _ => {
                    json.clear();
                    json::write_value(&mut json, cell, ty, Spelling::Ksql);
                    json.retain(|&byte| byte != b'"');
                    text::write_csv_field(&mut out, &json, self.delimiter);
                }
            }
        }
        Ok((item.op != Op::Delete).then_some(out))
    }

    fn digest(&self, value: &[u8]) -> u64 {
        xxhash_rust::xxh3::xxh3_64(value)
    }
}

/// Debezium's envelope without a schema. Its `source` gives each change a place in a log, as MySQL's does, by which
/// a reader can drop what is sent twice.
struct Debezium {
    row: ObjectWriter,
    /// The members of `source` that never change.
    source: String,
}

impl Debezium {
    fn new(row: ObjectWriter, shape: &Shape) -> Self {
        let table = Value::from(shape.relation.name.as_str());
        let (server_id, file) = (shape.log_id, shape.relation.id.0);
        let names = format!(r#""connector":"afterimage","name":"afterimage","db":"afterimage","table":{table}"#);
        Self { row, source: format!(r#"{names},"snapshot":"false","server_id":{server_id},"file":"commits.{file}""#) }
    }

    fn write_row(&self, out: &mut Vec<u8>, member: &[u8], row: Option<&Row>) {
        out.extend_from_slice(member);
        match row {
            Some(row) => self.row.write(out, row),
            None => text::write_json(out, None, &Type::Json),
        }
    }
}

impl Format for Debezium {
    fn encode(&self, item: &Item) -> Result<Option<Vec<u8>>, String> {
        let (op, before, after) = match item.op {
            Op::Insert => ('c', None, Some(&item.row)),
            Op::Update => ('u', item.before.as_ref(), Some(&item.row)),
            Op::Delete => ('d', Some(&item.row), None),
        };
        let (source, seq, micros) = (&self.source, item.origin.seq, item.origin.time);
        let (millis, now) = (micros.div_euclid(MILLISECOND), time::now() / MILLISECOND);
        let place = format!(r#""pos":{seq},"row":0,"ts_ms":{millis},"ts_us":{micros}"#);
        Ok(Some(written(|out| {
            self.write_row(out, br#"{"before":"#, before);
            self.write_row(out, br#","after":"#, after);
            out.extend(format!(r#","source":{{{source},{place}}},"op":"{op}","ts_ms":{now}}}"#).bytes());
        })))
    }

    fn digest(&self, value: &[u8]) -> u64 {
        json::digest(&serde_json::from_slice::<Value>(value).unwrap_or_default()["after"])
    }
}
