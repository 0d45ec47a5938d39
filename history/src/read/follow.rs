//! Reads a table's changes commit after commit, a page at a time. No file is held between two pages.

use afterimage_model::Key;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{KeyRange, Pick, Revision, Table};
use crate::Result;
use crate::manifest::as_hex;

const PAGE_KEYS: usize = 8192;

/// What has been read: the commits through `after`, and of those up to `last`, the keys before `key`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    after: u64,
    last: Option<u64>,
    #[serde(with = "as_hex")]
    key: Vec<u8>,
}

impl Bookmark {
    pub fn after(commit: u64) -> Self {
        Self { after: commit, ..Self::default() }
    }

    /// Whether it is still in the rows that the table had when reading began.
    pub fn is_at_start(&self) -> bool {
        self.after == 0
    }

    /// Whether there may be a next page. It reads no file.
    pub fn is_behind(&self, table: &Table) -> bool {
        self.last.is_some() || table.may_have_changed_after(self.after)
    }
}

impl Table {
    /// The next changes in the order in which they were made, and the place after them. `newest` is the commit that
    /// the table is of. Unless `every` is set, a key comes only with its last change.
    pub fn page(&self, from: &Bookmark, newest: u64, every: bool) -> Result<(Vec<Revision>, Bookmark)> {
        let last = from.last.unwrap_or(newest);
        let (commits, rest) = (from.after + 1..=last, KeyRange { start: Key::from_slice(&from.key), end: None });
        let keys = self.keys_changed(commits.clone(), vec![rest]).take(PAGE_KEYS + 1);
        let mut keys: Vec<_> = keys.map_ok(|(key, _)| key).try_collect()?;
        let end = keys.split_off(keys.len().min(PAGE_KEYS)).pop();
        let pick = if every { Pick::MadeBy(commits) } else { Pick::Last };
        let mut revisions: Vec<Revision> = self.revisions(self.ranges_of(&keys), pick).flatten_ok().try_collect()?;
        // A key that has changed again comes with that later commit.
        revisions.retain(|revision| revision.commit <= last);
        revisions.sort_by_key(|revision| revision.seq);
        let within = |key: Key| Bookmark { after: from.after, last: Some(last), key: key.to_vec() };
        Ok((revisions, end.map_or(Bookmark::after(last), within)))
    }

    /// What to read for the keys, in order, that some commits have changed.
    pub fn ranges_of(&self, keys: &[Key]) -> Vec<KeyRange> {
        match keys {
            // A stream's records are numbered as they come, so those of some commits lie side by side.
            [first, .., last] if self.schema().is_stream() => {
                vec![KeyRange { start: first.clone(), ..KeyRange::with_prefix(last) }]
            }
            _ => keys.iter().map(|key| KeyRange::with_prefix(key)).collect(),
        }
    }
}
