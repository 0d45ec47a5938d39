//! `afterimage retry`: applies set-aside records again, after a fix to the pipeline.

use std::path::PathBuf;

use afterimage_engine::{Budget, Engine, Mode, Options};
use afterimage_history::{Request, Ticket};
use itertools::Itertools;

use super::operations::print_replies;
use super::run::Role;
use crate::globals::{Globals, newest};
use crate::outcome::Outcome;
use crate::pipeline_file;
use crate::shards::{self, Sharded};

#[derive(clap::Args)]
pub struct Args {
    /// The fixed pipeline's SQL file; a pipeline that is running uses its own
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: Option<PathBuf>,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let store = globals.store()?;
    newest(&store)?;
    let pipeline = args.pipeline.as_ref().map(|path| pipeline_file::load(path, globals)).transpose()?;
    let tickets = store.ask_each(&Request::Retry)?;
    let mut replies: Vec<_> = tickets.iter().map(Ticket::wait).try_collect()?;
    if let Some((pipeline, path)) = pipeline.zip(args.pipeline.as_ref()).filter(|_| replies.iter().all(Option::is_none))
    {
        // With no writer running, this one takes the request as it starts.
        match shards::count(None, &store)? {
            Some(count) => {
                let sharded = Sharded::open(pipeline, path, (store, count), Some(Role::Pipeline), globals)?;
                sharded
                    .shards()
                    .try_for_each(|shard| sharded.open_engine(&shard, Mode::Once, 1)?.map_or(Ok(()), finish))?;
            }
            None => {
                let (state, budget) = (globals.state_folder(&store)?, Budget::within(globals.memory_bytes()));
                finish(Engine::open(pipeline, &store, &Options { state, mode: Mode::Once, budget })?)?;
            }
        }
        replies = tickets.iter().map(Ticket::wait).try_collect()?;
    }
    let unanswered = || Ok("no pipeline is running; the next run will retry".to_owned());
    print_replies(replies.into_iter().map(|reply| reply.unwrap_or_else(unanswered)).collect())
}

fn finish(mut engine: Engine) -> anyhow::Result<()> {
    engine.finish_backlog()?;
    engine.close()?;
    Ok(())
}
