//! The part of `system.rejects` that comes from sinks, which is kept outside the commits.

use std::sync::Arc;

use afterimage_history::Refusal;
use arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::view::ViewTable;
use datafusion::common::Result;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;

use crate::QueryError;
use crate::form::timestamps;
use crate::view::View;

#[derive(Debug)]
struct Refusals {
    view: View,
    schema: SchemaRef,
}

/// The rows of `rejects`, and those that the sinks' targets have refused.
pub fn added_to(rejects: impl TableProvider + 'static, view: &View) -> Result<Arc<dyn TableProvider>> {
    if !view.snapshot.store().has_refusals().map_err(QueryError::from)? {
        return Ok(Arc::new(rejects));
    }
    let refusals = Arc::new(Refusals { view: view.clone(), schema: rejects.schema() });
    let refusals = StreamingTable::try_new(rejects.schema(), vec![refusals])?;
    let scan = |table: Arc<dyn TableProvider>| LogicalPlanBuilder::scan("rejects", provider_as_source(table), None);
    let both = scan(Arc::new(rejects))?.union(scan(Arc::new(refusals))?.build()?)?;
    Ok(Arc::new(ViewTable::new(both.build()?, None)))
}

impl PartitionStream for Refusals {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (store, schema) = (self.view.snapshot.store().clone(), Arc::clone(&self.schema));
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&schema), 1);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            for refusals in store.refusals().map_err(QueryError::from)? {
                if sender.blocking_send(to_batch(&refusals.map_err(QueryError::from)?, &schema)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}

fn to_batch(refusals: &[Refusal], schema: &SchemaRef) -> Result<RecordBatch> {
    let texts =
        |of: fn(&Refusal) -> &String| Arc::new(StringArray::from_iter_values(refusals.iter().map(of))) as ArrayRef;
    let columns = schema.fields().iter().map(|field| match field.name().as_str() {
        "relation" => texts(|refusal| &refusal.sink),
        "position" => texts(|refusal| &refusal.position),
        "reason" => texts(|refusal| &refusal.reason),
        "record" => texts(|refusal| &refusal.record),
        "rejected_at" => timestamps(refusals.iter().map(|refusal| Some(refusal.refused_at))),
        _ => new_null_array(field.data_type(), refusals.len()),
    });
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect())?)
}
