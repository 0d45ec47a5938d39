//! Chooses the order of a query's joins, and infers the key of its result.

use afterimage_model::Column;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::expressions::{inputs_read, is_null_when_padded, without_lossless_cast};
use crate::stages::Flat;
use crate::{Input, JoinKind, JoinPlan, Link, SqlError, Step};

/// The best root is the one from which the fewest joins multiply rows: the side that holds the foreign keys.
pub(crate) fn order(flat: Flat) -> Result<JoinPlan, SqlError> {
    let roots = (0..flat.inputs.len()).filter(|&root| flat.inputs[root].1.is_none());
    let plans = roots.filter_map(|root| order_from(root, &flat));
    plans.min_by_key(|plan| plan.steps.iter().filter(|step| !step.to_one).count()).ok_or_else(|| {
        SqlError::new(
            "each join needs an equality between the joined table and one other table, such as ON p.seller_id = s.id; \
             for a join on a value worked out from several tables, make that value a column of a table of its own",
        )
    })
}

fn order_from(root: usize, flat: &Flat) -> Option<JoinPlan> {
    let mut waiting: Vec<_> = flat.inputs.iter().collect();
    let (root, _) = waiting.remove(root);
    let mut plan =
        JoinPlan { inputs: vec![root.clone()], steps: Vec::new(), filter: None, outputs: flat.outputs.clone() };
    let mut conditions = flat.conditions.clone();
    while !waiting.is_empty() {
        let candidates = waiting.iter().enumerate().filter_map(|(at, (input, own_condition))| {
            let (step, unused) = match own_condition {
                Some(condition) => step(&plan, input, JoinKind::Left, condition)?,
                None => step(&plan, input, JoinKind::Inner, &conditions)?,
            };
            Some((at, step, unused))
        });
        let (at, mut step, unused) = candidates.min_by_key(|(_, step, _)| !step.to_one)?;
        match step.kind {
            JoinKind::Inner => conditions = unused,
            JoinKind::Left => step.residual = conjunction(unused),
        }
        plan.inputs.push(waiting.remove(at).0.clone());
        plan.steps.push(step);
    }
    plan.filter = conjunction(conditions);
    Some(plan)
}

/// The step that joins `input` next, if one can, and the conditions that did not become its pairs.
fn step(plan: &JoinPlan, input: &Input, kind: JoinKind, conditions: &[Expr]) -> Option<(Step, Vec<Expr>)> {
    let own = std::slice::from_ref(input);
    let is_earlier = |expr: &Expr| expr.column_refs().iter().all(|column| plan.locate(column).is_some());
    let is_own = |expr: &Expr| {
        expr.any_column_refs() && expr.column_refs().iter().all(|column| input.index_of(column).is_some())
    };
    let (mut pairs, mut unused) = (Vec::new(), Vec::new());
    for condition in conditions {
        let sides = match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => vec![(left, right), (right, left)],
            _ => Vec::new(),
        };
        match sides.into_iter().find(|(earlier, own)| is_earlier(earlier) && is_own(own)) {
            Some((earlier, own)) => pairs.push((Expr::clone(earlier), Expr::clone(own))),
            None => unused.push(condition.clone()),
        }
    }
    let mut unused_columns = unused.iter().flat_map(Expr::column_refs);
    if kind == JoinKind::Left
        && unused_columns.any(|column| plan.locate(column).or(input.index_of(column).map(|at| (0, at))).is_none())
    {
        return None;
    }
    let to_one = input
        .schema
        .key
        .iter()
        .all(|&column| pairs.iter().any(|(_, expr)| *without_lossless_cast(expr, own) == input.column(column)));
    let link = link(plan, &pairs)?;
    Some((Step { kind, pairs, residual: None, to_one, link }, unused))
}

/// The earlier input that supplies most of the join's values by itself.
fn link(plan: &JoinPlan, pairs: &[(Expr, Expr)]) -> Option<Link> {
    let links = plan.inputs.iter().enumerate().map(|(at, input)| {
        let may_be_padded = at > 0 && plan.steps[at - 1].kind == JoinKind::Left;
        // A value that padding makes up belongs to no row, so no index would lead back from it.
        let leads_back = |expr: &Expr| {
            inputs_read(expr, &plan.inputs) == [at] && (!may_be_padded || is_null_when_padded(expr, input))
        };
        Link { input: at, pairs: (0..pairs.len()).filter(|&pair| leads_back(&pairs[pair].0)).collect() }
    });
    links.filter(|link| !link.pairs.is_empty()).min_by_key(|link| std::cmp::Reverse(link.pairs.len()))
}

/// The output columns that identify a row: the root's key, then what each row-multiplying join adds to it.
/// One that is not selected is added to the outputs, if `may_add` says so.
pub(crate) fn infer_key(
    plan: &mut JoinPlan,
    mut may_add: impl FnMut(&Input, &Column) -> bool,
) -> Result<Vec<usize>, SqlError> {
    let mut needed: Vec<_> = plan.inputs[0].schema.key.iter().map(|&column| (0, column)).collect();
    for (step, at) in plan.steps.iter().zip(1..).filter(|(step, _)| !step.to_one) {
        let is_given = |column: usize| step.pairs.iter().any(|(_, own)| plan.key_source_of(own) == Some((at, column)));
        needed
            .extend(plan.inputs[at].schema.key.iter().filter(|&&column| !is_given(column)).map(|&column| (at, column)));
    }
    let mut key = Vec::new();
    for (input, column) in needed {
        let selected = |wanted| plan.outputs.iter().position(|output| plan.source_of(output) == Some(wanted));
        let found = equal_columns(plan, (input, column)).into_iter().find_map(selected);
        let input = &plan.inputs[input];
        if found.is_none() && !may_add(input, &input.schema.columns[column]) {
            let (table, name) = (&input.table, &input.schema.columns[column].name);
            return Err(SqlError::new(format!("add {table}.{name} to the SELECT: it is part of the table's key")));
        }
        key.push(found.unwrap_or(plan.outputs.len()));
        plan.outputs.extend(found.is_none().then(|| input.column(column)));
    }
    Ok(key)
}

/// `column`, then those that inner joins make equal to it in every row.
fn equal_columns(plan: &JoinPlan, column: (usize, usize)) -> Vec<(usize, usize)> {
    let inner_pairs = plan.steps.iter().filter(|step| step.kind == JoinKind::Inner).flat_map(|step| &step.pairs);
    let equalities: Vec<_> =
        inner_pairs.filter_map(|(a, b)| plan.key_source_of(a).zip(plan.key_source_of(b))).collect();
    let mut equal = vec![column];
    while let Some(&(a, b)) = equalities.iter().find(|(a, b)| equal.contains(a) != equal.contains(b)) {
        equal.push(if equal.contains(&a) { b } else { a });
    }
    equal
}
