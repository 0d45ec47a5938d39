//! `afterimage run`: the service, or with `--once` a batch.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afterimage_engine::{Budget, Engine, Mode, Options, Step};
use afterimage_history::Store;
use afterimage_sql::Pipeline;

use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::report::{self, Bars};
use crate::serving::Serving;
use crate::{pipeline_file, signals};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's SQL file
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: PathBuf,
    /// Read each source to its present end, commit, and exit
    #[arg(long, env = "AFTERIMAGE_ONCE", value_parser = clap::builder::FalseyValueParser::new())]
    once: bool,
    #[command(flatten)]
    serving: Serving,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let stop = signals::stop_flag()?;
    let pipeline = pipeline_file::load(&args.pipeline)?;
    let _server = (!args.once).then(|| args.serving.beside_ingest(globals)).transpose()?;
    capture(pipeline, &globals.store()?, globals, if args.once { Mode::Once } else { Mode::Tail }, &stop)
}

/// Runs the engine until its sources end or `stop` is set, and prints the summary.
pub fn capture(
    pipeline: Pipeline,
    store: &Store,
    globals: &Globals,
    mode: Mode,
    stop: &AtomicBool,
) -> anyhow::Result<Outcome> {
    let started = Instant::now();
    let options = Options { state: globals.state_folder(store)?, mode, budget: Budget::within(globals.memory_bytes()) };
    let mut engine = Engine::open(pipeline, store, &options)?;
    if mode == Mode::Tail {
        tracing::info!("running on {}", store.location());
    }
    let (mut bars, mut drawn_at, mut step) = (Bars::default(), started, Step::Working);
    while step == Step::Working && !stop.load(Ordering::Relaxed) {
        step = engine.step()?;
        if drawn_at.elapsed() > REDRAW_INTERVAL && Bars::are_visible() {
            bars.show(&engine.progress())?;
            drawn_at = Instant::now();
        }
    }
    let tables = engine.close()?;
    drop(bars);
    report::print_summary(&tables, started.elapsed());

    let mut outcome = Outcome::Done;
    if mode == Mode::Once && tables.iter().any(|table| table.status.rejected > 0) {
        outcome = Outcome::SetAside;
    }
    if mode == Mode::Once && step == Step::Working {
        eprintln!("error: stopped before the end of the sources; what was read is committed, and a new run goes on");
        outcome = Outcome::Failed;
    }
    for table in &tables {
        if let Some(error) = &table.status.error {
            eprintln!("error: the source of {} has stopped: {error}", table.relation.name);
            outcome = Outcome::Failed;
        }
    }
    Ok(outcome)
}
