//! `CREATE SINK`, and the options of a sink.

use std::num::NonZeroU32;
use std::time::Duration;

use afterimage_model::{Catalog, Relation, Type};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use crate::dialect::{error_here, take_word};
use crate::error::nearest;
use crate::formats::delimiter;
use crate::options::{Environment, Options, Setting};
use crate::{Settings, Shape, SqlError};

/// What to send, and where.
#[derive(Clone, Debug)]
pub struct SinkSpec {
    pub name: String,
    /// The relation's name, as declared.
    pub from: String,
    pub feed: Feed,
    pub destination: Destination,
    /// The destination as it was written, which holds no variable's value.
    pub description: String,
    /// The relation's columns that name a row in the target.
    pub key: Vec<usize>,
    /// `key` comes from the option `KEY`.
    pub key_is_given: bool,
    /// Leaves out what the store holds when the sink is first run.
    pub starts_now: bool,
    pub tuning: Tuning,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// A table's present rows, or a stream's records.
    Rows,
    /// One record for each changed cell, as `changes('t')` lists them.
    Changes,
}

#[derive(Clone, Debug)]
pub enum Destination {
    Index { index: String },
    DataStream { stream: String },
    Topic(Topic),
    Collection { database: String, collection: String },
}

impl Destination {
    /// Whether it is sent only the columns that have changed.
    pub fn takes_patches(&self) -> bool {
        matches!(self, Self::Collection { .. })
    }
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub key_format: TopicKeyFormat,
    pub value_format: TopicValueFormat,
    /// False where the key's columns are only in the message's key, as ksqlDB has them.
    pub key_in_value: bool,
    /// The window's bounds follow the rest of the key as bytes, as in Kafka Streams.
    pub window: Option<Shape>,
    /// The source that reads this topic too. The messages bear its mark, so that it passes them over.
    pub read_by: Option<String>,
    /// For creating the topic if it is missing. The defaults are the broker's.
    pub partitions: Option<NonZeroU32>,
    pub replicas: Option<NonZeroU32>,
    /// -1 is for ever.
    pub retention_millis: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicKeyFormat {
    /// One column, as Kafka's own Java serializers write it.
    Kafka,
    Json,
    Avro,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicValueFormat {
    Json,
    DebeziumJson,
    Avro,
    /// One row of CSV, with this delimiter.
    Delimited(u8),
}

/// Where one is `None`, the target's own default holds.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub batch_rows: Option<NonZeroU32>,
    /// How long changes may gather before they are sent.
    pub linger: Duration,
    pub timeout: Duration,
    /// In lower case, and one that the target knows.
    pub compression: Option<&'static str>,
    pub rows_per_second: Option<NonZeroU32>,
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DESTINATIONS: [&str; 4] =
    ["ELASTICSEARCH_INDEX", "ELASTICSEARCH_DATA_STREAM", "KAFKA_TOPIC", "MONGODB_COLLECTION"];
const KAFKA_COMPRESSIONS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const KEY_FORMATS: [(&str, TopicKeyFormat); 4] = [
    ("KAFKA", TopicKeyFormat::Kafka),
    ("JSON", TopicKeyFormat::Json),
    ("AVRO", TopicKeyFormat::Avro),
    ("NONE", TopicKeyFormat::None),
];
const VALUE_FORMATS: [(&str, TopicValueFormat); 4] = [
    ("DELIMITED", TopicValueFormat::Delimited(b',')),
    ("JSON", TopicValueFormat::Json),
    ("AVRO", TopicValueFormat::Avro),
    ("DEBEZIUM_JSON", TopicValueFormat::DebeziumJson),
];

/// Reads what follows `CREATE SINK`.
pub(crate) fn parse(
    parser: &mut Parser<'_>,
    catalog: &Catalog,
    earlier: &[SinkSpec],
    settings: &Settings,
    environment: Environment<'_>,
) -> Result<SinkSpec, SqlError> {
    let name = parser.parse_identifier()?;
    if earlier.iter().any(|other| other.name.to_lowercase() == name.value.to_lowercase()) {
        return Err(SqlError::new(format!("the sink {} is already declared", name.value)).at(name.span.start));
    }
    if !take_word(parser, "FROM") {
        return Err(error_here(parser, "write CREATE SINK name FROM table WITH (...)"));
    }
    let mut from = parser.parse_identifier()?;
    let mut feed = Feed::Rows;
    if parser.consume_token(&Token::LParen) {
        if !from.value.eq_ignore_ascii_case("changes") {
            return Err(SqlError::new("a sink reads a table, a stream or changes('table')").at(from.span.start));
        }
        (from, feed) = (parser.parse_identifier()?, Feed::Changes);
        parser.expect_token(&Token::RParen)?;
    }
    let relation = catalog.find(&from.value).ok_or_else(|| {
        let hint = nearest(&from.value, catalog.declared().map(|relation| relation.name.as_str()));
        SqlError::new(format!("there is no table {} before this sink{hint}", from.value)).at(from.span.start)
    })?;
    declare(name.value, relation, feed, Options::parse(parser, environment)?, settings)
}

pub(crate) fn declare(
    name: String,
    relation: &Relation,
    feed: Feed,
    mut options: Options,
    settings: &Settings,
) -> Result<SinkSpec, SqlError> {
    let mut given = DESTINATIONS.map(|name| options.take(name)).into_iter().flatten();
    let Some(to) = given.next() else {
        // A misspelled destination explains a missing one.
        options.take("KEY");
        options.take("START");
        parse_tuning(&mut options, &KAFKA_COMPRESSIONS)?;
        options.finish()?;
        return Err(SqlError::new(format!("say where the sink writes, with one of {}", DESTINATIONS.join(", "))));
    };
    if let Some(second) = given.next() {
        return Err(second.error(format!("the sink already writes to {}; keep one", to.name)));
    }
    if feed == Feed::Changes && relation.schema.is_stream() {
        return Err(SqlError::new(format!("a stream's records never change; write FROM {}", relation.name)));
    }
    let given_key = parse_key(&mut options, relation, feed)?;
    let (key_is_given, key) = (given_key.is_some(), given_key.unwrap_or_else(|| relation.schema.message_key()));
    let (destination, compressions): (_, &[_]) = match to.name.as_str() {
        "KAFKA_TOPIC" => {
            settings.require("kafka.bootstrap.servers", &to)?;
            let key_types: Vec<_> = key.iter().map(|&column| &relation.schema.columns[column].ty).collect();
            let topic = parse_topic(&mut options, &to, &key_types, feed, relation.schema.is_stream(), settings)?;
            if matches!(topic.value_format, TopicValueFormat::Delimited(_)) && !is_flat(relation) {
                return Err(to.error("DELIMITED holds no array, map or struct; use JSON"));
            }
            (Destination::Topic(topic), &KAFKA_COMPRESSIONS)
        }
        "MONGODB_COLLECTION" => {
            let (database, collection) = crate::mongodb::namespace(&to, settings)?;
            (Destination::Collection { database, collection }, &["none"])
        }
        option => {
            settings.require("elasticsearch.url", &to)?;
            let name = index_name(&to)?;
            let is_index = option == "ELASTICSEARCH_INDEX";
            let place =
                if is_index { Destination::Index { index: name } } else { Destination::DataStream { stream: name } };
            (place, &["none", "gzip"])
        }
    };
    if matches!(destination, Destination::DataStream { .. }) && feed == Feed::Rows && !relation.schema.is_stream() {
        let remedy = format!("a data stream only grows; use ELASTICSEARCH_INDEX, or FROM changes('{}')", relation.name);
        return Err(to.error(remedy));
    }
    let starts_now = options.choice("START", &[("EARLIEST", false), ("NOW", true)])?.unwrap_or(false);
    let tuning = parse_tuning(&mut options, compressions)?;
    options.finish()?;
    let (from, description) = (relation.name.clone(), format!("{} '{}'", to.name, to.written));
    Ok(SinkSpec {
        name,
        from,
        feed,
        destination,
        description,
        key,
        key_is_given,
        starts_now,
        tuning,
        settings: settings.clone(),
    })
}

fn parse_key(options: &mut Options, relation: &Relation, feed: Feed) -> Result<Option<Vec<usize>>, SqlError> {
    let Some(option) = options.take("KEY") else { return Ok(None) };
    let key = option.columns(&relation.schema)?;
    if key.is_empty() || !key.iter().all_unique() {
        return Err(option.error("list one or more columns, each once"));
    }
    if feed == Feed::Changes && !key.iter().all(|column| relation.schema.key.contains(column)) {
        return Err(option.error("a change holds only the table's key columns; choose among those"));
    }
    Ok(Some(key))
}

fn parse_topic(
    options: &mut Options,
    to: &Setting,
    key: &[&Type],
    feed: Feed,
    is_stream: bool,
    settings: &Settings,
) -> Result<Topic, SqlError> {
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if !(1..250).contains(&to.value.len()) || !to.value.chars().all(is_legal) {
        return Err(to.error("a topic's name has up to 249 letters, digits, dots, dashes and underscores"));
    }
    let both = options.choice("FORMAT", &VALUE_FORMATS)?;
    let mut value_format = options.choice("VALUE_FORMAT", &VALUE_FORMATS)?.or(both).unwrap_or(TopicValueFormat::Json);
    if let TopicValueFormat::Delimited(sign) = &mut value_format {
        if both.is_some() && !key.is_empty() && !options.has("KEY_FORMAT") {
            return Err(to.error("no key is written as DELIMITED; add KEY_FORMAT = 'KAFKA' or 'JSON'"));
        }
        *sign = options.take("VALUE_DELIMITER").map_or(Ok(*sign), |option| delimiter(&option))?;
    }
    let is_debezium = value_format == TopicValueFormat::DebeziumJson;
    if is_debezium && (feed == Feed::Changes || is_stream) {
        return Err(to.error("DEBEZIUM_JSON carries a table's rows; send the table itself, or use JSON"));
    }
    let key_format = match options.choice("KEY_FORMAT", &KEY_FORMATS)? {
        _ if key.is_empty() => TopicKeyFormat::None,
        Some(format) => format,
        None if key == [&Type::String] && both.is_none() && !is_debezium => TopicKeyFormat::Kafka,
        None if value_format == TopicValueFormat::Avro => TopicKeyFormat::Avro,
        None => TopicKeyFormat::Json,
    };
    if key_format == TopicKeyFormat::Kafka && !is_primitive(key) {
        return Err(to.error("a KAFKA key is one STRING, BYTES, INT, BIGINT or DOUBLE; use KEY_FORMAT = 'JSON'"));
    }
    if key_format == TopicKeyFormat::None && feed == Feed::Rows && !is_stream {
        return Err(to.error("a table's messages need a key, or its deletes would name no row; change KEY_FORMAT"));
    }
    if key_format == TopicKeyFormat::Avro || value_format == TopicValueFormat::Avro {
        settings.require("schema.registry.url", to)?;
    }
    if (feed == Feed::Changes || is_stream) && settings.asks_for_exactly_once() {
        return Err(to.error("after a crash the topic can hold a record twice; remove 'processing.guarantee'"));
    }
    let retention_millis = options.take("RETENTION_MS").map(|option| {
        let millis = option.value.trim().parse().ok().filter(|&millis: &i64| millis >= -1);
        millis.ok_or_else(|| option.error("write a number of milliseconds, or '-1' for ever"))
    });
    let (partitions, replicas) = (options.count("PARTITIONS")?, options.count("REPLICAS")?);
    Ok(Topic {
        name: to.value.clone(),
        key_format,
        value_format,
        key_in_value: true,
        window: None,
        read_by: None,
        partitions,
        replicas,
        retention_millis: retention_millis.transpose()?,
    })
}

pub(crate) fn is_flat(relation: &Relation) -> bool {
    relation.schema.shown().iter().all(|column| !column.ty.is_nested())
}

pub(crate) fn is_primitive(key: &[&Type]) -> bool {
    matches!(key, [Type::String | Type::Bytes | Type::Int | Type::BigInt | Type::Double])
}

/// Elasticsearch would read some of the refused letters as a list of indexes, a pattern or a path.
fn index_name(to: &Setting) -> Result<String, SqlError> {
    let name = &to.value;
    let is_illegal = |letter: char| letter.is_uppercase() || letter.is_control() || r#"\/*?"<>| ,#:"#.contains(letter);
    if !(1..256).contains(&name.len()) || name.starts_with(['-', '_', '+', '.']) || name.contains(is_illegal) {
        return Err(
            to.error(r#"write a lower-case name that starts with a letter or digit, without \/*?"<>|,#: or spaces"#)
        );
    }
    Ok(name.clone())
}

fn parse_tuning(options: &mut Options, compressions: &[&'static str]) -> Result<Tuning, SqlError> {
    let mut duration =
        |name| options.duration(name).map(|given| given.map(|micros| Duration::from_micros(micros.unsigned_abs())));
    let (linger, timeout) = (duration("LINGER")?.unwrap_or_default(), duration("TIMEOUT")?.unwrap_or(DEFAULT_TIMEOUT));
    if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&timeout) {
        return Err(SqlError::new("write a TIMEOUT between '100 ms' and '1 hour'"));
    }
    let compressions: Vec<_> = compressions.iter().map(|&name| (name, name)).collect();
    let compression = options.choice("COMPRESSION", &compressions)?;
    let (batch_rows, rows_per_second) = (options.count("BATCH_SIZE")?, options.count("MAX_RATE")?);
    Ok(Tuning { batch_rows, linger, timeout, compression, rows_per_second })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pipeline;

    fn sink(statement: &str) -> Result<SinkSpec, String> {
        let text = format!(
            "SET 'kafka.bootstrap.servers' = 'k'; SET 'elasticsearch.url' = 'e';
             CREATE TABLE Items (id INT PRIMARY KEY, shop STRING) WITH (FILE = 'i', VALUE_FORMAT = 'JSON');
             CREATE SINK out {statement};"
        );
        let pipeline = Pipeline::parse(&text, ".".as_ref(), &|_| None).map_err(|error| error.to_string())?;
        Ok(pipeline.sinks[0].clone())
    }

    #[test]
    fn options_are_typed() {
        let spec = sink("FROM items WITH (KAFKA_TOPIC = 't', KEY = 'SHOP', START = 'now', LINGER = '2s')").unwrap();
        assert_eq!((spec.from.as_str(), spec.key, spec.starts_now), ("Items", vec![1], true));
        assert_eq!(spec.tuning.linger, Duration::from_secs(2));
        assert!(matches!(spec.destination, Destination::Topic(Topic { key_format: TopicKeyFormat::Kafka, .. })));
        assert_eq!(sink("FROM changes('items') WITH (ELASTICSEARCH_DATA_STREAM = 'log')").unwrap().feed, Feed::Changes);
    }

    #[test]
    fn a_refusal_gives_the_remedy() {
        for (statement, words) in [
            ("FROM item WITH (KAFKA_TOPIC = 't')", "did you mean Items?"),
            ("FROM items WITH (BATCH_SIZE = 5, ELASTICSEARCH_INDX = 't')", "did you mean ELASTICSEARCH_INDEX?"),
            ("FROM items WITH (BATCH_SIZE = 5)", "say where the sink writes"),
            ("FROM items WITH (ELASTICSEARCH_INDEX = 'a,b')", "lower-case name"),
            ("FROM items WITH (ELASTICSEARCH_INDEX = 'a', KAFKA_TOPIC = 't')", "keep one"),
            ("FROM items WITH (ELASTICSEARCH_INDEX = 'a', PARTITIONS = 3)", "PARTITIONS is not an option here"),
            ("FROM items WITH (ELASTICSEARCH_DATA_STREAM = 'a')", "FROM changes('Items')"),
            ("FROM items WITH (MONGODB_COLLECTION = 'a.b')", "needs SET 'mongodb.url'"),
            ("FROM items WITH (KAFKA_TOPIC = 't', KEY = 'id, shop', KEY_FORMAT = 'KAFKA')", "KEY_FORMAT = 'JSON'"),
            ("FROM items WITH (KAFKA_TOPIC = 't', MAX_RATE = 0)", "above 0"),
        ] {
            let message = sink(statement).unwrap_err();
            assert!(message.contains(words), "{message}");
        }
    }
}
