//! One table's heads and rows: a hash map of what is new or hot, over the disk.

use std::cell::Cell;

use afterimage_model::{Key, RelationId, Row};
use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::cold::ColdHashes;
use crate::disk::{Content, Disk, Put, Space};
use crate::error::Result;
use crate::head::Head;

/// Slots lie in the order in which their keys came, so a resend in that order reads memory from front to back.
type Slots = IndexMap<Key, Slot, DefaultHashBuilder>;

pub(crate) struct Rows {
    disk: Disk,
    id: u32,
    slots: Slots,
    /// Never of a key that has a slot.
    cold: ColdHashes,
    /// Later keys have a slot or are unknown, so a load in key order never reads the disk.
    last_evicted: Option<Key>,
    /// The indexes of the slots that have changed since the last save began.
    unsaved: Vec<usize>,
    /// What [`Rows::peek`] read on other threads, on its way into `slots`.
    fetched: Mutex<Vec<(Key, Slot)>>,
    row_bytes: usize,
    unsaved_row_bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Slot {
    pub head: Head,
    /// `None` for a live key whose row is only on the disk.
    row: Option<Row>,
    head_unsaved: bool,
    row_unsaved: bool,
}

/// What the allocator and the reference counts add to a row.
const ROW_OVERHEAD: usize = 48;
/// An entry, its hash and its place in the index.
const SLOT_BYTES: usize = size_of::<(Key, Slot)>() + 24;

impl Rows {
    pub fn open(disk: &Disk, id: RelationId) -> Result<Self> {
        Ok(Self {
            disk: disk.clone(),
            id: id.0,
            slots: Slots::default(),
            cold: ColdHashes::default(),
            last_evicted: disk.last_key(Space(Content::Heads, id.0))?,
            unsaved: Vec::new(),
            fetched: Mutex::default(),
            row_bytes: 0,
            unsaved_row_bytes: 0,
        })
    }

    /// Tries the slot after the last one found first: in a resend or a pass in key order, that is mostly it.
    #[inline]
    fn slot(&self, key: &[u8]) -> Option<&Slot> {
        thread_local!(static NEXT: Cell<usize> = const { Cell::new(0) });
        let guess = NEXT.get();
        let (at, slot) = match self.slots.get_index(guess) {
            Some((found, slot)) if found.as_slice() == key => (guess, slot),
            _ => self.slots.get_full(key).map(|(at, _, slot)| (at, slot))?,
        };
        NEXT.set(at + 1);
        Some(slot)
    }

    #[inline]
    fn may_be_evicted(&self, key: &[u8]) -> bool {
        self.last_evicted.as_ref().is_some_and(|last| key <= last.as_slice())
    }

    /// The row of a live key, after whether it is [`Head::whole`].
    pub fn held(&self, key: &[u8]) -> Result<Option<(bool, Row)>> {
        match self.slot(key) {
            Some(slot) if slot.row.is_some() || !slot.head.live => {
                Ok(slot.row.clone().map(|row| (slot.head.whole, row)))
            }
            None if !self.may_be_evicted(key) => Ok(None),
            _ => self.read_row(key),
        }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Row>> {
        Ok(self.held(key)?.map(|(_, row)| row))
    }

    /// Whether the key has this hash. What the disk had to give is kept for [`Rows::head`], with the row if the
    /// hash differs: that spreads the disk's reads over the decoding threads. Their errors surface there too.
    pub fn peek(&self, key: &[u8], hash: Option<u128>) -> bool {
        let slot = self.slot(key);
        if let Some(slot) = slot {
            let matches = slot.head.has_hash(hash);
            if matches || slot.row.is_some() || !slot.head.live {
                return matches;
            }
        } else if !self.may_be_evicted(key) {
            return false;
        } else if self.cold.contains(key, hash) {
            return true;
        }
        let Ok(head) = slot.map_or_else(|| self.read_head(key), |slot| Ok(slot.head)) else { return false };
        let matches = head.has_hash(hash);
        let row = (head.live && !matches).then(|| Some(self.read_row(key).ok()??.1)).flatten();
        self.fetched.lock().push((key.into(), Slot { row, ..Slot::saved(head) }));
        matches
    }

    /// Whether the key has this hash, where that is known without its head.
    #[inline]
    pub fn has_cold_hash(&self, key: &[u8], hash: Option<u128>) -> bool {
        self.cold.contains(key, hash)
    }

    pub fn head(&mut self, key: &[u8]) -> Result<Head> {
        if !self.fetched.get_mut().is_empty() {
            self.take_fetched();
        }
        self.slot(key).map_or_else(|| self.read_head(key), |slot| Ok(slot.head))
    }

    fn take_fetched(&mut self) {
        for (key, Slot { head, row, .. }) in std::mem::take(self.fetched.get_mut()) {
            self.cold.remove(&key, &head);
            let slot = self.slots.entry(key).or_insert(Slot::saved(head));
            if slot.row.is_none() && !slot.row_unsaved {
                self.row_bytes += size_of_row(&row);
                slot.row = row;
            }
        }
    }

    /// Takes the key's hash out of the cold ones, before it gets a slot.
    fn warm(&mut self, key: &[u8]) {
        if !self.cold.is_empty() && !self.slots.contains_key(key) {
            match self.read_head(key) {
                Ok(head) => self.cold.remove(key, &head),
                Err(_) => self.cold = ColdHashes::default(),
            }
        }
    }

    pub fn set_head(&mut self, key: &[u8], head: Head) {
        self.warm(key);
        let entry = self.slots.entry(key.into());
        let (at, slot) = (entry.index(), entry.or_insert(Slot::saved(head)));
        slot.head = head;
        if !std::mem::replace(&mut slot.head_unsaved, true) {
            self.unsaved.push(at);
        }
    }

    /// Sets or, with no row, deletes.
    pub fn set(&mut self, key: Key, head: Head, row: Option<Row>) {
        self.warm(&key);
        self.row_bytes += size_of_row(&row);
        self.unsaved_row_bytes += size_of_row(&row);
        let slot = Slot { head: Head { live: row.is_some(), ..head }, row, head_unsaved: true, row_unsaved: true };
        let (at, old) = self.slots.insert_full(key, slot);
        self.unsaved.extend(old.as_ref().is_none_or(|old| !old.head_unsaved).then_some(at));
        if let Some(old) = old {
            self.row_bytes -= size_of_row(&old.row);
            self.unsaved_row_bytes -= if old.row_unsaved { size_of_row(&old.row) } else { 0 };
        }
    }

    /// Up to `limit` keys after `after`, in order, with their heads. Deleted keys may be among them.
    pub fn scan(&self, after: Option<&[u8]>, limit: usize) -> Result<Vec<(Key, Head)>> {
        let in_memory = self.slots.iter().filter(|(key, _)| after.is_none_or(|after| key.as_slice() > after));
        let mut found: Vec<_> = in_memory
            .k_smallest_relaxed_by_key(limit, |(key, _)| *key)
            .map(|(key, slot)| (key.clone(), slot.head))
            .collect();
        if self.last_evicted.is_some() {
            for entry in self.disk.entries(Space(Content::Heads, self.id), b"", after).take(limit) {
                let (key, head) = entry?;
                found.push((Key::from_slice(&key), self.slots.get(&*key).map_or(Head::read(&head), |slot| slot.head)));
            }
            found.sort_by(|a, b| a.0.cmp(&b.0));
            found.dedup_by(|a, b| a.0 == b.0);
            found.truncate(limit);
        }
        Ok(found)
    }

    /// Nothing may be evicted until the save has ended.
    pub fn begin_save(&mut self) -> Batch {
        let copy = |at: usize| {
            let (key, slot) = self.slots.get_index_mut(at)?;
            let copy = (key.clone(), slot.clone());
            (slot.head_unsaved, slot.row_unsaved) = (false, false);
            Some(copy)
        };
        let mut slots = Vec::with_capacity(self.unsaved.len());
        slots.extend(self.unsaved.drain(..).filter_map(copy));
        self.unsaved_row_bytes = 0;
        self.fetched.get_mut().clear();
        Batch { id: self.id, slots }
    }

    /// Frees the rows that have been saved.
    pub fn evict_rows(&mut self) {
        self.slots.values_mut().filter(|slot| !slot.row_unsaved).for_each(|slot| slot.row = None);
        self.row_bytes = self.unsaved_row_bytes;
    }

    /// Frees the slots that have been saved, and keeps their hashes in up to `cold_bytes`.
    pub fn evict_heads(&mut self, cold_bytes: usize) {
        self.evict_rows();
        for (key, slot) in self.take_slots() {
            if slot.head_unsaved {
                self.slots.insert(key, slot);
            } else {
                self.cold.insert(&key, &slot.head, cold_bytes);
                self.last_evicted = self.last_evicted.take().max(Some(key));
            }
        }
        self.unsaved = (0..self.slots.len()).collect();
    }

    pub fn cold_bytes(&self) -> usize {
        self.cold.memory_bytes()
    }

    pub fn take_slots(&mut self) -> Slots {
        std::mem::take(&mut self.slots)
    }

    pub fn memory_bytes(&self) -> usize {
        // A map that grows holds its old entries and their copies at once.
        let may_grow = self.slots.len() > self.slots.capacity() / 8 * 7;
        self.slots.capacity() * SLOT_BYTES * if may_grow { 2 } else { 1 } + self.row_bytes + self.cold_bytes()
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved.len() * SLOT_BYTES + self.unsaved_row_bytes
    }

    fn read_head(&self, key: &[u8]) -> Result<Head> {
        if !self.may_be_evicted(key) {
            return Ok(Head::UNKNOWN);
        }
        Ok(self.disk.get(Space(Content::Heads, self.id), key)?.map_or(Head::UNKNOWN, |bytes| Head::read(&bytes)))
    }

    /// A row lies after a flag of its head, so that reading it takes no head.
    fn read_row(&self, key: &[u8]) -> Result<Option<(bool, Row)>> {
        let bytes = self.disk.get(Space(Content::Rows, self.id), key)?;
        Ok(bytes.map(|bytes| (bytes[0] != 0, Row::from_bytes(&bytes[1..]))))
    }
}

impl Slot {
    fn saved(head: Head) -> Self {
        Self { head, row: None, head_unsaved: false, row_unsaved: false }
    }
}

/// A table's part of a save.
pub(crate) struct Batch {
    pub id: u32,
    slots: Vec<(Key, Slot)>,
}

impl Batch {
    /// Comes before the rest.
    pub fn sort(&mut self) {
        self.slots.sort_by(|a, b| a.0.cmp(&b.0));
    }

    pub fn put_heads(&self, put: &mut Put<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        self.slots.iter().try_for_each(|(key, slot)| {
            bytes.clear();
            slot.head.write(&mut bytes);
            put(Space(Content::Heads, self.id), key, (slot.head != Head::UNKNOWN).then_some(&bytes))
        })
    }

    pub fn put_rows(&self, put: &mut Put<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        for slots in self.slots.chunks(32) {
            let mut changed = slots.iter().filter(|(_, slot)| slot.row_unsaved);
            // Rows lie all over memory. Touching a few at once lets the waits for them overlap.
            let rows = changed.clone().flat_map(|(_, slot)| &slot.row);
            std::hint::black_box(rows.flat_map(|row| row.bytes().iter().step_by(64)).fold(0, |all, byte| all | byte));
            changed.try_for_each(|(key, slot)| {
                bytes.clear();
                bytes.push(slot.head.whole.into());
                let row = slot.row.as_ref().inspect(|row| bytes.extend_from_slice(row.bytes()));
                put(Space(Content::Rows, self.id), key, row.map(|_| bytes.as_slice()))
            })?;
        }
        Ok(())
    }
}

fn size_of_row(row: &Option<Row>) -> usize {
    row.as_ref().map_or(0, |row| row.bytes().len() + ROW_OVERHEAD)
}
