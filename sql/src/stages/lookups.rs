//! A stream joined to a table, which is read as of each record's time.
//!
//! A table made by joins has no timeline of its own, so its definition is followed down to tables that do.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::{Expr, Join, lit, when};

use super::flatten::condition;
use super::streams::Stream;
use super::{Result, Stager, equated, join_order};
use crate::{Body, Flow, FlowStep, Input, JoinKind, JoinPlan, Root, SqlError};

/// A row that was looked up.
struct Found {
    columns: Vec<Expr>,
    /// True if there is one. Otherwise the columns may hold anything, but for plain ones under a plain condition.
    exists: Expr,
}

impl Stager<'_> {
    pub(super) fn look_up(&mut self, join: &Join) -> Result<Stream> {
        if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
            return Err(SqlError::new("only a stream's records make rows; join a table with JOIN or LEFT JOIN"));
        }
        let mut flow = self.flow(&join.left)?.flow;
        let table = join_order::order(self.flatten(&join.right)?)?;
        let parts = condition(join, &flow.outputs, &table.outputs)?;
        let pairs: Vec<_> = parts.iter().map(|part| equated(part, &flow.inputs, &table.inputs)).collect();
        let used = key_pairs(&table, 0, pairs.iter().map(|pair| pair.map(|(_, own)| own)))?;
        let key: Vec<_> = used.iter().filter_map(|&at| Some(pairs[at]?.0.clone())).collect();

        let wanted = self.keep_read(join.right.schema(), table.outputs.clone());
        let found = self.find_joined(&mut flow, &table, key.clone(), &wanted)?;
        let columns = self.spread_read(join.right.schema(), &mut found.columns.into_iter());
        let rest =
            condition(join, &flow.outputs, &columns)?.into_iter().enumerate().filter(|(at, _)| !used.contains(at));
        let found = Found { exists: rest.fold(found.exists, |all, (_, part)| all.and(part)), columns };
        let message_key = used.iter().zip(key).map(|(&at, value)| {
            let own = pairs[at].and_then(|(_, own)| table.key_source_of(own));
            let selected = table.outputs.iter().position(|output| table.source_of(output) == own);
            let plain = crate::expressions::without_widening(&value, &flow.inputs).clone();
            [plain].into_iter().chain(selected.map(|at| found.columns[at].clone())).collect()
        });
        let key = message_key.collect();
        if join.join_type == JoinType::Inner {
            flow.steps.push(FlowStep::Filter(found.exists));
            flow.outputs.extend(found.columns);
        } else {
            flow.outputs.extend(found.padded()?);
        }
        Ok(Stream { flow, key })
    }

    /// The values of `wanted` for the row of `plan` whose root has this key.
    fn find_joined(&mut self, flow: &mut Flow, plan: &JoinPlan, key: Vec<Expr>, wanted: &[Expr]) -> Result<Found> {
        let read: HashSet<_> = plan.conditions().chain(wanted).flat_map(Expr::column_refs).cloned().collect();
        let mut definitions = HashMap::new();
        let mut find = |input: &Input, key, definitions: &mut HashMap<Column, Expr>| {
            let (places, names): (Vec<_>, Vec<_>) = input
                .columns()
                .iter()
                .enumerate()
                .filter_map(|(at, column)| Some((at, read.get(column.try_as_col()?)?.clone())))
                .unzip();
            let found = self.find(flow, input, key, &places)?;
            definitions.extend(names.iter().cloned().zip(found.columns.iter().cloned()));
            Ok::<_, SqlError>((names, found))
        };
        let mut exists = find(&plan.inputs[0], key, &mut definitions)?.1.exists;
        for (step, at) in plan.steps.iter().zip(1..) {
            let used = key_pairs(plan, at, step.pairs.iter().map(|(_, own)| Some(own)))?;
            let key = used.iter().map(|&pair| define(&step.pairs[pair].0, &definitions)).collect::<Result<_>>()?;
            let (names, mut found) = find(&plan.inputs[at], key, &mut definitions)?;
            let unused = step.pairs.iter().enumerate().filter(|(pair, _)| !used.contains(pair));
            for part in unused.map(|(_, (a, b))| a.clone().eq(b.clone())).chain(step.residual.clone()) {
                found.exists = found.exists.and(define(&part, &definitions)?);
            }
            match step.kind {
                JoinKind::Inner => exists = exists.and(found.exists),
                JoinKind::Left => definitions.extend(names.into_iter().zip(found.padded()?)),
            }
        }
        if let Some(filter) = &plan.filter {
            exists = exists.and(define(filter, &definitions)?);
        }
        let columns = wanted.iter().map(|output| define(output, &definitions)).collect::<Result<Vec<_>>>()?;
        Ok(Found { columns, exists })
    }

    /// Those columns of a table's row.
    fn find(&mut self, flow: &mut Flow, table: &Input, key: Vec<Expr>, places: &[usize]) -> Result<Found> {
        if let Some(Body::Derived(derivation)) = self.body_of(&table.table) {
            let plan = derivation.join.clone();
            let wanted: Vec<_> = places.iter().map(|&at| plan.outputs[at].clone()).collect();
            return self.find_joined(flow, &plan, key, &wanted);
        }
        if !self.has_timeline(&table.table) {
            return Err(SqlError::new(format!(
                "{} aggregates or unites derived tables, so a stream cannot read it as of a record's time",
                table.table
            )));
        }
        let outputs = [lit(true)].into_iter().chain(places.iter().map(|&at| table.column(at))).collect();
        let table = Flow { outputs, ..Flow::over(Root::Relation, table.clone()) };
        let types = table.types()?;
        let mut columns = self.add_step(flow, FlowStep::Lookup { table, key }, types);
        Ok(Found { exists: columns.remove(0), columns })
    }

    /// Whether each of its changes comes with the time of the record that caused it.
    fn has_timeline(&self, name: &str) -> bool {
        match self.body_of(name) {
            Some(Body::Source(_)) => true,
            Some(Body::Operator(operator)) => operator.reads().all(|input| self.has_timeline(&input.table)),
            _ => false,
        }
    }

    fn body_of(&self, name: &str) -> Option<&Body> {
        self.earlier.iter().chain(&self.stages).find(|table| table.relation.name == name).map(|table| &table.body)
    }
}

impl Found {
    fn padded(self) -> Result<Vec<Expr>> {
        let pad = |column: Expr| match (&column, &self.exists) {
            (Expr::Column(own), Expr::Column(exists)) if own.relation == exists.relation => Ok(column),
            _ => Ok(when(self.exists.clone(), column).end()?),
        };
        self.columns.iter().cloned().map(pad).collect()
    }
}

/// For each key column of an input of `plan`, the place among `values` of one that is that column.
fn key_pairs<'a>(
    plan: &JoinPlan,
    input: usize,
    values: impl Iterator<Item = Option<&'a Expr>> + Clone,
) -> Result<Vec<usize>> {
    let Input { table, schema, .. } = &plan.inputs[input];
    let place = |&column: &usize| {
        let is_column =
            |value: Option<&Expr>| value.and_then(|value| plan.key_source_of(value)) == Some((input, column));
        values.clone().position(is_column).ok_or_else(|| {
            let name = &schema.columns[column].name;
            SqlError::new(format!(
                "a stream joins a table on its whole key; make {table}.{name} equal to a value of its type"
            ))
        })
    };
    schema.key.iter().map(place).collect()
}

fn define(expr: &Expr, definitions: &HashMap<Column, Expr>) -> Result<Expr> {
    let replace = |part: Expr| {
        let definition = part.try_as_col().and_then(|column| definitions.get(column)).cloned();
        Ok(definition.map_or(Transformed::no(part), Transformed::yes))
    };
    Ok(expr.clone().transform_up(replace)?.data)
}
