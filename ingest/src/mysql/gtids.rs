//! Sets of transactions, as MySQL names them. A set keeps its holes.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use mysql_async::{GnoInterval, Sid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Gtid {
    /// `uuid` or `uuid:tag`.
    pub origin: Arc<str>,
    pub number: u64,
}

/// For each origin, half-open ranges in order, which neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct GtidSet(BTreeMap<Arc<str>, Vec<(u64, u64)>>);

impl GtidSet {
    pub fn contains(&self, gtid: &Gtid) -> bool {
        self.0.get(&gtid.origin).is_some_and(|ranges| covers(ranges, gtid.number))
    }

    /// As [`GtidSet::contains`], for a GTID that another program has read.
    pub fn contains_hashed(&self, gtid: afterimage_model::Gtid) -> bool {
        let is_it = |origin: &str| afterimage_model::Gtid::hash_origin(origin.as_bytes()) == gtid.origin;
        self.0.iter().any(|(origin, ranges)| is_it(origin) && covers(ranges, gtid.transaction))
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        self.add(&gtid.origin, gtid.number, gtid.number + 1);
    }

    pub fn add_all(&mut self, other: &GtidSet) {
        for (origin, ranges) in &other.0 {
            ranges.iter().for_each(|&(start, end)| self.add(origin, start, end));
        }
    }

    pub fn without(&self, other: &GtidSet) -> GtidSet {
        let mut left = GtidSet::default();
        for (origin, ranges) in &self.0 {
            for &(mut start, end) in ranges {
                for &(from, to) in other.0.get(origin).into_iter().flatten() {
                    left.add(origin, start, from.min(end));
                    start = start.max(to);
                }
                left.add(origin, start, end);
            }
        }
        left
    }

    pub fn common(&self, other: &GtidSet) -> GtidSet {
        self.without(&self.without(other))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_within(&self, other: &GtidSet) -> bool {
        self.without(other).is_empty()
    }

    pub fn to_sids(&self) -> Vec<Sid<'static>> {
        let sid = |(origin, ranges): (&Arc<str>, &Vec<(u64, u64)>)| {
            let named: Sid<'static> = format!("{origin}:1").parse().ok()?;
            Some(named.with_intervals(ranges.iter().map(|&(start, end)| GnoInterval::new(start, end)).collect()))
        };
        self.0.iter().filter_map(sid).collect()
    }

    fn add(&mut self, origin: &Arc<str>, start: u64, end: u64) {
        if start >= end {
            return;
        }
        let ranges = self.0.entry(Arc::clone(origin)).or_default();
        let met = ranges.partition_point(|range| range.1 < start)..ranges.partition_point(|range| range.0 <= end);
        let merged =
            ranges[met.clone()].iter().fold((start, end), |all, range| (all.0.min(range.0), all.1.max(range.1)));
        ranges.splice(met, [merged]);
    }
}

fn covers(ranges: &[(u64, u64)], number: u64) -> bool {
    ranges.get(ranges.partition_point(|range| range.1 <= number)).is_some_and(|range| range.0 <= number)
}

impl FromStr for GtidSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut set = GtidSet::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let wrong = || format!("{entry} is not a set of GTIDs");
            let (uuid, parts) = entry.split_once(':').ok_or_else(wrong)?;
            let uuid = uuid::Uuid::parse_str(uuid).map_err(|_| wrong())?.to_string();
            let mut origin: Arc<str> = uuid.as_str().into();
            for part in parts.split(':') {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    origin = format!("{uuid}:{part}").into();
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let number = |text: &str| text.parse::<u64>().map_err(|_| wrong());
                set.add(&origin, number(first)?, number(last)?.saturating_add(1));
            }
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&(start, end): &(u64, u64)| {
            if start + 1 == end { start.to_string() } else { format!("{start}-{}", end - 1) }
        };
        let entries = self.0.iter().map(|(origin, ranges)| format!("{origin}:{}", ranges.iter().map(range).join(":")));
        write!(f, "{}", entries.format(","))
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.origin, self.number)
    }
}

impl TryFrom<String> for GtidSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> String {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
    const B: &str = "4e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(text: &str) -> GtidSet {
        text.replace('A', A).replace('B', B).parse().unwrap()
    }

    #[test]
    fn holes_tags_and_origins_survive_the_store() {
        let stored = set("A:1-5:7:nightly:1-3,\nB:9").to_string();
        assert_eq!(stored, format!("{A}:1-5:7,{A}:nightly:1-3,{B}:9"));
        let mut read: GtidSet = stored.parse().unwrap();
        let sixth = Gtid { origin: A.into(), number: 6 };
        assert!(!read.contains(&sixth));
        read.insert(&sixth);
        assert_eq!(read, set("A:1-7:nightly:1-3,B:9"));
        assert_eq!(read.to_sids().len(), 3);
    }

    #[test]
    fn sets_subtract_and_meet() {
        assert_eq!(set("A:1-10:20-30,B:1").without(&set("A:3-4:9-21:40")), set("A:1-2:5-8:22-30,B:1"));
        assert_eq!(set("A:1-10,B:1").common(&set("A:5-20")), set("A:5-10"));
        assert!(set("A:2-3").is_within(&set("A:1-3")) && !set("A:2-4").is_within(&set("A:1-3")));
    }
}
