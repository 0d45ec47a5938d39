//! `UNION ALL` and full joins of tables, which are both several tables' rows under one key.

use afterimage_model::{Schema, Type};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, Union, lit};

use super::{Flat, Result, Stager, equated, numbered};
use crate::ksql::markers;
use crate::{Body, End, Flow, Input, JoinPlan, Operator, Root, Table};

impl Stager<'_> {
    /// A row's key is the number of its branch, and its key there.
    pub(super) fn union(&mut self, union: &Union) -> Result<Flat> {
        let mut branches = Vec::new();
        for plan in &union.inputs {
            let flat = self.flatten(plan)?;
            branches.push(self.table_flow(flat)?);
        }
        let width = union.schema.fields().len();
        let keys: Vec<_> = branches.iter().map(|branch| key_of(&branch.inputs[0])).collect();
        for (number, branch) in branches.iter_mut().enumerate() {
            branch.outputs.push(lit(number as i32));
            for (owner, key) in keys.iter().enumerate() {
                for (column, ty) in key {
                    branch.outputs.push(if owner == number { column.clone() } else { null(ty)? });
                }
            }
        }
        let mut flat = Flat::of(self.add_union_stage(branches, width)?);
        flat.outputs.truncate(width);
        Ok(flat)
    }

    /// The left join, and the right rows that it lacks.
    pub(super) fn full_join(
        &mut self,
        schema: &DFSchema,
        left: Flat,
        right: Flat,
        condition: Vec<Expr>,
    ) -> Result<Flat> {
        let (lefts, rights) = (left.plain_inputs(), right.plain_inputs());
        let scope = JoinPlan::scope([lefts.as_slice(), &rights].concat());
        let [left_key, right_key] =
            [&lefts[0], &rights[0]].map(|input| key_of(input).into_iter().map(|(column, _)| column));
        let pairs: Vec<_> = condition.iter().filter_map(|part| equated(part, &lefts, &rights)).collect();
        let pair_of = |(a, b): (Expr, Expr)| {
            let is = |value: &Expr, column: &Expr| scope.key_source_of(value) == scope.source_of(column);
            let (left, right) = pairs.iter().find(|(left, right)| is(left, &a) && is(right, &b))?;
            Some(coalesce(vec![Expr::clone(left), Expr::clone(right)]))
        };
        // Where the join is on both keys and nothing else, a row keeps its key as its sides come and go.
        let is_on_keys = left_key.len() == condition.len()
            && right_key.len() == condition.len()
            && [&lefts[0], &rights[0]].iter().all(|input| self.has_no_null_key(input));
        let shared: Option<Vec<_>> = left_key.clone().zip(right_key.clone()).map(pair_of).collect();
        let key = shared.filter(|_| is_on_keys);

        let (padded_right, _) = right.clone().optional(&left, condition.clone())?;
        let (padded_left, matched) = left.clone().optional(&right, condition)?;
        let mut unmatched = padded_left.beside(right);
        unmatched.conditions.push(!matched);
        let (mut branches, mut width) = (Vec::new(), 0);
        for (number, mut flat) in [left.beside(padded_right), unmatched].into_iter().enumerate() {
            flat.outputs = self.keep_read(schema, flat.outputs);
            width = flat.outputs.len();
            let apart = || [lit(number as i32)].into_iter().chain(left_key.clone()).chain(right_key.clone()).collect();
            flat.outputs.extend(key.clone().unwrap_or_else(apart));
            branches.push(self.table_flow(flat)?);
        }
        let staged = self.add_union_stage(branches, width)?;
        Ok(self.spread_over(schema, staged))
    }

    fn has_no_null_key(&self, input: &Input) -> bool {
        self.catalog.find(&input.table).is_some_and(|relation| relation.is_source())
    }

    /// The outputs after the first `width` are the key.
    fn add_union_stage(&mut self, branches: Vec<Flow>, width: usize) -> Result<Input> {
        let columns = numbered(branches[0].types()?);
        let schema = Schema { key: (width..columns.columns.len()).collect(), ..columns };
        let flow = Flow::over(Root::Merge(branches), self.input("union", schema.clone()));
        Ok(self.add_stage(schema, Body::Operator(Box::new(Operator { flow, end: End::Upsert }))))
    }
}

/// `COALESCE(a.id, b.id)` over a full join on those keys is the key of its stage, and so becomes the table's.
pub(super) fn as_key(output: Expr, flat: &Flat, stages: &[Table]) -> Expr {
    let found = || {
        let scope = JoinPlan::scope(flat.plain_inputs());
        let [a, b] = markers::arguments(&output, "coalesce")? else { return None };
        let ((input, a), (other, b)) = (scope.key_source_of(a)?, scope.key_source_of(b)?);
        let (input, body) =
            (&scope.inputs[input], |name: &str| stages.iter().find(|stage| stage.relation.name == name));
        let Root::Merge(branches) = &body(&input.table)?.body.operator()?.flow.root else { return None };
        let Body::Derived(joined) = &body(&branches[0].relation()?.table)?.body else { return None };
        let (join, same_input) = (&joined.join, scope.inputs[other].qualifier == input.qualifier);
        let selected = [a, b].map(|at| join.outputs.get(at).and_then(|output| join.source_of(output)));
        let key = input.schema.key.iter().find(|&&at| {
            let parts =
                join.outputs.get(at).and_then(|output| markers::arguments(output, "coalesce")).unwrap_or_default();
            parts.len() == 2
                && parts
                    .iter()
                    .all(|part| selected.contains(&Some(join.key_source_of(part).unwrap_or((usize::MAX, 0)))))
        })?;
        same_input.then(|| input.column(*key))
    };
    found().unwrap_or(output)
}

fn key_of(input: &Input) -> Vec<(Expr, Type)> {
    input.schema.key.iter().map(|&at| (input.column(at), input.schema.columns[at].ty.clone())).collect()
}

fn null(ty: &Type) -> Result<Expr> {
    Ok(lit(ScalarValue::try_from(ty.to_arrow())?))
}
