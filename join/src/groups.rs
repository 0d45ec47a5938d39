//! A source table's keys in order of their `COMPLETE_BY` group, so that listing a group costs only its own size.

use afterimage_model::{Key, Row, Schema, key};
use itertools::Itertools;

use crate::error::Result;
use crate::sorted::SortedSet;

pub(crate) struct Groups<'a> {
    pub schema: &'a Schema,
    pub columns: &'a [usize],
    /// Each key, after its group's prefix.
    pub members: &'a mut SortedSet,
}

impl Groups<'_> {
    pub fn note(&mut self, key: &[u8], before: Option<&Row>, after: Option<&Row>) {
        let [before, after] = [before, after].map(|row| row.map(|row| key::of_columns(row, self.schema, self.columns)));
        if before != after {
            before.inspect(|group| self.members.set(entry(group, key), false));
            after.inspect(|group| self.members.set(entry(group, key), true));
        }
    }

    pub fn keys(&self, group: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<Key>> {
        let (prefix, after) = (entry(group, b""), after.map(|key| entry(group, key)));
        let entries = self.members.scan(&prefix, after.as_deref()).take(limit);
        entries.map_ok(|entry| Key::from_slice(&entry[prefix.len()..])).collect()
    }
}

/// A group's values may be of any length, so their hash stands for them.
fn entry(group: &[u8], key: &[u8]) -> Key {
    let mut entry = Key::from_slice(&xxhash_rust::xxh3::xxh3_128(group).to_be_bytes());
    entry.extend_from_slice(key);
    entry
}
