//! `afterimage export`: whole rows as plain Parquet.

use afterimage_model::{Micros, time};
use afterimage_query::{Exported, Rows};
use tokio::runtime::Runtime;

use crate::globals::Globals;
use crate::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    table: String,
    /// An empty folder, or an s3:// URL with nothing under it
    #[arg(long, value_name = "DIR|URL")]
    to: String,
    /// The table at this source time, such as 2026-03-01T09:00:00Z, in place of the present
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<Micros>,
    /// Every version, with _valid_from, _valid_to and _actor
    #[arg(long, conflicts_with = "as_of")]
    versions: bool,
    /// Columns whose values name Hive-style folders
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    partition_by: Vec<String>,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let rows = if args.versions { Rows::Versions } else { args.as_of.map_or(Rows::Present, Rows::AsOf) };
    let (service, target) = (globals.query_service()?, afterimage_history::open_backend(&args.to)?);
    let Exported { rows, files } =
        Runtime::new()?.block_on(service.export(&args.table, rows, &args.partition_by, target))?;
    eprintln!("exported to {}; rows: {rows}, files: {files}", args.to);
    Ok(Outcome::Done)
}

fn parse_time(text: &str) -> Result<Micros, &'static str> {
    time::parse(text).ok_or("write a time such as 2026-03-01T09:00:00Z")
}
