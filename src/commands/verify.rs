//! `afterimage verify`: compares a sink's target with its table, and mends it.

use std::io::Write;
use std::path::PathBuf;

use afterimage_model::find_name;
use afterimage_sink::{Plan, Verified};
use anyhow::Context;
use itertools::Itertools;

use crate::globals::Globals;
use crate::outcome::{Outcome, WrongCall};
use crate::pipeline_file;

#[derive(clap::Args)]
pub struct Args {
    /// The sink's name
    sink: String,
    /// Write the rows that are missing or different, and delete those that the table does not have
    #[arg(long, env = "AFTERIMAGE_REPAIR", value_parser = clap::builder::FalseyValueParser::new())]
    repair: bool,
    /// The file that declares the sink [default: the one that it last ran from]
    #[arg(long, env = "AFTERIMAGE_PIPELINE", value_name = "FILE")]
    pipeline: Option<PathBuf>,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let (store, name) = (globals.store()?, &args.sink);
    let unknown = |place: &str, known: String| WrongCall::new(format!("{place} has no sink {name}; it has [{known}]"));
    let first = store.parts()?.remove(0);
    let path = match (&args.pipeline, first.sink(name)?) {
        (Some(path), _) => path.clone(),
        (None, Some(state)) => state.pipeline.into(),
        (None, None) => Err(unknown(store.location(), first.sinks()?.iter().map(|state| &state.name).join(", ")))?,
    };
    let plans = Plan::all(&pipeline_file::load(&path, globals)?);
    let mut names = plans.iter().map(|plan| plan.spec.name.as_str());
    let at = find_name(names.clone(), name).ok_or_else(|| unknown(&path.to_string_lossy(), names.join(", ")))?;

    let verified = afterimage_sink::verify(&plans[at], &store, args.repair, globals.memory_bytes() as u64 / 2);
    let verified = verified.with_context(|| format!("could not verify the sink {name}"))?;
    let Verified { equal, missing, different, extra, examples, rejected } = &verified;
    let out = &mut std::io::stdout().lock();
    writeln!(out, "{name}: {equal} equal, {missing} missing, {different} different, {extra} extra")?;
    examples.iter().try_for_each(|example| writeln!(out, "  {example}"))?;
    match (verified.differences(), args.repair) {
        (0, _) => return Ok(Outcome::Done),
        (_, false) => eprintln!("error: the target differs from the table; --repair mends it"),
        (count, true) if *rejected == 0 => return Ok(writeln!(out, "repaired {count}").map(|()| Outcome::Done)?),
        (_, true) => eprintln!("error: the target refused {rejected} of the repairs; system.rejects says why"),
    }
    Ok(Outcome::Failed)
}
