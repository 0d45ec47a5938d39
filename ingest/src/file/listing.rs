//! Which files a pattern matches, how far each has been read, and whether what was read is still there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::lines::Passed;
use crate::{IngestError, Mode};

/// A fingerprint covers this much at either end of what has been read.
const SAMPLE_BYTES: u64 = 32 << 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Listing {
    folder: PathBuf,
    pattern: String,
    mode: Mode,
    progress: BTreeMap<String, Progress>,
    /// Each file's size and time when it was last looked at.
    seen: BTreeMap<String, (u64, Option<SystemTime>)>,
    /// The sizes of the files that have more to read.
    unread: BTreeMap<String, u64>,
    next_look: Option<Instant>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    offset: u64,
    lines: u64,
    fingerprint: u64,
    /// There was more to read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

impl Listing {
    pub fn new(folder: &Path, pattern: &str, progress: BTreeMap<String, Progress>, mode: Mode) -> Self {
        let (folder, pattern) = (folder.to_owned(), pattern.to_owned());
        let (seen, unread) = Default::default();
        Self { folder, pattern, mode, progress, seen, unread, next_look: Some(Instant::now()) }
    }

    /// Looks for new and grown files, once all that was known has been read.
    pub fn refresh(&mut self) -> Result<(), IngestError> {
        let started = Instant::now();
        if !self.unread.is_empty() || self.next_look.is_none_or(|due| due > started) {
            return Ok(());
        }
        let names = self.matching_names()?;
        let is_gone = |name: &str| !self.folder.join(name).exists();
        if let Some((name, _)) = self.progress.iter().find(|(name, progress)| progress.partial && is_gone(name)) {
            return Err(IngestError::Gap(format!("{name} is gone before all of it was read; put it back")));
        }
        if names.is_empty() && self.progress.is_empty() && self.mode == Mode::Once {
            return Err(IngestError::Setup(format!("no file matches {}", self.folder.join(&self.pattern).display())));
        }
        for name in names {
            let Ok(metadata) = self.folder.join(&name).metadata() else { continue };
            let now = (metadata.len(), metadata.modified().ok());
            if metadata.is_file() && self.seen.insert(name.clone(), now) != Some(now) {
                self.open(&name)?;
                if now.0 > self.progress.get(&name).map_or(0, |progress| progress.offset) {
                    self.unread.insert(name, now.0);
                }
            }
        }
        // A look at many files takes long, and should not take over the engine's thread.
        self.next_look = (self.mode == Mode::Tail).then(|| Instant::now() + SHORTEST_PAUSE.max(10 * started.elapsed()));
        Ok(())
    }

    fn matching_names(&self) -> Result<Vec<String>, IngestError> {
        if self.folder.join(&self.pattern).is_file() {
            return Ok(vec![self.pattern.clone()]);
        }
        let pattern = Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(&self.pattern);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let paths = glob::glob_with(&pattern.to_string_lossy(), options)
            .map_err(|error| IngestError::Setup(format!("FILE is no valid pattern: {}", error.msg)))?;
        let names = paths.map(|path| {
            let path = path
                .map_err(|error| IngestError::File { path: error.path().display().to_string(), cause: error.into() })?;
            let is_relative = Path::new(&self.pattern).is_relative();
            Ok(path
                .strip_prefix(&self.folder)
                .ok()
                .filter(|_| is_relative)
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned())
        });
        names.collect()
    }

    /// In name order.
    pub fn unread(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        self.unread
            .iter()
            .map(|(name, &size)| (name.as_str(), self.progress.get(name).map_or(0, |read| read.offset)..size))
    }

    /// Opens a file, having checked that it still starts with what was read.
    pub fn open(&self, name: &str) -> Result<File, IngestError> {
        let failed = |cause| IngestError::File { path: name.to_owned(), cause };
        let file = File::open(self.folder.join(name)).map_err(failed)?;
        let Some(progress) = self.progress.get(name) else {
            let mut start = [0; 2];
            if file.read_exact_at(&mut start, 0).is_ok() && matches!(start, [0xff, 0xfe] | [0xfe, 0xff]) {
                return Err(IngestError::Setup(format!("{name} is UTF-16 text; save it as UTF-8")));
            }
            return Ok(file);
        };
        match fingerprint(&file, progress.offset) {
            Ok(found) if found == progress.fingerprint => Ok(file),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Err(failed(cause)),
            _ => Err(IngestError::Gap(format!(
                "{name} was rewritten after {} of its lines had been read; put the old file back, or move the new one \
                 to a new name",
                progress.lines
            ))),
        }
    }

    pub fn lines_read(&self, name: &str) -> u64 {
        self.progress.get(name).map_or(0, |progress| progress.lines)
    }

    pub fn advance(&mut self, name: &str, passed: &Passed) {
        let progress = self.progress.entry(name.to_owned()).or_default();
        progress.offset = passed.end.unwrap_or(progress.offset);
        progress.lines += passed.line_breaks;
        progress.partial = !passed.unfinished && self.unread.get(name).is_some_and(|&size| progress.offset < size);
        if !progress.partial {
            self.unread.remove(name);
        }
    }

    /// Takes the fingerprint of what has been read of `file`.
    pub fn seal(&mut self, name: &str, file: &File) -> Result<(), IngestError> {
        if let Some(progress) = self.progress.get_mut(name) {
            progress.fingerprint = fingerprint(file, progress.offset)
                .map_err(|cause| IngestError::File { path: name.to_owned(), cause })?;
        }
        Ok(())
    }

    pub fn progress(&self) -> &BTreeMap<String, Progress> {
        &self.progress
    }
}

fn fingerprint(file: &File, length: u64) -> io::Result<u64> {
    let head = length.min(SAMPLE_BYTES);
    let tail = (length - head).min(SAMPLE_BYTES);
    let mut sample = vec![0; (head + tail) as usize];
    file.read_exact_at(&mut sample[..head as usize], 0)?;
    file.read_exact_at(&mut sample[head as usize..], length - tail)?;
    Ok(xxhash_rust::xxh3::xxh3_64(&sample))
}
