//! A store in a local folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::NamedTempFile;

use super::Backend;

pub struct Folder {
    root: PathBuf,
    location: String,
}

impl Folder {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self { location: root.display().to_string(), root }
    }
}

impl Backend for Folder {
    fn location(&self) -> &str {
        &self.location
    }

    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        let path = self.root.join(path);
        let draft = draft(&path, &bytes)?;
        draft.as_file().sync_data()?;
        draft.persist_noclobber(&path)?;
        File::open(parent(&path))?.sync_all()
    }

    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        let path = self.root.join(path);
        draft(&path, &bytes)?.persist(&path)?;
        Ok(())
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        fs::read(self.root.join(path)).map(Bytes::from)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        let mut file = File::open(self.root.join(path))?;
        file.seek(SeekFrom::Start(range.start))?;
        let length = range.end - range.start;
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        }
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        match fs::remove_file(self.root.join(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            done => done,
        }
    }

    fn sync_removals(&self, folder: &str) -> io::Result<()> {
        match File::open(self.root.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            folder => folder?.sync_all(),
        }
    }

    fn local_path(&self) -> Option<&Path> {
        Some(&self.root)
    }
}

/// A draft's name starts with its file's, so that clean-up knows whose it was.
fn draft(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    make_folder(parent(path))?;
    let mut draft = tempfile::Builder::new()
        .prefix(path.file_name().unwrap_or_default())
        .suffix(".draft")
        // The default would keep readers under other accounts out.
        .make_in(parent(path), |path| File::create_new(path))?;
    draft.write_all(bytes)?;
    Ok(draft)
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    fs::create_dir_all(folder)?;
    File::open(parent(folder))?.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
