//! A file's text: decompressed, and in UTF-8. Its first bytes say how, not its name.

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::section::Section;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Text {
    input: Box<dyn Read + Send>,
    /// The file, where its bytes are the text's.
    plain: Option<Section>,
    /// The encoding that it has been turned from.
    pub encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a frame to skip, with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The encoding that a byte order mark names, or else the declared one; `None` for UTF-8.
pub(super) fn encoding_of(start: &[u8], declared: Option<&'static Encoding>) -> Option<&'static Encoding> {
    Encoding::for_bom(start).map(|(marked, _)| marked).or(declared).filter(|&encoding| encoding != UTF_8)
}

/// Up to `length` bytes.
pub(super) fn start_of(input: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(length as usize);
    input.take(length).read_to_end(&mut start).map(|_| start)
}

impl Text {
    pub fn open(file: Section, declared: Option<&'static Encoding>) -> io::Result<Self> {
        let compression = Compression::of(&start_of(file.clone(), 4)?);
        let mut bytes: Box<dyn Read + Send> = match compression {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file.clone())),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file.clone())?),
            None => Box::new(file.clone()),
        };
        let start = start_of(&mut bytes, 3)?;
        let encoding = encoding_of(&start, declared);
        let bytes = Cursor::new(start).chain(bytes);
        let input: Box<dyn Read + Send> = match encoding {
            Some(_) => Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(bytes)),
            None => Box::new(bytes),
        };
        Ok(Self { input, plain: (compression.is_none() && encoding.is_none()).then_some(file), encoding })
    }

    /// Goes on from the offset `to`, having been read up to `from`.
    pub fn skip(&mut self, from: u64, to: u64) -> io::Result<()> {
        match self.plain.clone() {
            Some(Section { file, range }) => self.input = Box::new(Section { file, range: to..range.end }),
            None => _ = io::copy(&mut self.input.by_ref().take(to - from), &mut io::sink())?,
        }
        Ok(())
    }

    /// Appends `length` bytes. `false` if the text has ended before that.
    pub fn fill(&mut self, bytes: &mut Vec<u8>, length: usize) -> io::Result<bool> {
        bytes.reserve(length);
        Ok(self.input.by_ref().take(length as u64).read_to_end(bytes)? == length)
    }
}
