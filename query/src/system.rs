//! Small tables that describe the store.

use std::sync::Arc;

use afterimage_model::time::{self, SECOND};
use afterimage_model::{Micros, Relation, Status};
use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::ObjectName;
use itertools::Itertools;

use crate::error::Result;
use crate::form::timestamps;
use crate::planner::public_name;
use crate::view::View;

pub fn status(view: &View) -> Result<Arc<dyn TableProvider>> {
    let relations = view.relations();
    let known = &view.snapshot.checkpoint().status;
    let status = relations.iter().map(|relation| known.get(&relation.id).cloned().unwrap_or_default()).collect_vec();
    let tables: Vec<_> = relations.iter().map(|relation| view.table(relation)).try_collect()?;
    let horizons: Vec<_> = relations.iter().map(|relation| view.horizon(relation)).try_collect()?;
    let count = |of: fn(&Status) -> u64| counts(status.iter().map(of).map(Some));
    let lag = |through: Micros| (time::now() - through) as f64 / SECOND as f64;
    let of_relations = batch([
        ("relation", texts(relations.iter().map(|relation| &relation.name))),
        ("kind", texts(relations.iter().copied().map(kind))),
        ("rows", count(|status| status.rows)),
        ("read", count(|status| status.read)),
        ("unchanged", count(|status| status.unchanged)),
        ("changed", count(|status| status.changed)),
        ("rejected", count(|status| status.rejected)),
        ("backlog", counts(status.iter().map(|status| status.backlog))),
        ("complete_through", timestamps(status.iter().map(|status| status.complete_through))),
        (
            "lag_seconds",
            Arc::new(Float64Array::from_iter(status.iter().map(|status| status.complete_through.map(lag)))),
        ),
        ("error", Arc::new(StringArray::from_iter(status.iter().map(|status| status.error.as_ref())))),
        ("horizon", timestamps(horizons)),
        ("versions", counts(tables.iter().map(|table| Some(table.version_count())))),
        ("runs", counts(tables.iter().map(|table| Some(table.run_count() as u64)))),
        ("stored_bytes", counts(tables.iter().map(|table| Some(table.stored_bytes())))),
    ])?;
    let of_sinks = sink_status(view, &of_relations.schema())?;
    Ok(Arc::new(MemTable::try_new(of_relations.schema(), vec![vec![of_relations, of_sinks]])?))
}

/// A sink's `changed` is what its target has acknowledged, and its lag is the age of the oldest unsent commit.
fn sink_status(view: &View, schema: &SchemaRef) -> Result<RecordBatch> {
    let sinks = view.snapshot.sinks()?;
    let states = || sinks.iter().map(|sink| &sink.state);
    let columns = schema.fields().iter().map(|field| match field.name().as_str() {
        "relation" => texts(states().map(|state| &state.name)),
        "kind" => texts(states().map(|_| "sink")),
        "read" => counts(states().map(|state| Some(state.sent + state.rejected))),
        "changed" => counts(states().map(|state| Some(state.sent))),
        "rejected" => counts(states().map(|state| Some(state.rejected))),
        "complete_through" => timestamps(sinks.iter().map(|sink| sink.complete_through)),
        "lag_seconds" => Arc::new(Float64Array::from_iter_values(sinks.iter().map(|sink| sink.lag().as_secs_f64()))),
        "error" => Arc::new(StringArray::from_iter(states().map(|state| state.error.as_ref()))),
        _ => new_null_array(field.data_type(), sinks.len()),
    });
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect())?)
}

pub fn show_tables(view: &View) -> Result<LogicalPlan> {
    let relations = view.relations();
    let key = |relation: &&Relation| {
        relation.schema.message_key().into_iter().map(|at| &relation.schema.columns[at].name).join(", ")
    };
    scan(table([
        ("name", texts(relations.iter().map(|relation| &relation.name))),
        ("kind", texts(relations.iter().copied().map(kind))),
        ("key", texts(relations.iter().map(key))),
    ])?)
}

/// `None` for a table of another schema than `public`.
pub fn describe(view: &View, name: &ObjectName) -> Result<Option<LogicalPlan>> {
    let Some(name) = public_name(name) else { return Ok(None) };
    let schema = &view.find(name)?.schema;
    let in_key = (0..schema.shown().len()).map(|index| Some(schema.message_key().contains(&index)));
    let described = table([
        ("name", texts(schema.shown().iter().map(|column| &column.name))),
        ("type", texts(schema.shown().iter().map(|column| column.ty.to_string()))),
        ("key", Arc::new(BooleanArray::from_iter(in_key))),
    ]);
    scan(described?).map(Some)
}

fn kind(relation: &Relation) -> &'static str {
    match (relation.is_source(), relation.schema.is_stream()) {
        (true, false) => "source",
        (false, false) => "derived",
        (true, true) => "source stream",
        (false, true) => "derived stream",
    }
}

fn texts(values: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

fn counts(values: impl Iterator<Item = Option<u64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values.map(|count| count.map(u64::cast_signed))))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<Arc<dyn TableProvider>> {
    let batch = batch(columns)?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

fn scan(table: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::scan("listing", provider_as_source(table), None)?.build()?)
}
