//! Cuts a stretch of a file into lines, so that threads can read neighbouring stretches at once.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::text::BYTE_ORDER_MARK;
use crate::MAX_RECORD_BYTES;
use crate::feed::{Batch, Frame};

/// Read beyond the stretch, in the hope that its last line ends there.
const OVERHANG_BYTES: usize = 8 << 10;
/// What is kept of a line that is too long.
const EXCERPT_BYTES: usize = 4 << 10;

/// A stretch owns the lines that start in it, wherever they end.
pub(super) struct Stretch {
    pub starts: Range<u64>,
    pub at_line_start: bool,
    pub file_size: u64,
    /// A last line without a line break is whole.
    pub is_complete: bool,
}

#[derive(Default)]
pub(super) struct Passed {
    /// Where its last whole line ends, if it has one.
    pub end: Option<u64>,
    pub line_breaks: u64,
    /// The rest of the file is a line that is still being written.
    pub unfinished: bool,
}

impl Stretch {
    /// Fills `batch` with a frame for each line that is not blank; its place counts line breaks from the first.
    pub fn read(&self, file: &File, batch: &mut Batch) -> io::Result<Passed> {
        // The byte before the stretch tells whether a line starts with it.
        let base = self.starts.start - u64::from(!self.at_line_start);
        let owned = (self.starts.end - base) as usize;
        batch.frames.clear();
        batch.bytes.resize((owned + OVERHANG_BYTES).min((self.file_size - base) as usize), 0);
        file.read_exact_at(&mut batch.bytes, base)?;

        let mut passed = Passed::default();
        let first =
            if self.at_line_start { Some(0) } else { memchr::memchr(b'\n', &batch.bytes[..owned]).map(|at| at + 1) };
        let mut start = first.unwrap_or(owned);
        while start < owned {
            let (end, is_terminated) = match memchr::memchr(b'\n', &batch.bytes[start..]) {
                Some(length) => (start + length, true),
                None => self.read_rest_of_line(file, base, &mut batch.bytes)?,
            };
            if !is_terminated && !self.is_complete {
                passed.unfinished = true;
                break;
            }
            batch.frames.extend(frame(&batch.bytes, start..end, passed.line_breaks));
            start = end + usize::from(is_terminated);
            passed.line_breaks += u64::from(is_terminated);
            passed.end = Some(base + start as u64);
        }
        Ok(passed)
    }

    /// Where the line that `bytes` ends in ends. Past the limit of a record it is read but not kept.
    fn read_rest_of_line(&self, file: &File, base: u64, bytes: &mut Vec<u8>) -> io::Result<(usize, bool)> {
        let (mut end, mut more) = (bytes.len(), Vec::new());
        loop {
            more.resize((8 * OVERHANG_BYTES).min((self.file_size - base) as usize - end), 0);
            file.read_exact_at(&mut more, base + end as u64)?;
            if bytes.len() < MAX_RECORD_BYTES + (self.starts.end - base) as usize {
                bytes.extend_from_slice(&more);
            }
            match memchr::memchr(b'\n', &more) {
                Some(length) => return Ok((end + length, true)),
                None if more.is_empty() => return Ok((end, false)),
                None => end += more.len(),
            }
        }
    }
}

/// `None` for a blank line.
pub(super) fn frame(bytes: &[u8], mut line: Range<usize>, place: u64) -> Option<Frame> {
    if line.len() > MAX_RECORD_BYTES {
        let problem = format!("the line is over {} MiB long; only its start is kept here", MAX_RECORD_BYTES >> 20);
        return Some(Frame {
            value: Some(line.start..line.start + EXCERPT_BYTES),
            place,
            problem: Some(problem),
            ..Frame::default()
        });
    }
    // Files that were joined together have a mark in the middle too.
    line.start += if bytes[line.clone()].starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    line.end -= usize::from(bytes[line.clone()].ends_with(b"\r"));
    (!bytes[line.clone()].trim_ascii().is_empty()).then(|| Frame { value: Some(line), place, ..Frame::default() })
}
