//! One column over a slice's versions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;

use crate::Result;

/// Only the cells that were set, in the order of their versions. A key's first version sets every cell, so the value
/// at any version is simply the last one set up to it, which a count of bits finds.
pub struct Cells {
    values: ArrayRef,
    /// For each 64 versions, which of them set the cell, and how many earlier ones did.
    words: Vec<(u64, u32)>,
}

impl Cells {
    pub(crate) fn new(values: ArrayRef, set: &BooleanBuffer) -> Self {
        let mut before = 0;
        let words = set.bit_chunks().iter_padded().map(|word| {
            before += word.count_ones();
            (word, before - word.count_ones())
        });
        Self { values, words: words.collect() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.values.get_buffer_memory_size() + size_of_val(self.words.as_slice())
    }

    #[inline]
    pub fn is_set(&self, version: u32) -> bool {
        self.words[version as usize / 64].0 >> (version % 64) & 1 == 1
    }

    /// The column's value after each of the versions. After a delete, it is the value before it.
    pub fn at(&self, versions: &[u32]) -> Result<ArrayRef> {
        let places: Vec<_> = versions.iter().map(|&version| self.place(version)).collect();
        if places.len() == self.values.len() && places.iter().zip(0..).all(|(&place, at)| place == at) {
            return Ok(Arc::clone(&self.values));
        }
        Ok(take(&self.values, &UInt32Array::from(places), None)?)
    }

    #[inline]
    fn place(&self, version: u32) -> u32 {
        let (word, before) = self.words[version as usize / 64];
        before + (word << (63 - version % 64)).count_ones() - 1
    }
}
