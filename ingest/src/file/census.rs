//! `COMPLETE_BY`: which held keys a file lacks, worked out before any of the file is applied.
//!
//! It rests only on the file and on the table's present, so after a crash it is simply taken again.

use std::io;

use afterimage_model::{Edit, Key, Probe, Schema, Target, key};
use itertools::{EitherOrBoth, Itertools};

use super::sorter::{Sorted, Sorter};
use super::trouble::Trouble;
use crate::IngestError;
use crate::decoder::Event;
use crate::feed::{Batch, Feed};

/// The keys and groups that a file names.
#[derive(Default)]
pub(super) struct Census {
    named: Sorter,
    groups: Sorter,
    /// Rows whose key cannot be read. Any held key may be theirs.
    unreadable: u64,
}

/// One batch's part of a census.
pub(super) struct Named {
    keys: Vec<Option<Key>>,
    groups: Vec<Key>,
}

/// The held keys of a file's groups, while they are being listed.
pub(super) struct Comparison {
    named: Sorted,
    unreadable: u64,
    groups: Sorted,
    /// The group that is being listed, and the last key of it.
    place: Option<(Key, Key)>,
    held: Sorter,
}

pub(super) struct Lacking {
    pub keys: Sorted,
    pub count: u64,
    /// The rows of the file's groups.
    pub out_of: u64,
    pub unreadable: u64,
}

struct NothingHeld;

impl Probe for NothingHeld {
    fn holds(&self, _: &[u8], _: Option<u128>) -> bool {
        false
    }
}

impl Named {
    /// `group_columns` is given where the rows must say which group they are of, since the path does not.
    pub fn in_batch(batch: &Batch, feed: &Feed, schema: &Schema, group_columns: Option<&[usize]>) -> Self {
        let groups = group_columns.into_iter().flat_map(|columns| {
            feed.decode(batch, &NothingHeld).into_iter().filter_map(|(_, event)| match event {
                Ok(Event::Change { record, .. }) => match record.edit {
                    Edit::Image { row: Some(row), .. } => Some(key::of_columns(&row, schema, columns)),
                    _ => None,
                },
                _ => None,
            })
        });
        Self { keys: feed.keys(batch), groups: groups.dedup().collect() }
    }
}

impl Census {
    pub fn add_group(&mut self, group: Key) -> io::Result<()> {
        self.groups.push(group)
    }

    pub fn add(&mut self, Named { keys, groups }: Named) -> io::Result<()> {
        self.unreadable += keys.iter().filter(|key| key.is_none()).count() as u64;
        keys.into_iter().flatten().try_for_each(|key| self.named.push(key))?;
        groups.into_iter().try_for_each(|group| self.add_group(group))
    }

    pub fn compare(self) -> Comparison {
        let Census { named, groups, unreadable } = self;
        Comparison { named: named.finish(), unreadable, groups: groups.finish(), place: None, held: Sorter::default() }
    }
}

impl Comparison {
    /// Lists up to `limit` more held keys. `true` once all are listed.
    pub fn list(&mut self, table: &dyn Target, mut limit: usize) -> Result<bool, Trouble> {
        while limit > 0 {
            let (group, after) = match self.place.take() {
                Some((group, after)) => (group, Some(after)),
                None => match self.groups.next().transpose()? {
                    Some(group) => (group, None),
                    None => return Ok(true),
                },
            };
            let keys = table.group_keys(&group, after.as_deref(), limit).map_err(IngestError::Table)?;
            self.place = keys.get(limit - 1).map(|last| (group, last.clone()));
            limit -= keys.len().max(1);
            keys.into_iter().try_for_each(|key| self.held.push(key))?;
        }
        Ok(false)
    }

    pub fn finish(self) -> io::Result<Lacking> {
        let (mut lacking, mut count, mut out_of) = (Sorter::default(), 0, 0);
        for pair in self.held.finish().merge_join_by(self.named, |a, b| a.as_ref().ok().cmp(&b.as_ref().ok())) {
            out_of += u64::from(pair.has_left());
            match pair {
                EitherOrBoth::Left(held) => lacking.push(held?).map(|()| count += 1)?,
                EitherOrBoth::Both(_, named) | EitherOrBoth::Right(named) => _ = named?,
            }
        }
        Ok(Lacking { keys: lacking.finish(), count, out_of, unreadable: self.unreadable })
    }
}
