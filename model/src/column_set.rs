//! A set of column indexes.

use smallvec::SmallVec;

use crate::{Row, cell};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnSet(SmallVec<[u64; 2]>);

impl ColumnSet {
    /// The first `count` columns.
    pub fn all(count: usize) -> Self {
        let mut words = SmallVec::from_elem(u64::MAX, count / 64);
        words.extend((!count.is_multiple_of(64)).then(|| (1 << (count % 64)) - 1));
        Self(words)
    }

    /// The columns in which two rows of one schema differ.
    pub fn differing(before: &Row, after: &Row) -> Self {
        let (mut set, mut index) = (Self::default(), 0);
        let (mut old, mut new) = (before.cells(), after.cells());
        // Few cells differ, so the bytes are compared in bulk, and cells are only counted up to each difference.
        while let Some(equal) = first_difference(old.rest(), new.rest()) {
            let (mut cell_start, beyond) = (old.rest(), old.rest().len() - equal);
            let skipped_from = cell_start.len();
            while old.next().is_some() && old.rest().len() >= beyond {
                (cell_start, index) = (old.rest(), index + 1);
            }
            new = cell::sequence(&new.rest()[skipped_from - cell_start.len()..]);
            new.next();
            set.insert(index);
            index += 1;
        }
        set
    }

    #[inline]
    pub fn insert(&mut self, index: usize) {
        if self.0.len() <= index / 64 {
            self.0.resize(index / 64 + 1, 0);
        }
        self.0[index / 64] |= 1 << (index % 64);
    }

    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a & !b == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().enumerate().flat_map(|(at, &word)| {
            std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
                .take_while(|&rest| rest != 0)
                .map(move |rest| at * 64 + rest.trailing_zeros() as usize)
        })
    }
}

impl Extend<usize> for ColumnSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, indexes: I) {
        indexes.into_iter().for_each(|index| self.insert(index));
    }
}

impl FromIterator<usize> for ColumnSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        let mut set = Self::default();
        set.extend(indexes);
        set
    }
}

fn first_difference(a: &[u8], b: &[u8]) -> Option<usize> {
    let equal = 16 * a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0).take_while(|(a, b)| a == b).count();
    a[equal..].iter().zip(&b[equal..]).position(|(a, b)| a != b).map(|at| equal + at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RowBuilder;

    #[test]
    fn differing_columns_are_found_wherever_they_lie() {
        let long = [7; 200];
        let cells = [None, Some(&b""[..]), Some(b"a"), Some(b"ab"), Some(&long[..]), Some(&long[1..])];
        let row = |number: usize| {
            let mut row = RowBuilder::default();
            [1, 6, 36].into_iter().for_each(|place| row.cell(cells[number / place % 6]));
            row.finish()
        };
        for (a, b) in (0..216 * 216).map(|pair| (row(pair / 216), row(pair % 216))) {
            let expected: ColumnSet = (0..3).filter(|&at| a.cell(at) != b.cell(at)).collect();
            assert_eq!(ColumnSet::differing(&a, &b), expected);
        }
    }
}
