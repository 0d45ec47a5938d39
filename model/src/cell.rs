//! The canonical bytes of one value.
//!
//! | Type | Bytes |
//! | --- | --- |
//! | booleans, integers, decimals (unscaled), dates, times | the shortest little-endian two's complement |
//! | `FLOAT`, `DOUBLE` | the little-endian double, with one NaN and no negative zero |
//! | `STRING`, `BYTES`, `JSON` | as they are; JSON is canonical text |
//! | `ARRAY`, `STRUCT` | a sequence of cells |
//! | `MAP` | a sequence of key and value cells, in key order |
//!
//! In a sequence each cell follows its length plus one as a LEB128 number; 0 stands for NULL.

/// A value's canonical bytes, or NULL.
pub type Cell<'a> = Option<&'a [u8]>;

#[inline]
pub fn integer(bytes: &[u8]) -> i128 {
    if bytes.len() <= 8 {
        return small_integer(bytes).into();
    }
    let mut wide = [if bytes[bytes.len() - 1] >= 0x80 { 0xff } else { 0 }; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    i128::from_le_bytes(wide)
}

/// The low 64 bits of an integer cell.
#[inline]
pub fn small_integer(bytes: &[u8]) -> i64 {
    let Some((&top, rest)) = bytes.split_last() else { return 0 };
    rest.iter().rev().fold(i64::from(top.cast_signed()), |value, &byte| value << 8 | i64::from(byte))
}

#[inline]
pub fn float(bytes: &[u8]) -> f64 {
    bytes.try_into().map_or(f64::NAN, f64::from_le_bytes)
}

/// The text of a `STRING` or `JSON` cell, which was checked when it was made.
pub fn string(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

/// The cells of a row, an array, a struct or a map.
#[inline]
pub fn sequence(bytes: &[u8]) -> Cells<'_> {
    Cells { rest: bytes }
}

/// The entries of a map.
pub fn entries(bytes: &[u8]) -> impl Iterator<Item = (&[u8], Cell<'_>)> {
    let mut cells = sequence(bytes);
    std::iter::from_fn(move || Some((cells.next()??, cells.next()?)))
}

#[derive(Clone, Default)]
pub struct Cells<'a> {
    rest: &'a [u8],
}

impl<'a> Cells<'a> {
    /// The bytes of the cells not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[cold]
    fn long_header(&mut self, first: u8) -> usize {
        let mut header = usize::from(first & 0x7f);
        let mut shift = 7;
        while let Some((&byte, rest)) = self.rest.split_first() {
            self.rest = rest;
            header |= usize::from(byte & 0x7f) << shift;
            shift += 7;
            if byte < 0x80 {
                break;
            }
        }
        header
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        let (&first, rest) = self.rest.split_first()?;
        self.rest = rest;
        let header = if first < 0x80 { first.into() } else { self.long_header(first) };
        let Some(length) = header.checked_sub(1) else { return Some(None) };
        let (bytes, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(Some(bytes))
    }
}
