//! Cuts a file's text into batches of records, from front to back.

use std::ops::Range;

use afterimage_model::Schema;
use afterimage_model::text::write_json_string;
use afterimage_sql::{FileFormat, SourceSpec, ValueFormat};

use super::section::Section;
use super::text::{BYTE_ORDER_MARK, Text};
use super::trouble::Trouble;
use super::{kcat, lines};
use crate::MAX_RECORD_BYTES;
use crate::csv::{self, Header};
use crate::feed::{BATCH_BYTES, Batch, Frame};
use crate::json::Cursor;

/// How far a file's text has been read.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub offset: u64,
    pub lines: u64,
}

/// What decides how a source's files are cut.
pub(crate) struct Shape {
    pub schema: Schema,
    pub spec: SourceSpec,
    pub format: FileFormat,
}

pub(super) struct Records {
    text: Text,
    framing: Framing,
    envelope: Envelope,
    /// What has been read beyond `place`.
    carried: Vec<u8>,
    place: Place,
    has_more: bool,
    /// A last record without a line break is whole.
    is_complete: bool,
    /// The text is a JSON array whose end has not come yet.
    is_open: bool,
}

enum Framing {
    Lines,
    /// JSON objects of many lines each, or in an array.
    Objects,
    /// With the header's own record, which files that were joined together repeat.
    Csv {
        delimiter: u8,
        header: Vec<u8>,
    },
}

/// What turns a record into a message.
pub(super) enum Envelope {
    None,
    Kcat,
    /// Members to add to each JSON object.
    Members(Vec<u8>),
    Key(Vec<u8>),
}

impl Shape {
    pub fn has_header(&self) -> bool {
        self.spec.format == ValueFormat::Csv
    }

    /// Whether a text that starts so has JSON that is not one value a line.
    pub fn has_spread_json(&self, start: &[u8]) -> bool {
        let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start();
        let is_spread = match start.split_first() {
            Some((b'[', rest)) => matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]),
            Some((b'{', rest)) => matches!(rest, [b'\r' | b'\n', ..]),
            _ => false,
        };
        is_spread && matches!(self.spec.format, ValueFormat::Json | ValueFormat::DebeziumJson)
    }

    /// The names of the columns that a path fills, with these values of them.
    fn path(&self, values: &[&str]) -> Vec<(String, String)> {
        let names = self.spec.files.path_columns.iter().map(|&at| self.schema.columns[at].name.clone());
        names.zip(values.iter().map(|&value| value.to_owned())).collect()
    }

    /// For files that have no header.
    pub(super) fn envelope(&self, path_values: &[&str]) -> Envelope {
        let mut members = Vec::new();
        for (name, value) in self.path(path_values) {
            members.push(b',');
            write_json_string(&mut members, &name);
            members.push(b':');
            write_json_string(&mut members, &value);
        }
        match self.format {
            FileFormat::Kcat => Envelope::Kcat,
            FileFormat::Lines if members.is_empty() => Envelope::None,
            FileFormat::Lines => Envelope::Members(members),
        }
    }
}

impl Envelope {
    pub fn put_on(&self, batch: &mut Batch) {
        match self {
            Envelope::None => {}
            Envelope::Kcat => kcat::unpack(batch),
            Envelope::Key(key) => {
                let key = batch.append(key);
                batch.frames.iter_mut().for_each(|frame| frame.key = Some(key.clone()));
            }
            // They go last, so that they win over a row's own: no seller's file can write another's rows.
            Envelope::Members(members) => {
                let mut bytes = Vec::with_capacity(batch.bytes.len() + batch.frames.len() * members.len());
                for range in batch.frames.iter_mut().filter_map(|frame| frame.value.as_mut()) {
                    let (start, value) = (bytes.len(), batch.bytes[range.clone()].trim_ascii());
                    match value.strip_suffix(b"}").map(<[u8]>::trim_ascii_end).filter(|open| *open != b"{") {
                        Some(open) => [open, members, b"}"].iter().for_each(|part| bytes.extend_from_slice(part)),
                        None => bytes.extend_from_slice(value),
                    }
                    *range = start..bytes.len();
                }
                batch.bytes = bytes;
            }
        }
    }
}

impl Records {
    /// Reads the header, if the format has one, and goes on from `from`.
    pub fn open(
        file: Section,
        shape: &Shape,
        path_values: &[&str],
        from: Place,
        is_complete: bool,
    ) -> Result<Self, Trouble> {
        let (mut text, mut carried) = (Text::open(file, shape.spec.files.encoding)?, Vec::new());
        let has_more = text.fill(&mut carried, BATCH_BYTES)?;
        if carried.starts_with(b"PK\x03\x04") {
            return Err(Trouble::SetAside("it is a zip archive or a workbook; save it as CSV or JSON".into()));
        }
        let mut skipped = if carried.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let (mut framing, mut envelope) = (Framing::Lines, shape.envelope(path_values));
        if shape.has_header() {
            let (start, is_last) = (&carried[skipped..], is_complete && !has_more);
            let declared = shape.spec.spelling.value_delimiter;
            match Header::find(start, is_last, declared, &shape.schema, &shape.path(path_values)) {
                Err(_) | Ok(None) if !is_complete && !has_more => return Err(Trouble::Unfinished),
                Err(reason) => return Err(Trouble::SetAside(reason)),
                Ok(None) if shape.spec.files.complete_by.is_some() => {
                    return Err(Trouble::SetAside("it is empty, and lacks even a header".into()));
                }
                Ok(None) => {}
                Ok(Some(found)) => {
                    let header = start[found.start..found.end].to_vec();
                    framing = Framing::Csv { delimiter: found.header.delimiter, header };
                    envelope = Envelope::Key(serde_json::to_vec(&found.header).map_err(crate::IngestError::from)?);
                    skipped += found.next;
                }
            }
        } else if shape.has_spread_json(&carried) {
            framing = Framing::Objects;
        }
        let start = Place { offset: skipped as u64, lines: line_breaks(&carried[..skipped]) };
        let place = if from.offset > start.offset { from } else { start };
        if place.offset > carried.len() as u64 {
            text.skip(carried.len() as u64, place.offset)?;
        }
        carried.drain(..carried.len().min(place.offset as usize));
        Ok(Self { text, framing, envelope, carried, place, has_more, is_complete, is_open: false })
    }

    /// The next records, each with its line as its place, and how far they reach. `None` if there are no more.
    pub fn next(&mut self, mut batch: Batch) -> Result<Option<(Batch, Place)>, Trouble> {
        batch.frames.clear();
        batch.bytes.clear();
        batch.bytes.append(&mut self.carried);
        let mut start = 0;
        while start == 0 {
            if batch.bytes.len() > 2 * MAX_RECORD_BYTES {
                let line = self.place.lines + 1;
                return Err(Trouble::SetAside(format!("the record on its line {line} does not end")));
            }
            if self.has_more {
                let length = batch.bytes.len().max(BATCH_BYTES / 2);
                self.has_more = self.text.fill(&mut batch.bytes, length)?;
            }
            while let Some((record, next)) = self.cut(&batch.bytes, start) {
                let line = self.place.lines + line_breaks(&batch.bytes[start..record.start]);
                batch.frames.extend(self.frame(&batch.bytes, record.clone(), line));
                self.place.lines = line + line_breaks(&batch.bytes[record.start..next]);
                start = next;
            }
            if !self.has_more {
                break;
            }
        }
        self.carried.extend(batch.bytes.drain(start..));
        self.place.offset += start as u64;
        self.envelope.put_on(&mut batch);
        Ok((start > 0).then_some((batch, self.place)))
    }

    /// Whether the text stops in the middle of something, once it has all been read.
    pub fn is_unfinished(&self) -> bool {
        !self.carried.is_empty() || self.is_open
    }

    /// The record at or after `start`, and where the next one starts.
    fn cut(&mut self, bytes: &[u8], start: usize) -> Option<(Range<usize>, usize)> {
        let (rest, is_last) = (&bytes[start..], self.is_complete && !self.has_more);
        let line = || match memchr::memchr(b'\n', rest) {
            Some(end) => Some((end, end + 1)),
            None => is_last.then_some((rest.len(), rest.len())),
        };
        let (end, next) = match (&self.framing, *rest.first()?) {
            (Framing::Lines, _) => line()?,
            (Framing::Csv { delimiter, .. }, _) => csv::record_end(rest, *delimiter, is_last)?,
            (Framing::Objects, b'{') => {
                let length = Cursor::new(rest).value().map(<[u8]>::len).ok().or(is_last.then_some(rest.len()))?;
                (length, length)
            }
            (Framing::Objects, first @ (b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n')) => {
                self.is_open = first == b'[' || self.is_open && first != b']';
                (0, 1)
            }
            (Framing::Objects, _) => {
                let end = rest.iter().position(|byte| matches!(byte, b',' | b']' | b'\n'));
                end.or(is_last.then_some(rest.len())).map(|end| (end, end))?
            }
        };
        Some((start..start + end, start + next))
    }

    fn frame(&self, bytes: &[u8], record: Range<usize>, line: u64) -> Option<Frame> {
        let mut frame = lines::frame(bytes, record, line)?;
        let value = &bytes[frame.value.clone()?];
        if let Framing::Csv { delimiter, header } = &self.framing
            && (value == header || csv::is_blank(value, *delimiter))
        {
            return None;
        }
        // The decoder puts this sign in place of bytes that it cannot read.
        if let Some(encoding) =
            self.text.encoding.filter(|_| memchr::memmem::find(value, "\u{fffd}".as_bytes()).is_some())
        {
            frame.problem = Some(format!("it has bytes that are not {} text; is ENCODING right?", encoding.name()));
        }
        Some(frame)
    }
}

fn line_breaks(bytes: &[u8]) -> u64 {
    (memchr::memchr_iter(b'\n', bytes).count() + usize::from(bytes.ends_with(b"\r"))) as u64
}
