//! The hashes of keys whose heads have left memory, at a tenth of a head's size.
//!
//! With them an unchanged record costs no read of the disk, long after the table has outgrown memory.

use hashbrown::HashTable;

use crate::head::{Head, halves};

/// Holds one fingerprint of key and hash together for each key.
#[derive(Default)]
pub(crate) struct ColdHashes(HashTable<[u64; 2]>);

impl ColdHashes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, key: &[u8], hash: Option<u128>) -> bool {
        !self.is_empty() && {
            let print = fingerprint(key, halves(hash));
            self.0.find(print[0], |held| *held == print).is_some()
        }
    }

    /// Adds nothing once the set could only grow past `limit_bytes`: the hashes that it has stay useful.
    pub fn insert(&mut self, key: &[u8], head: &Head, limit_bytes: usize) {
        let has_room = self.0.len() < self.0.capacity() || 2 * self.memory_bytes() <= limit_bytes;
        if head.is_hashed() && !head.rejected && has_room {
            let print = fingerprint(key, head.hash);
            self.0.entry(print[0], |held| *held == print, |held| held[0]).or_insert(print);
        }
    }

    pub fn remove(&mut self, key: &[u8], head: &Head) {
        let print = fingerprint(key, head.hash);
        if let Ok(entry) = self.0.find_entry(print[0], |held| *held == print) {
            entry.remove();
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.allocation_size()
    }
}

#[inline]
fn fingerprint(key: &[u8], hash: [u64; 2]) -> [u64; 2] {
    let of_key = halves(Some(xxhash_rust::xxh3::xxh3_128(key)));
    [hash[0] ^ of_key[0], hash[1] ^ of_key[1]]
}
