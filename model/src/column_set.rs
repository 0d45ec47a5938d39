//! A set of column indexes.

use smallvec::SmallVec;

use crate::Row;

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
        before.cells().zip(after.cells()).enumerate().filter(|(_, (a, b))| a != b).map(|(index, _)| index).collect()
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
