//! Names a derived relation's columns as ksqlDB does, and spells its pseudo-columns for DataFusion.

use std::ops::ControlFlow;

use afterimage_model::stream::{ROWKEY, WINDOW_BOUNDS};
use afterimage_model::{Catalog, Relation};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, WildcardAdditionalOptions, visit_expressions_mut,
};

use super::macros::fill;
use super::{Clauses, markers};
use crate::SqlError;
use crate::names::{accessed_field, last_name};

/// Starts the name of an item that carries a `PARTITION BY` expression through planning.
pub(crate) const PARTITION_ITEM: &str = "__partition_";

/// A relation in `FROM`, after the name that it has there.
type Source<'a> = (String, &'a Relation);

pub(crate) fn name_columns(query: &mut Query, clauses: &Clauses, catalog: &Catalog) -> Result<(), SqlError> {
    let SetExpr::Select(select) = query.body.as_mut() else {
        return match clauses.window.is_some() || clauses.partition_by.is_some() {
            true => Err(SqlError::new("WINDOW and PARTITION BY belong to one SELECT; make the union a stream first")),
            false => Ok(()),
        };
    };
    if let GroupByExpr::Expressions(group, _) = &mut select.group_by
        && let [Expr::Tuple(parts)] = group.as_mut_slice()
    {
        *group = std::mem::take(parts);
    }
    // `*` takes in a new key.
    if select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_))) {
        let is_selected = |part: &Expr| {
            matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_))
                || select.projection.iter().any(|item| {
                    matches!(item, SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } if expr == part)
                })
        };
        let new: Vec<_> = clauses.partition_by.iter().flatten().filter(|part| !is_selected(part)).cloned().collect();
        select.projection.splice(0..0, new.into_iter().map(SelectItem::UnnamedExpr));
    }
    let sources = sources(select, catalog);
    // A join of tables in plain SQL keeps SQL's names.
    let is_ksql = clauses.emit.is_some() || sources.iter().any(|(_, relation)| relation.schema.is_stream());
    if is_ksql && sources.len() > 1 {
        name_joined(select, &sources);
    }
    name_expressions(select, &sources);
    for (expr, number) in clauses.partition_by.iter().flatten().zip(0..) {
        select.projection.push(aliased(expr.clone(), format!("{PARTITION_ITEM}{number}")));
    }
    if let Some(key) = row_key(select, &sources)? {
        substitute(select, ROWKEY, &key, sources.len() == 1);
    }
    if clauses.window.is_some() {
        let bounds = markers::WINDOW_BOUNDS.map(|marker| fill(&format!("{marker}()"), &[]));
        for (name, bound) in WINDOW_BOUNDS.into_iter().zip(bounds) {
            let bound = bound?;
            substitute(select, name, &bound, true);
            match &mut select.group_by {
                GroupByExpr::Expressions(group, _) if !group.is_empty() => group.push(bound),
                _ => return Err(SqlError::new("a WINDOW needs GROUP BY")),
            }
        }
    }
    Ok(())
}

fn sources<'a>(select: &Select, catalog: &'a Catalog) -> Vec<Source<'a>> {
    let factors = select
        .from
        .iter()
        .flat_map(|from| std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation)));
    let sources = factors.map(|factor| {
        let TableFactor::Table { name, alias, .. } = factor else { return None };
        let relation = catalog.find(&last_name(name))?;
        Some((alias.as_ref().map_or(&relation.name, |alias| &alias.name.value).clone(), relation))
    });
    sources.collect::<Option<_>>().unwrap_or_default()
}

/// In a join, `*` and any column that two sources have take their source's name as a prefix.
fn name_joined(select: &mut Select, sources: &[Source<'_>]) {
    let prefixed = |source: &str, column: &str| {
        let expr = Expr::CompoundIdentifier(vec![Ident::new(source), Ident::new(column)]);
        aliased(expr, format!("{source}_{column}").to_uppercase())
    };
    let all_of = |(name, relation): &Source<'_>| {
        relation.schema.shown().iter().map(|column| prefixed(name, &column.name)).collect::<Vec<_>>()
    };
    let is_plain = |options: &WildcardAdditionalOptions| options.to_string().is_empty();
    let is_shared = |column: &str| {
        let holders = sources.iter().filter_map(|(_, relation)| Some((relation, relation.schema.find(column)?)));
        holders.map(|(relation, at)| if at < relation.schema.shown().len() { 1 } else { 2 }).sum::<usize>() > 1
    };
    let items = std::mem::take(&mut select.projection).into_iter().flat_map(|item| match &item {
        SelectItem::Wildcard(options) if is_plain(options) => sources.iter().flat_map(all_of).collect(),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
            if is_plain(options) =>
        {
            let source = sources.iter().find(|(source, _)| source.eq_ignore_ascii_case(&last_name(name)));
            source.map_or_else(|| vec![item.clone()], all_of)
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) if parts.len() == 2 && is_shared(&parts[1].value) => {
            vec![prefixed(&parts[0].value, &parts[1].value)]
        }
        _ => vec![item],
    });
    select.projection = items.collect();
}

/// A struct's field keeps its name, and any other expression is `KSQL_COL_n`. Neither takes a name that is in use.
fn name_expressions(select: &mut Select, sources: &[Source<'_>]) {
    let columns = sources.iter().flat_map(|(_, relation)| &relation.schema.columns);
    let mut taken: Vec<_> = columns.map(|column| column.name.to_uppercase()).collect();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        while let Expr::Nested(inner) = expr {
            *expr = inner.as_ref().clone();
        }
        if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
            continue;
        }
        let field = accessed_field(expr);
        let mut names = (0..).map(|number| match &field {
            Some(field) if number == 0 => field.clone(),
            Some(field) => format!("{field}_{number}"),
            None => format!("KSQL_COL_{number}"),
        });
        let name = names.find(|name| !taken.contains(&name.to_uppercase())).unwrap_or_default();
        taken.push(name.to_uppercase());
        *item = aliased(expr.clone(), name);
    }
}

/// What `ROWKEY` stands for where no column has that name: a source's one key column, or the value joined on.
fn row_key(select: &Select, sources: &[Source<'_>]) -> Result<Option<Expr>, SqlError> {
    if let [(_, relation)] = sources {
        let (schema, key) = (&relation.schema, relation.schema.message_key());
        let stands_in = schema.find(ROWKEY).is_none() && key.len() == 1;
        return Ok(stands_in.then(|| Expr::Identifier(Ident::new(&schema.columns[key[0]].name))));
    }
    let Some(join) = select.from.first().and_then(|from| from.joins.last()) else { return Ok(None) };
    let (JoinOperator::Join(on)
    | JoinOperator::Inner(on)
    | JoinOperator::Left(on)
    | JoinOperator::LeftOuter(on)
    | JoinOperator::Right(on)
    | JoinOperator::RightOuter(on)
    | JoinOperator::FullOuter(on)) = &join.join_operator
    else {
        return Ok(None);
    };
    let JoinConstraint::On(on) = on else { return Ok(None) };
    let mut condition = on;
    while let Expr::Nested(inner) | Expr::BinaryOp { op: BinaryOperator::And, right: inner, .. } = condition {
        condition = inner;
    }
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            fill("coalesce($1, $2)", &[left.as_ref().clone(), right.as_ref().clone()]).map(Some)
        }
        _ => Ok(None),
    }
}

/// Puts `value` in place of the column `name`. An item that is only that column keeps the name.
fn substitute(select: &mut Select, name: &str, value: &Expr, also_qualified: bool) {
    let is_column = |expr: &Expr| match expr {
        Expr::Identifier(column) => column.value.eq_ignore_ascii_case(name),
        Expr::CompoundIdentifier(parts) => {
            also_qualified && parts.len() == 2 && parts[1].value.eq_ignore_ascii_case(name)
        }
        _ => false,
    };
    for item in &mut select.projection {
        if matches!(item, SelectItem::UnnamedExpr(expr) if is_column(expr)) {
            *item = aliased(value.clone(), name.to_owned());
        }
    }
    _ = visit_expressions_mut(select, |expr| {
        if is_column(expr) {
            expr.clone_from(value);
        }
        ControlFlow::<()>::Continue(())
    });
}

fn aliased(expr: Expr, name: String) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) }
}
