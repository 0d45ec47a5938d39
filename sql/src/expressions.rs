//! What the planner can prove about an expression.

use afterimage_model::Type;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use std::sync::Arc;

use crate::join_plan::schema_of;
use crate::{Input, base_session, or_null};

/// Makes an expression ready to run on batches of `schema`.
pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let session = base_session();
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(schema.clone()))
        .with_config_options(Arc::clone(session.config_options()))
        .build();
    // Some functions, such as coalesce, run only in their simplified form.
    session.create_physical_expr(ExprSimplifier::new(context).simplify(expr.clone())?, schema)
}

/// The places in `all` of the columns that it reads, and a schema of those alone.
pub fn columns_read(expr: &Expr, all: &DFSchema) -> Result<(Vec<usize>, DFSchema)> {
    let mut places =
        expr.column_refs().into_iter().map(|column| all.index_of_column(column)).collect::<Result<Vec<_>>>()?;
    places.sort_unstable();
    places.dedup();
    let fields = places.iter().map(|&at| all.qualified_field(at));
    let fields =
        fields.map(|(qualifier, field)| (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true))));
    let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
    Ok((places, schema))
}

/// Rewrites each expression of a plan, given the columns that it may read. Every column keeps its name.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let in_node = |plan: LogicalPlan| {
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        let rewritten = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })?;
        rewritten.map_data(LogicalPlan::recompute_schema)
    };
    plan.transform_up_with_subqueries(in_node).data()
}

/// The inputs whose columns it reads.
pub(crate) fn inputs_read(expr: &Expr, inputs: &[Input]) -> Vec<usize> {
    let columns = expr.column_refs();
    (0..inputs.len()).filter(|&at| columns.iter().any(|column| inputs[at].index_of(column).is_some())).collect()
}

/// The column under a cast that changes neither its value nor its key bytes; otherwise `expr` itself.
pub(crate) fn without_widening<'a>(expr: &'a Expr, inputs: &[Input]) -> &'a Expr {
    match cast_of_column(expr, inputs) {
        Some((column, from, DataType::Decimal128(_, 0))) if from.is_integer() => column,
        Some((column, from, to)) if from.is_integer() && to.is_integer() => column,
        Some((column, Type::String, to)) if to.is_string() => column,
        _ => expr,
    }
}

/// The column under a cast that keeps distinct values distinct; otherwise `expr` itself.
pub(crate) fn without_lossless_cast<'a>(expr: &'a Expr, inputs: &[Input]) -> &'a Expr {
    match cast_of_column(expr, inputs) {
        Some((column, from, to)) if from.is_integer() && (to.is_decimal() || to.is_string()) => column,
        Some((column, Type::Decimal { scale, .. }, DataType::Decimal128(_, to))) if scale.cast_signed() <= *to => {
            column
        }
        Some((column, Type::Date, DataType::Timestamp(..))) => column,
        _ => without_widening(expr, inputs),
    }
}

fn cast_of_column<'a, 'b>(expr: &'a Expr, inputs: &'b [Input]) -> Option<(&'a Expr, &'b Type, &'a DataType)> {
    let Expr::Cast(cast) = expr else { return None };
    let column = cast.expr.try_as_col()?;
    let from = inputs.iter().find_map(|input| Some(&input.schema.columns[input.index_of(column)?].ty))?;
    Some((&cast.expr, from, cast.field.data_type()))
}

/// Whether it is NULL for a row that an outer join has padded.
pub(crate) fn is_null_when_padded(expr: &Expr, input: &Input) -> bool {
    let evaluate = || -> Result<bool> {
        let schema = schema_of(std::slice::from_ref(input))?;
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let padded = RecordBatch::try_new(Arc::clone(schema.inner()), nulls)?;
        Ok(or_null(&compile(expr, &schema)?)?.evaluate(&padded)?.into_array(1)?.logical_null_count() == 1)
    };
    evaluate().unwrap_or(false)
}
