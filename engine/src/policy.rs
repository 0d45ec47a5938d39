//! When to commit and when to save, and how the memory is shared out.

use std::time::Duration;

use afterimage_join::Limits;
use afterimage_model::Shard;

/// Changes that trickle in are committed this often.
const TRICKLE_INTERVAL: Duration = Duration::from_millis(100);
/// Under backlog, and for progress that has changed no row.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(700);
/// Bounds what a restart must roll forward when few rows change.
const SAVE_INTERVAL: Duration = Duration::from_secs(120);
/// While more fan-outs than this are unfinished the sources wait, since each is part of every commit.
const MAX_BACKLOG: usize = 10_000;

const MIB: usize = 1 << 20;
const LEAST_FULL_COMMIT: usize = 24 * MIB;

/// Sizes in bytes, unless named otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// One read of a source.
    pub read: usize,
    /// The changes of one commit. Another may be on its way to the store meanwhile.
    pub commit: usize,
    /// Heads, rows and indexes in memory.
    pub state: usize,
    /// Bounds what a restart must roll forward when many rows change.
    pub unsaved: usize,
    pub block_cache: usize,
    /// Rows of a fan-out, a rebuild or a truncate in one commit.
    pub slice_rows: usize,
}

/// What the engine has in hand.
#[derive(Clone, Copy)]
pub(crate) struct Situation {
    pub pending_bytes: usize,
    pub state_bytes: usize,
    /// A source has moved on, even if it has changed no row.
    pub progressed: bool,
    /// The number of unfinished fan-outs, rebuilds and truncates.
    pub backlog: usize,
    pub sources_idle: bool,
    pub commit_under_way: bool,
    pub since_commit: Duration,
}

impl Budget {
    /// Leaves about a third of `memory` to queries, compaction and the program itself.
    pub fn within(memory: usize) -> Self {
        let commit = (memory / 20).clamp(MIB, 96 * MIB);
        Self {
            read: (memory / 128).clamp(MIB, 6 * MIB),
            commit,
            state: memory / 10 * 3,
            unsaved: 64 * MIB,
            block_cache: (memory / 10).min(4096 * MIB),
            slice_rows: (commit / 4096).max(1024),
        }
    }

    pub(crate) fn may_read(&self, backlog: usize) -> bool {
        backlog <= MAX_BACKLOG
    }

    pub(crate) fn should_commit(&self, now: Situation) -> bool {
        // Large commits mean less compaction, which only a large state repays.
        let is_full = now.pending_bytes >= LEAST_FULL_COMMIT.max(now.state_bytes / 8);
        if now.pending_bytes >= self.commit || (is_full && !now.commit_under_way) {
            return true;
        }
        let interval = match now {
            Situation { commit_under_way: true, .. } => return false,
            Situation { backlog: 1.., sources_idle: true, .. } => Duration::ZERO,
            Situation { pending_bytes: 1.., sources_idle: true, .. } | Situation { backlog: 1.., .. } => {
                TRICKLE_INTERVAL
            }
            Situation { progressed: true, .. } => BACKLOG_INTERVAL,
            _ => return false,
        };
        now.since_commit >= interval
    }

    /// A save would wait for one that is under way, so reading goes on a little longer.
    pub(crate) fn should_save(&self, unsaved: usize, since_save: Duration, is_under_way: bool) -> bool {
        // Only what is saved can be evicted, so the rest must stay a small part of the state.
        let most = (if is_under_way { 2 * self.unsaved } else { self.unsaved }).min(self.state / 4);
        unsaved > most || (unsaved > 0 && since_save > SAVE_INTERVAL && !is_under_way)
    }

    pub(crate) fn limits(&self, shard: Shard) -> Limits {
        Limits { cache_bytes: self.block_cache, slice_rows: self.slice_rows, shard }
    }
}
