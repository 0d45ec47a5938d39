//! `--once` on a store with shards: this process takes them all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use afterimage_engine::{Engine, Mode, Progress, Step, is_unsettled};
use afterimage_model::Status;
use afterimage_sink::Sinks;
use itertools::Itertools;

use super::Sharded;
use crate::capture::{Captured, drive};
use crate::outcome::Outcome;
use crate::sinks;

impl Sharded {
    pub fn run_once(&self, stop: &AtomicBool) -> anyhow::Result<Outcome> {
        let (started, mut engines) = (Instant::now(), self.open_engines()?);
        let mut sinks: Vec<_> = self.shards().filter_map(|shard| self.open_sinks(&shard).transpose()).try_collect()?;
        sinks.iter_mut().for_each(Sinks::start_logs);
        let mut rounds = Vec::new();
        while !engines.is_empty() {
            rounds.extend(drive_all(std::mem::take(&mut engines), stop)?);
            let has_failed = rounds.iter().flat_map(|round| &round.tables).any(|table| table.status.error.is_some());
            if !has_failed && !stop.load(Ordering::Relaxed) && is_unsettled(&self.pipeline, &self.root)? {
                engines = self.open_engines()?;
            }
        }
        let captured =
            if rounds.is_empty() { Outcome::Done } else { sum(rounds).conclude(Mode::Once, started.elapsed()) };
        Ok(sinks::finish(sinks, Mode::Once, stop, captured))
    }

    /// All are open before any reads, so that each knows which of the others have yet to end.
    fn open_engines(&self) -> anyhow::Result<Vec<Engine>> {
        self.shards()
            .filter_map(|shard| self.open_engine(&shard, Mode::Once, self.count as usize).transpose())
            .collect()
    }
}

fn drive_all(engines: Vec<Engine>, stop: &AtomicBool) -> anyhow::Result<Vec<Captured>> {
    // The others would wait for ever for one that has failed.
    let has_failed = AtomicBool::new(false);
    let goes_on = |step| step != Step::Ended && !stop.load(Ordering::Relaxed) && !has_failed.load(Ordering::Relaxed);
    let run =
        |engine| drive(engine, |_, step| Ok(goes_on(step))).inspect_err(|_| has_failed.store(true, Ordering::Relaxed));
    std::thread::scope(|scope| {
        let threads = engines.into_iter().map(|engine| scope.spawn(|| run(engine))).collect_vec();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn sum(all: Vec<Captured>) -> Captured {
    let tables = all.iter().flat_map(|captured| &captured.tables);
    let total = |Progress { relation, .. }: &Progress| {
        let statuses = tables.clone().filter(|table| table.relation.id == relation.id).map(|table| &table.status);
        Some(Progress { relation: relation.clone(), status: Status::of_shards(statuses)? })
    };
    let tables = tables.clone().unique_by(|table| table.relation.id).filter_map(total).collect();
    Captured { tables, has_ended: all.iter().all(|captured| captured.has_ended) }
}
