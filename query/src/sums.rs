//! DataFusion lets a sum of `BIGINT`s wrap around. Here they are added as decimals, and a total that does not fit fails.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast};
use datafusion::optimizer::AnalyzerRule;

const WIDE: DataType = DataType::Decimal128(20, 0);

/// It precedes type coercion, after which narrower integers would look the same.
#[derive(Debug)]
pub struct SumsDoNotWrap;

impl AnalyzerRule for SumsDoNotWrap {
    fn name(&self) -> &str {
        "sums_do_not_wrap"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(widen_sums).data()
    }
}

fn widen_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (input, output) = match &plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
            (Arc::clone(plan.inputs()[0].schema()), Arc::clone(plan.schema()))
        }
        _ => return Ok(Transformed::no(plan)),
    };
    let widen = |mut expr: Expr| {
        let arguments = match &mut expr {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.as_mut_slice(),
            Expr::WindowFunction(call) if call.fun.name() == "sum" => call.params.args.as_mut_slice(),
            _ => &mut [],
        };
        match arguments {
            [value] if matches!(value.get_type(&input)?, DataType::Int64 | DataType::UInt64) => {
                *value = cast(std::mem::take(value), WIDE);
                Ok(Transformed::yes(expr))
            }
            _ => Ok(Transformed::no(expr)),
        }
    };
    let widened = plan.map_expressions(|expr| expr.transform_down(widen))?;
    if !widened.transformed {
        return Ok(widened);
    }
    let plan = widened.data.recompute_schema()?;
    let columns = plan.schema().columns().into_iter().zip(output.iter()).map(|(column, (qualifier, field))| {
        let narrowed = Expr::Column(column).cast_to(field.data_type(), plan.schema())?;
        Ok(narrowed.alias_qualified(qualifier.cloned(), field.name()))
    });
    let projection = Projection::try_new(columns.collect::<Result<_>>()?, Arc::new(plan))?;
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}
