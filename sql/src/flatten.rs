//! Folds a logical plan's projections, filters and joins into expressions over its tables' own columns.

use afterimage_model::Catalog;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, JoinType, TableReference};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, when};

use crate::{Input, SqlError};

/// A query whose join order is still open.
pub(crate) struct Flat {
    /// Each input with, if it is left-joined, the parts of its condition.
    pub inputs: Vec<(Input, Option<Vec<Expr>>)>,
    /// The parts of every `WHERE` and of every inner join's condition.
    pub conditions: Vec<Expr>,
    pub outputs: Vec<Expr>,
}

pub(crate) fn flatten(plan: &LogicalPlan, catalog: &Catalog) -> Result<Flat, SqlError> {
    Flattener { catalog, scans: 0 }.flatten(plan)
}

struct Flattener<'a> {
    catalog: &'a Catalog,
    scans: usize,
}

impl Flattener<'_> {
    fn flatten(&mut self, plan: &LogicalPlan) -> Result<Flat, SqlError> {
        let refuse =
            |what: &str| Err(SqlError::new(format!("{what} cannot be kept up incrementally; use it in queries")));
        match plan {
            LogicalPlan::TableScan(scan) => {
                let name = scan.table_name.table();
                let relation =
                    self.catalog.find(name).ok_or_else(|| SqlError::new(format!("there is no table {name}")))?;
                self.scans += 1;
                let qualifier = TableReference::bare(format!("{}_{}", relation.name, self.scans));
                let input = Input { table: relation.name.clone(), qualifier, schema: relation.schema.clone() };
                let outputs = (0..input.schema.columns.len()).map(|index| input.column(index)).collect();
                Ok(Flat { inputs: vec![(input, None)], conditions: Vec::new(), outputs })
            }
            LogicalPlan::SubqueryAlias(alias) => self.flatten(&alias.input),
            LogicalPlan::Projection(projection) => {
                let flat = self.flatten(&projection.input)?;
                let outputs = projection.expr.iter().map(|expr| inline(expr, projection.input.schema(), &flat.outputs));
                Ok(Flat { outputs: outputs.collect::<Result<_, _>>()?, ..flat })
            }
            LogicalPlan::Filter(filter) => {
                let mut flat = self.flatten(&filter.input)?;
                let predicate = inline(&filter.predicate, filter.input.schema(), &flat.outputs)?;
                flat.conditions.extend(split_conjunction_owned(predicate));
                Ok(flat)
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(_) => refuse("an aggregate"),
            LogicalPlan::Window(_) => refuse("a window function"),
            LogicalPlan::Sort(_) => refuse("ORDER BY"),
            LogicalPlan::Limit(_) => refuse("LIMIT"),
            LogicalPlan::Distinct(_) => refuse("DISTINCT"),
            LogicalPlan::Union(_) => refuse("UNION"),
            LogicalPlan::Unnest(_) => refuse("UNNEST"),
            _ => refuse("a SELECT that reads anything but tables"),
        }
    }

    fn join(&mut self, join: &Join) -> Result<Flat, SqlError> {
        let (mut left, mut right) = (self.flatten(&join.left)?, self.flatten(&join.right)?);
        let schema = join.left.schema().join(join.right.schema())?;
        let columns = [left.outputs.as_slice(), &right.outputs].concat();
        let mut condition = Vec::new();
        for part in join.on.iter().map(|(a, b)| a.clone().eq(b.clone())).chain(join.filter.clone()) {
            condition.extend(split_conjunction_owned(inline(&part, &schema, &columns)?));
        }
        match join.join_type {
            JoinType::Inner => left.conditions.extend(condition),
            JoinType::Left => make_optional(&mut right, condition)?,
            JoinType::Right => make_optional(&mut left, condition)?,
            other => return Err(SqlError::new(format!("a {other} join cannot be kept up; use JOIN or LEFT JOIN"))),
        }
        left.inputs.extend(right.inputs);
        left.conditions.extend(right.conditions);
        left.outputs.extend(right.outputs);
        Ok(left)
    }
}

/// Makes `side` the one that an outer join pads with NULLs.
fn make_optional(side: &mut Flat, mut condition: Vec<Expr>) -> Result<(), SqlError> {
    let [(input, own_condition)] = side.inputs.as_mut_slice() else {
        return Err(SqlError::new("the optional side of an outer join is itself a join; make that a table of its own"));
    };
    condition.append(&mut side.conditions);
    *own_condition = Some(condition);
    let matched = input.column(input.schema.key[0]).is_not_null();
    for output in side.outputs.iter_mut().filter(|output| output.try_as_col().is_none()) {
        *output = when(matched.clone(), output.clone()).end()?;
    }
    Ok(())
}

/// Puts the definitions of `schema`'s columns in place of their names.
fn inline(expr: &Expr, schema: &DFSchema, definitions: &[Expr]) -> Result<Expr, SqlError> {
    let inlined = expr.clone().transform_up(|expr| {
        Ok(match expr {
            Expr::Column(column) => Transformed::yes(definitions[schema.index_of_column(&column)?].clone()),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    });
    Ok(inlined.data()?)
}
