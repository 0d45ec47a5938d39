//! Files, read in name order and tailed.
//!
//! Plain lines are cut into stretches that threads read at once, here. All other files go through `reading`.

mod census;
mod kcat;
mod ledger;
mod lines;
mod listing;
mod pattern;
mod reading;
mod records;
mod section;
mod settled;
mod sorter;
mod text;
mod trouble;

use std::fs::File;
use std::sync::Arc;

use afterimage_model::Target;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde_json::Value;

use self::ledger::Ledger;
use self::lines::Stretch;
use self::listing::{Kind, Listing};
pub(crate) use self::pattern::Pattern;
use self::reading::{Reading, Tools};
use self::records::Envelope;
pub(crate) use self::records::Shape;
use crate::feed::{BATCH_BYTES, Batch, Feed};
use crate::{Flow, IngestError, Mode, Source};

/// Keeps the number of open files small.
const MAX_FILES_A_READ: usize = 64;
/// What is made of a short line is many times its size, so lines are counted too.
const LINES_A_STRETCH: u64 = 1024;
const STRETCHES_A_READ: u64 = 16;
const FIRST_LINE_BYTES: u64 = 32;

pub(crate) struct FileSource {
    listing: Listing,
    shape: Arc<Shape>,
    feed: Feed,
    mode: Mode,
    reading: Option<Reading>,
    spares: Spares,
    /// The mean of the last stretch.
    line_bytes: u64,
}

/// Batches whose buffers can be used again.
#[derive(Default)]
struct Spares(Mutex<Vec<Batch>>);

impl Spares {
    fn take(&self) -> Batch {
        self.0.lock().pop().unwrap_or_default()
    }

    fn keep(&self, batch: Batch) {
        self.0.lock().extend((batch.bytes.len() < 4 * BATCH_BYTES).then_some(batch));
    }
}

/// What one read takes on: open files, and stretches after the index of their file.
struct Plan {
    files: Vec<(String, File, Envelope)>,
    stretches: Vec<(usize, Stretch)>,
}

impl FileSource {
    pub fn open(
        pattern: Pattern,
        shape: Shape,
        feed: Feed,
        progress: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let shape = Arc::new(shape);
        let listing = Listing::new(pattern, Arc::clone(&shape), Ledger::resume(progress)?, mode);
        Ok(Self { listing, shape, feed, mode, reading: None, spares: Spares::default(), line_bytes: FIRST_LINE_BYTES })
    }

    /// Takes the next file a step further, unless it is of plain lines.
    fn step(&mut self, table: &mut dyn Target, bytes: usize) -> Result<bool, IngestError> {
        let next = self.listing.next().cloned();
        let mut reading = match (self.reading.take(), next) {
            (Some(reading), _) => reading,
            (None, Some(name)) if self.listing.is_gone(&name) => {
                self.listing.look_again(&name);
                return Ok(true);
            }
            (None, Some(name)) if self.listing.seen(&name).1 != Kind::Lines => Reading::start(&name, &self.listing)?,
            _ => return Ok(false),
        };
        let Self { listing, shape, feed, spares, mode, .. } = self;
        if !reading.step(&mut Tools { shape, listing, feed, spares, table, bytes, mode: *mode })? {
            self.reading = Some(reading);
        }
        Ok(true)
    }

    /// The next `bytes` of the unread files of plain lines, cut into stretches for threads to share.
    fn plan(&self, bytes: u64) -> Result<Plan, IngestError> {
        let stretch_bytes = (self.line_bytes * LINES_A_STRETCH).min(BATCH_BYTES as u64);
        let mut bytes = bytes.min(stretch_bytes * STRETCHES_A_READ);
        let (mut files, mut stretches) = (Vec::new(), Vec::new());
        let lines = self.listing.unread().take_while(|(name, _)| self.listing.seen(name).1 == Kind::Lines);
        for (name, unread) in lines.take(MAX_FILES_A_READ) {
            let end = unread.end.min(unread.start + bytes);
            let is_complete = self.mode == Mode::Once && self.listing.is_settled(name);
            stretches.extend((unread.start..end).step_by(stretch_bytes as usize).map(|start| {
                let stretch = Stretch {
                    starts: start..end.min(start + stretch_bytes),
                    at_line_start: start == unread.start,
                    file_size: unread.end,
                    is_complete,
                };
                (files.len(), stretch)
            }));
            let envelope = self.shape.envelope(&self.listing.path_values(name));
            files.push((name.to_owned(), self.listing.open(name)?, envelope));
            bytes -= end - unread.start;
            if bytes == 0 {
                break;
            }
        }
        Ok(Plan { files, stretches })
    }
}

impl Source for FileSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        if !self.feed.has_schemas(&Batch::default(), self.mode)? {
            return Ok(Flow::Idle);
        }
        self.listing.refresh()?;
        if self.step(table, bytes.max(1))? {
            return Ok(Flow::Read);
        }
        let Plan { files, stretches } = self.plan(bytes.max(1) as u64)?;
        if stretches.is_empty() {
            return Ok(if self.mode == Mode::Once { Flow::Finished } else { Flow::Idle });
        }
        let held = &*table;
        let load = |(file, stretch): &(usize, Stretch)| {
            let (name, file, envelope) = &files[*file];
            let mut batch = self.spares.take();
            let passed =
                stretch.read(file, &mut batch).map_err(|cause| IngestError::File { path: name.clone(), cause })?;
            envelope.put_on(&mut batch);
            let decoded = self.feed.has_schemas(&batch, self.mode)?.then(|| self.feed.decode(&batch, held));
            Ok(decoded.map(|decoded| (batch, decoded, passed)))
        };
        let loaded: Vec<Result<_, IngestError>> = stretches.par_iter().with_max_len(1).map(load).collect();

        let decodable = loaded.into_iter().map_while(Result::transpose);
        let applied = stretches.iter().zip(decodable).try_for_each(|((file, _), loaded)| {
            let (name, (batch, decoded, passed)) = (&files[*file].0, loaded?);
            let lines_before = self.listing.lines_read(name);
            self.feed.apply(&batch, decoded, table, &|frame| format!("{name}:{}", lines_before + frame.place + 1))?;
            self.listing.advance(name, &passed);
            self.line_bytes = (batch.bytes.len() as u64).div_ceil(passed.line_breaks.max(1)).max(1);
            self.spares.keep(batch);
            Ok(())
        });
        files.iter().try_for_each(|(name, file, _)| self.listing.seal(name, file))?;
        applied.map(|()| Flow::Read)
    }

    fn progress(&self) -> Value {
        self.listing.progress().stored(|member, recent| self.feed.progress(member, recent))
    }

    fn backlog(&self) -> Option<u64> {
        Some(self.listing.unread().map(|(_, unread)| unread.end - unread.start).sum())
    }
}
