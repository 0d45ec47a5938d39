//! A key's net change within one commit.

use afterimage_model::{ColumnSet, Key, Op, Row, RowBuilder, Version, key};
use rayon::prelude::*;

/// Whole rows, which differ.
pub(crate) struct Delta {
    pub key: Key,
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// Of an update.
    pub changed: ColumnSet,
}

impl Delta {
    pub fn between(key: Key, before: Option<Row>, after: Option<Row>) -> Option<Delta> {
        let changed = match (&before, &after) {
            (Some(before), Some(after)) => Some(ColumnSet::differing(before, after)).filter(|set| !set.is_empty())?,
            (None, None) => return None,
            _ => ColumnSet::default(),
        };
        Some(Delta { key, before, after, changed })
    }

    /// A stream's next record. `row` lacks only its number.
    pub fn appended(row: &mut RowBuilder, number: i64) -> Delta {
        let mut key = Key::new();
        key::push_integer(&mut key, number);
        row.integer(number.into());
        Delta { key, before: None, after: Some(row.finish()), changed: ColumnSet::default() }
    }

    /// Whether something that reads only these columns could tell.
    pub fn touches(&self, columns: &ColumnSet) -> bool {
        self.before.is_none() || self.after.is_none() || self.changed.intersects(columns)
    }

    /// Its version, for a table of `width` columns. Times, position and ordinal are left to the caller.
    pub fn to_version(&self, width: usize) -> Version {
        let (op, row, changed) = match (&self.before, &self.after) {
            (None, Some(after)) => (Op::Insert, after.clone(), ColumnSet::all(width)),
            (Some(_), Some(after)) => (Op::Update, after.clone(), self.changed.clone()),
            (before, None) => (Op::Delete, before.clone().unwrap_or_default(), ColumnSet::default()),
        };
        Version {
            key: self.key.clone(),
            time: 0,
            source_time: 0,
            ordinal: 0,
            op,
            position: None,
            partition: None,
            row,
            changed,
        }
    }
}

/// Folds changes, given in the order of arrival, to one a key, in key order.
pub(crate) fn net(mut changes: Vec<Delta>) -> Vec<Delta> {
    changes.par_sort_by(|a, b| a.key.cmp(&b.key));
    let mut net: Vec<Delta> = Vec::with_capacity(changes.len());
    for change in changes {
        match net.pop_if(|earlier| earlier.key == change.key) {
            Some(earlier) => net.extend(Delta::between(change.key, earlier.before, change.after)),
            None => net.push(change),
        }
    }
    net
}
