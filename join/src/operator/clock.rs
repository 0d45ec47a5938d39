//! Stream time: what decides that a record is late, and that a window has closed.
//!
//! Each partition has its own, as each task has in Kafka Streams: under backlog one partition is read far ahead of
//! another, which must not make the other's records late. Where several streams are mixed, their partitions cannot be
//! told apart, so time moves on only when all have caught up.

use std::collections::BTreeMap;

use afterimage_model::stream::Stamp;
use afterimage_model::time::{EARLIEST, MILLISECOND};
use serde::{Deserialize, Serialize};

/// How far the reading of a stream has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pace {
    /// Its source has nothing more for now.
    pub caught_up: bool,
    pub partitions: Option<usize>,
}

impl Pace {
    /// That of several streams together.
    pub(super) fn of_all(mut paces: impl Iterator<Item = Pace>) -> Pace {
        Pace { caught_up: paces.all(|pace| pace.caught_up), partitions: None }
    }
}

/// Times are milliseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Clock {
    latest: BTreeMap<i32, i64>,
    /// The time that all partitions are taken to have reached. Windows close by it.
    pub settled: Option<i64>,
}

impl Clock {
    /// Notes a record, and gives the stream time by which it is judged.
    pub fn observe(&mut self, stamp: &Stamp, is_mixed: bool) -> i64 {
        let latest = self.latest.entry(stamp.partition.unwrap_or(0)).or_insert(i64::MIN);
        *latest = stamp.millis().max(*latest);
        let own = if is_mixed { EARLIEST / MILLISECOND } else { *latest };
        self.settled.map_or(own, |settled| settled.max(own))
    }

    /// An idle partition holds nothing up once the source has caught up.
    pub fn settle(&mut self, pace: Pace) {
        let times = self.latest.values().copied();
        let has_all = pace.partitions.is_some_and(|partitions| self.latest.len() >= partitions);
        self.settled = self.settled.max(if pace.caught_up { times.max() } else { times.min().filter(|_| has_all) });
    }
}
