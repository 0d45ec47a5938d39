//! `SET 'name' = 'value'`: how to reach the servers.

use std::collections::BTreeMap;
use std::fmt;

use crate::error::nearest;
use crate::options::Setting;
use crate::{SqlError, Start};

/// Text that must never reach the store, a log or a message.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

/// The settings in force at a statement.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<String, Secret>);

const KAFKA: &str = "kafka.";
const NAMES: &[&str] = &[
    "kafka.bootstrap.servers",
    "schema.registry.url",
    "schema.registry.basic.auth.user.info",
    "schema.registry.bearer.auth.token",
    "schema.registry.ssl.ca.location",
    "mongodb.url",
    "mysql.url",
    "elasticsearch.url",
    "elasticsearch.username",
    "elasticsearch.password",
    "elasticsearch.api.key",
    "elasticsearch.ca.location",
];

/// ksqlDB's names for where new sources begin.
const OFFSET_RESET: [&str; 2] = ["auto.offset.reset", "ksql.streams.auto.offset.reset"];
const GUARANTEE: [&str; 2] = ["processing.guarantee", "ksql.streams.processing.guarantee"];
/// ksqlDB's settings for what is always so here, or needs no tuning. They may follow `ksql.streams.`.
const WITHOUT_EFFECT: [&str; 9] = [
    "cache.max.bytes.buffering",
    "statestore.cache.max.bytes",
    "ksql.suppress.buffer.size.bytes",
    "ksql.query.push.v2.enabled",
    "commit.interval.ms",
    "num.stream.threads",
    "max.task.idle.ms",
    "ksql.query.pull.table.scan.enabled",
    "ksql.suppress.enabled",
];

/// librdkafka settings that would break a promise: the names, the values that are safe, and what is at stake.
const GUARDED: [(&[&str], &[&str], &str); 9] = [
    (&["acks", "request.required.acks"], &["all", "-1"], "a broker could lose a write that it has acknowledged"),
    (&["enable.idempotence"], &["true"], "a retry could reorder a key's messages"),
    (&["isolation.level"], &["read_committed"], "aborted transactions would enter history"),
    (
        &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"],
        &["false"],
        "offsets are committed together with the rows",
    ),
    (&["auto.offset.reset"], &["error"], "a gap would be skipped; use START to say where a new source begins"),
    (&["enable.partition.eof"], &["true"], "the end of a topic could not be told"),
    (&["allow.auto.create.topics"], &["false"], "a misspelled topic would read as an empty one"),
    (&["delivery.report.only.error"], &["false"], "writes would not be acknowledged"),
    (&["transactional.id"], &[], "sinks do not use Kafka's transactions"),
];

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&Secret> {
        self.0.get(name)
    }

    /// The `kafka.*` settings under librdkafka's names.
    pub fn kafka(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix(KAFKA)?, value)))
    }

    pub(crate) fn offset_reset(&self) -> Option<Start> {
        let is_latest = self.get(OFFSET_RESET[0])?.expose().eq_ignore_ascii_case("latest");
        Some(if is_latest { Start::Latest } else { Start::Earliest })
    }

    pub(crate) fn asks_for_exactly_once(&self) -> bool {
        GUARANTEE.iter().filter_map(|name| self.get(name)).any(|value| value.0.to_lowercase().starts_with("exactly"))
    }

    /// Refuses an option whose server has not been named.
    pub(crate) fn require(&self, name: &str, needed_by: &Setting) -> Result<&Secret, SqlError> {
        let missing = || SqlError::new(format!("{} needs SET '{name}' = '...'; before it", needed_by.name));
        self.get(name).ok_or_else(|| missing().at(needed_by.at))
    }

    pub(crate) fn unset(&mut self, name: &str) {
        self.0.remove(if OFFSET_RESET.contains(&name) { OFFSET_RESET[0] } else { name });
    }

    pub(crate) fn set(&mut self, setting: Setting) -> Result<(), SqlError> {
        let Setting { name, value, at, .. } = setting;
        match name.strip_prefix(KAFKA) {
            Some(property) => guard(property, &value).map_err(|error| error.at(at))?,
            None if OFFSET_RESET.contains(&name.as_str()) => {
                if !matches!(value.to_lowercase().as_str(), "earliest" | "latest") {
                    return Err(SqlError::new(format!("set '{name}' to 'earliest' or 'latest'")).at(at));
                }
                self.0.insert(OFFSET_RESET[0].to_owned(), Secret(value));
                return Ok(());
            }
            None if WITHOUT_EFFECT.contains(&name.trim_start_matches("ksql.streams.")) => {}
            None if NAMES.contains(&name.as_str()) || GUARANTEE.contains(&name.as_str()) => {}
            None => {
                return Err(SqlError::new(format!(
                    "there is no setting '{name}'{}",
                    nearest(&name, NAMES.iter().copied())
                ))
                .at(at));
            }
        }
        self.0.insert(name, Secret(value));
        Ok(())
    }
}

fn guard(property: &str, value: &str) -> Result<(), SqlError> {
    // librdkafka takes a topic's settings with this prefix too.
    let name = property.strip_prefix("topic.").unwrap_or(property);
    match GUARDED.iter().find(|(names, ..)| names.contains(&name)) {
        Some((_, safe, stake)) if !safe.contains(&value.trim().to_lowercase().as_str()) => {
            Err(SqlError::new(format!("remove the setting '{KAFKA}{property}': {stake}")))
        }
        _ => Ok(()),
    }
}
