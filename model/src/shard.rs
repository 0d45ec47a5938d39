//! One of the parts into which a store is cut, so that several workers can write it. Part of the stored format.

use serde::{Deserialize, Serialize};

/// The default is a store that is not cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl Shard {
    pub fn all(count: u32) -> impl Iterator<Item = Self> + Clone {
        (0..count).map(move |index| Self { index, count })
    }

    pub fn is_alone(self) -> bool {
        self.count == 1
    }

    /// `place` is a partition's number, or a key's routing hash.
    pub fn owns(self, place: u64) -> bool {
        place % u64::from(self.count) == u64::from(self.index)
    }

    /// Turns a count within the shard into a number that no other shard gives.
    pub fn number(self, own: i64) -> i64 {
        own * i64::from(self.count) + i64::from(self.index)
    }
}
