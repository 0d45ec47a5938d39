//! What a writer does behind its commits: compaction, retention and clean-up.
//!
//! Small and large merges each have a thread, so that an hour's merge does not let small runs pile up.

mod merge;
mod policy;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use afterimage_model::RelationId;
use parking_lot::Mutex;

use self::merge::Merge;
use crate::file::Effort;
use crate::manifest::{Run, Stored};
use crate::writer::Head;
use crate::{HistoryError, KeyRange, Result, Snapshot};

/// A merge of fewer decoded bytes is over in a moment, and its run will soon be merged again.
const SMALL_BYTES: u64 = 4 << 20;
const TICK: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Old versions are folded away this many times in each retention period.
const FOLDS: i64 = 10;

pub struct Upkeep {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    head: Arc<Head>,
    grace: Duration,
    stop: AtomicBool,
    /// The newest run of each merge under way. Only later runs are free.
    claimed: Mutex<Vec<Arc<Run>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Small,
    Large,
    /// What cannot be left to the next writer, which may be as short-lived as this one.
    Closing,
}

impl Upkeep {
    pub fn start(head: &Arc<Head>, grace: Duration) -> Self {
        let shared =
            Arc::new(Shared { head: Arc::clone(head), grace, stop: AtomicBool::new(false), claimed: Mutex::default() });
        let threads = [Lane::Small, Lane::Large].map(|lane| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || shared.work(lane))
        });
        Self { shared, threads: threads.into() }
    }

    pub fn after_commit(&self) {
        self.threads.iter().for_each(|thread| thread.thread().unpark());
    }

    pub fn finish(&mut self) -> Result<()> {
        self.halt();
        self.shared.stop.store(false, Ordering::Relaxed);
        while self.shared.merge_next(Lane::Closing)? {}
        sweep::sweep(&self.shared.head, self.shared.grace)
    }

    fn halt(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.after_commit();
        for thread in self.threads.drain(..) {
            if thread.join().is_err() {
                tracing::error!("compaction had stopped on a fault");
            }
        }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.halt();
    }
}

impl Shared {
    fn work(&self, lane: Lane) {
        let (mut swept, mut failed) = (Instant::now(), None::<Instant>);
        thread::park_timeout(TICK);
        while !self.stop.load(Ordering::Relaxed) {
            let mut step = || {
                if failed.is_some_and(|failed| failed.elapsed() < AFTER_FAILURE) {
                    return Ok(false);
                }
                if lane == Lane::Small && swept.elapsed() >= SWEEP_EVERY.min(self.grace.max(TICK)) {
                    swept = Instant::now();
                    sweep::sweep(&self.head, self.grace)?;
                }
                self.merge_next(lane)
            };
            match step() {
                Ok(true) => {}
                Ok(false) => thread::park_timeout(TICK),
                // The next commit reports these.
                Err(HistoryError::Fenced { .. } | HistoryError::InDoubt { .. }) => return,
                Err(error) => {
                    tracing::warn!(error = &error as &dyn std::error::Error, "compaction failed, and will try again");
                    failed = Some(Instant::now());
                }
            }
        }
    }

    /// False if there was nothing to do.
    fn merge_next(&self, lane: Lane) -> Result<bool> {
        let mut claimed = self.claimed.lock();
        let snapshot = self.head.snapshot();
        let mut tables = snapshot.manifest.tables.iter();
        let Some(merge) = tables.find_map(|(&id, stored)| plan(&snapshot, id, stored, &claimed, lane)) else {
            return Ok(false);
        };
        let newest = &merge.runs[merge.runs.len() - 1];
        claimed.push(Arc::clone(newest));
        drop(claimed);
        let done = merge.run(&self.head, &snapshot, &self.stop);
        self.claimed.lock().retain(|run| !Arc::ptr_eq(run, newest));
        done.map(|()| true)
    }
}

fn plan(snapshot: &Snapshot, id: RelationId, stored: &Stored, claimed: &[Arc<Run>], lane: Lane) -> Option<Merge> {
    let is_claimed = |run: &Arc<Run>| claimed.iter().any(|other| Arc::ptr_eq(run, other));
    let first_free = stored.runs.iter().rposition(is_claimed).map_or(0, |last| last + 1);
    let free = &stored.runs[first_free..];
    let retention = snapshot.catalog().get(id).and_then(|relation| relation.retention_micros);
    let horizon = retention.map(|kept| afterimage_model::time::now().saturating_sub(kept));
    let merge = |runs: std::ops::Range<usize>| {
        let small = free[runs.clone()].iter().map(|run| run.decoded_bytes()).sum::<u64>() <= SMALL_BYTES;
        Merge {
            relation: id,
            fold_until: horizon.filter(|_| first_free + runs.start == 0),
            runs: free[runs].to_vec(),
            effort: match lane {
                _ if small => Effort::Quick,
                Lane::Closing => Effort::Full,
                _ => Effort::Patient,
            },
            keys: vec![KeyRange::default()],
        }
    };
    let sizes: Vec<_> = free.iter().map(|run| run.decoded_bytes()).collect();
    let small = || {
        let mut total = 0;
        let newest = sizes.iter().rev().take_while(|&&size| {
            total += size;
            total <= SMALL_BYTES
        });
        let first = sizes.len() - newest.count();
        policy::due(&sizes[first..]).map(|runs| merge(first + runs.start..first + runs.end))
    };
    let expired = || {
        let (kept, horizon) = retention.zip(horizon).filter(|_| first_free == 0)?;
        let slack = (kept / FOLDS).max(TICK.as_micros() as i64);
        let mut files = free.iter().flat_map(|run| &run.files);
        let has_old = files.any(|file| file.earliest <= horizon && Some(file.latest) > stored.horizon);
        (has_old && stored.horizon < Some(horizon.saturating_sub(slack))).then(|| merge(0..free.len()))
    };
    match lane {
        Lane::Small => small(),
        Lane::Large => expired().or_else(|| policy::due(&sizes).map(merge).filter(|m| m.decoded_bytes() > SMALL_BYTES)),
        Lane::Closing => expired().or_else(small).or_else(|| policy::overdue(&sizes).map(merge)),
    }
}
