//! A handle on one store.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::cache::Cache;
use crate::chain::{self, Link};
use crate::file::DATA;
use crate::{Backend, HistoryError, Hold, Result, Snapshot, open_backend};

/// Cheap to clone; clones share one cache.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Arc<dyn Backend>,
    cache: Cache,
    newest: Mutex<Option<Link>>,
}

impl Store {
    /// Names a folder or an `s3://` URL. Nothing is read or written yet.
    pub fn open(location: &str) -> Result<Self> {
        open_backend(location).map(Self::with_backend)
    }

    pub fn with_backend(backend: Arc<dyn Backend>) -> Self {
        Self(Arc::new(Inner { backend, cache: Cache::default(), newest: Mutex::default() }))
    }

    pub fn location(&self) -> &str {
        self.0.backend.location()
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.0.backend.local_path()
    }

    /// Bounds what is kept in memory between reads.
    pub fn set_cache_bytes(&self, bytes: u64) {
        self.0.cache.resize(bytes);
    }

    /// The newest commit, or `None` where no store has been made.
    pub fn snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        // While this is kept, `compact` leaves the files that it replaces their grace period.
        let hold = Arc::new(Hold::take(self.backend(), DATA));
        Ok(self.newest()?.map(|link| Snapshot::new(self, link.manifest, Some(hold))))
    }

    fn newest(&self) -> Result<Option<Link>> {
        let known = self.0.newest.lock().clone();
        let newest = chain::newest(self, known)?;
        self.0.newest.lock().clone_from(&newest);
        Ok(newest)
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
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
