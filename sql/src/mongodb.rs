//! The options of a table that is read straight from MongoDB.

use std::num::NonZeroU32;
use std::time::Duration;

use afterimage_model::Schema;

use crate::options::{Options, Setting};
use crate::{Settings, SqlError};

const DEFAULT_THREADS: u32 = 4;
const MAX_THREADS: u32 = 64;
/// Well inside the five minutes for which a server keeps old versions by default.
const DEFAULT_TURN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct MongoCollection {
    pub database: String,
    pub name: String,
    pub snapshot: MongoSnapshot,
}

#[derive(Clone, Copy, Debug)]
pub struct MongoSnapshot {
    /// How many parts are read side by side.
    pub threads: u32,
    /// Documents a second.
    pub rate: Option<u32>,
    /// How long it reads at one cluster time before the change stream catches up.
    pub turn: Duration,
}

/// The database's and the collection's name.
pub(crate) fn namespace(option: &Setting, settings: &Settings) -> Result<(String, String), SqlError> {
    settings.require("mongodb.url", option)?;
    let parts = option.value.split_once('.').filter(|(database, rest)| !database.is_empty() && !rest.is_empty());
    let (database, collection) = parts.ok_or_else(|| option.error("write 'database.collection'"))?;
    Ok((database.to_owned(), collection.to_owned()))
}

pub(crate) fn parse(option: &Setting, options: &mut Options, settings: &Settings) -> Result<MongoCollection, SqlError> {
    let (database, name) = namespace(option, settings)?;
    let turn = options.duration("SNAPSHOT_TURN")?.map(|micros| Duration::from_micros(micros.unsigned_abs()));
    let snapshot = MongoSnapshot {
        threads: options.count("SNAPSHOT_THREADS")?.map_or(DEFAULT_THREADS, NonZeroU32::get).min(MAX_THREADS),
        rate: options.count("SNAPSHOT_RATE")?.map(NonZeroU32::get),
        turn: turn.unwrap_or(DEFAULT_TURN),
    };
    Ok(MongoCollection { database, name, snapshot })
}

/// The collection that `SNAPSHOT_FROM` names, unless it means a table of MySQL.
pub(crate) fn snapshot_from(
    option: &Setting,
    schema: &Schema,
    settings: &Settings,
) -> Result<Option<MongoCollection>, SqlError> {
    let key = check_key(schema);
    if settings.get("mongodb.url").is_none() || (key.is_err() && settings.get("mysql.url").is_some()) {
        return Ok(None);
    }
    key?;
    let (database, name) = namespace(option, settings)?;
    let snapshot = MongoSnapshot { threads: DEFAULT_THREADS, rate: None, turn: DEFAULT_TURN };
    Ok(Some(MongoCollection { database, name, snapshot }))
}

/// A delete names its document by nothing else.
pub(crate) fn check_key(schema: &Schema) -> Result<(), SqlError> {
    match schema.key[..] {
        [only] if schema.columns[only].name.eq_ignore_ascii_case("_id") => Ok(()),
        _ => Err(SqlError::new("a MongoDB collection's key is its _id; declare that alone as the PRIMARY KEY")),
    }
}
