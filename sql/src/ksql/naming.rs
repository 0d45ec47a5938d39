//! Names a derived relation's columns as ksqlDB does, and spells its pseudo-columns for DataFusion.

use std::collections::HashSet;
use std::ops::ControlFlow;

use afterimage_model::stream::{ROWKEY, WINDOW_BOUNDS};
use afterimage_model::{Catalog, Column, Relation, Type};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Subscript, TableFactor, Value, WildcardAdditionalOptions,
    visit_expressions_mut, visit_relations,
};

use super::macros::fill;
use super::{Clauses, markers};
use crate::SqlError;
use crate::dialect::ALL_FIELDS;
use crate::names::{accessed_field, constraint, last_name, text_of};

/// Starts the name of an item that carries a `PARTITION BY` expression through planning.
pub(crate) const PARTITION_ITEM: &str = "__partition_";

/// A relation in `FROM`, after the name that it has there.
type Source<'a> = (String, &'a Relation);

/// Whether the query can only have been written for ksqlDB, and so gets its names and its functions.
pub(crate) fn is_ksql(query: &Query, clauses: &Clauses, catalog: &Catalog) -> bool {
    let stop_at_stream = |name: &ObjectName| match catalog.find(&last_name(name)) {
        Some(relation) if relation.schema.is_stream() => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    clauses.emit.is_some() || visit_relations(query, stop_at_stream).is_break()
}

pub(crate) fn name_columns(query: &mut Query, clauses: &Clauses, catalog: &Catalog) -> Result<(), SqlError> {
    let is_ksql = is_ksql(query, clauses, catalog);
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
    // In ksqlDB a number is a constant, and not a place in the select list.
    if let GroupByExpr::Expressions(group, _) = &mut select.group_by
        && let [constant @ Expr::Value(_)] = group.as_mut_slice()
        && let Some(place) = select.projection.iter().position(|item| expression(item) == Some(constant))
    {
        *constant = Expr::value(Value::Number((place + 1).to_string(), false));
    }
    // `*` takes in a new key.
    if select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_))) {
        let is_selected = |part: &Expr| {
            matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_))
                || select.projection.iter().any(|item| expression(item) == Some(part))
        };
        let new: Vec<_> = clauses.partition_by.iter().flatten().filter(|part| !is_selected(part)).cloned().collect();
        select.projection.splice(0..0, new.into_iter().map(SelectItem::UnnamedExpr));
    }
    let sources = sources(select, catalog);
    select.projection =
        std::mem::take(&mut select.projection).into_iter().flat_map(|item| spread_fields(item, &sources)).collect();
    let joined_on = joined_value(select)?;
    // A join of tables in plain SQL keeps SQL's names, if those will do.
    if sources.len() > 1 && (is_ksql || has_clashing_names(select, &sources)) {
        name_joined(select, &sources, joined_on.as_ref());
    }
    name_expressions(select, &sources);
    for (expr, number) in clauses.partition_by.iter().flatten().zip(0..) {
        select.projection.push(aliased(expr.clone(), format!("{PARTITION_ITEM}{number}")));
    }
    if let Some(key) = row_key(&sources, joined_on) {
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

fn expression(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// `s->*` stands for each field of `s`.
fn spread_fields(item: SelectItem, sources: &[Source<'_>]) -> Vec<SelectItem> {
    let spread = || {
        let SelectItem::UnnamedExpr(Expr::CompoundFieldAccess { root, access_chain }) = &item else { return None };
        let steps = access_chain.iter().map(|step| match step {
            AccessExpr::Dot(name) => Some(name.to_string()),
            AccessExpr::Subscript(Subscript::Index { index }) => text_of(index).map(str::to_owned),
            AccessExpr::Subscript(_) => None,
        });
        let mut path: Vec<_> = std::iter::once(Some(root.to_string())).chain(steps).collect::<Option<_>>()?;
        path.pop_if(|last| last == ALL_FIELDS)?;
        let source = matches!(access_chain[0], AccessExpr::Dot(_)).then(|| path.remove(0));
        let holders =
            sources.iter().filter(|(name, _)| source.as_ref().is_none_or(|source| source.eq_ignore_ascii_case(name)));
        let fields = holders.into_iter().find_map(|(_, relation)| {
            path.iter().try_fold(&relation.schema.columns, |fields, name| {
                match &fields[Column::find(fields, name.trim_matches(['`', '"']))?].ty {
                    Type::Struct(inner) => Some(inner),
                    _ => None,
                }
            })
        })?;
        let select = |field: &Column| {
            let (root, mut access_chain) = (root.clone(), access_chain[..access_chain.len() - 1].to_vec());
            let index = Expr::value(Value::SingleQuotedString(field.name.clone()));
            access_chain.push(AccessExpr::Subscript(Subscript::Index { index }));
            SelectItem::UnnamedExpr(Expr::CompoundFieldAccess { root, access_chain })
        };
        Some(fields.iter().map(select).collect())
    };
    spread().unwrap_or_else(|| vec![item])
}

fn has_clashing_names(select: &Select, sources: &[Source<'_>]) -> bool {
    let all_of = |(_, relation): &Source<'_>| {
        relation.schema.shown().iter().map(|column| column.name.clone()).collect::<Vec<_>>()
    };
    let names = select.projection.iter().flat_map(|item| match item {
        SelectItem::Wildcard(options) if options.to_string().is_empty() => sources.iter().flat_map(all_of).collect(),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
            if options.to_string().is_empty() =>
        {
            sources
                .iter()
                .filter(|(source, _)| source.eq_ignore_ascii_case(&last_name(name)))
                .flat_map(all_of)
                .collect()
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
            parts.last().map(|name| name.value.clone()).into_iter().collect()
        }
        _ => Vec::new(),
    });
    let mut seen = HashSet::new();
    !names.into_iter().all(|name| seen.insert(name.to_uppercase()))
}

/// In a join, `*` and any column that two sources have take their source's name as a prefix.
fn name_joined(select: &mut Select, sources: &[Source<'_>], joined_on: Option<&Expr>) {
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
    // A full join's key is neither side's column, so `*` brings it in.
    let is_full = select
        .from
        .iter()
        .filter_map(|from| from.joins.last())
        .any(|join| matches!(join.join_operator, JoinOperator::FullOuter(JoinConstraint::On(_))));
    let key = joined_on.filter(|_| is_full).map(|value| aliased(value.clone(), ROWKEY.to_owned()));
    let items = std::mem::take(&mut select.projection).into_iter().flat_map(|item| match &item {
        SelectItem::Wildcard(options) if is_plain(options) => {
            key.clone().into_iter().chain(sources.iter().flat_map(all_of)).collect()
        }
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
fn row_key(sources: &[Source<'_>], joined_on: Option<Expr>) -> Option<Expr> {
    match sources {
        // The columns of a subquery are not known here.
        [] => None,
        [(_, relation)] => {
            let (schema, key) = (&relation.schema, relation.schema.message_key());
            let stands_in = schema.find(ROWKEY).is_none() && key.len() == 1;
            stands_in.then(|| Expr::Identifier(Ident::new(&schema.columns[key[0]].name)))
        }
        _ => joined_on.filter(|_| sources.iter().all(|(_, it)| Column::find(it.schema.shown(), ROWKEY).is_none())),
    }
}

/// The value that the last join is on.
fn joined_value(select: &mut Select) -> Result<Option<Expr>, SqlError> {
    let join = select.from.first_mut().and_then(|from| from.joins.last_mut());
    let Some(JoinConstraint::On(on)) = join.and_then(|join| constraint(&mut join.join_operator)) else {
        return Ok(None);
    };
    let mut condition = &*on;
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
