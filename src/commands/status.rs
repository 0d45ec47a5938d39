//! `afterimage status`: each table's counts and lag, as of the newest commit.

use afterimage_query::Format;
use tokio::runtime::Runtime;

use super::sql::print;
use crate::globals::Globals;
use crate::outcome::Outcome;

/// What fits a terminal. The other formats give every column.
const BRIEF: &str = "SELECT relation, kind, rows, read, unchanged, changed, rejected, backlog, complete_through, error
                     FROM system.status";

#[derive(clap::Args)]
pub struct Args {
    /// table, json (one object a line) or csv
    #[arg(long, env = "AFTERIMAGE_FORMAT", default_value = "table")]
    format: Format,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let query = if matches!(args.format, Format::Table) { BRIEF } else { "SELECT * FROM system.status" };
    Runtime::new()?.block_on(print(&globals.query_service()?, query, args.format))?;
    Ok(Outcome::Done)
}
