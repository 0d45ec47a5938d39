//! One table's heads and rows: a hash map of what is new or hot, over the disk.

use std::cell::Cell;

use afterimage_model::{Key, RelationId, Row};
use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::slice::ParallelSliceMut;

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
    /// Every key on the disk has a slot, so a key without one is unknown.
    all_in_memory: bool,
    /// What [`Rows::peek`] read on other threads, on its way into `slots`.
    fetched: Mutex<Vec<(Key, Slot)>>,
    row_bytes: usize,
    unsaved_bytes: usize,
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
            all_in_memory: disk.is_empty(Space(Content::Heads, id.0))?,
            fetched: Mutex::default(),
            row_bytes: 0,
            unsaved_bytes: 0,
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

    /// The row of a live key, after whether it is [`Head::whole`].
    pub fn held(&self, key: &[u8]) -> Result<Option<(bool, Row)>> {
        match self.slot(key) {
            Some(slot) if slot.row.is_some() || !slot.head.live => {
                Ok(slot.row.clone().map(|row| (slot.head.whole, row)))
            }
            None if self.all_in_memory => Ok(None),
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
        } else if self.all_in_memory {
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
        let slot = self.slots.entry(key.into()).or_insert(Slot::saved(head));
        slot.head = head;
        if !std::mem::replace(&mut slot.head_unsaved, true) {
            self.unsaved_bytes += size_of::<Head>();
        }
    }

    /// Sets or, with no row, deletes.
    pub fn set(&mut self, key: Key, head: Head, row: Option<Row>) {
        self.warm(&key);
        self.row_bytes += size_of_row(&row);
        self.unsaved_bytes += size_of_row(&row) + size_of::<Head>();
        let slot = Slot { head: Head { live: row.is_some(), ..head }, row, head_unsaved: true, row_unsaved: true };
        if let Some(old) = self.slots.insert(key, slot) {
            self.row_bytes -= size_of_row(&old.row);
            self.unsaved_bytes -= if old.row_unsaved { size_of_row(&old.row) + size_of::<Head>() } else { 0 };
        }
    }

    /// Up to `limit` keys after `after`, in order, with their heads. Deleted keys may be among them.
    pub fn scan(&self, after: Option<&[u8]>, limit: usize) -> Result<Vec<(Key, Head)>> {
        let in_memory = self.slots.iter().filter(|(key, _)| after.is_none_or(|after| key.as_slice() > after));
        let mut found: Vec<_> = in_memory
            .k_smallest_relaxed_by_key(limit, |(key, _)| *key)
            .map(|(key, slot)| (key.clone(), slot.head))
            .collect();
        if !self.all_in_memory {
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

    /// The slots that differ from the disk, in key order.
    pub fn unsaved(&self) -> Unsaved<'_> {
        let mut slots: Vec<_> = self.slots.iter().filter(|(_, slot)| slot.head_unsaved).collect();
        slots.par_sort_by_key(|(key, _)| *key);
        Unsaved { id: self.id, slots }
    }

    pub fn mark_saved(&mut self) {
        self.slots.values_mut().for_each(|slot| (slot.head_unsaved, slot.row_unsaved) = (false, false));
        self.unsaved_bytes = 0;
        self.fetched.get_mut().clear();
    }

    /// Frees the rows, which must have been saved.
    pub fn evict_rows(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.row = None);
        self.row_bytes = 0;
    }

    /// Keeps their hashes, in up to `cold_bytes`.
    pub fn evict_heads(&mut self, cold_bytes: usize) {
        for (key, slot) in &self.take_slots() {
            self.cold.insert(key, &slot.head, cold_bytes);
        }
    }

    pub fn cold_bytes(&self) -> usize {
        self.cold.memory_bytes()
    }

    pub fn take_slots(&mut self) -> Slots {
        self.all_in_memory &= self.slots.is_empty();
        self.row_bytes = 0;
        std::mem::take(&mut self.slots)
    }

    pub fn memory_bytes(&self) -> usize {
        // A map that grows holds its old entries and their copies at once.
        let may_grow = self.slots.len() > self.slots.capacity() / 8 * 7;
        self.slots.capacity() * SLOT_BYTES * if may_grow { 2 } else { 1 } + self.row_bytes + self.cold_bytes()
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.unsaved_bytes
    }

    fn read_head(&self, key: &[u8]) -> Result<Head> {
        if self.all_in_memory {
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

pub(crate) struct Unsaved<'a> {
    id: u32,
    slots: Vec<(&'a Key, &'a Slot)>,
}

impl Unsaved<'_> {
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
