//! An ordered set of keys: what is new in memory, over the disk.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Bound;
use std::sync::{Arc, LazyLock};

use afterimage_model::Key;
use itertools::{EitherOrBoth, Itertools};

use crate::disk::{Disk, Put, Space};
use crate::error::Result;

/// A key, and whether it was added or removed.
type Change = (Key, bool);
/// Put in order by the thread that needs it first.
type Changes = LazyLock<Vec<Change>, Box<dyn FnOnce() -> Vec<Change> + Send>>;

pub(crate) struct SortedSet {
    disk: Disk,
    space: Space,
    disk_is_empty: bool,
    /// Newer than the disk. Each of these is newer than the one before.
    saving: Option<Batch>,
    unsaved: BTreeMap<Key, bool>,
    deferred: Vec<Change>,
}

/// A set's part of a save.
#[derive(Clone)]
pub(crate) struct Batch {
    pub space: Space,
    changes: Arc<Changes>,
    count: usize,
}

/// A key and its share of a tree node.
const ENTRY_BYTES: usize = 120;

impl SortedSet {
    pub fn open(disk: &Disk, space: Space) -> Result<Self> {
        let (disk_is_empty, unsaved) = (disk.last_key(space)?.is_none(), BTreeMap::new());
        Ok(Self { disk: disk.clone(), space, disk_is_empty, saving: None, unsaved, deferred: Vec::new() })
    }

    pub fn set(&mut self, key: Key, present: bool) {
        self.catch_up();
        self.unsaved.insert(key, present);
    }

    /// Far cheaper than [`SortedSet::set`], for a set that is seldom scanned.
    pub fn defer(&mut self, key: Key, present: bool) {
        self.deferred.push((key, present));
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn catch_up(&mut self) {
        if self.has_deferred() {
            self.unsaved.extend(in_order(take(&mut self.deferred)));
        }
    }

    /// The keys that start with `prefix` and sort after `after`, in order. Nothing may be deferred.
    pub fn scan<'a>(&'a self, prefix: &'a [u8], after: Option<&[u8]>) -> impl Iterator<Item = Result<Key>> + use<'a> {
        assert!(!self.has_deferred(), "a set catches up before it is scanned");
        let start = after.map_or(Bound::Included(prefix), Bound::Excluded);
        let saving = self.saving.as_ref().map_or(&[][..], |batch| &batch.changes);
        let passed = saving.partition_point(|(key, _)| after.map_or(&key[..] < prefix, |after| &key[..] <= after));
        let saving = saving[passed..].iter().map(|(key, present)| (key, present));
        let unsaved = self.unsaved.range::<[u8], _>((start, Bound::Unbounded));
        let newer = saving.merge_join_by(unsaved, |a, b| a.0.cmp(b.0)).map(EitherOrBoth::into_right);
        let saved = (!self.disk_is_empty).then(|| self.disk.keys(self.space, prefix, after)).into_iter().flatten();
        let order = |saved: &Result<fjall::Slice>, (newer, _): &(&Key, &bool)| {
            saved.as_ref().map_or(std::cmp::Ordering::Less, |saved| saved[..].cmp(newer))
        };
        saved.merge_join_by(newer.take_while(move |(key, _)| key.starts_with(prefix)), order).filter_map(|entry| {
            match entry {
                EitherOrBoth::Left(saved) => Some(saved.map(|key| Key::from_slice(&key))),
                EitherOrBoth::Right((key, present)) | EitherOrBoth::Both(_, (key, present)) => {
                    present.then(|| Ok(key.clone()))
                }
            }
        })
    }

    /// The save before must have ended.
    pub fn begin_save(&mut self) -> Batch {
        let (unsaved, mut changes) = (take(&mut self.unsaved), take(&mut self.deferred));
        let count = unsaved.len() + changes.len();
        let changes = Changes::new(Box::new(move || {
            changes.splice(..0, unsaved);
            in_order(changes)
        }));
        self.saving.insert(Batch { space: self.space, changes: Arc::new(changes), count }).clone()
    }

    pub fn end_save(&mut self) {
        self.disk_is_empty &= self.saving.take().is_none_or(|batch| batch.count == 0);
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved.len() * ENTRY_BYTES + self.deferred.capacity() * size_of::<Change>()
    }

    pub fn memory_bytes(&self) -> usize {
        self.unsaved_bytes() + self.saving.as_ref().map_or(0, |batch| batch.count * size_of::<Change>())
    }
}

impl Batch {
    pub fn put(&self, put: &mut Put<'_>) -> Result<()> {
        self.changes.iter().try_for_each(|(key, present)| put(self.space, key, present.then_some(&[])))
    }
}

/// Each key's last change.
fn in_order(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_by(|a, b| a.0.cmp(&b.0));
    changes.dedup_by(|later, kept| {
        let is_same = later.0 == kept.0;
        kept.1 = if is_same { later.1 } else { kept.1 };
        is_same
    });
    changes
}
