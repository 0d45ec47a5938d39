//! `afterimage resnapshot`: copies tables from their databases again, which heals a gap.

use std::path::PathBuf;

use afterimage_engine::Mode;
use afterimage_history::{Request, Snapshot};
use afterimage_model::RelationId;
use afterimage_sql::{Body, Pipeline};

use crate::capture::capture;
use crate::commands::run::Role;
use crate::globals::{Globals, newest};
use crate::outcome::{Outcome, WrongCall};
use crate::shards::{self, Sharded};
use crate::{pipeline_file, signals};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's SQL file
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: PathBuf,
    /// Source tables [default: those whose source has stopped]
    tables: Vec<String>,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let (pipeline, store) = (pipeline_file::load(&args.pipeline, globals)?, globals.store()?);
    let relations = chosen(&args.tables, &pipeline, &*newest(&store)?)?;

    // The first shard reads whatever has a database to be copied from.
    let ticket = store.parts()?[0].ask(Request::Resnapshot { relations })?;
    if let Some(reply) = ticket.wait()? {
        eprintln!("{}", reply.map_err(anyhow::Error::msg)?);
        return Ok(Outcome::Done);
    }
    // With no writer running, this one takes the request as it starts.
    let stop = signals::stop_flag()?;
    let outcome = match shards::count(None, &store)? {
        Some(count) => {
            Sharded::open(pipeline, &args.pipeline, (store, count), Some(Role::Pipeline), globals)?.run_once(&stop)?
        }
        None => capture(pipeline, &store, globals, Mode::Once, &stop, || Ok(()))?,
    };
    ticket.wait()?.transpose().map_err(anyhow::Error::msg)?;
    // A gap is recorded among the rejects, and is what this was called for.
    Ok(if matches!(outcome, Outcome::SetAside) { Outcome::Done } else { outcome })
}

fn chosen(names: &[String], pipeline: &Pipeline, snapshot: &Snapshot) -> Result<Vec<RelationId>, WrongCall> {
    let has_stopped = |id| snapshot.checkpoint().status.get(id).is_some_and(|status| status.error.is_some());
    let stopped = snapshot.catalog().relations.iter().filter(|relation| has_stopped(&relation.id));
    let names: Vec<_> =
        if names.is_empty() { stopped.map(|relation| &relation.name).collect() } else { names.iter().collect() };
    if names.is_empty() {
        return Err(WrongCall::new("no source has stopped; name the tables to copy again"));
    }
    let find = |name: &String| {
        let relation = snapshot.catalog().find(name)?;
        let table = pipeline.tables.iter().find(|table| table.relation.name.eq_ignore_ascii_case(&relation.name))?;
        if let Body::Source(spec) = &table.body { Some((relation.id, spec)) } else { None }
    };
    let check = |name: &String| {
        let (id, spec) = find(name).ok_or_else(|| WrongCall::new(format!("there is no source table {name}")))?;
        afterimage_ingest::ask_for_snapshot(spec, None).map_err(|error| WrongCall::new(format!("{name}: {error}")))?;
        Ok(id)
    };
    names.into_iter().map(check).collect()
}
