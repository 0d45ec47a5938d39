//! Folds the projections, filters and joins of tables into expressions over those tables' own columns.

use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, when};

use super::{Result, Stager, equated, inline, inline_all, refusal, unions};
use crate::expressions::without_lossless_cast;
use crate::{Input, SqlError};

/// A query whose join order is still open.
#[derive(Clone)]
pub(crate) struct Flat {
    /// Each input with, if it is left-joined, the parts of its condition.
    pub inputs: Vec<(Input, Option<Vec<Expr>>)>,
    /// The parts of every `WHERE` and of every inner join's condition.
    pub conditions: Vec<Expr>,
    pub outputs: Vec<Expr>,
}

impl Flat {
    pub(super) fn of(input: Input) -> Self {
        Self { outputs: input.columns(), inputs: vec![(input, None)], conditions: Vec::new() }
    }

    pub(super) fn plain_inputs(&self) -> Vec<Input> {
        self.inputs.iter().map(|(input, _)| input.clone()).collect()
    }

    pub(super) fn beside(mut self, other: Flat) -> Flat {
        self.inputs.extend(other.inputs);
        self.conditions.extend(other.conditions);
        self.outputs.extend(other.outputs);
        self
    }

    /// Makes this, which has one input, the side that an outer join onto `other` pads with NULLs. Also gives
    /// what is true of a row that is not padded.
    pub(super) fn optional(mut self, other: &Flat, mut condition: Vec<Expr>) -> Result<(Flat, Expr)> {
        let (own, others) = (self.plain_inputs(), other.plain_inputs());
        // A group's key may be NULL, but a value that was found equal is not.
        let joined_on = condition.iter().filter_map(|part| equated(part, &others, &own));
        let never_null =
            joined_on.map(|(_, value)| without_lossless_cast(value, &own)).find(|value| value.try_as_col().is_some());
        let matched = never_null.cloned().unwrap_or_else(|| own[0].column(own[0].schema.key[0])).is_not_null();
        condition.append(&mut self.conditions);
        self.inputs[0].1 = Some(condition);
        for output in self.outputs.iter_mut().filter(|output| output.try_as_col().is_none()) {
            *output = when(matched.clone(), output.clone()).end()?;
        }
        Ok((self, matched))
    }
}

impl Stager<'_> {
    pub(super) fn flatten(&mut self, plan: &LogicalPlan) -> Result<Flat> {
        match plan {
            LogicalPlan::TableScan(scan) => Ok(Flat::of(self.scan(scan.table_name.table())?)),
            LogicalPlan::SubqueryAlias(alias) => self.flatten(&alias.input),
            LogicalPlan::Projection(projection) => {
                let flat = self.flatten(&projection.input)?;
                let outputs = inline_all(&projection.expr, projection.input.schema(), &flat.outputs)?;
                let outputs = outputs.into_iter().map(|output| unions::as_key(output, &flat, &self.stages)).collect();
                Ok(Flat { outputs, ..flat })
            }
            LogicalPlan::Filter(filter) => {
                let mut flat = self.flatten(&filter.input)?;
                let predicate = inline(&filter.predicate, filter.input.schema(), &flat.outputs)?;
                flat.conditions.extend(split_conjunction_owned(predicate));
                Ok(flat)
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Union(union) => self.union(union),
            _ => Err(refusal(plan)),
        }
    }

    fn join(&mut self, join: &Join) -> Result<Flat> {
        let pads_left = matches!(join.join_type, JoinType::Right | JoinType::Full);
        let pads_right = matches!(join.join_type, JoinType::Left | JoinType::Full);
        let (mut left, right) = (self.side(&join.left, pads_left)?, self.side(&join.right, pads_right)?);
        let condition = condition(join, &left.outputs, &right.outputs)?;
        Ok(match join.join_type {
            JoinType::Inner => {
                left.conditions.extend(condition);
                left.beside(right)
            }
            JoinType::Left => {
                let (right, _) = right.optional(&left, condition)?;
                left.beside(right)
            }
            JoinType::Right => left.optional(&right, condition)?.0.beside(right),
            JoinType::Full => self.full_join(join.schema.as_ref(), left, right, condition)?,
            other => return Err(SqlError::new(format!("a {other} join cannot be kept up; use JOIN or LEFT JOIN"))),
        })
    }

    /// A side that may be padded has one input.
    fn side(&mut self, plan: &LogicalPlan, is_padded: bool) -> Result<Flat> {
        let flat = self.flatten(plan)?;
        if !is_padded || flat.inputs.len() == 1 {
            return Ok(flat);
        }
        let outputs = self.keep_read(plan.schema(), flat.outputs);
        let staged = self.add_join_stage(Flat { outputs, ..flat })?;
        Ok(self.spread_over(plan.schema(), staged))
    }

    /// The rows of a stage whose first columns are those of `schema` that the query reads.
    pub(super) fn spread_over(&self, schema: &DFSchema, staged: Input) -> Flat {
        Flat { outputs: self.spread_read(schema, &mut staged.columns().into_iter()), ..Flat::of(staged) }
    }
}

/// The parts of a join's condition, given what defines the columns of its sides.
pub(super) fn condition(join: &Join, left: &[Expr], right: &[Expr]) -> Result<Vec<Expr>> {
    let schema = join.left.schema().join(join.right.schema())?;
    let parts: Vec<_> = join.on.iter().map(|(a, b)| a.clone().eq(b.clone())).chain(join.filter.clone()).collect();
    Ok(inline_all(&parts, &schema, &[left, right].concat())?.into_iter().flat_map(split_conjunction_owned).collect())
}
