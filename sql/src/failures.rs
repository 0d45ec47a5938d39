//! The one rule for an expression that fails on a row, as in a division by zero: the part that fails is NULL.
//!
//! It holds in tables and streams, for the present and the past. Since only the smallest failing part is NULL, a
//! result does not depend on how a query is cut into stages.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::LambdaExpr;

use crate::compile;
use crate::expressions::{columns_read, rewrite_expressions};

/// Runs `work` on all items, halving them on an error until `failed` gets the single item that causes it.
pub fn isolate_failures<T, R, E>(
    items: &[T],
    work: &impl Fn(&[T]) -> Result<Vec<R>, E>,
    failed: &impl Fn(&T, E) -> Result<Vec<R>, E>,
) -> Result<Vec<R>, E> {
    match (work(items), items) {
        (Err(error), [item]) => failed(item, error),
        (Err(_), [_, ..]) => {
            let (first, second) = items.split_at(items.len() / 2);
            let mut results = isolate_failures(first, work, failed)?;
            results.extend(isolate_failures(second, work, failed)?);
            Ok(results)
        }
        (result, _) => result,
    }
}

/// Makes a compiled expression follow the rule.
pub fn or_null(expr: &Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
    let guard = |part: Arc<dyn PhysicalExpr>| {
        let has_no_failure_of_its_own = part.children().is_empty() || part.is::<LambdaExpr>();
        Ok(if has_no_failure_of_its_own {
            Transformed::no(part)
        } else {
            Transformed::yes(Arc::new(OrNull(part)) as _)
        })
    };
    Arc::clone(expr).transform_up(guard).data()
}

/// Makes a plan that DataFusion will run follow the rule.
pub fn with_null_for_failures(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, |expr, schema| {
        expr.transform_down(|part| {
            if never_fails(&part, schema) {
                return Ok(Transformed::no(part));
            }
            let read = Arc::new(columns_read(&part, schema)?.1);
            let columns = read.columns().into_iter().map(Expr::Column).collect();
            let (ty, compiled) = (part.get_type(schema)?, or_null(&compile(&part, &read)?)?);
            let signature =
                Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], Volatility::Immutable);
            let call = ScalarUDF::new_from_impl(Guarded { compiled, read: Arc::clone(read.inner()), ty, signature });
            Ok(Transformed::new(call.call(columns), true, TreeNodeRecursion::Jump))
        })
    })
}

/// Judges one node, without its operands. What it passes stays open to DataFusion's optimizer.
fn never_fails(expr: &Expr, schema: &DFSchema) -> bool {
    use Operator as O;
    match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) | Expr::AggregateFunction(_) => true,
        Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Between(_) | Expr::InList(_) => true,
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::And | O::Or)
        }
        Expr::Cast(cast) => cast.expr.get_type(schema).is_ok_and(|from| {
            let to = cast.field.data_type();
            from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width()
        }),
        _ => false,
    }
}

#[derive(Debug, Eq)]
struct OrNull(Arc<dyn PhysicalExpr>);

impl PhysicalExpr for OrNull {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.0.data_type(schema)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.0.evaluate(batch).or_else(|_| {
            let ty = self.data_type(batch.schema_ref())?;
            let evaluate = |rows: &[usize]| -> Result<_> {
                let slice = batch.slice(rows.first().copied().unwrap_or(0), rows.len());
                Ok(vec![self.0.evaluate(&slice)?.into_array(rows.len())?])
            };
            let rows: Vec<_> = (0..batch.num_rows()).collect();
            let parts = isolate_failures(&rows, &evaluate, &|_, _| Ok(vec![new_null_array(&ty, 1)]))?;
            Ok(ColumnarValue::Array(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
        })
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}

impl PartialEq for OrNull {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl std::hash::Hash for OrNull {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for OrNull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A compiled expression as a function of the columns that it reads.
#[derive(Debug, Eq)]
struct Guarded {
    compiled: Arc<dyn PhysicalExpr>,
    read: Arc<Schema>,
    ty: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Guarded {
    fn name(&self) -> &str {
        "or_null"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.ty.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(call.number_rows));
        self.compiled.evaluate(&RecordBatch::try_new_with_options(Arc::clone(&self.read), columns, &options)?)
    }
}

impl PartialEq for Guarded {
    fn eq(&self, other: &Self) -> bool {
        self.compiled.eq(&other.compiled)
    }
}

impl std::hash::Hash for Guarded {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.compiled.hash(state);
    }
}
