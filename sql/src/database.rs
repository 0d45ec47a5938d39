//! The options that name a table of a database: `MYSQL_TABLE` and `SNAPSHOT_FROM`.

use std::fmt;

use afterimage_model::Schema;
use serde::{Deserialize, Serialize};

use crate::options::Setting;
use crate::{Origin, Settings, SourceSpec, SqlError, Start};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

pub(crate) fn mysql_table(option: &Setting, settings: &Settings) -> Result<Origin, SqlError> {
    settings.require("mysql.url", option)?;
    let parts = option.value.split_once('.').filter(|(database, name)| !database.is_empty() && !name.is_empty());
    let (database, name) = parts.ok_or_else(|| option.error("write 'database.table'"))?;
    Ok(Origin::MySql(TableName { database: database.to_owned(), name: name.to_owned() }))
}

/// Where a topic's table is to be copied from.
pub(crate) fn snapshot_from(option: &Setting, spec: &SourceSpec, schema: &Schema) -> Result<Origin, SqlError> {
    match spec.origin {
        Origin::Kafka { start: Start::Earliest, .. } if spec.format.is_debezium() => {
            match crate::mongodb::snapshot_from(option, schema, &spec.settings)? {
                Some(collection) => Ok(Origin::Mongo(collection)),
                None => mysql_table(option, &spec.settings),
            }
        }
        Origin::Kafka { start: Start::Earliest, .. } => Err(option.error("it is for topics of Debezium's events")),
        Origin::Kafka { .. } => Err(option.error("the copy decides where the topic is read from; remove START")),
        _ => Err(option.error("it is for a table that is read from a KAFKA_TOPIC")),
    }
}
