//! Where DataFusion's arithmetic would give a wrong number: it lets integers wrap around, and rounds a float that
//! meets a decimal to 15 places.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Union, Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;

use crate::expressions::rewrite_expressions;

/// A session must have it, since a plan that goes to another process names it.
pub(crate) static CHECKED: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(Checked(Signature::variadic_any(Volatility::Immutable)).into()));

/// Arithmetic fails where the result does not fit its integer type. It follows type coercion.
#[derive(Debug)]
pub(crate) struct IntegersDoNotWrap;

impl AnalyzerRule for IntegersDoNotWrap {
    fn name(&self) -> &str {
        "integers_do_not_wrap"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // Rewriting a wide table's plan takes longer than looking a key up.
        let has_arithmetic = |expr: &Expr| match expr.exists(|part| Ok(arithmetic(part).is_some()))? {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        };
        if plan.apply_with_subqueries(|node| node.apply_expressions(has_arithmetic))? != TreeNodeRecursion::Stop {
            return Ok(plan);
        }
        rewrite_expressions(plan, |expr, schema| expr.transform_down(|part| Ok(checked(part, schema))))
    }
}

fn arithmetic(expr: &Expr) -> Option<&BinaryExpr> {
    use Operator::{Divide, Minus, Modulo, Multiply, Plus};
    let Expr::BinaryExpr(binary) = expr else { return None };
    matches!(binary.op, Plus | Minus | Multiply | Divide | Modulo).then_some(binary)
}

/// A whole chain such as `a * b + c` becomes one call, since a call for each operator would overflow the stack.
fn checked(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_integer = |value: &Expr| value.get_type(schema).is_ok_and(|ty| ty.is_integer());
    let (mut first, mut steps) = (&expr, Vec::new());
    while let Some(step) = arithmetic(first).filter(|step| is_integer(&step.right)) {
        first = &step.left;
        steps.push(step);
    }
    if steps.is_empty() || !is_integer(first) {
        return Transformed::no(expr);
    }
    let signs: String = steps.iter().rev().map(|step| step.op.to_string()).collect();
    let others = steps.iter().rev().map(|step| step.right.as_ref().clone());
    Transformed::yes(CHECKED.call([lit(signs), first.clone()].into_iter().chain(others).collect()))
}

/// Takes the operators as text, and then their operands, which are of one type. It works from left to right.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Signature);

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        "__checked"
    }

    /// That of the chain, so that its column keeps its name.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let signs = arguments.first().and_then(|signs| signs.as_literal()?.try_as_str()?).unwrap_or_default();
        let operands = arguments.iter().skip(1).map(|operand| operand.schema_name().to_string());
        Ok(operands.interleave(signs.chars().map(String::from)).join(" "))
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.last().cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [ColumnarValue::Scalar(ScalarValue::Utf8(Some(signs))), first, others @ ..] = call.args.as_slice() else {
            return exec_err!("{} takes operators and their operands", self.name());
        };
        signs.chars().zip(others).try_fold(first.clone(), |left, (sign, right)| {
            let kernel = match sign {
                '+' => numeric::add,
                '-' => numeric::sub,
                '*' => numeric::mul,
                '/' => numeric::div,
                _ => numeric::rem,
            };
            datum::apply(&left, right, kernel)
        })
    }
}

/// Where a float meets a decimal, the decimal becomes a float. Otherwise `weight > 0.5` could give a wrong answer, or
/// fail on a large weight. It precedes type coercion.
#[derive(Debug)]
pub(crate) struct FloatsStayFloats;

impl AnalyzerRule for FloatsStayFloats {
    fn name(&self) -> &str {
        "floats_stay_floats"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = plan.transform_up_with_subqueries(cast_decimal_branches).data()?;
        rewrite_expressions(plan, |expr, schema| expr.transform_up(|expr| cast_decimal_operands(expr, schema)))
    }
}

fn cast_decimal_operands(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::InSubquery(InSubquery { expr: value, subquery, .. }) = &mut expr
        && let Some(field) = subquery.subquery.schema().fields().first()
        && let Some(float) = float_to_become(&[value.get_type(schema)?, field.data_type().clone()])
    {
        **value = std::mem::take(value.as_mut()).cast_to(&float, schema)?;
        subquery.subquery = with_floats(&subquery.subquery, &[Some(float)])?;
        return Ok(Transformed::yes(expr));
    }
    let meetings: Vec<Vec<&mut Expr>> = match &mut expr {
        Expr::BinaryExpr(binary) => vec![vec![&mut binary.left, &mut binary.right]],
        Expr::Between(between) => vec![vec![&mut between.expr, &mut between.low, &mut between.high]],
        Expr::InList(list) => vec![std::iter::once(list.expr.as_mut()).chain(&mut list.list).collect()],
        Expr::Case(case) => {
            let branches = case.when_then_expr.iter_mut().map(|(when, then)| (when.as_mut(), then.as_mut()));
            let (mut compared, mut results): (Vec<_>, Vec<_>) = branches.unzip();
            compared.extend(case.expr.as_deref_mut());
            results.extend(case.else_expr.as_deref_mut());
            vec![compared, results]
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "coalesce" | "nvl" | "nullif" | "greatest" | "least" | "make_array") =>
        {
            vec![call.args.iter_mut().collect()]
        }
        _ => Vec::new(),
    };
    let mut changed = false;
    for operands in meetings {
        let types: Vec<_> = operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
        let Some(float) = float_to_become(&types) else { continue };
        for (operand, _) in operands.into_iter().zip(&types).filter(|(_, ty)| ty.is_decimal()) {
            *operand = std::mem::take(operand).cast_to(&float, schema)?;
            changed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Of a union, and of the joins that `EXCEPT` and `INTERSECT` become.
fn cast_decimal_branches(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(mut join) = plan {
        for (left, right) in &mut join.on {
            let sides = [(left, join.left.schema()), (right, join.right.schema())];
            let types = sides.each_ref().map(|(side, schema)| side.get_type(schema).unwrap_or(DataType::Null));
            let Some(float) = float_to_become(&types) else { continue };
            for (side, schema) in sides {
                *side = std::mem::take(side).cast_to(&float, schema)?;
            }
        }
        return Ok(Transformed::yes(LogicalPlan::Join(join)));
    }
    let LogicalPlan::Union(union) = &plan else { return Ok(Transformed::no(plan)) };
    let types_at = |at| union.inputs.iter().map(|branch| branch.schema().field(at).data_type().clone()).collect_vec();
    let floats = (0..union.schema.fields().len()).map(|at| float_to_become(&types_at(at))).collect_vec();
    if floats.iter().all(Option::is_none) {
        return Ok(Transformed::no(plan));
    }
    let branches = union.inputs.iter().map(|branch| with_floats(branch, &floats)).try_collect()?;
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(branches)?)))
}

/// The plan with some of its columns cast.
fn with_floats(plan: &Arc<LogicalPlan>, floats: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let columns = plan.schema().columns().into_iter().zip(floats).map(|(column, float)| match float {
        Some(ty) => cast(Expr::Column(column.clone()), ty.clone()).alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    });
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::clone(plan))?)))
}

/// The widest float among types that meet, if a decimal is among them.
fn float_to_become(types: &[DataType]) -> Option<DataType> {
    types.iter().filter(|ty| ty.is_floating()).max().filter(|_| types.iter().any(DataType::is_decimal)).cloned()
}

/// The same for `VALUES`, whose types are settled before any plan is analysed. Only their spelling tells them here.
pub(crate) fn spell_floats_alike(values: &mut ast::Values) {
    let is_float = |value: &ast::Expr| match if let ast::Expr::UnaryOp { expr, .. } = value { expr } else { value } {
        ast::Expr::TypedString(ast::TypedString { data_type, .. }) | ast::Expr::Cast { data_type, .. } => {
            matches!(data_type, ast::DataType::Double(_) | ast::DataType::DoublePrecision)
        }
        _ => false,
    };
    let floats: HashSet<_> = values.rows.iter().flat_map(|row| row.iter().positions(is_float)).collect();
    for (at, value) in values.rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
        if floats.contains(&at) {
            let (expr, data_type) = (Box::new(value.clone()), ast::DataType::DoublePrecision);
            *value = ast::Expr::Cast { kind: ast::CastKind::Cast, expr, data_type, array: false, format: None };
        }
    }
}
