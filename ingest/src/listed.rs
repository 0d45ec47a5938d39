//! The rows that a pipeline lists itself, with `INSERT INTO ... VALUES`. Each is read once.

use afterimage_model::Target;
use afterimage_sql::Listed;
use serde_json::Value;

use crate::feed::{BATCH_BYTES, Batch, Feed, Frame};
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source};

pub(crate) struct ListedSource {
    rows: Vec<Listed>,
    feed: Feed,
    mode: Mode,
    read: usize,
    /// Of the rows that have been read.
    hash: u64,
}

impl ListedSource {
    pub fn open(rows: &[Listed], feed: Feed, progress: Option<&Value>, mode: Mode) -> Result<Self, IngestError> {
        let (read, hash): (usize, u64) = resume(progress, "listed")?;
        if rows.get(..read).is_none_or(|known| known.iter().fold(0, with_row) != hash) {
            return Err(IngestError::Setup(format!(
                "its first {read} rows of INSERT have been read, and are not as they were; add new ones after them"
            )));
        }
        Ok(Self { rows: rows.to_vec(), feed, mode, read, hash })
    }
}

fn with_row(hash: u64, row: &Listed) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&row.value, hash ^ row.time.unwrap_or(0).cast_unsigned())
}

impl Source for ListedSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        let mut batch = Batch::default();
        while let Some(row) = self.rows.get(self.read).filter(|_| batch.bytes.len() < bytes.min(BATCH_BYTES)) {
            let (value, time) = (Some(batch.append(&row.value)), row.time.or(Some(row.default_time)));
            let (place, offset) = (self.read as u64, Some(self.read as i64));
            batch.frames.push(Frame { key: None, value, time, partition: Some(0), offset, place, problem: None });
            (self.read, self.hash) = (self.read + 1, with_row(self.hash, row));
        }
        if batch.frames.is_empty() {
            return Ok(if self.mode == Mode::Once { Flow::Finished } else { Flow::Idle });
        }
        let decoded = self.feed.decode(&batch, table);
        self.feed.apply(&batch, decoded, table, &|frame| format!("INSERT {}", frame.place + 1))?;
        Ok(Flow::Read)
    }

    fn progress(&self) -> Value {
        self.feed.progress("listed", (self.read, self.hash))
    }

    fn backlog(&self) -> Option<u64> {
        Some((self.rows.len() - self.read) as u64)
    }
}
