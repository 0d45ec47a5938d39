//! What an operator remembers: keys and values that are the rows of an internal relation.
//!
//! They are committed and recovered as any table's rows are. Only their order is local, and is built on loading.

use std::collections::BTreeMap;

use afterimage_model::cell::{self, Cells};
use afterimage_model::{Key, Row, RowBuilder};
use hashbrown::HashMap;

use crate::delta::Delta;
use crate::error::Result;
use crate::head::Head;
use crate::rows::Rows;
use crate::sorted::SortedSet;

/// A longer value stands in a key as its hash.
const MAX_VALUE_BYTES: usize = 256;
const SHELF_BYTES: usize = 3;
/// Marks the entries of the order that list a timed shelf by time.
const BY_TIME: u8 = 0xff;

/// The keys of one part of an operator.
#[derive(Clone, Copy)]
pub(super) struct Shelf {
    kind: Kind,
    pub number: u16,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Plain,
    /// Its keys can be listed.
    Ordered,
    /// Its keys end with a time and one more number, and can also be listed by that time.
    Timed,
}

/// Numbers an operator's shelves, in the order of its plan.
#[derive(Default)]
pub(super) struct Shelves(u16);

pub(super) struct Store<'a> {
    rows: &'a mut Rows,
    order: &'a mut SortedSet,
    /// For each timed shelf, a time before which it holds nothing. It spares passing over what was removed.
    swept: &'a mut BTreeMap<u16, i64>,
    /// What the changed keys held at the last commit.
    before: HashMap<Key, Option<Row>>,
    scratch: RowBuilder,
}

#[derive(Clone)]
pub(super) struct Value(Row);

impl Shelves {
    pub fn next(&mut self, kind: Kind) -> Shelf {
        self.0 += 1;
        Shelf { kind, number: self.0 }
    }
}

impl Shelf {
    /// The start of the keys for a value, which is itself in the form of a key.
    pub fn key(self, value: &[u8]) -> Key {
        let [high, low] = self.number.to_be_bytes();
        let mut key = Key::from_slice(&[self.kind as u8, high, low]);
        push_short(&mut key, value);
        key
    }

    pub fn key_at(self, value: &[u8], time: i64, number: i64) -> Key {
        let mut key = self.key(value);
        key.extend_from_slice([time, number].map(ordered).as_flattened());
        key
    }
}

pub(super) fn push_short(key: &mut Key, value: &[u8]) {
    if value.len() <= MAX_VALUE_BYTES {
        return key.extend_from_slice(value);
    }
    // No key starts with this byte.
    key.push(0xff);
    key.extend_from_slice(&xxhash_rust::xxh3::xxh3_128(value).to_be_bytes());
}

/// The time in a key that [`Shelf::key_at`] made.
pub(super) fn time_of(key: &[u8]) -> i64 {
    key[key.len() - 16..].first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}

fn ordered(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// Sets or removes one row of an operator's state.
pub(crate) fn hold(rows: &mut Rows, order: &mut SortedSet, key: Key, row: Option<Row>) {
    if key[0] == Kind::Timed as u8 {
        let by_time = [&[BY_TIME], &key[1..SHELF_BYTES], &ordered(time_of(&key)), &key].concat();
        order.set(by_time.into(), row.is_some());
    }
    if key[0] != Kind::Plain as u8 {
        order.set(key.clone(), row.is_some());
    }
    rows.set(key, Head::UNKNOWN, row);
}

impl Value {
    pub fn bytes(&self) -> &[u8] {
        self.0.cell(0).unwrap_or_default()
    }

    pub fn cells(&self) -> Cells<'_> {
        cell::sequence(self.bytes())
    }
}

/// The next cell, which is an integer.
pub(super) fn next_integer(cells: &mut Cells<'_>) -> i64 {
    cells.next().flatten().map_or(0, cell::small_integer)
}

impl<'a> Store<'a> {
    pub fn new(rows: &'a mut Rows, order: &'a mut SortedSet, swept: &'a mut BTreeMap<u16, i64>) -> Self {
        Self { rows, order, swept, before: HashMap::new(), scratch: RowBuilder::default() }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        Ok(self.rows.get(key)?.map(Value))
    }

    /// The value is the cells that `fill` appends.
    pub fn set(&mut self, key: Key, fill: impl FnOnce(&mut RowBuilder)) -> Result<()> {
        self.scratch.nested(fill);
        let row = self.scratch.finish();
        self.replace(key, Some(row)).map(drop)
    }

    pub fn remove(&mut self, key: Key) -> Result<Option<Value>> {
        self.replace(key, None)
    }

    fn replace(&mut self, key: Key, row: Option<Row>) -> Result<Option<Value>> {
        let old = self.get(&key)?;
        match (&old, &row) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => self.rows.set(key.clone(), Head::UNKNOWN, row),
            _ => hold(self.rows, self.order, key.clone(), row),
        }
        self.before.entry(key).or_insert_with(|| old.clone().map(|old| old.0));
        Ok(old)
    }

    /// The keys that start with `prefix` and sort after `after`, in order, with their values.
    pub fn scan<'s>(
        &'s self,
        prefix: &'s [u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Key, Value)>> + use<'s, 'a> {
        let with_value = |key: Result<Key>| {
            let key = key?;
            Ok(self.get(&key)?.map(|value| (key, value)))
        };
        self.order.scan(prefix, after).filter_map(move |key| with_value(key).transpose())
    }

    /// Up to `limit` keys of any shelf after `after`, in order. Removed keys may be among them.
    pub fn keys(&self, after: Option<&[u8]>, limit: usize) -> Result<Vec<Key>> {
        Ok(self.rows.scan(after, limit)?.into_iter().map(|(key, _)| key).collect())
    }

    /// Removes up to `limit` entries with a time before `end`, oldest first. None may be added afterwards.
    pub fn take_before(&mut self, shelf: Shelf, end: i64, limit: usize) -> Result<Vec<Value>> {
        let swept = self.swept.get(&shelf.number).copied().unwrap_or(i64::MIN);
        if swept >= end {
            return Ok(Vec::new());
        }
        let prefix = [&[BY_TIME][..], &shelf.number.to_be_bytes()].concat();
        let start = [&prefix[..], &ordered(swept)].concat();
        let keys = self.order.scan(&prefix, Some(&start)).map(|entry| Ok(Key::from_slice(&entry?[start.len()..])));
        let is_due = |key: &Result<Key>| key.as_ref().map_or(true, |key| time_of(key) < end);
        let keys = keys.take_while(is_due).take(limit).collect::<Result<Vec<_>>>()?;
        self.swept.insert(shelf.number, keys.last().filter(|_| keys.len() == limit).map_or(end, |last| time_of(last)));
        keys.into_iter().filter_map(|key| self.remove(key).transpose()).collect()
    }

    /// The net changes since the last commit.
    pub fn into_deltas(self) -> Result<Vec<Delta>> {
        let delta = |(key, before): (Key, Option<Row>)| {
            let after = self.rows.get(&key)?;
            Ok(Delta::between(key, before, after))
        };
        self.before.into_iter().filter_map(|change| delta(change).transpose()).collect()
    }
}
