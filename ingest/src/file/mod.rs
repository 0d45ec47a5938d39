//! Files with one message a line, read in name order and tailed.

mod kcat;
mod lines;
mod listing;

use std::fs::File;
use std::path::Path;

use afterimage_model::Target;
use afterimage_sql::FileFormat;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde_json::Value;

use self::lines::Stretch;
use self::listing::Listing;
use crate::feed::{BATCH_BYTES, Batch, Feed};
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source};

/// Keeps the number of open files small.
const MAX_FILES_A_READ: usize = 64;

pub(crate) struct FileSource {
    listing: Listing,
    format: FileFormat,
    feed: Feed,
    mode: Mode,
    spare_batches: Mutex<Vec<Batch>>,
}

/// What one read takes on: open files, and stretches after the index of their file.
struct Plan {
    files: Vec<(String, File)>,
    stretches: Vec<(usize, Stretch)>,
}

impl FileSource {
    pub fn open(
        folder: &Path,
        pattern: &str,
        format: FileFormat,
        feed: Feed,
        progress: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let listing = Listing::new(folder, pattern, resume(progress, "files")?, mode);
        Ok(Self { listing, format, feed, mode, spare_batches: Mutex::default() })
    }

    /// The next `bytes` of the unread files, cut into stretches for threads to share.
    fn plan(&self, mut bytes: u64) -> Result<Plan, IngestError> {
        let (mut files, mut stretches) = (Vec::new(), Vec::new());
        for (name, unread) in self.listing.unread().take(MAX_FILES_A_READ) {
            let end = unread.end.min(unread.start + bytes);
            stretches.extend((unread.start..end).step_by(BATCH_BYTES).map(|start| {
                let stretch = Stretch {
                    starts: start..end.min(start + BATCH_BYTES as u64),
                    at_line_start: start == unread.start,
                    file_size: unread.end,
                    is_complete: self.mode == Mode::Once,
                };
                (files.len(), stretch)
            }));
            files.push((name.to_owned(), self.listing.open(name)?));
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
        self.listing.refresh()?;
        let Plan { files, stretches } = self.plan(bytes.max(1) as u64)?;
        if stretches.is_empty() {
            return Ok(if self.mode == Mode::Once { Flow::Finished } else { Flow::Idle });
        }
        let held = &*table;
        let load = |(file, stretch): &(usize, Stretch)| {
            let (name, file) = &files[*file];
            let mut batch = self.spare_batches.lock().pop().unwrap_or_default();
            let passed =
                stretch.read(file, &mut batch).map_err(|cause| IngestError::File { path: name.clone(), cause })?;
            if self.format == FileFormat::Kcat {
                kcat::unpack(&mut batch);
            }
            let decoded = self.feed.decode(&batch, held);
            Ok((batch, decoded, passed))
        };
        let loaded: Vec<Result<_, IngestError>> = stretches.par_iter().with_max_len(1).map(load).collect();

        let applied = stretches.iter().zip(loaded).try_for_each(|((file, _), loaded)| {
            let (name, (batch, decoded, passed)) = (&files[*file].0, loaded?);
            let lines_before = self.listing.lines_read(name);
            self.feed.apply(&batch, decoded, table, &|frame| format!("{name}:{}", lines_before + frame.place + 1))?;
            self.listing.advance(name, &passed);
            self.spare_batches.lock().extend((batch.bytes.len() < 4 * BATCH_BYTES).then_some(batch));
            Ok(())
        });
        files.iter().try_for_each(|(name, file)| self.listing.seal(name, file))?;
        applied.map(|()| Flow::Read)
    }

    fn progress(&self) -> Value {
        self.feed.progress("files", self.listing.progress())
    }

    fn backlog(&self) -> Option<u64> {
        Some(self.listing.unread().map(|(_, unread)| unread.end - unread.start).sum())
    }
}
