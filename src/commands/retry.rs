//! `afterimage retry`: applies set-aside records again, after a fix to the pipeline.

use std::path::PathBuf;

use afterimage_engine::{Budget, Engine, Mode, Options, Retried};

use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::pipeline_file;

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's SQL file
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: PathBuf,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let store = globals.store()?;
    let options = Options {
        state: globals.state_folder(&store)?,
        mode: Mode::Once,
        budget: Budget::within(globals.memory_bytes()),
    };
    let mut engine = Engine::open(pipeline_file::load(&args.pipeline, globals)?, &store, &options)?;
    let Retried { applied, overtaken, still_bad } = engine.retry()?;
    engine.finish_backlog()?;
    engine.close()?;
    eprintln!("{applied} applied, {overtaken} overtaken by later records, {still_bad} still bad");
    Ok(if still_bad == 0 { Outcome::Done } else { Outcome::SetAside })
}
