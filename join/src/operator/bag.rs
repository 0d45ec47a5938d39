//! All the values that one aggregate has had from one group, with their counts, in an order of its choosing.
//!
//! Each is an entry of the store by itself, so a change costs the same in a group of any size.

use afterimage_model::{Cell, Key, RowBuilder, Type, key};

use super::store::{Shelf, Store, Value, next_integer, push_short};
use crate::error::Result;

/// Values that agree in this much are ordered by their hashes.
const MAX_ORDER_BYTES: usize = 16 << 10;

pub(super) struct Bag {
    pub shelf: Shelf,
    /// The places of the values to order by, each with whether it descends and whether NULL comes first.
    pub order: Vec<(usize, bool, bool)>,
    pub arguments: std::ops::Range<usize>,
}

impl Bag {
    /// Changes the count of a row's arguments. Gives the change in the number of distinct entries.
    pub fn add(
        &self,
        group: i64,
        (cells, types): (&[Cell<'_>], &[Type]),
        count: i64,
        store: &mut Store<'_>,
    ) -> Result<i64> {
        let (mut entry, mut arguments, mut identity) = (self.prefix(group), RowBuilder::default(), Key::new());
        for &(at, descends, nulls_first) in &self.order {
            entry.push(u8::from(cells[at].is_none() != nulls_first));
            let start = entry.len();
            key::push(&mut entry, cells[at], &types[at]);
            entry[start..].iter_mut().filter(|_| descends).for_each(|byte| *byte = !*byte);
        }
        entry.truncate(MAX_ORDER_BYTES);
        for at in self.arguments.clone() {
            key::push(&mut identity, cells[at], &types[at]);
            arguments.cell(cells[at]);
        }
        push_short(&mut entry, &identity);
        change(entry, arguments.as_bytes(), count, store)
    }

    /// Moves one group's entries to another, and gives how many are new there.
    pub fn pour(&self, from: i64, to: i64, store: &mut Store<'_>) -> Result<i64> {
        let (prefix, mut added) = (self.prefix(to), 0);
        for (old, value) in self.clear(from, store)? {
            let (count, arguments) = counted(&value);
            added += change([&prefix, &old[prefix.len()..]].concat().into(), arguments, count, store)?;
        }
        Ok(added)
    }

    pub fn clear(&self, group: i64, store: &mut Store<'_>) -> Result<Vec<(Key, Value)>> {
        let entries = store.scan(&self.prefix(group), None).collect::<Result<Vec<_>>>()?;
        entries.iter().try_for_each(|(key, _)| store.remove(key.clone()).map(drop))?;
        Ok(entries)
    }

    /// The first `limit` entries.
    pub fn entries(&self, group: i64, limit: usize, store: &Store<'_>) -> Result<Vec<Value>> {
        store.scan(&self.prefix(group), None).take(limit).map(|entry| Ok(entry?.1)).collect()
    }

    fn prefix(&self, group: i64) -> Key {
        self.shelf.key(&group.to_be_bytes())
    }
}

/// An entry's count, and the cells of its arguments.
pub(super) fn counted(entry: &Value) -> (i64, &[u8]) {
    let mut cells = entry.cells();
    (next_integer(&mut cells), cells.rest())
}

fn change(entry: Key, arguments: &[u8], by: i64, store: &mut Store<'_>) -> Result<i64> {
    let before = store.get(&entry)?.map_or(0, |held| counted(&held).0);
    if before + by > 0 {
        store.set(entry, |value| {
            value.integer((before + by).into());
            value.sequence(arguments);
        })?;
    } else {
        store.remove(entry)?;
    }
    Ok(i64::from(before + by > 0) - i64::from(before > 0))
}
