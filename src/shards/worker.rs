//! A worker of the group: it runs each shard that it is given on a thread of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use afterimage_engine::{EngineError, Mode, Step};
use afterimage_history::HistoryError;
use afterimage_ingest::Group;
use afterimage_model::Shard;
use afterimage_sink::Sinks;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Sharded;
use crate::capture::drive;
use crate::commands::run::Role;
use crate::outcome::Outcome;

const TICK: Duration = Duration::from_millis(100);
/// One that was paused may fence a shard's rightful owner before it hears from the group. This lets it hear.
const AFTER_LOSS: Duration = Duration::from_secs(3);
/// A shard that has been away for this long is not expected back, and its local state is removed.
const STATE_KEPT: Duration = Duration::from_secs(600);

struct Worker {
    job: Arc<Sharded>,
    shifts: Mutex<BTreeMap<u32, Shift>>,
    /// How many shards share the memory.
    owned: Arc<AtomicUsize>,
}

/// This worker's time in charge of one shard.
struct Shift {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl Sharded {
    /// Works until `stop` is set, and then hands its shards on.
    pub fn run_in_group(self, stop: &AtomicBool) -> anyhow::Result<Outcome> {
        let job = Arc::new(self);
        let worker = Arc::new(Worker { job: Arc::clone(&job), shifts: Mutex::default(), owned: Arc::default() });
        let role = if job.role == Some(Role::Sinks) { "sinks" } else { "pipeline" };
        let (settings, leaving) = (job.pipeline.kafka_settings().cloned().unwrap_or_default(), Arc::clone(&worker));
        let group = Group::join(&settings, (job.id, role), job.count, Arc::new(move |shards| leaving.release(shards)))?;
        tracing::info!("running on {}, as one of the workers for {} shards", job.root.location(), job.count);
        let worked = worker.work(&group, stop);
        worker.release(&(0..job.count).collect_vec());
        drop(group);
        worked?;
        // Restarting with the old file would undo the edit, so it only goes on answering queries.
        while !stop.load(Ordering::Relaxed) {
            std::thread::sleep(TICK);
        }
        Ok(Outcome::Done)
    }

    fn run_shard(&self, index: u32, stop: &AtomicBool, owned: &AtomicUsize) -> anyhow::Result<()> {
        let shard = self.root.part(Shard { index, count: self.count });
        let engine = self.open_engine(&shard, Mode::Tail, owned.load(Ordering::Relaxed))?;
        let mut sinks = self.open_sinks(&shard)?;
        sinks.iter_mut().for_each(Sinks::start);
        tracing::info!("took shard {index}");
        let goes_on = || !stop.load(Ordering::Relaxed) && !sinks.as_ref().is_some_and(Sinks::has_ended);
        if let Some(engine) = engine {
            drive(engine, |engine, step| {
                engine.set_budget(self.budget(owned.load(Ordering::Relaxed)));
                // A shard whose sources have stopped stays here, since they would stop anywhere else too.
                std::thread::sleep(if step == Step::Ended { TICK } else { Duration::ZERO });
                Ok(goes_on())
            })?;
        }
        while goes_on() {
            std::thread::sleep(TICK);
        }
        sinks.map(Sinks::stop);
        Ok(())
    }
}

impl Worker {
    /// Ends early, with no error, once the store has a newer pipeline.
    fn work(&self, group: &Group, stop: &AtomicBool) -> anyhow::Result<()> {
        let (job, mut lost_at) = (&self.job, BTreeMap::<u32, Instant>::new());
        let mut owned_at: BTreeMap<_, _> = (0..job.count).map(|shard| (shard, Instant::now())).collect();
        while !stop.load(Ordering::Relaxed) {
            let owned = group.shards(TICK)?;
            self.owned.store(owned.len(), Ordering::Relaxed);
            let ended = self.shifts.lock().extract_if(.., |_, shift| shift.thread.is_finished()).collect_vec();
            for (shard, shift) in ended {
                shift.end(shard).or_else(|error| if is_loss(&error) { Ok(()) } else { Err(error) })?;
                lost_at.insert(shard, Instant::now());
            }
            for &shard in owned.iter().filter(|shard| lost_at.get(shard).is_none_or(|at| at.elapsed() > AFTER_LOSS)) {
                if self.shifts.lock().contains_key(&shard) {
                    continue;
                } else if job
                    .pipeline
                    .agreed()
                    .is_some_and(|ours| job.root.agreed_catalog().is_ok_and(|it| *it != *ours))
                {
                    tracing::warn!("another worker has brought an edited pipeline; this one leaves all shards to such");
                    return Ok(());
                }
                let (job, stop, owned) = (Arc::clone(job), Arc::new(AtomicBool::new(false)), Arc::clone(&self.owned));
                let stopped = Arc::clone(&stop);
                let thread = std::thread::spawn(move || job.run_shard(shard, &stopped, &owned));
                self.shifts.lock().insert(shard, Shift { stop, thread });
            }
            owned_at.extend(owned.iter().map(|&shard| (shard, Instant::now())));
            for (shard, _) in owned_at.extract_if(.., |_, at| at.elapsed() > STATE_KEPT) {
                job.state_of(shard).map(std::fs::remove_dir_all);
            }
        }
        Ok(())
    }

    fn release(&self, shards: &[u32]) {
        let shifts = self.shifts.lock().extract_if(.., |shard, _| shards.contains(shard)).collect_vec();
        shifts.iter().for_each(|(_, shift)| shift.stop.store(true, Ordering::Relaxed));
        // What a shift could not commit, the next owner reads again.
        shifts.into_iter().for_each(|(shard, shift)| _ = shift.end(shard));
    }
}

impl Shift {
    fn end(self, shard: u32) -> anyhow::Result<()> {
        let ended = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match &ended {
            Ok(()) => tracing::info!("left shard {shard}"),
            Err(error) => tracing::warn!("left shard {shard}: {error:#}"),
        }
        ended
    }
}

/// Whether the shard is as sound as before, and only its hold on it is gone.
fn is_loss(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(EngineError::History(
            HistoryError::Fenced { .. } | HistoryError::InDoubt { .. } | HistoryError::Io { .. }
        ))
    )
}
