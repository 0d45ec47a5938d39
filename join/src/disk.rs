//! The on-disk half of the state: two sorted trees, written in atomic batches with no journal.

use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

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
/// A label ends with this many bytes that tell its save from others.
const SAVE_ID_BYTES: usize = 8;

#[derive(Clone)]
pub(crate) struct Disk {
    rows: Keyspace,
    /// All but the rows.
    rest: Keyspace,
    _database: Database,
}

impl Space {
    fn key(self, key: &[u8]) -> afterimage_model::Key {
        let mut full = afterimage_model::Key::from_slice(&[self.0 as u8]);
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
                Ok(disk) if disk.label().ok().flatten().is_some_and(|label| is_usable(&label)) => return Ok(disk),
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
        let options = || {
            KeyspaceCreateOptions::default()
                .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
                .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(SAVES_A_COMPACTION)))
        };
        let apart =
            KvSeparationOptions::default().separation_threshold(LARGE_ROW_BYTES).compression(CompressionType::None);
        let rows = database.keyspace("rows", || options().with_kv_separation(Some(apart)))?;
        Ok(Self { rows, rest: database.keyspace("rest", options)?, _database: database })
    }

    /// `None` unless both trees have had the same save last.
    fn label(&self) -> Result<Option<Vec<u8>>> {
        let (of_rows, of_rest) = (self.rows.get(LABEL.key(b""))?, self.rest.get(LABEL.key(b""))?);
        Ok(of_rows
            .filter(|label| Some(label) == of_rest.as_ref())
            .map(|label| label[..label.len() - SAVE_ID_BYTES].to_vec()))
    }

    fn tree(&self, space: Space) -> &Keyspace {
        if space.0 == Content::Rows { &self.rows } else { &self.rest }
    }

    pub fn is_empty(&self, space: Space) -> Result<bool> {
        Ok(self.keys(space, b"", None).next().transpose()?.is_none())
    }

    pub fn get(&self, space: Space, key: &[u8]) -> Result<Option<Slice>> {
        Ok(self.tree(space).get(space.key(key))?)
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
        self.tree(space).range::<Slice, _>((start, end)).map(|entry| {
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

    /// Writes the rows and the rest on two threads, each in order of space and key. Nothing of them counts until
    /// `label` has returned. The state has no label between the two, so a crash there has it built again.
    pub fn write<E: From<JoinError>>(
        &self,
        rest: impl FnOnce(&mut Put<'_>) -> Result<()> + Send,
        rows: impl FnOnce(&mut Put<'_>) -> Result<()>,
        label: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
    ) -> Result<(), E> {
        std::thread::scope(|scope| {
            let (go, may_finish) = std::sync::mpsc::channel();
            let called_off = || JoinError::State("the save was called off".into());
            let rest =
                scope.spawn(move || write_batch(&self.rest, rest, || may_finish.recv().map_err(|_| called_off())));
            write_batch(&self.rows, rows, move || {
                let label =
                    label()?.or(self.label()?).map(|label| [&label[..], &fastrand::u64(..).to_le_bytes()].concat());
                _ = go.send(label.clone());
                Ok::<_, E>(label)
            })?;
            Ok(rest.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })
    }
}

/// One atomic batch, which ends by setting or removing the label.
fn write_batch<E: From<JoinError>>(
    tree: &Keyspace,
    fill: impl FnOnce(&mut Put<'_>) -> Result<()>,
    label: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
) -> Result<(), E> {
    let mut batch = tree.start_ingestion().map_err(JoinError::from)?;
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
    put(LABEL, b"", label()?.as_deref())?;
    Ok(batch.finish().map_err(JoinError::from)?)
}

/// Sets a key, or with no value removes it.
pub(crate) type Put<'a> = dyn FnMut(Space, &[u8], Option<&[u8]>) -> Result<()> + 'a;
