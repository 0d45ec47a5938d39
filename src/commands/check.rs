//! `afterimage check`: what a pipeline would do, and whether its sources can be read. It writes nothing.

use std::io::Write;
use std::path::PathBuf;

use afterimage_engine::spread;
use afterimage_ingest::Sample;
use afterimage_model::{Definition, Relation, with_causes};
use afterimage_sink::Plan;
use afterimage_sql::{Body, Feed, JoinKind, JoinPlan, SourceSpec};
use anyhow::Context;
use itertools::Itertools;

use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::{pipeline_file, shards};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline's SQL file
    #[arg(env = "AFTERIMAGE_PIPELINE")]
    pipeline: PathBuf,
    /// Show in which of N shards each table's rows would lie [default: as many as the store has]
    #[arg(long, env = "AFTERIMAGE_SHARDS", value_name = "N", value_parser = shards::count_parser())]
    shards: Option<u32>,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let store = globals.store()?;
    let count = shards::count(args.shards, &store)?.unwrap_or(1);
    let mut pipeline = spread(pipeline_file::load(&args.pipeline, globals)?, count)?;
    let stored = store.snapshot()?.map(|snapshot| snapshot.catalog().clone()).unwrap_or_default();
    let binding = pipeline.bind(&stored).with_context(|| args.pipeline.display().to_string())?;
    let out = &mut std::io::stdout().lock();

    writeln!(out, "Dataflow")?;
    for table in &pipeline.tables {
        let Relation { name, schema, definition, .. } = &table.relation;
        let from = match (&table.body, definition) {
            (Body::State, _) => continue,
            (_, Definition::Source { origin, .. }) => origin.clone(),
            (Body::Derived(derivation), _) => joins(&derivation.join),
            (body, _) => body.reads().iter().map(|input| &input.table).unique().join(", "),
        };
        let key = schema.message_key().into_iter().map(|at| &schema.columns[at].name).join(", ");
        let key = if schema.is_stream() { "a stream".to_owned() } else { format!("key {key}") };
        let key = if count > 1 { format!("{key}, {}", pipeline.home(name)) } else { key };
        writeln!(out, "  {name} ({} columns, {key}) <- {from}", schema.shown().len())?;
    }
    for sink in &pipeline.sinks {
        let from = if sink.feed == Feed::Changes { format!("changes('{}')", sink.from) } else { sink.from.clone() };
        writeln!(out, "  {} ({}) <- {from}", sink.name, sink.description)?;
    }

    writeln!(out, "\nChanges to {}", store.location())?;
    binding.changes.iter().try_for_each(|change| writeln!(out, "  {change}"))?;
    if binding.changes.is_empty() {
        writeln!(out, "  none")?;
    }

    writeln!(out, "\nSources")?;
    let mut outcome = Outcome::Done;
    for table in &pipeline.tables {
        let (Body::Source(spec), name) = (&table.body, &table.relation.name) else { continue };
        match afterimage_ingest::sample(&table.relation, spec) {
            Ok(sample) => findings(&table.relation, spec, &sample)
                .iter()
                .try_for_each(|line| writeln!(out, "  {name}: {line}"))?,
            Err(error) => {
                writeln!(out, "  {name}: error: {}", with_causes(&error))?;
                outcome = Outcome::Failed;
            }
        }
    }

    if !pipeline.sinks.is_empty() {
        writeln!(out, "\nSinks")?;
    }
    for plan in Plan::all(&pipeline) {
        let lines = afterimage_sink::check(&plan).unwrap_or_else(|error| {
            outcome = Outcome::Failed;
            vec![format!("error: {}", with_causes(&error))]
        });
        lines.iter().try_for_each(|line| writeln!(out, "  {}: {line}", plan.spec.name))?;
    }
    Ok(outcome)
}

fn joins(plan: &JoinPlan) -> String {
    let steps = plan.steps.iter().zip(&plan.inputs[1..]).map(|(step, input)| {
        let kind = if step.kind == JoinKind::Left { "LEFT JOIN" } else { "JOIN" };
        format!(" {kind} {} ({})", input.table, if step.to_one { "to one" } else { "to many" })
    });
    format!("{}{}", plan.inputs[0].table, steps.format(""))
}

fn findings(relation: &Relation, spec: &SourceSpec, sample: &Sample) -> Vec<String> {
    let mut lines = vec![format!("ok, {} records sampled", sample.records)];
    lines.extend(sample.warnings.iter().map(|warning| format!("warning: {warning}")));
    if let Some(first) = sample.rejects.first() {
        let count = sample.rejects.len();
        lines.push(format!("warning: {count} would be set aside, the first at {}: {}", first.position, first.reason));
    }
    let columns = relation.schema.shown().iter().enumerate();
    let never_found = columns.filter(|(at, _)| !sample.found.contains(*at)).map(|(_, column)| &column.name).join(", ");
    if !sample.found.is_empty() && !never_found.is_empty() {
        lines.push(format!("warning: never found, or always NULL: {never_found}"));
    }
    if spec.format.is_debezium() && sample.has_binlog_positions {
        let unsent = "a foreign key's cascade or for ADD COLUMN with a default, and by default no TRUNCATE";
        lines.push(format!("note: Debezium sends no rows for {unsent}"));
    }
    lines
}
