//! A whole row as one shared run of bytes.

use std::sync::Arc;

use crate::cell::{self, Cell, Cells};

/// One canonical cell for each column, in the schema's order. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Row(Arc<[u8]>);

impl Row {
    /// `bytes` must come from [`Row::bytes`] or a [`RowBuilder`].
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Row(bytes.into())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn cells(&self) -> Cells<'_> {
        cell::sequence(&self.0)
    }

    /// Walks the row, so use [`Row::cells`] to read many.
    #[inline]
    pub fn cell(&self, index: usize) -> Cell<'_> {
        self.cells().nth(index).flatten()
    }
}

/// Appends canonical cells. Reuse one: [`RowBuilder::finish`] keeps the buffer.
#[derive(Clone, Default)]
pub struct RowBuilder {
    bytes: Vec<u8>,
}

impl RowBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes) }
    }

    #[inline]
    pub fn null(&mut self) {
        self.bytes.push(0);
    }

    #[inline]
    pub fn integer(&mut self, value: i128) {
        let magnitude = if value < 0 { !value } else { value };
        let length = if value == 0 { 0 } else { (136 - magnitude.leading_zeros() as usize) / 8 };
        let end = self.bytes.len() + 1 + length;
        self.bytes.push(length as u8 + 1);
        // A fixed-size copy and a cut are faster than a copy of varying size.
        self.bytes.extend_from_slice(&value.to_le_bytes());
        self.bytes.truncate(end);
    }

    #[inline]
    pub fn float(&mut self, value: f64) {
        let canonical = if value.is_nan() { f64::NAN } else { value + 0.0 };
        self.bytes(&canonical.to_le_bytes());
    }

    #[inline]
    pub fn bytes(&mut self, value: &[u8]) {
        self.header(value.len());
        self.bytes.extend_from_slice(value);
    }

    #[inline]
    pub fn cell(&mut self, cell: Cell<'_>) {
        match cell {
            Some(bytes) => self.bytes(bytes),
            None => self.null(),
        }
    }

    /// Appends cells that are already a sequence.
    #[inline]
    pub fn sequence(&mut self, cells: &[u8]) {
        self.bytes.extend_from_slice(cells);
    }

    /// Makes one cell of all that `fill` appends: an array, a struct, or a map whose keys are in order.
    pub fn nested<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.bytes.len();
        let result = fill(self);
        let length = self.bytes.len() - start;
        self.header(length);
        let header_length = self.bytes.len() - start - length;
        self.bytes[start..].rotate_right(header_length);
        result
    }

    /// Makes a map of the key and value cells that `fill` appends, in any order. The last of equal keys wins.
    pub fn map<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        let mut unordered = RowBuilder::default();
        let result = fill(&mut unordered);
        let entries: std::collections::BTreeMap<_, _> = cell::entries(&unordered.bytes).collect();
        self.nested(|map| {
            for (key, value) in entries {
                map.bytes(key);
                map.cell(value);
            }
        });
        result
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Takes back what was appended since [`RowBuilder::as_bytes`] had this length.
    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
    }

    pub fn finish(&mut self) -> Row {
        let row = Row::from_bytes(&self.bytes);
        self.bytes.clear();
        row
    }

    #[inline]
    fn header(&mut self, length: usize) {
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_round_trip_in_their_shortest_form() {
        let cases = [(0, 0), (-1, 1), (127, 1), (128, 2), (-128, 1), (-129, 2), (u64::MAX.into(), 9), (i128::MIN, 16)];
        for (value, length) in cases {
            let mut row = RowBuilder::default();
            row.integer(value);
            let row = row.finish();
            let bytes = row.cell(0).unwrap();
            assert_eq!((cell::integer(bytes), bytes.len()), (value, length));
        }
    }

    #[test]
    fn equal_values_have_equal_bytes() {
        let build = |zero: f64, nan: f64, keys: [&[u8]; 2]| {
            let mut row = RowBuilder::default();
            row.float(zero);
            row.float(nan);
            row.map(|map| {
                for key in keys {
                    map.bytes(key);
                    map.bytes(&key.repeat(100));
                }
            });
            row.finish()
        };
        let row = build(0.0, f64::NAN, [b"a", b"b"]);
        assert_eq!(row, build(-0.0, -f64::NAN, [b"b", b"a"]));
        assert_eq!(cell::entries(row.cell(2).unwrap()).map(|(key, _)| key).collect::<Vec<_>>(), [b"a", b"b"]);
    }
}
