//! Part of a file, read without moving the file's own position.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Section {
    pub file: Arc<File>,
    pub range: Range<u64>,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.range.end.saturating_sub(self.range.start).min(buffer.len() as u64);
        let length = self.file.read_at(&mut buffer[..wanted as usize], self.range.start)?;
        self.range.start += length as u64;
        Ok(length)
    }
}
