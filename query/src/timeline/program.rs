//! An expression of a derived table, run on a timeline.

use std::sync::Arc;

use afterimage_sql::compile;
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result as Evaluated};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::{Timeline, Values};
use crate::error::Result;

pub struct Program {
    /// The columns that it reads.
    pub reads: Vec<usize>,
    /// Whether some row might make it fail, as in a division by zero.
    pub may_fail: bool,
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

impl Program {
    pub fn compile(expr: &Expr, all: &DFSchema) -> Evaluated<Self> {
        let mut reads: Vec<_> =
            expr.column_refs().into_iter().map(|column| all.index_of_column(column)).try_collect()?;
        reads.sort_unstable();
        let fields = reads.iter().map(|&at| all.qualified_field(at));
        let fields = fields.map(|(qualifier, field)| (qualifier.cloned(), Arc::clone(field)));
        let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        let may_fail = expr.exists(|part| Ok(!never_fails(part, all)))?;
        Ok(Self { reads, may_fail, expr: compile(expr, &schema)?, schema: Arc::clone(schema.inner()) })
    }

    pub fn run(&self, values: &dyn Values, rows: &[u32]) -> Result<ArrayRef> {
        Ok(self.evaluate(&self.batch(values.gather(&self.reads, rows)?, rows.len())?)?)
    }

    /// Runs on every span, and drops those on which it fails: the pipeline has set such rows aside.
    pub fn run_or_drop(&self, timeline: &mut Timeline) -> Result<ArrayRef> {
        let batch =
            |timeline: &Timeline| self.batch(timeline.gather(&self.reads, &timeline.spans)?, timeline.spans.len());
        let whole = batch(timeline)?;
        if let Ok(values) = self.evaluate(&whole) {
            return Ok(values);
        }
        let mut sound = Vec::new();
        self.sift(&whole, &mut sound);
        timeline.retain(sound);
        Ok(self.evaluate(&batch(timeline)?)?)
    }

    /// Keeps the spans on which it is true.
    pub fn filter(&self, timeline: &mut Timeline) -> Result<()> {
        let passes = self.run_or_drop(timeline)?;
        let passes = passes.as_boolean_opt().into_iter().flatten();
        timeline.retain(passes.map(|passes| passes == Some(true)));
        Ok(())
    }

    fn sift(&self, batch: &RecordBatch, sound: &mut Vec<bool>) {
        let (rows, works) = (batch.num_rows(), self.evaluate(batch).is_ok());
        if works || rows <= 1 {
            return sound.extend(std::iter::repeat_n(works, rows));
        }
        self.sift(&batch.slice(0, rows / 2), sound);
        self.sift(&batch.slice(rows / 2, rows - rows / 2), sound);
    }

    fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Evaluated<ArrayRef> {
        self.expr.evaluate(batch)?.into_array(batch.num_rows())
    }
}

/// Judges one node, without its operands.
fn never_fails(expr: &Expr, schema: &DFSchema) -> bool {
    use Operator as O;
    match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::Case(_) | Expr::Between(_) | Expr::InList(_) | Expr::TryCast(_) => true,
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::And | O::Or | O::StringConcat)
        }
        Expr::ScalarFunction(call) => matches!(call.name(), "get_field" | "coalesce" | "concat" | "lower" | "upper"),
        Expr::Cast(cast) => cast.expr.get_type(schema).is_ok_and(|from| {
            let to = cast.field.data_type();
            from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width()
        }),
        _ => false,
    }
}
