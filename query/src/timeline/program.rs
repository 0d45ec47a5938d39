//! An expression of a derived table, run on a timeline.

use std::sync::Arc;

use afterimage_sql::{columns_read, compile, or_null};
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, Result as Evaluated};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;

use super::{Timeline, Values};
use crate::error::Result;

pub struct Program {
    /// The columns that it reads.
    pub reads: Vec<usize>,
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

impl Program {
    pub fn compile(expr: &Expr, all: &DFSchema) -> Evaluated<Self> {
        let (reads, schema) = columns_read(expr, all)?;
        Ok(Self { reads, expr: or_null(&compile(expr, &schema)?)?, schema: Arc::clone(schema.inner()) })
    }

    pub fn run(&self, values: &dyn Values, rows: &[u32]) -> Result<ArrayRef> {
        self.evaluate(values.gather(&self.reads, rows)?, rows.len())
    }

    /// Runs on every span.
    pub fn run_on(&self, timeline: &Timeline) -> Result<ArrayRef> {
        self.evaluate(timeline.gather(&self.reads, &timeline.spans)?, timeline.spans.len())
    }

    /// Keeps the spans on which it is true.
    pub fn filter(&self, timeline: &mut Timeline) -> Result<()> {
        let passes = self.run_on(timeline)?;
        let passes = passes.as_boolean_opt().into_iter().flatten();
        timeline.retain(passes.map(|passes| passes == Some(true)));
        Ok(())
    }

    fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        Ok(self.expr.evaluate(&batch)?.into_array(rows)?)
    }
}
