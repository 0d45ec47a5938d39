//! The types of a statement's parameters.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Statement, Value, ValueWithSpan};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

/// Writes their types on the parameters that are operands of arithmetic. DataFusion would take each to be of the other
/// operand's type, which an interval that is added to a time is not.
pub fn annotate(statement: &mut Statement, types: &[Option<DataType>]) {
    use ast::BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
    let typed = |operand: &ast::Expr| {
        let ast::Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = operand else { return None };
        let number: usize = name.strip_prefix('$')?.parse().ok()?;
        let call = format!("arrow_cast(${number}, '{}')", types.get(number.checked_sub(1)?)?.as_ref()?);
        Parser::new(&GenericDialect).try_with_sql(&call).ok()?.parse_expr().ok()
    };
    _ = ast::visit_expressions_mut(statement, |expr| {
        if let ast::Expr::BinaryOp { left, op: Plus | Minus | Multiply | Divide | Modulo, right } = expr {
            for operand in [left, right] {
                if let Some(typed) = typed(operand) {
                    **operand = typed;
                }
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

/// By name, as `$1`. DataFusion finds those in comparisons; this adds the list in `x = ANY($1)`.
pub fn types(plan: &LogicalPlan) -> Result<HashMap<String, Option<DataType>>> {
    let mut types = plan.get_parameter_types()?;
    plan.apply_with_subqueries(|plan| {
        let schema = merge_schema(&plan.inputs());
        plan.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::ScalarFunction(call) = expr
                    && let ("array_has", [Expr::Placeholder(list), item]) = (call.name(), call.args.as_slice())
                    && let (Some(unknown @ None), Ok(item)) = (types.get_mut(&list.id), item.get_type(&schema))
                {
                    *unknown = Some(DataType::new_list(item, true));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(types)
}

/// A value with which a statement can be planned, for a parameter that is or makes the time of an `AS OF`.
pub fn time_stand_in(declared: Option<&DataType>) -> ScalarValue {
    let amount = declared.filter(|ty| ty.is_numeric() || matches!(ty, DataType::Interval(_)));
    let now = || ScalarValue::TimestampMicrosecond(Some(afterimage_model::time::now()), Some("UTC".into()));
    amount.and_then(|ty| ScalarValue::new_zero(ty).ok()).unwrap_or_else(now)
}
