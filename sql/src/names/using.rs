//! Spells an outer join's `USING` out as `ON`. DataFusion would take the shared column from one side only, and so give
//! NULL for it where that side is padded.

use afterimage_model::find_name;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, Select, SelectItem, TableFactor, TableWithJoins,
};

use super::{Visible, constraint, last_name, respell};
use crate::SqlError;
use crate::ksql::fill;

/// A column that `USING` makes of those of several tables.
#[derive(Clone)]
pub(super) struct Merged {
    pub name: String,
    pub value: Expr,
    /// The places of those tables.
    tables: Vec<usize>,
}

/// `tables` are those in the `FROM` of `select`. Gives the columns that its expressions may name with no table.
pub(super) fn spell_out(select: &mut Select, tables: &[Visible]) -> Result<Vec<Merged>, SqlError> {
    let unclear = || SqlError::new("write this join with ON, and name each column with its table");
    let mut merged = Vec::<Merged>::new();
    let mut joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
    // It would compare the hidden columns too.
    if tables.iter().any(|table| table.hidden > 0)
        && joins.any(|join| matches!(constraint(&mut join.join_operator), Some(JoinConstraint::Natural)))
    {
        return Err(unclear());
    }
    if !select.from.iter_mut().any(pads_shared_columns) {
        return Ok(merged);
    }
    let [from] = select.from.as_mut_slice() else { return Err(unclear()) };
    let is_nested = |factor: &TableFactor| matches!(factor, TableFactor::NestedJoin { .. });
    if is_nested(&from.relation)
        || from.joins.iter().any(|join| is_nested(&join.relation))
        || tables.len() != from.joins.len() + 1
        || tables.iter().any(|table| table.name.is_empty())
    {
        return Err(unclear());
    }
    for (join, right) in from.joins.iter_mut().zip(1..) {
        let shared = match join.join_operator {
            JoinOperator::Right(_) | JoinOperator::RightOuter(_) => "$2",
            JoinOperator::FullOuter(_) => "coalesce($1, $2)",
            _ => "$1",
        };
        let Some(on) = constraint(&mut join.join_operator) else { continue };
        let mut condition = None;
        for name in match on {
            JoinConstraint::Using(names) => names.iter().map(last_name),
            JoinConstraint::Natural => return Err(unclear()),
            JoinConstraint::On(_) | JoinConstraint::None => continue,
        } {
            let holders = (0..right).filter(|&at| right == 1 || find_name(tables[at].column_names(), &name).is_some());
            let holders: Vec<_> = holders.collect();
            let at = match (find(&merged, &name), holders.as_slice()) {
                (Some(at), _) => at,
                (None, &[only]) => {
                    let (name, value) = column_of(&tables[only], &name);
                    merged.push(Merged { name, value, tables: holders });
                    merged.len() - 1
                }
                (None, _) => return Err(unclear()),
            };
            let sides = [merged[at].value.clone(), column_of(&tables[right], &name).1];
            merged[at].value = fill(shared, &sides)?;
            merged[at].tables.push(right);
            let equality = fill("$1 = $2", &sides)?;
            condition = Some(match condition {
                Some(earlier) => fill("$1 AND $2", &[earlier, equality])?,
                None => equality,
            });
        }
        *on = JoinConstraint::On(condition.ok_or_else(unclear)?);
    }
    let mut items = Vec::new();
    for item in std::mem::take(&mut select.projection) {
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(name)) if let Some(at) = find(&merged, &name.value) => {
                items.push(merged[at].item());
            }
            SelectItem::Wildcard(options) if options.to_string().is_empty() => {
                items.extend(merged.iter().map(Merged::item));
                items.extend(tables.iter().enumerate().map(|(at, table)| {
                    let shared = merged.iter().filter(|column| column.tables.contains(&at));
                    table.wildcard(options.clone(), shared.map(|column| column_of(table, &column.name).0))
                }));
            }
            SelectItem::Wildcard(_) => return Err(unclear()),
            other => items.push(other),
        }
    }
    select.projection = items;
    Ok(merged)
}

/// Those of [`spell_out`] for which `ORDER BY` finds no item of the same name.
pub(super) fn unselected(select: &Select, tables: &[Visible]) -> Vec<Merged> {
    let mut select = select.clone();
    let mut merged = spell_out(&mut select, tables).unwrap_or_default();
    for item in &select.projection {
        if let SelectItem::ExprWithAlias { alias, .. } = item {
            merged.retain(|column| !column.name.eq_ignore_ascii_case(&alias.value));
        }
    }
    merged
}

pub(super) fn find(merged: &[Merged], name: &str) -> Option<usize> {
    find_name(merged.iter().map(|column| column.name.as_str()), name)
}

/// Whether it has an outer join with `USING` or `NATURAL`, also within brackets.
fn pads_shared_columns(from: &mut TableWithJoins) -> bool {
    let within = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => pads_shared_columns(table_with_joins),
        _ => false,
    };
    within(&mut from.relation)
        || from.joins.iter_mut().any(|join| {
            let is_outer = !matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_));
            let on = constraint(&mut join.join_operator).filter(|_| is_outer);
            matches!(on, Some(JoinConstraint::Using(_) | JoinConstraint::Natural)) || within(&mut join.relation)
        })
}

/// Its name as the table spells it, and the column.
fn column_of(table: &Visible, name: &str) -> (String, Expr) {
    let mut column = Ident::new(name);
    respell(&mut column, table.column_names());
    (column.value.clone(), Expr::CompoundIdentifier(vec![Ident::new(&table.name), column]))
}

impl Merged {
    fn item(&self) -> SelectItem {
        SelectItem::ExprWithAlias { expr: self.value.clone(), alias: Ident::with_quote('"', &self.name) }
    }
}
