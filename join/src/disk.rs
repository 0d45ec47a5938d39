//! The on-disk half of the state: one sorted tree, written in atomic batches with no journal.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use afterimage_model::Key;
use fjall::compaction::Leveled;
use fjall::config::CompressionPolicy;
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, Slice};

use crate::error::{JoinError, Result};

/// A range of keys: what they hold, then whose they are. Batches are written in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Space(pub Content, pub u32);

/// Heads lie apart from rows, so that they stay in the block cache longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Content {
    Heads,
    Rows,
    Members,
    Index,
    Label,
}

const LABEL: Space = Space(Content::Label, 0);
/// The state's folder may be the user's own; only this one within it is ever deleted.
const TREE: &str = "tree";
const PREFIX_BYTES: usize = 5;
/// A row this large lies outside its tree, so that compaction does not copy it.
const LARGE_ROW_BYTES: u32 = 256;
/// Each save overlaps all that is there, so a compaction rewrites much, and should wait for many.
const SAVES_A_COMPACTION: u8 = 10;

#[derive(Clone)]
pub(crate) struct Disk {
    tree: Keyspace,
    _database: Database,
}

impl Space {
    fn key(self, key: &[u8]) -> Key {
        let mut full = Key::from_slice(&[self.0 as u8]);
        full.extend_from_slice(&self.1.to_be_bytes());
        full.extend_from_slice(key);
        full
    }
}

impl Disk {
    /// Opens the state if `is_usable` takes its label, and otherwise starts an empty one. No other process may
    /// be using `folder`.
    pub fn open(folder: &Path, cache_bytes: usize, is_usable: impl FnOnce(&[u8]) -> bool) -> Result<Self> {
        let folder = folder.join(TREE);
        if folder.exists() {
            match Self::open_as_is(&folder, cache_bytes) {
                Ok(disk) if disk.get(LABEL, b"").ok().flatten().is_some_and(|label| is_usable(&label)) => {
                    return Ok(disk);
                }
                Err(error) => tracing::warn!(%error, "the local state is damaged, and is built again"),
                Ok(_) => {}
            }
            std::fs::remove_dir_all(&folder)?;
        }
        Ok(Self::open_as_is(&folder, cache_bytes)?)
    }

    pub fn discard(folder: &Path) -> Result<()> {
        let folder = folder.join(TREE);
        folder.exists().then(|| std::fs::remove_dir_all(&folder)).transpose()?;
        Ok(())
    }

    fn open_as_is(folder: &Path, cache_bytes: usize) -> fjall::Result<Self> {
        let database = Database::builder(folder).cache_size(cache_bytes as u64).worker_threads(1).open()?;
        let apart =
            KvSeparationOptions::default().separation_threshold(LARGE_ROW_BYTES).compression(CompressionType::None);
        let options = || {
            KeyspaceCreateOptions::default()
                .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
                .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(SAVES_A_COMPACTION)))
                .with_kv_separation(Some(apart))
        };
        Ok(Self { tree: database.keyspace(TREE, options)?, _database: database })
    }

    pub fn last_key(&self, space: Space) -> Result<Option<Key>> {
        let last = self.tree.prefix(space.key(b"")).next_back().map(|entry| entry.key()).transpose()?;
        Ok(last.map(|key| Key::from_slice(&key[PREFIX_BYTES..])))
    }

    pub fn get(&self, space: Space, key: &[u8]) -> Result<Option<Slice>> {
        Ok(self.tree.get(space.key(key))?)
    }

    /// The entries whose keys start with `prefix` and sort after `after`, in order.
    pub fn entries(
        &self,
        space: Space,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Slice, Slice)>> + use<> {
        let (start, end) = fjall::util::prefix_to_range(&space.key(prefix));
        let start = after.map_or(start, |after| Bound::Excluded(space.key(after).as_slice().into()));
        self.tree.range::<Slice, _>((start, end)).map(|entry| {
            let (key, value) = entry.into_inner()?;
            Ok((key[PREFIX_BYTES..].into(), value))
        })
    }

    pub fn keys(
        &self,
        space: Space,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<Slice>> + use<> {
        self.entries(space, prefix, after).map(|entry| Ok(entry?.0))
    }

    /// One atomic batch, which `fill` gives in order of space and key. Nothing of it counts until `label` has
    /// returned. With no label, the old one stays.
    pub fn write(
        &self,
        fill: impl FnOnce(&mut Put<'_>) -> Result<()>,
        label: impl FnOnce() -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let mut batch = self.tree.start_ingestion()?;
        let mut put = |space: Space, key: &[u8], value: Option<&[u8]>| {
            let key = space.key(key);
            if key.len() > usize::from(u16::MAX) {
                return Err(JoinError::State("a key is over 64 KiB long".into()));
            }
            Ok(match value {
                Some(value) => batch.write(key.as_slice(), value),
                None => batch.write_tombstone(key.as_slice()),
            }?)
        };
        fill(&mut put)?;
        label()?.map(|label| put(LABEL, b"", Some(&label))).transpose()?;
        Ok(batch.finish()?)
    }
}

/// Sets a key, or with no value removes it.
pub(crate) type Put<'a> = dyn FnMut(Space, &[u8], Option<&[u8]>) -> Result<()> + 'a;
