//! Stretches of the key space.

use afterimage_model::Key;

/// From `start` up to, but not including, `end`. The default is every key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyRange {
    pub start: Key,
    pub end: Option<Key>,
}

impl KeyRange {
    /// One key, or all that begin with the values of its first columns.
    pub fn with_prefix(prefix: &[u8]) -> Self {
        let end = prefix.iter().rposition(|&byte| byte != u8::MAX).map(|last| {
            let mut end = Key::from_slice(&prefix[..=last]);
            end[last] += 1;
            end
        });
        Self { start: Key::from_slice(prefix), end }
    }

    /// The ranges of these prefixes, in order and apart.
    pub fn with_prefixes(mut prefixes: Vec<Key>) -> Vec<Self> {
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
        prefixes.iter().map(|prefix| Self::with_prefix(prefix)).collect()
    }

    /// The keys that are in both lists, each of which is in order and apart.
    pub fn intersect(a: &[Self], b: &[Self]) -> Vec<Self> {
        let pairs = a.iter().flat_map(|a| {
            let later = &b[b.partition_point(|b| b.ends_by(&a.start))..];
            later.iter().take_while(|b| !a.ends_by(&b.start)).map(move |b| (a, b))
        });
        let both = pairs.map(|(a, b)| Self {
            start: (&a.start).max(&b.start).clone(),
            end: a.end.iter().chain(&b.end).min().cloned(),
        });
        both.filter(|range| !range.ends_by(&range.start)).collect()
    }

    /// Whether every key of the range is less than `key`.
    pub(crate) fn ends_by(&self, key: &[u8]) -> bool {
        self.end.as_ref().is_some_and(|end| end.as_slice() <= key)
    }
}

/// Those of the ordered `ranges` that reach into `first..=last`.
pub fn touching<'a>(ranges: &'a [KeyRange], first: &[u8], last: &[u8]) -> &'a [KeyRange] {
    let ranges = &ranges[ranges.partition_point(|range| range.ends_by(first))..];
    &ranges[..ranges.partition_point(|range| range.start.as_slice() <= last)]
}
