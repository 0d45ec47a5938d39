//! What a writer does behind its commits: compaction, retention, clean-up, and taking in requests.

mod crew;
mod lanes;
mod merge;
mod policy;
mod purge;
mod sweep;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afterimage_model::{time, with_causes};
use bytesize::ByteSize;
use itertools::Itertools;
use parking_lot::Mutex;

use self::crew::Crew;
use self::lanes::Lane;
use self::merge::Merge;
pub use self::purge::Purge;
use crate::file::{DATA, Effort};
use crate::manifest::Run;
use crate::writer::Head;
use crate::{Hold, Request, Result, Snapshot, Ticket};

const TICK: Duration = Duration::from_secs(1);
const LOCAL_POLL: Duration = Duration::from_millis(200);
/// After a backlog another is likely, for this long.
const BACKLOG_LULL: Duration = Duration::from_secs(3);
const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub struct Upkeep {
    desk: Crew,
    lanes: Arc<Crew>,
    shared: Arc<Shared>,
}

struct Shared {
    head: Arc<Head>,
    grace: Duration,
    /// The newest run of each merge under way.
    claimed: Mutex<Vec<Arc<Run>>>,
    /// The ids of all requests taken so far.
    seen: Mutex<HashSet<String>>,
    inbox: Mutex<Vec<Ticket>>,
    /// The owner has committed, so it has other uses for the cores.
    is_fed: AtomicBool,
    /// From when the owner can spare the cores. `None` while it works off a backlog.
    calm_from: Mutex<Option<Instant>>,
}

impl Upkeep {
    pub fn start(head: &Arc<Head>, grace: Duration) -> Result<Self> {
        let shared = Arc::new(Shared {
            head: Arc::clone(head),
            grace,
            claimed: Mutex::default(),
            seen: Mutex::default(),
            inbox: Mutex::default(),
            is_fed: AtomicBool::new(false),
            calm_from: Mutex::new(Some(Instant::now())),
        });
        let has_requests = shared.take_in()?;
        let upkeep = Self { desk: Crew::default(), lanes: Arc::default(), shared };
        upkeep.start_lanes();
        if has_requests {
            upkeep.lanes.wake();
        }
        let (shared, lanes) = (Arc::clone(&upkeep.shared), Arc::clone(&upkeep.lanes));
        upkeep.desk.spawn(if head.store.local_path().is_some() { LOCAL_POLL } else { TICK }, move |_| {
            shared.take_in()?.then(|| lanes.wake());
            Ok(false)
        });
        Ok(upkeep)
    }

    fn start_lanes(&self) {
        let (shared, mut swept) = (Arc::clone(&self.shared), Instant::now());
        self.lanes.spawn(TICK, move |stop| {
            if swept.elapsed() >= shared.grace.clamp(TICK, SWEEP_EVERY) {
                swept = Instant::now();
                sweep::sweep(&shared.head, Some(shared.grace))?;
            }
            shared.merge_next(Lane::Small, stop)
        });
        let shared = Arc::clone(&self.shared);
        self.lanes.spawn(TICK, move |stop| {
            let is_calm = shared.calm_from.lock().is_some_and(|from| from <= Instant::now());
            let lane = if is_calm { Lane::Large } else { Lane::Hurried };
            Ok(shared.answer_compact(stop)? || shared.merge_next(lane, stop)?)
        });
    }

    pub fn set_behind(&self, is_behind: bool) {
        let mut calm_from = self.shared.calm_from.lock();
        *calm_from = (!is_behind).then(|| calm_from.unwrap_or_else(|| Instant::now() + BACKLOG_LULL));
    }

    pub fn after_commit(&self) {
        self.shared.is_fed.store(true, Ordering::Relaxed);
        self.lanes.wake();
    }

    pub fn has_requests(&self) -> bool {
        self.shared.inbox.lock().iter().any(|ticket| ticket.request != Request::Compact)
    }

    pub fn take_requests(&self) -> Vec<Ticket> {
        self.shared.inbox.lock().extract_if(.., |ticket| ticket.request != Request::Compact).collect()
    }

    /// A merge under way would carry the values into new files, so it is abandoned first.
    pub fn purge(&self, purges: &[Purge]) -> Result<()> {
        self.lanes.halt();
        let done = purge::purge(&self.shared.head, purges);
        self.start_lanes();
        done
    }

    pub fn finish(self) -> Result<()> {
        self.desk.halt();
        self.lanes.halt();
        while self.shared.merge_next(Lane::Closing, &AtomicBool::new(false))? {}
        sweep::sweep(&self.shared.head, Some(self.shared.grace)).map(drop)
    }
}

impl Shared {
    /// Whether there were new requests.
    fn take_in(&self) -> Result<bool> {
        let mut seen = self.seen.lock();
        let tickets = self.head.store.requests(|id| !seen.contains(id))?;
        for ticket in &tickets {
            self.head.confirmed()?;
            ticket.mark_taken()?;
            seen.insert(ticket.id().to_owned());
            self.inbox.lock().push(ticket.clone());
        }
        Ok(!tickets.is_empty())
    }

    /// False if there was nothing to do.
    fn merge_next(&self, lane: Lane, stop: &AtomicBool) -> Result<bool> {
        self.merge(stop, |snapshot, claimed| {
            snapshot.manifest.tables.keys().find_map(|&id| lanes::plan(snapshot, id, claimed, lane, time::now()))
        })
    }

    /// Runs the merge that `plan` gives, if any, and keeps the other lane off its runs.
    fn merge(&self, stop: &AtomicBool, plan: impl FnOnce(&Snapshot, &[Arc<Run>]) -> Option<Merge>) -> Result<bool> {
        let mut claimed = self.claimed.lock();
        let Some(merge) = plan(&self.head.snapshot(), &claimed) else { return Ok(false) };
        let newest = merge.newest_run();
        claimed.push(Arc::clone(&newest));
        drop(claimed);
        let done = merge.run(&self.head, stop);
        self.claimed.lock().retain(|run| !Arc::ptr_eq(run, &newest));
        done.map(|()| true)
    }

    fn answer_compact(&self, stop: &AtomicBool) -> Result<bool> {
        let waiting = self.inbox.lock().iter().find(|ticket| ticket.request == Request::Compact).cloned();
        let Some(ticket) = waiting else { return Ok(false) };
        let reply = self.compact(stop).map_err(|error| with_causes(&error));
        if !stop.load(Ordering::Relaxed) {
            ticket.reply(reply)?;
            self.inbox.lock().retain(|other| other.id() != ticket.id());
        }
        Ok(true)
    }

    /// Makes one dense run of each table.
    fn compact(&self, stop: &AtomicBool) -> Result<String> {
        let size = |snapshot: Arc<Snapshot>| {
            let (files, bytes) = snapshot.manifest.files().fold((0, 0), |all, file| (all.0 + 1, all.1 + file.bytes));
            format!("{} in {files} file{}", ByteSize(bytes).display().si(), if files == 1 { "" } else { "s" })
        };
        let before = size(self.head.snapshot());
        let effort = if self.is_fed.load(Ordering::Relaxed) { Effort::Patient } else { Effort::Utmost };
        let relations = self.head.snapshot().manifest.tables.keys().copied().collect_vec();
        for id in relations {
            let mut is_blocked = true;
            while is_blocked && !stop.load(Ordering::Relaxed) {
                self.merge(stop, |snapshot, claimed| {
                    is_blocked = !claimed.is_empty();
                    Merge::of_all(snapshot, id, effort).filter(|merge| !is_blocked && merge.is_useful())
                })?;
                std::thread::sleep(Duration::from_millis(is_blocked.into()));
            }
        }
        let is_read = Hold::is_taken(self.head.store.backend(), DATA).unwrap_or(true);
        let waiting = sweep::sweep(&self.head, Some(if is_read { self.grace } else { Duration::ZERO }))?;
        let later = match waiting {
            0 => String::new(),
            _ => format!("; a writer removes the {waiting} replaced files after {} s", self.grace.as_secs()),
        };
        Ok(format!("compacted {before} to {}{later}", size(self.head.snapshot())))
    }
}
