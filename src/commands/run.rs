//! `afterimage run`: the service, or with `--once` a batch.

use std::path::PathBuf;

use afterimage_engine::Mode;
use afterimage_sink::{Plan, Sinks};

use crate::capture::capture;
use crate::globals::Globals;
use crate::outcome::{Outcome, WrongCall};
use crate::serving::Serving;
use crate::shards::{self, Sharded};
use crate::{pipeline_file, signals, sinks};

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
    /// Cut a new store into N shards, and share them with the other workers that run on it
    #[arg(long, env = "AFTERIMAGE_SHARDS", value_name = "N", value_parser = shards::count_parser())]
    shards: Option<u32>,
    #[command(flatten)]
    serving: Serving,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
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
    if args.role == Some(Role::Sinks) && plans.is_empty() {
        return Err(WrongCall::new("the pipeline declares no sink; add CREATE SINK, or leave out --role").into());
    }
    // A changed row is put together from blocks all over its table, so those are worth keeping decoded.
    if mode == Mode::Tail && !plans.is_empty() && args.role != Some(Role::Pipeline) {
        store.set_cache_bytes(globals.memory_bytes() as u64 / if args.role == Some(Role::Sinks) { 3 } else { 8 });
    }
    if let Some(count) = shards::count(args.shards, &store)? {
        let sharded = Sharded::open(pipeline, &args.pipeline, (store, count), args.role, globals)?;
        return if args.once { sharded.run_once(&stop) } else { sharded.run_in_group(&stop) };
    }
    let open_sinks = || {
        let mut sinks = Sinks::open(&plans, &args.pipeline, &store)?;
        if mode == Mode::Tail {
            sinks.start()
        } else {
            sinks.start_logs()
        }
        anyhow::Ok(sinks)
    };
    if args.role == Some(Role::Sinks) {
        let sinks = open_sinks()?;
        if mode == Mode::Tail {
            tracing::info!("sending from {}", store.location());
            sinks::follow(&sinks, &stop);
        }
        return Ok(sinks::finish(vec![sinks], mode, &stop, Outcome::Done));
    }
    // A run that cannot become the writer must not take the sinks from the one that is.
    let mut sinks = None;
    let captured = capture(pipeline, &store, globals, mode, &stop, || {
        sinks = args.role.is_none().then(open_sinks).transpose()?;
        Ok(())
    })?;
    Ok(sinks::finish(Vec::from_iter(sinks), mode, &stop, captured))
}
