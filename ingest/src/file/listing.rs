//! Which files are due, and whether what was read of them is still there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afterimage_model::time;

use super::ledger::{Ledger, Progress};
use super::lines::Passed;
use super::pattern::Pattern;
use super::records::Shape;
use super::settled::{Stamp, age, has_writer};
use super::text::{Compression, encoding_of, start_of};
use crate::{IngestError, Mode};

/// A fingerprint covers all that has been read, up to this much. It is taken again whenever the file grows.
const WHOLE_BYTES: u64 = 4 << 20;
/// Of more, it covers this much at either end.
const SAMPLE_BYTES: u64 = 32 << 10;
/// Enough of a file's start to tell its kind.
const START_BYTES: u64 = 256;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Listing {
    pattern: Pattern,
    shape: Arc<Shape>,
    mode: Mode,
    progress: Ledger,
    seen: BTreeMap<String, Seen>,
    /// The sizes of the files that have more to read now.
    unread: BTreeMap<String, u64>,
    next_look: Option<Instant>,
    has_looked: bool,
    /// A complete file that an earlier run left half applied.
    interrupted: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Plain lines, which threads can read from anywhere.
    Lines,
    /// It is read from front to back, and tailed.
    Text,
    /// None of it counts until all of it is there: it is compressed, or `COMPLETE_BY` holds.
    Whole,
}

/// A file as it was last looked at.
struct Seen {
    stamp: Stamp,
    kind: Kind,
    unchanged_since: Instant,
    is_due: bool,
    /// What is left of it can be read only once it is no longer being written.
    must_settle: bool,
}

impl Listing {
    pub fn new(pattern: Pattern, shape: Arc<Shape>, progress: Ledger, mode: Mode) -> Self {
        let (seen, unread) = Default::default();
        let interrupted =
            progress.iter().find(|(_, it)| it.partial && it.digest.is_some()).map(|(name, _)| name.clone());
        Self {
            pattern,
            shape,
            mode,
            progress,
            seen,
            unread,
            next_look: Some(Instant::now()),
            has_looked: false,
            interrupted,
        }
    }

    /// Looks for new and changed files, once all that was known has been read.
    pub fn refresh(&mut self) -> Result<(), IngestError> {
        let started = Instant::now();
        if !self.unread.is_empty() || self.next_look.is_none_or(|due| due > started) {
            return Ok(());
        }
        let names = self.pattern.names()?;
        if let Some((name, _)) = self.progress.iter().find(|(name, progress)| progress.partial && self.is_gone(name)) {
            return Err(IngestError::Gap(format!("{name} is gone before all of it was read; put it back")));
        }
        if names.is_empty() && self.progress.iter().next().is_none() && self.mode == Mode::Once {
            return Err(IngestError::Setup(format!("no file matches {}", self.pattern)));
        }
        self.forget_gone(&names);
        // A file that waits holds up the later ones that may have the same keys.
        let mut waiting = BTreeSet::new();
        for name in &names {
            let Some(metadata) = self.pattern.path(name).metadata().ok().filter(Metadata::is_file) else {
                continue;
            };
            if self.seen.get(name).is_none_or(|seen| seen.stamp != Stamp::of(&metadata)) {
                match self.look_at(name, &metadata) {
                    Ok(seen) => self.seen.insert(name.clone(), seen),
                    Err(IngestError::File { .. }) if self.is_gone(name) => continue,
                    Err(error) => return Err(error),
                };
            }
            let seen = &self.seen[name];
            if seen.is_due && seen.must_settle && !self.is_settled(name) {
                waiting.extend((seen.kind == Kind::Whole).then(|| self.owner(name)));
            } else if seen.is_due && (waiting.is_empty() || !waiting.contains(&self.owner(name))) {
                self.unread.insert(name.clone(), seen.stamp.size);
            }
        }
        self.has_looked = true;
        // A look at many files takes long, and should not take over the engine's thread.
        self.next_look = (self.mode == Mode::Tail).then(|| Instant::now() + SHORTEST_PAUSE.max(10 * started.elapsed()));
        Ok(())
    }

    /// `names` is sorted. With none at all, the folder may only be out of reach, so no file counts as gone.
    fn forget_gone(&mut self, names: &[String]) {
        if names.is_empty() {
            return;
        }
        let is_there = |name: &String| names.binary_search(name).is_ok();
        self.progress.forget_gone(is_there, time::now());
        self.seen.retain(|name, _| is_there(name));
    }

    fn look_at(&self, name: &str, metadata: &Metadata) -> Result<Seen, IngestError> {
        let (stamp, progress, files) = (Stamp::of(metadata), self.progress.get(name), &self.shape.spec.files);
        let start = start_of(self.open(name)?, START_BYTES).map_err(|cause| failed(name, cause))?;
        let is_text = self.shape.has_header()
            || self.shape.has_spread_json(&start)
            || encoding_of(&start, files.encoding).is_some()
            || progress.is_some_and(|progress| progress.text.is_some());
        let kind = match files.complete_by.is_some() || Compression::of(&start).is_some() {
            true => Kind::Whole,
            false if is_text => Kind::Text,
            false => Kind::Lines,
        };
        let is_due = progress.map_or(stamp.size > 0 || files.complete_by.is_some(), |read| {
            read.partial || read.offset != stamp.size || read.modified.is_some_and(|time| time != stamp.modified_nanos)
        });
        // Only the first look goes by the file's own time, which a file server's clock may have set.
        let (now, age) = (Instant::now(), if self.has_looked { Duration::ZERO } else { age(metadata) });
        let unchanged_since = now.checked_sub(age.min(files.settle_time)).unwrap_or(now);
        Ok(Seen { stamp, kind, unchanged_since, is_due, must_settle: kind == Kind::Whole })
    }

    /// The values in a file's path that no other owner's file can share a row with.
    fn owner<'a>(&self, name: &'a str) -> Vec<&'a str> {
        let files = &self.shape.spec.files;
        let values = files.path_columns.iter().zip(self.path_values(name));
        let owns =
            |at: &usize| files.complete_by.as_ref().map_or(&self.shape.schema.key, |by| &by.columns).contains(at);
        values.filter(|(at, _)| owns(at)).map(|(_, value)| value).collect()
    }

    pub fn path_values<'a>(&self, name: &'a str) -> Vec<&'a str> {
        self.pattern.values(name)
    }

    /// Whether a file that has been seen is no longer being written, as far as that can be told.
    pub fn is_settled(&self, name: &str) -> bool {
        let is_open = || File::open(self.pattern.path(name)).is_ok_and(has_writer);
        match self.mode {
            Mode::Tail => self.seen[name].unchanged_since.elapsed() >= self.shape.spec.files.settle_time && !is_open(),
            Mode::Once if is_open() => {
                tracing::warn!(
                    file = name,
                    "it is open for writing, so what may be unfinished is left for the next run"
                );
                false
            }
            Mode::Once => true,
        }
    }

    pub fn is_gone(&self, name: &str) -> bool {
        !self.pattern.path(name).exists()
    }

    pub fn seen(&self, name: &str) -> (Stamp, Kind) {
        (self.seen[name].stamp, self.seen[name].kind)
    }

    /// The file to read next. No other may come between the halves of a complete one.
    pub fn next(&self) -> Option<&String> {
        let is_due =
            |name: &&String| self.unread.contains_key(*name) && self.progress.get(name).is_some_and(|it| it.partial);
        self.interrupted.as_ref().filter(is_due).or_else(|| self.unread.keys().next())
    }

    /// In name order.
    pub fn unread(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        self.unread.iter().map(|(name, &size)| {
            let read = self.progress.get(name).map_or(0, |read| read.text.unwrap_or(read.offset));
            (name.as_str(), read.min(size)..size)
        })
    }

    /// Opens a file, having checked that it still starts with what was read. One that holds a group's whole
    /// content may be replaced, and so may one of which nothing was taken.
    pub fn open(&self, name: &str) -> Result<File, IngestError> {
        let file = File::open(self.pattern.path(name)).map_err(|cause| failed(name, cause))?;
        let is_binding = |progress: &&Progress| self.shape.spec.files.complete_by.is_none() && progress.text != Some(0);
        let Some(progress) = self.progress.get(name).filter(is_binding) else { return Ok(file) };
        match fingerprint(&file, progress.offset) {
            Ok(found) if found == progress.fingerprint => Ok(file),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Err(failed(name, cause)),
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
        let mut progress = self.progress.get(name).cloned().unwrap_or_default();
        progress.offset = passed.end.unwrap_or(progress.offset);
        progress.lines += passed.line_breaks;
        progress.partial = !passed.unfinished && self.unread.get(name).is_some_and(|&size| progress.offset < size);
        self.note(name, progress);
    }

    /// Unless the progress is partial, the file is done with until it changes.
    pub fn note(&mut self, name: &str, progress: Progress) {
        if !progress.partial {
            self.unread.remove(name);
            self.seen.get_mut(name).into_iter().for_each(|seen| seen.is_due = false);
        }
        self.progress.insert(name, progress);
    }

    /// Leaves the rest of a file until it changes or has settled.
    pub fn await_settling(&mut self, name: &str) {
        self.unread.remove(name);
        self.seen.get_mut(name).into_iter().for_each(|seen| seen.must_settle = true);
    }

    /// A file is not what it was seen to be, so which ones are due must be decided again.
    pub fn look_again(&mut self, name: &str) {
        self.seen.remove(name);
        self.unread.clear();
        self.next_look = Some(Instant::now());
    }

    /// Takes the fingerprint of what has been read of `file`.
    pub fn seal(&mut self, name: &str, file: &File) -> Result<(), IngestError> {
        if let Some(progress) = self.progress.get(name).cloned() {
            let fingerprint = fingerprint(file, progress.offset).map_err(|cause| failed(name, cause))?;
            self.progress.insert(name, Progress { fingerprint, ..progress });
        }
        Ok(())
    }

    pub fn progress(&self) -> &Ledger {
        &self.progress
    }
}

fn failed(name: &str, cause: io::Error) -> IngestError {
    IngestError::File { path: name.to_owned(), cause }
}

pub(super) fn fingerprint(file: &File, length: u64) -> io::Result<u64> {
    let (head, tail) = if length <= WHOLE_BYTES { (length, 0) } else { (SAMPLE_BYTES, SAMPLE_BYTES) };
    let mut sample = vec![0; (head + tail) as usize];
    file.read_exact_at(&mut sample[..head as usize], 0)?;
    file.read_exact_at(&mut sample[head as usize..], length - tail)?;
    Ok(xxhash_rust::xxh3::xxh3_64(&sample))
}
