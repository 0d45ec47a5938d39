//! A handle on one store.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use afterimage_model::Shard;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::backend::Prefixed;
use crate::cache::Cache;
use crate::chain::{self, Link};
use crate::file::DATA;
use crate::manifest::Manifest;
use crate::recent::Queue;
use crate::{Backend, HistoryError, Hold, Result, Snapshot, open_backend, shards};

const LOCAL_POLL: Duration = Duration::from_millis(10);
const REMOTE_POLL: Duration = Duration::from_millis(200);

/// Cheap to clone; clones share one cache, and so do the shards of a store.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    shard: Shard,
    shared: Arc<Shared>,
}

struct Shared {
    root: Arc<dyn Backend>,
    cache: Cache,
    /// The newest commit of each chain, and since when that is known.
    newest: Mutex<HashMap<Shard, (Option<Link>, Instant)>>,
    subscribers: Mutex<Vec<Weak<Queue>>>,
}

impl Store {
    /// Names a folder or an `s3://` URL. Nothing is read or written yet.
    pub fn open(location: &str) -> Result<Self> {
        open_backend(location).map(Self::with_backend)
    }

    pub fn with_backend(backend: Arc<dyn Backend>) -> Self {
        let (cache, newest, subscribers) = Default::default();
        let shared = Shared { root: Arc::clone(&backend), cache, newest, subscribers };
        Self { backend, shard: Shard::default(), shared: Arc::new(shared) }
    }

    /// A shard of the store that this is, or is a shard of. The default one is that store itself.
    pub fn part(&self, shard: Shard) -> Self {
        let root = Arc::clone(&self.shared.root);
        let backend = if shard.is_alone() { root } else { Arc::new(Prefixed::new(root, shards::folder(shard.index))) };
        Self { backend, shard, shared: Arc::clone(&self.shared) }
    }

    pub fn shard(&self) -> Shard {
        self.shard
    }

    pub fn location(&self) -> &str {
        self.backend.location()
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.backend.local_path()
    }

    /// How long a follower of the commits waits before it looks for the next.
    pub fn poll_interval(&self) -> Duration {
        if self.local_path().is_some() { LOCAL_POLL } else { REMOTE_POLL }
    }

    /// Bounds what is kept in memory between reads.
    pub fn set_cache_bytes(&self, bytes: u64) {
        self.shared.cache.resize(bytes);
    }

    /// The newest commit, or `None` where no store has been made. Of a store with shards, that of each as one.
    pub fn snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        self.snapshot_since(Instant::now())
    }

    /// A commit that was the newest at `since` or later, so that many followers need to look only once.
    pub fn snapshot_since(&self, since: Instant) -> Result<Option<Arc<Snapshot>>> {
        // While this is kept, `compact` leaves the files that it replaces their grace period.
        let hold = Arc::new(Hold::take(self.backend(), DATA));
        match self.newest_since(since)? {
            Some(link) if link.manifest.is_root() => shards::union(self, &link.manifest).map(Some),
            link => Ok(link.map(|link| Snapshot::new(self, link.manifest, Some(hold)))),
        }
    }

    /// The commit that [`Snapshot::to_bytes`] wrote, which need not be the newest.
    pub fn snapshot_from(&self, bytes: &[u8]) -> Result<Arc<Snapshot>> {
        let manifest = Manifest::decode(self, "the commit that was sent", bytes)?;
        if self.newest()?.is_none_or(|newest| newest.manifest.store != manifest.store) {
            let reason = "the query was planned on another store; give every process the same --data".to_owned();
            return Err(HistoryError::Unusable { location: self.location().to_owned(), reason });
        }
        Ok(Snapshot::new(self, Arc::new(manifest), None))
    }

    pub(crate) fn newest(&self) -> Result<Option<Link>> {
        self.newest_since(Instant::now())
    }

    fn newest_since(&self, since: Instant) -> Result<Option<Link>> {
        let known = self.shared.newest.lock().get(&self.shard).cloned();
        if let Some((link, _)) = known.as_ref().filter(|(_, known_since)| *known_since > since) {
            return Ok(link.clone());
        }
        let asked_at = Instant::now();
        let newest = chain::newest(self, known.and_then(|(link, _)| link))?;
        let mut all = self.shared.newest.lock();
        if all.get(&self.shard).is_none_or(|(_, known_since)| *known_since <= asked_at) {
            all.insert(self.shard, (newest.clone(), asked_at));
        }
        Ok(newest)
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(crate) fn subscribers(&self) -> &Mutex<Vec<Weak<Queue>>> {
        &self.shared.subscribers
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.shared.cache
    }

    pub(crate) fn read(&self, path: &str) -> Result<Option<Bytes>> {
        match self.backend().read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(self.failed("read", path)),
        }
    }

    /// False if another file has the name. After a lost reply, it reads the file back.
    pub(crate) fn create(&self, path: &str, bytes: &Bytes) -> Result<bool> {
        match self.backend().create(path, bytes.clone()) {
            Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::TimedOut) => {
                match self.read(path)? {
                    Some(found) => Ok(found == bytes),
                    None if error.kind() == ErrorKind::AlreadyExists => Ok(false),
                    None => Err(self.failed("write", path)(error)),
                }
            }
            done => done.map(|()| true).map_err(self.failed("write", path)),
        }
    }

    pub(crate) fn replace(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.backend().replace(path, bytes.into()).map_err(self.failed("write", path))
    }

    pub(crate) fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.backend().list(folder).map_err(self.failed("list", folder))
    }

    pub(crate) fn remove(&self, path: &str) -> Result<()> {
        self.backend().remove(path).map_err(self.failed("remove", path))
    }

    pub(crate) fn sync_removals(&self, folder: &str) -> Result<()> {
        self.backend().sync_removals(folder).map_err(self.failed("sync", folder))
    }

    pub(crate) fn failed<'a>(&'a self, action: &'static str, path: &'a str) -> impl Fn(io::Error) -> HistoryError + 'a {
        move |cause| HistoryError::Io { action, path: self.full_path(path), cause }
    }

    pub(crate) fn damaged(&self, path: &str, reason: impl ToString) -> HistoryError {
        HistoryError::Damaged { path: self.full_path(path), reason: reason.to_string() }
    }

    pub(crate) fn missing(&self, path: &str) -> HistoryError {
        HistoryError::Missing { path: self.full_path(path) }
    }

    fn full_path(&self, path: &str) -> String {
        format!("{}/{path}", self.location().trim_end_matches('/'))
    }
}
