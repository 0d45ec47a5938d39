//! A folder within another backend.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::Backend;

pub struct Prefixed {
    outer: Arc<dyn Backend>,
    folder: String,
    location: String,
    local_path: Option<PathBuf>,
}

impl Prefixed {
    pub fn new(outer: Arc<dyn Backend>, folder: String) -> Self {
        let location = format!("{}/{folder}", outer.location().trim_end_matches('/'));
        Self { local_path: outer.local_path().map(|path| path.join(&folder)), outer, folder, location }
    }

    fn path(&self, path: &str) -> String {
        format!("{}/{path}", self.folder)
    }
}

impl Backend for Prefixed {
    fn location(&self) -> &str {
        &self.location
    }

    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.outer.create(&self.path(path), bytes)
    }

    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.outer.replace(&self.path(path), bytes)
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.outer.read(&self.path(path))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.outer.read_range(&self.path(path), range)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.outer.list(&self.path(folder))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.outer.remove(&self.path(path))
    }

    fn sync_removals(&self, folder: &str) -> io::Result<()> {
        self.outer.sync_removals(&self.path(folder))
    }

    fn local_path(&self) -> Option<&Path> {
        self.local_path.as_deref()
    }
}
