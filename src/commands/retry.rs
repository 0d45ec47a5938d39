//! `afterimage retry`: applies set-aside records again, after a fix to the pipeline.

use std::path::PathBuf;

use afterimage_engine::{Budget, Engine, Mode, Options};
use afterimage_history::Request;
use afterimage_query::QueryError;

use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::pipeline_file;

#[derive(clap::Args)]
pub struct Args {
    /// The fixed pipeline's SQL file; a pipeline that is running uses its own
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: Option<PathBuf>,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let store = globals.store()?;
    store.snapshot()?.ok_or_else(|| QueryError::NoStore(store.location().to_owned()))?;
    let pipeline = args.pipeline.as_ref().map(|path| pipeline_file::load(path, globals)).transpose()?;
    let ticket = store.ask(Request::Retry)?;
    let mut reply = ticket.wait()?;
    if let Some(pipeline) = pipeline.filter(|_| reply.is_none()) {
        // With no writer running, this one takes the request as it starts.
        let (state, budget) = (globals.state_folder(&store)?, Budget::within(globals.memory_bytes()));
        let mut engine = Engine::open(pipeline, &store, &Options { state, mode: Mode::Once, budget })?;
        engine.finish_backlog()?;
        engine.close()?;
        reply = ticket.wait()?;
    }
    let reply = reply.unwrap_or_else(|| Ok("no pipeline is running; the next run will retry".to_owned()));
    eprintln!("{}", reply.map_err(anyhow::Error::msg)?);
    Ok(Outcome::Done)
}
