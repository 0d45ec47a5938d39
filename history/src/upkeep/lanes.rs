//! Which merge a thread of the writer takes on next.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::time::SECOND;
use afterimage_model::{Micros, RelationId};

use super::merge::Merge;
use super::policy;
use crate::Snapshot;
use crate::file::Effort;
use crate::manifest::Run;

/// A merge of fewer decoded bytes is over in a moment, and its run will soon be merged again.
const SMALL_BYTES: u64 = 4 << 20;
/// A run this large that was written in a hurry is made dense once there is time.
const LIGHT_BYTES: u64 = 64 << 20;
/// Old versions are folded away this many times in each retention period.
const FOLDS: i64 = 10;

/// Small and large merges each have a thread, so that an hour's merge does not let small runs pile up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Small,
    Large,
    /// The thread of large merges while ingest needs the cores: only what must be merged is, and cheaply.
    Hurried,
    /// What cannot be left to the next writer, which may be as short-lived as this one.
    Closing,
}

/// `claimed` has the newest run of each merge under way. Only later runs are free.
pub fn plan(snapshot: &Snapshot, id: RelationId, claimed: &[Arc<Run>], lane: Lane, now: Micros) -> Option<Merge> {
    let stored = snapshot.manifest.tables.get(&id)?;
    let is_claimed = |run: &Arc<Run>| claimed.iter().any(|other| Arc::ptr_eq(run, other));
    let first_free = stored.runs.iter().rposition(is_claimed).map_or(0, |last| last + 1);
    let sizes: Vec<_> = stored.runs[first_free..].iter().map(|run| run.decoded_bytes()).collect();
    let is_small = |runs: &Range<usize>| sizes[runs.clone()].iter().sum::<u64>() <= SMALL_BYTES;

    let small = || {
        let first = (0..sizes.len()).find(|&first| is_small(&(first..sizes.len())))?;
        policy::due(&sizes[first..]).map(|runs| first + runs.start..first + runs.end)
    };
    let expired = || {
        let kept = snapshot.catalog().get(id)?.retention_micros.filter(|_| first_free == 0)?;
        let horizon = now.saturating_sub(kept);
        let is_due = stored.horizon < Some(horizon.saturating_sub((kept / FOLDS).max(SECOND)));
        let mut files = stored.runs.iter().flat_map(|run| &run.files);
        let has_old = files.any(|file| file.earliest <= horizon && Some(file.latest) > stored.horizon);
        (is_due && has_old).then_some(0..sizes.len())
    };
    let light = || {
        let is_light = |run: &Arc<Run>| !run.dense && run.decoded_bytes() > LIGHT_BYTES;
        stored.runs[first_free..].iter().position(is_light).map(|first| first..sizes.len())
    };
    let merge =
        |runs: Range<usize>, effort| Merge::of(snapshot, id, first_free + runs.start..first_free + runs.end, effort);
    let free_of_cost =
        || policy::due(&sizes).filter(|runs| merge(runs.clone(), Effort::Quick).is_some_and(|it| it.keeps_files()));
    let runs = match lane {
        Lane::Small => small(),
        Lane::Large => expired().or_else(|| policy::due(&sizes).filter(|runs| !is_small(runs))).or_else(light),
        Lane::Hurried => {
            expired().or_else(free_of_cost).or_else(|| policy::overdue(&sizes).filter(|runs| !is_small(runs)))
        }
        Lane::Closing => expired().or_else(small).or_else(|| policy::overdue(&sizes)),
    }?;
    let effort = match lane {
        _ if is_small(&runs) => Effort::Quick,
        Lane::Hurried if expired().is_none() => Effort::Quick,
        Lane::Closing => Effort::Full,
        Lane::Small | Lane::Large | Lane::Hurried => Effort::Patient,
    };
    merge(runs, effort)
}
