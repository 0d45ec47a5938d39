//! Drives an engine, and judges how its run went.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afterimage_engine::{Budget, Engine, Mode, Options, Progress, Step};
use afterimage_history::Store;
use afterimage_sql::Pipeline;

use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::report::{self, Bars};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub struct Captured {
    pub tables: Vec<Progress>,
    /// Its sources have ended. Otherwise it was stopped.
    pub has_ended: bool,
}

/// Runs the engine until its sources end or `stop` is set, and prints the summary. `opened` is called once it
/// is the store's writer, before it reads anything.
pub fn capture(
    pipeline: Pipeline,
    store: &Store,
    globals: &Globals,
    mode: Mode,
    stop: &AtomicBool,
    opened: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<Outcome> {
    let started = Instant::now();
    let options = Options { state: globals.state_folder(store)?, mode, budget: Budget::within(globals.memory_bytes()) };
    let engine = Engine::open(pipeline, store, &options)?;
    opened()?;
    if mode == Mode::Tail {
        tracing::info!("running on {}", store.location());
    }
    let (mut bars, mut drawn_at) = (Bars::default(), started);
    let captured = drive(engine, |engine, step| {
        if drawn_at.elapsed() > REDRAW_INTERVAL && Bars::are_visible() {
            bars.show(&engine.progress())?;
            drawn_at = Instant::now();
        }
        Ok(step != Step::Ended && !stop.load(Ordering::Relaxed))
    })?;
    drop(bars);
    Ok(captured.conclude(mode, started.elapsed()))
}

/// Steps the engine for as long as `goes_on` says, and closes it.
pub fn drive(
    mut engine: Engine,
    mut goes_on: impl FnMut(&mut Engine, Step) -> anyhow::Result<bool>,
) -> anyhow::Result<Captured> {
    let mut step = Step::Working;
    while goes_on(&mut engine, step)? {
        step = engine.step()?;
        if step == Step::Asked {
            (engine, step) = (engine.serve_requests()?, Step::Working);
        }
    }
    Ok(Captured { tables: engine.close()?, has_ended: step == Step::Ended })
}

impl Captured {
    /// Prints the summary.
    pub fn conclude(&self, mode: Mode, elapsed: Duration) -> Outcome {
        report::print_summary(&self.tables, elapsed);
        let mut outcome = Outcome::Done;
        if mode == Mode::Once && self.tables.iter().any(|table| table.status.rejected > 0) {
            outcome = Outcome::SetAside;
        }
        if mode == Mode::Once && !self.has_ended {
            eprintln!(
                "error: stopped before the end of the sources; what was read is committed, and a new run goes on"
            );
            outcome = Outcome::Failed;
        }
        for table in &self.tables {
            if let Some(error) = &table.status.error {
                eprintln!("error: the source of {} has stopped: {error}", table.relation.name);
                outcome = Outcome::Failed;
            }
        }
        outcome
    }
}
