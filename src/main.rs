//! The `afterimage` command: reads the arguments, and turns each outcome into an exit status.

mod allocator;
mod capture;
mod commands;
mod globals;
mod outcome;
mod pipeline_file;
mod report;
mod serving;
mod shards;
mod signals;
mod sinks;
mod sql_text;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::globals::Globals;
use crate::outcome::Outcome;

/// Tails database changes, joins them in SQL, and keeps every column's history for point-in-time queries.
#[derive(Parser)]
#[command(version, after_help = "Start with `afterimage demo`.")]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a generated shop, with no servers, and query its history
    Demo(commands::demo::Args),
    /// Check a pipeline, its sources and what it would change in the store; write nothing
    Check(commands::check::Args),
    /// Run a pipeline
    Run(commands::run::Args),
    /// Query the store; with no query, open a prompt
    Sql(commands::sql::Args),
    /// Answer queries over HTTP and the Postgres protocol, and show the web page
    Serve(commands::serve::Args),
    /// Share out the queries of `sql --cluster` and `serve --cluster` among executors
    Scheduler(commands::cluster::SchedulerArgs),
    /// Run parts of queries for a scheduler
    Executor(commands::cluster::ExecutorArgs),
    /// Show each table's counts and how far it has got
    Status(commands::status::Args),
    /// Apply set-aside records again, after a fix to the pipeline
    Retry(commands::retry::Args),
    /// Copy tables from their databases again, to heal a gap
    Resnapshot(commands::resnapshot::Args),
    /// Write a store again with another number of shards
    Reshard(commands::reshard::Args),
    /// Compare a sink's target with its table, and mend it
    Verify(commands::verify::Args),
    /// Write a table's rows as plain Parquet
    Export(commands::export::Args),
    /// Rewrite each table's history as one dense run
    Compact,
    /// Remove a key's values from the store for good, and drop its records from now on
    Erase(commands::operations::EraseArgs),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let Cli { globals, command } = Cli::parse();
    allocator::fit_within(globals.memory_bytes());
    let filter = EnvFilter::try_from_env("AFTERIMAGE_LOG").unwrap_or_else(|_| EnvFilter::new("error,afterimage=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_ansi(std::io::stderr().is_terminal()).with_writer(report::log_writer).init();
    outcome::exit_code(match command {
        Command::Check(args) => commands::check::run(&args, &globals),
        Command::Run(args) => commands::run::run(&args, &globals),
        Command::Sql(args) => commands::sql::run(&args, &globals),
        Command::Serve(args) => commands::serve::run(&args, &globals),
        Command::Scheduler(args) => commands::cluster::scheduler(&args),
        Command::Executor(args) => commands::cluster::executor(&args, &globals),
        Command::Demo(args) => commands::demo::run(&args, &globals),
        Command::Status(args) => commands::status::run(&args, &globals),
        Command::Retry(args) => commands::retry::run(&args, &globals),
        Command::Resnapshot(args) => commands::resnapshot::run(&args, &globals),
        Command::Reshard(args) => commands::reshard::run(&args, &globals),
        Command::Verify(args) => commands::verify::run(&args, &globals),
        Command::Export(args) => commands::export::run(&args, &globals),
        Command::Compact => commands::operations::compact(&globals),
        Command::Erase(args) => commands::operations::erase(&args, &globals),
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as when its reader has gone.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "afterimage", &mut script);
            std::io::stdout().write_all(&script).map(|()| Outcome::Done).map_err(anyhow::Error::from)
        }
    })
}
