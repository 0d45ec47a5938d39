//! What one commit says: the whole state of the store. Part of the stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use afterimage_model::{Catalog, Checkpoint, Micros, RelationId, Shard};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::{HistoryError, Homes, Result, Store};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub store: Uuid,
    pub shard: Shard,
    /// Only in the root of a store that is cut into shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub homes: Option<Homes>,
    pub number: u64,
    pub committed_at: Micros,
    /// The latest writers, oldest first. The last one made this commit.
    pub epochs: Vec<Epoch>,
    /// The `_seq` of the next commit's first change.
    pub next_seq: i64,
    /// Local state from before this commit holds erased values.
    pub erased_in: u64,
    pub catalog: Arc<Catalog>,
    pub checkpoint: Arc<Checkpoint>,
    pub tables: BTreeMap<RelationId, Stored>,
}

/// One writer's time in charge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Random, so that two futures of one restored backup differ.
    pub id: Uuid,
    pub first_commit: u64,
}

/// One relation's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stored {
    /// Oldest first: a key's versions in one run all precede those in the next.
    pub runs: Vec<Arc<Run>>,
    /// Versions that ended by this time have been removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub horizon: Option<Micros>,
    /// What was published before this time can no longer be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published_horizon: Option<Micros>,
}

/// Versions in order of key, then of arrival, cut into files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub last_commit: u64,
    /// Written for size rather than speed.
    pub dense: bool,
    /// Only where all shards are read as one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub shard: u32,
    pub files: Vec<FileEntry>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: String,
    pub bytes: u64,
    /// Where the page index and the footer begin. `checksum` covers them, and they hold the checksums of the rest.
    pub tail: u64,
    pub checksum: String,
    pub rows: u64,
    /// About what its values take in memory.
    pub decoded_bytes: u64,
    #[serde(with = "as_hex")]
    pub first_key: Vec<u8>,
    #[serde(with = "as_hex")]
    pub last_key: Vec<u8>,
    pub earliest: Micros,
    pub latest: Micros,
}

impl Run {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.decoded_bytes).sum()
    }
}

/// What every format will begin with.
#[derive(Deserialize)]
struct Requirements {
    format: u32,
    #[serde(default)]
    features: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    features: Vec<String>,
    checksum: String,
    #[serde(borrow)]
    commit: &'a RawValue,
}

impl Manifest {
    pub fn is_root(&self) -> bool {
        self.homes.is_some()
    }

    pub fn epoch(&self) -> Epoch {
        self.epochs.last().copied().unwrap_or_default()
    }

    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        self.tables.values().flat_map(|table| &table.runs).flat_map(|run| &run.files)
    }

    pub fn encode(&self) -> Result<Bytes> {
        let commit = serde_json::value::to_raw_value(self)?;
        let checksum = checksum(commit.get().as_bytes());
        Ok(serde_json::to_vec(&Envelope { format: FORMAT, features: Vec::new(), checksum, commit: &commit })?.into())
    }

    pub fn decode(store: &Store, path: &str, bytes: &[u8]) -> Result<Self> {
        let damaged = |error: serde_json::Error| store.damaged(path, error);
        let newer = |needs| HistoryError::NewerFormat { location: store.location().to_owned(), needs };
        let Requirements { format, features } = serde_json::from_slice(bytes).map_err(damaged)?;
        if format > FORMAT {
            return Err(newer(format!("format {format}")));
        }
        if !features.is_empty() {
            return Err(newer(features.join(", ")));
        }
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(damaged)?;
        if checksum(envelope.commit.get().as_bytes()) != envelope.checksum {
            return Err(store.damaged(path, "its checksum is wrong"));
        }
        let manifest: Self = serde_json::from_str(envelope.commit.get()).map_err(damaged)?;
        if let Some(file) = manifest.files().find(|file| file.tail > file.bytes) {
            return Err(store.damaged(path, format!("it puts the footer of {} past that file's end", file.path)));
        }
        Ok(manifest)
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

pub fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

pub mod as_hex {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        hex::decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
