//! Where a store's files live.

mod folder;
mod prefixed;
mod s3;

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use object_store::aws::AmazonS3Builder;

pub use self::folder::Folder;
pub(crate) use self::prefixed::Prefixed;
pub use self::s3::S3;
use crate::{HistoryError, Result};

/// A folder, or an `s3://` URL whose endpoint and credentials are in the `AWS_*` variables.
pub fn open_backend(location: &str) -> Result<Arc<dyn Backend>> {
    match location.split_once("://") {
        None => Ok(Arc::new(Folder::new(location))),
        Some(("s3", _)) => Ok(Arc::new(S3::new(location, AmazonS3Builder::from_env())?)),
        Some((scheme, _)) => Err(HistoryError::Unusable {
            location: format!("{scheme}://"),
            reason: "give a folder or an s3:// URL".to_owned(),
        }),
    }
}

/// Named files in flat folders. Paths are relative, as `data/x.parquet`. A missing file is `NotFound`.
pub trait Backend: Send + Sync {
    /// The store's folder or URL, for messages.
    fn location(&self) -> &str;

    /// Makes a file appear whole and durable, or fails with `AlreadyExists`.
    /// `TimedOut` means that it may have been made, and durably so if it can be read.
    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()>;

    /// Sets a file's content in one step. A crash of the machine may lose or tear it.
    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()>;

    fn read(&self, path: &str) -> io::Result<Bytes>;

    /// Gives fewer bytes where the file ends sooner.
    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes>;

    /// The names in a folder, in any order; none if it is missing.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;

    /// Succeeds if the file is missing. A crash of the machine may bring it back.
    fn remove(&self, path: &str) -> io::Result<()>;

    /// Makes the removals from a folder durable.
    fn sync_removals(&self, folder: &str) -> io::Result<()>;

    fn local_path(&self) -> Option<&Path> {
        None
    }
}

/// Tells other processes of this machine that a folder is in use, until it is dropped.
/// It only saves them from waiting; no promise of the store rests on it.
pub struct Hold {
    _lock: Option<File>,
    _others: Vec<Arc<Hold>>,
}

impl Hold {
    pub(crate) fn take(backend: &dyn Backend, folder: &str) -> Self {
        Self { _lock: open(backend, folder).filter(|folder| folder.lock_shared().is_ok()), _others: Vec::new() }
    }

    pub(crate) fn of_all(holds: impl Iterator<Item = Arc<Hold>>) -> Self {
        Self { _lock: None, _others: holds.collect() }
    }

    /// `None` where the backend has no locks.
    pub(crate) fn is_taken(backend: &dyn Backend, folder: &str) -> Option<bool> {
        match open(backend, folder)?.try_lock() {
            Ok(()) => Some(false),
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }
}

fn open(backend: &dyn Backend, folder: &str) -> Option<File> {
    File::open(backend.local_path()?.join(folder)).ok()
}
