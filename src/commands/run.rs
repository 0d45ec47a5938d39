//! `afterimage run`: the service, or with `--once` a batch.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afterimage_engine::{Budget, Engine, Mode, Options, Step};
use afterimage_history::Store;
use afterimage_sink::{Plan, Sinks};
use afterimage_sql::Pipeline;

use crate::globals::Globals;
use crate::outcome::{Outcome, WrongCall};
use crate::report::{self, Bars};
use crate::serving::Serving;
use crate::{pipeline_file, signals, sinks};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's SQL file
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: PathBuf,
    /// Read each source to its present end, commit, and exit
    #[arg(long, env = "AFTERIMAGE_ONCE", value_parser = clap::builder::FalseyValueParser::new())]
    once: bool,
    /// Run only one half, so that each can be a service of its own on one store [default: both]
    #[arg(long, env = "AFTERIMAGE_ROLE")]
    role: Option<Role>,
    #[command(flatten)]
    serving: Serving,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    /// Read the sources and commit
    Pipeline,
    /// Send what is committed to the sinks' targets
    Sinks,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let stop = signals::stop_flag()?;
    let pipeline = pipeline_file::load(&args.pipeline, globals)?;
    let _server = (!args.once).then(|| args.serving.beside_ingest(globals)).transpose()?;
    let (store, mode) = (globals.store()?, if args.once { Mode::Once } else { Mode::Tail });
    let plans = Plan::all(&pipeline);
    let open_sinks = || {
        let mut sinks = Sinks::open(&plans, &args.pipeline, &store)?;
        if mode == Mode::Tail && !plans.is_empty() {
            // A changed row is put together from blocks all over its table, so those are worth keeping decoded.
            store.set_cache_bytes(globals.memory_bytes() as u64 / if args.role.is_some() { 3 } else { 8 });
            sinks.start();
        }
        anyhow::Ok(sinks)
    };
    if args.role == Some(Role::Sinks) {
        if plans.is_empty() {
            return Err(WrongCall::new("the pipeline declares no sink; add CREATE SINK, or leave out --role").into());
        }
        let sinks = open_sinks()?;
        if mode == Mode::Tail {
            tracing::info!("sending from {}", store.location());
            sinks::follow(&sinks, &stop);
        }
        return Ok(sinks::finish(sinks, mode, &stop, Outcome::Done));
    }
    // A run that cannot become the writer must not take the sinks from the one that is.
    let mut sinks = None;
    let captured = capture(pipeline, &store, globals, mode, &stop, || {
        sinks = args.role.is_none().then(open_sinks).transpose()?;
        Ok(())
    })?;
    Ok(sinks.map_or(captured, |sinks| sinks::finish(sinks, mode, &stop, captured)))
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
    let mut engine = Engine::open(pipeline, store, &options)?;
    opened()?;
    if mode == Mode::Tail {
        tracing::info!("running on {}", store.location());
    }
    let (mut bars, mut drawn_at, mut step) = (Bars::default(), started, Step::Working);
    while step == Step::Working && !stop.load(Ordering::Relaxed) {
        step = engine.step()?;
        if step == Step::Asked {
            (engine, step) = (engine.serve_requests()?, Step::Working);
        }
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
