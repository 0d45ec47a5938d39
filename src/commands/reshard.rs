//! `afterimage reshard`: writes a store again with another number of shards.

use std::path::PathBuf;

use afterimage_history::Store;

use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::{pipeline_file, shards};

#[derive(clap::Args)]
pub struct Args {
    /// The SQL file of the pipeline that the store last ran
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: PathBuf,
    /// How many shards the new store has
    #[arg(long, env = "AFTERIMAGE_SHARDS", value_name = "N", value_parser = shards::count_parser())]
    shards: u32,
    /// An empty folder, or an s3:// URL with nothing under it
    #[arg(long, value_name = "DIR|URL")]
    to: String,
}

pub fn run(Args { pipeline, shards, to }: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let (pipeline, from) = (pipeline_file::load(pipeline, globals)?, globals.store()?);
    afterimage_engine::reshard(pipeline, &from, &Store::open(to)?, *shards, globals.memory_bytes() / 2)?;
    eprintln!("wrote the new store; run with --data {to} from now on, and remove {} when it serves", from.location());
    Ok(Outcome::Done)
}
