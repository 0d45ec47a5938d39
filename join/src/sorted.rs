//! An ordered set of keys: what is new in memory, over the disk.

use std::collections::BTreeMap;
use std::ops::Bound;

use afterimage_model::Key;
use itertools::{EitherOrBoth, Itertools};

use crate::disk::{Disk, Put, Space};
use crate::error::Result;

pub(crate) struct SortedSet {
    disk: Disk,
    space: Space,
    /// Whether each key was added or removed.
    unsaved: BTreeMap<Key, bool>,
    disk_is_empty: bool,
}

/// A key and its share of a tree node.
const ENTRY_BYTES: usize = 120;

impl SortedSet {
    pub fn open(disk: &Disk, space: Space) -> Result<Self> {
        Ok(Self { disk: disk.clone(), space, unsaved: BTreeMap::new(), disk_is_empty: disk.is_empty(space)? })
    }

    pub fn set(&mut self, key: Key, present: bool) {
        self.unsaved.insert(key, present);
    }

    /// The keys that start with `prefix` and sort after `after`, in order.
    pub fn scan<'a>(&'a self, prefix: &'a [u8], after: Option<&[u8]>) -> impl Iterator<Item = Result<Key>> + use<'a> {
        let start = after.map_or(Bound::Included(prefix), Bound::Excluded);
        let unsaved = self.unsaved.range::<[u8], _>((start, Bound::Unbounded));
        let saved = (!self.disk_is_empty).then(|| self.disk.keys(self.space, prefix, after)).into_iter().flatten();
        let order = |saved: &Result<fjall::Slice>, (unsaved, _): &(&Key, &bool)| {
            saved.as_ref().map_or(std::cmp::Ordering::Less, |saved| saved[..].cmp(unsaved))
        };
        saved.merge_join_by(unsaved.take_while(move |(key, _)| key.starts_with(prefix)), order).filter_map(|entry| {
            match entry {
                EitherOrBoth::Left(saved) => Some(saved.map(|key| Key::from_slice(&key))),
                EitherOrBoth::Right((key, present)) | EitherOrBoth::Both(_, (key, present)) => {
                    present.then(|| Ok(key.clone()))
                }
            }
        })
    }

    pub fn space(&self) -> Space {
        self.space
    }

    pub fn put_unsaved(&self, put: &mut Put<'_>) -> Result<()> {
        self.unsaved.iter().try_for_each(|(key, present)| put(self.space, key, present.then_some(&[])))
    }

    pub fn mark_saved(&mut self) {
        self.disk_is_empty &= self.unsaved.is_empty();
        self.unsaved.clear();
    }

    pub fn memory_bytes(&self) -> usize {
        self.unsaved.len() * ENTRY_BYTES
    }
}
