//! The options of a source table.

use std::path::{Path, PathBuf};

use afterimage_model::{Column, ColumnSet, Micros, Schema, Type, time};

use crate::columns::add_column;
use crate::database::{self, TableName};
use crate::files::{self, FileOptions};
use crate::formats::{self, Spelling, ValueFormat};
use crate::options::{Options, Setting};
use crate::published::{TOPIC_OPTIONS, take_without_effect};
use crate::{Listed, MongoCollection, Settings, SqlError, mongodb};

/// How to read a source table.
#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub origin: Origin,
    pub format: ValueFormat,
    pub spelling: Spelling,
    pub files: FileOptions,
    pub decimals: Option<DecimalHandling>,
    pub time_column: Option<TimeColumn>,
    /// A change to these alone is no change.
    pub ignored: ColumnSet,
    /// The `JSON` column that takes the fields which no other column does.
    pub rest: Option<usize>,
    /// Whether a finished snapshot deletes the rows that it did not bring.
    pub snapshot_deletes: bool,
    /// The database from which a topic's table is copied first.
    pub snapshot_from: Option<Box<Origin>>,
    pub settings: Settings,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Generated(Generator),
    /// The rows of `INSERT INTO ... VALUES`.
    Listed(Vec<Listed>),
    MySql(TableName),
    Kafka {
        topic: String,
        start: Start,
    },
    /// `pattern` is a path or glob, relative to `folder` unless absolute.
    File {
        folder: PathBuf,
        pattern: String,
        format: FileFormat,
    },
    Mongo(MongoCollection),
}

/// What `DATAGEN` can make up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generator {
    Products,
    Sellers,
    Categories,
    PageViews,
}

const GENERATORS: [(&str, Generator); 4] = [
    ("shop.products", Generator::Products),
    ("shop.sellers", Generator::Sellers),
    ("shop.categories", Generator::Categories),
    ("pageviews", Generator::PageViews),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    At(Micros),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    /// One message value a line.
    Lines,
    /// The output of `kcat -J`.
    Kcat,
}

/// How Debezium spells decimals when a message has no schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalHandling {
    Precise,
    String,
}

/// The column that gives a record's time.
#[derive(Clone, Debug)]
pub struct TimeColumn {
    pub column: usize,
    /// A pattern of Java's `DateTimeFormatter`, as in ksqlDB.
    pub pattern: Option<String>,
}

/// A source's options, split into what the catalog keeps and what only the run needs.
pub(crate) struct Declared {
    pub spec: SourceSpec,
    pub schema: Schema,
    pub origin: String,
    pub actor: Option<usize>,
}

impl SourceSpec {
    /// Whether its messages are plain records, and not a database's changes.
    pub(crate) fn can_be_stream(&self) -> bool {
        !self.format.is_debezium()
            && matches!(
                self.origin,
                Origin::Kafka { .. } | Origin::File { .. } | Origin::Generated(_) | Origin::Listed(_)
            )
    }

    /// One that has no messages.
    pub(crate) fn empty() -> Self {
        Self {
            origin: Origin::Listed(Vec::new()),
            format: ValueFormat::Json,
            spelling: Spelling::default(),
            files: FileOptions::default(),
            decimals: None,
            time_column: None,
            ignored: ColumnSet::default(),
            rest: None,
            snapshot_deletes: true,
            snapshot_from: None,
            settings: Settings::default(),
        }
    }
}

/// With `is_listed`, the pipeline's own rows stand in for its topic.
pub(crate) fn declare(
    mut options: Options,
    is_listed: bool,
    settings: &Settings,
    folder: &Path,
    columns: impl FnOnce(&SourceSpec) -> Result<Schema, SqlError>,
) -> Result<Declared, SqlError> {
    let origin = if is_listed {
        TOPIC_OPTIONS.into_iter().for_each(|name| _ = options.take(name));
        options.imply("VALUE_FORMAT", "JSON");
        Some((Origin::Listed(Vec::new()), "INSERT".to_owned()))
    } else {
        parse_origin(&mut options, settings, folder)?
    };
    let (format, mut spelling) = formats::parse(&mut options, folder)?;
    let files = files::Written::take(&mut options, origin.as_ref().map(|(origin, _)| origin))?;
    let decimals = [("precise", DecimalHandling::Precise), ("string", DecimalHandling::String)];
    let mut decimals = options.choice("DECIMAL_HANDLING", &decimals)?;
    let snapshot_deletes = options.flag("SNAPSHOT_DELETES")?.unwrap_or(true);
    let snapshot_from = options.take("SNAPSHOT_FROM");
    let [actor, ignored, timestamp, timestamp_format] =
        ["ACTOR", "IGNORE_CHANGES", "TIMESTAMP", "TIMESTAMP_FORMAT"].map(|name| options.take(name));
    let rest = options.take("REST");
    // With these ksqlDB would create the topic. Here a source waits for it.
    ["PARTITIONS", "REPLICAS", "RETENTION_MS"].into_iter().for_each(|name| _ = options.take(name));
    take_without_effect(&mut options)?;

    // A misspelled option explains a missing one, so it is reported first.
    options.finish()?;
    let (origin, mut description) = origin
        .ok_or_else(|| SqlError::new("say where the table is read from: WITH (KAFKA_TOPIC = ... or FILE = ...)"))?;
    // A database's changes are set aside as Debezium events, which is how they are decoded again.
    let format = match (&origin, format) {
        (Origin::Mongo(_), Some(_)) => return Err(SqlError::new("a database has no VALUE_FORMAT; remove it")),
        (Origin::Mongo(_), None) => Some(ValueFormat::DebeziumJson),
        // MySQL's are set aside as plain rows.
        (Origin::MySql(_), None) if timestamp.is_none() && rest.is_none() => Some(ValueFormat::Json),
        (Origin::MySql(_), _) => {
            return Err(SqlError::new("MYSQL_TABLE takes no format, TIMESTAMP or REST; remove it"));
        }
        (Origin::Generated(Generator::PageViews), _) => Some(ValueFormat::Json),
        (Origin::Generated(_), _) => {
            decimals = Some(DecimalHandling::String);
            Some(ValueFormat::DebeziumJson)
        }
        (_, format) => format,
    };
    let format = format.ok_or_else(|| SqlError::new("add VALUE_FORMAT, such as 'DEBEZIUM_JSON' or 'JSON'"))?;
    formats::fit(&origin, format, &mut spelling, settings)?;
    let mut spec = SourceSpec {
        origin,
        format,
        spelling,
        decimals,
        snapshot_deletes,
        settings: settings.clone(),
        ..SourceSpec::empty()
    };

    let mut schema = columns(&spec)?;
    spec.rest = rest.map(|option| rest_column(&option, &mut schema)).transpose()?;
    if let Origin::Mongo(_) = spec.origin {
        mongodb::check_key(&schema)?;
    }
    spec.snapshot_from =
        snapshot_from.map(|option| database::snapshot_from(&option, &spec, &schema)).transpose()?.map(Box::new);
    let actor = actor.map(|option| option.column(&schema)).transpose()?;
    if let Some(option) = ignored {
        spec.ignored = option.columns(&schema)?.into_iter().collect();
        if schema.key.iter().any(|&index| spec.ignored.contains(index)) {
            return Err(option.error("a key column cannot be ignored"));
        }
    }
    if let Some(option) = timestamp.as_ref().filter(|_| format.is_debezium()) {
        return Err(option.error("a Debezium record has the database's own commit time; remove it"));
    }
    spec.time_column = time_column([timestamp, timestamp_format], &schema)?;
    spec.files = files.resolve(&spec, &schema, &mut description)?;
    Ok(Declared { spec, schema, origin: description, actor })
}

/// Reads the options `TIMESTAMP` and `TIMESTAMP_FORMAT`.
pub(crate) fn time_column(options: [Option<Setting>; 2], schema: &Schema) -> Result<Option<TimeColumn>, SqlError> {
    let (option, pattern) = match options {
        [None, None] => return Ok(None),
        [None, Some(pattern)] => return Err(pattern.error("name the column too, with TIMESTAMP = 'column'")),
        [Some(option), pattern] => (option, pattern),
    };
    let column = option.column(schema)?;
    if !matches!(schema.columns[column].ty, Type::Timestamp { .. } | Type::Date | Type::BigInt | Type::String) {
        return Err(option.error("name a TIMESTAMP, DATE, BIGINT (milliseconds) or STRING column"));
    }
    Ok(Some(TimeColumn { column, pattern: pattern.map(|pattern| pattern.value) }))
}

/// A column list that lacks the column, as an inferred one does, gets it at its end.
fn rest_column(option: &Setting, schema: &mut Schema) -> Result<usize, SqlError> {
    let name = option.column_name();
    match schema.find(name) {
        Some(at) if schema.columns[at].ty == Type::Json && !schema.key.contains(&at) => Ok(at),
        None if !name.is_empty() => {
            add_column(&mut schema.columns, Column::new(name, Type::Json)).map_err(|error| error.at(option.at))?;
            Ok(schema.columns.len() - 1)
        }
        _ => Err(option.error("name a JSON column that is not part of the key")),
    }
}

/// The origin, and its description as it was written, which holds no variable's value.
fn parse_origin(
    options: &mut Options,
    settings: &Settings,
    folder: &Path,
) -> Result<Option<(Origin, String)>, SqlError> {
    let mut given = ["KAFKA_TOPIC", "FILE", "MONGODB_COLLECTION", "MYSQL_TABLE", "DATAGEN"]
        .map(|name| options.take(name))
        .into_iter()
        .flatten();
    let Some(option) = given.next() else { return Ok(None) };
    if let Some(second) = given.next() {
        return Err(second.error(format!("the table is already read from {}; keep one", option.name)));
    }
    let origin = if option.name == "FILE" {
        let format = options.choice("FILE_FORMAT", &[("LINES", FileFormat::Lines), ("KCAT", FileFormat::Kcat)])?;
        let format = format.unwrap_or(FileFormat::Lines);
        Origin::File { folder: folder.to_owned(), pattern: option.value.clone(), format }
    } else if option.name == "MONGODB_COLLECTION" {
        Origin::Mongo(mongodb::parse(&option, options, settings)?)
    } else if option.name == "DATAGEN" {
        let known = GENERATORS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&option.value));
        let unknown = || option.error(format!("write one of {}", GENERATORS.map(|(name, _)| name).join(", ")));
        Origin::Generated(known.ok_or_else(unknown)?.1)
    } else if option.name == "MYSQL_TABLE" {
        database::mysql_table(&option, settings)?
    } else {
        settings.require("kafka.bootstrap.servers", &option)?;
        let start = options.take("START").map(|option| parse_start(&option)).transpose()?;
        Origin::Kafka {
            topic: option.value.clone(),
            start: start.or(settings.offset_reset()).unwrap_or(Start::Earliest),
        }
    };
    Ok(Some((origin, format!("{} '{}'", option.name, option.written))))
}

fn parse_start(option: &Setting) -> Result<Start, SqlError> {
    match option.value.to_uppercase().as_str() {
        "EARLIEST" => Ok(Start::Earliest),
        "LATEST" => Ok(Start::Latest),
        instant => time::parse(instant)
            .map(Start::At)
            .ok_or_else(|| option.error("write 'EARLIEST', 'LATEST' or a time such as '2026-03-01T09:00:00Z'")),
    }
}
