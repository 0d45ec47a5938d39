//! What the engine needs of a source.

use afterimage_model::{Relation, Shard, Target};
use afterimage_sql::{Origin, SourceSpec};
use serde_json::Value;

use crate::file::{FileSource, Pattern, Shape};
use crate::generated::GeneratedSource;
use crate::kafka::KafkaSource;
use crate::mongodb::MongoSource;
use crate::mysql::{self, MySqlSource};
use crate::snapshot_from::SnapshotFirst;
use crate::{Feed, IngestError};

pub trait Source: Send {
    /// Feeds `table` about `bytes` of input, without waiting for more. A commit can fall only between two calls,
    /// and when one returns, even with an error, [`Source::progress`] covers exactly what `table` has taken.
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError>;

    /// Where to go on from. It holds no secret.
    fn progress(&self) -> Value;

    /// How much is left to read: messages, or bytes of files.
    fn backlog(&self) -> Option<u64>;

    /// How many partitions its records come through, where that is known.
    fn partitions(&self) -> Option<usize> {
        None
    }

    /// Tells that `progress` is durable, for sources that mirror it.
    fn committed(&mut self, _progress: &Value) {}

    /// Takes in what other shards, with this progress, have read that is for all of them. `true` if there was any.
    fn follow(&mut self, _others: &[&Value], _table: &mut dyn Target) -> Result<bool, IngestError> {
        Ok(false)
    }

    /// Whether it holds its part of a transaction that another table has taken: read it before the next commit.
    fn must_follow(&self) -> bool {
        false
    }
}

/// The connections that the sources of one pipeline share. All are opened before any is read.
#[derive(Default)]
pub struct Shared {
    mysql: mysql::Servers,
    /// Whose partitions the next topic to be opened is read for.
    pub shard: Shard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// There may be more at once.
    Read,
    /// Nothing for now.
    Idle,
    /// In [`Mode::Once`], the end that the source had when it was opened.
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Tail,
    Once,
}

/// Opens a source table's source at `progress`, or where a new one starts. It does not wait for a server.
pub fn open(
    relation: &Relation,
    spec: &SourceSpec,
    progress: Option<&Value>,
    mode: Mode,
    shared: &mut Shared,
) -> Result<Box<dyn Source>, IngestError> {
    if let Some(database) = &spec.snapshot_from {
        return Ok(Box::new(SnapshotFirst::open(relation, spec, database, progress, mode)?));
    }
    let feed = Feed::new(relation, spec, progress)?;
    Ok(match &spec.origin {
        Origin::MySql(table) => Box::new(MySqlSource::open(relation, table, spec, progress, mode, &mut shared.mysql)?),
        Origin::File { folder, pattern, format } => {
            let shape = Shape { schema: relation.schema.clone(), spec: spec.clone(), format: *format };
            Box::new(FileSource::open(Pattern::new(folder, pattern)?, shape, feed, progress, mode)?)
        }
        Origin::Generated(generator) => {
            Box::new(GeneratedSource::open(*generator, &relation.schema, feed, progress, mode)?)
        }
        Origin::Listed(rows) => Box::new(crate::listed::ListedSource::open(rows, feed, progress, mode)?),
        Origin::Mongo(collection) => Box::new(MongoSource::open(relation, spec, collection, progress, mode)?),
        Origin::Kafka { topic, start } => {
            Box::new(KafkaSource::open(relation, (topic, *start, shared.shard), &spec.settings, feed, progress, mode)?)
        }
    })
}

/// One member of a source's progress, which a new source does not have yet.
pub(crate) fn resume<T: serde::de::DeserializeOwned + Default>(
    progress: Option<&Value>,
    member: &str,
) -> Result<T, IngestError> {
    Ok(progress.and_then(|progress| progress.get(member)).map(T::deserialize).transpose()?.unwrap_or_default())
}
