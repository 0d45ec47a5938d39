//! Respells each name in a statement as it was declared, since DataFusion matches names exactly.

mod using;

use std::ops::ControlFlow;

use afterimage_model::{Catalog, find_name};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, Ident, JoinConstraint, JoinOperator, ObjectName,
    ObjectNamePart, OneOrManyWithParens, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    Statement, Subscript, TableAlias, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
    WildcardAdditionalOptions,
};

use self::using::Merged;
use crate::SqlError;
use crate::ksql::{expand_for_query, expand_shared, read_time_bounds};

/// A name matches exactly first, then in any letter case. One that matches no table of `catalog` and none of
/// their columns is folded to lower case unless quoted, which is how system tables and columns are spelled.
/// ksqlDB's functions become DataFusion's, and `*` leaves out hidden columns.
pub fn resolve_names(statement: &mut Statement, catalog: &Catalog) -> Result<(), SqlError> {
    read_time_bounds(statement, catalog);
    expand_shared(statement);
    expand_for_query(statement);
    respell_names(statement, catalog)
}

pub(crate) fn respell_names(statement: &mut Statement, catalog: &Catalog) -> Result<(), SqlError> {
    let mut resolver = Resolver { catalog, ctes: Vec::new(), scopes: Vec::new() };
    statement.visit(&mut resolver).break_value().map_or(Ok(()), Err)
}

/// A table as one query sees it.
#[derive(Clone)]
struct Visible {
    name: String,
    columns: Vec<String>,
    /// How many of the last columns `*` leaves out.
    hidden: usize,
}

struct Resolver<'a> {
    catalog: &'a Catalog,
    ctes: Vec<Visible>,
    /// Innermost last.
    scopes: Vec<Scope>,
}

struct Scope {
    /// The last has no name, and holds the aliases of a select list or the parameters of a lambda.
    tables: Vec<Visible>,
    merged: Vec<Merged>,
}

impl VisitorMut for Resolver<'_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.declare_ctes(query);
        if let SetExpr::Values(values) = query.body.as_mut() {
            crate::arithmetic::spell_floats_alike(values);
        }
        // ORDER BY belongs to the query, and sees what its first SELECT does.
        let tables = first_select(&query.body).map(|select| self.scope(select)).unwrap_or_default();
        let merged = match (query.body.as_ref(), tables.split_last()) {
            (SetExpr::Select(select), Some((_, in_from))) if query.order_by.is_some() => {
                using::unselected(select, in_from)
            }
            _ => Vec::new(),
        };
        self.scopes.push(Scope { tables, merged });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.forget_ctes(query);
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        select.projection.iter_mut().for_each(name_after_field);
        let tables = self.scope(select);
        let in_from = &tables[..tables.len() - 1];
        let merged = using::spell_out(select, in_from).map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        leave_out_hidden(&mut select.projection, in_from);
        self.scopes.push(Scope { tables, merged });
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) = item {
                idents(name).for_each(|table| _ = self.respell_table(table));
            }
        }
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            if let Some(JoinConstraint::Using(columns)) = constraint(&mut join.join_operator) {
                columns.iter_mut().flat_map(idents).for_each(|column| self.respell_column(column));
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Self::Break> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        // DataFusion would silently drop the clause.
        if let TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } = factor {
            return ControlFlow::Break(SqlError::new("there is no TABLESAMPLE; write WHERE random() < 0.1"));
        }
        if let TableFactor::Table { name, args, .. } = factor {
            let known = (name.0.len() == 1 && args.is_none()).then(|| self.table(&last_name(name))).flatten();
            idents(name).for_each(|part| respell(part, known.iter().map(|table| table.name.as_str())));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::Identifier(column) => self.respell_column(column),
            Expr::CompoundIdentifier(parts) => {
                if let [first, second, ..] = parts.as_mut_slice() {
                    self.respell_pair(first, second);
                }
            }
            Expr::Lambda(lambda) => {
                // DataFusion folds an unquoted parameter to lower case, but not its uses.
                let parameters = match &mut lambda.params {
                    OneOrManyWithParens::One(only) => std::slice::from_mut(only),
                    OneOrManyWithParens::Many(all) => all.as_mut_slice(),
                };
                parameters.iter_mut().for_each(|parameter| parameter.name.quote_style = Some('"'));
                let columns = lambda.params.iter().map(|parameter| parameter.name.value.clone()).collect();
                let own = Visible { name: String::new(), columns, hidden: 0 };
                let mut merged = self.merged().to_vec();
                merged.retain(|column| find_name(own.column_names(), &column.name).is_none());
                self.scopes.push(Scope { tables: vec![own], merged });
            }
            // `t.column[1]` parses as a chain on `t`. Its parts would be visited one by one, as columns.
            Expr::CompoundFieldAccess { root, access_chain } => {
                if let (Expr::Identifier(first), Some(AccessExpr::Dot(Expr::Identifier(second)))) =
                    (root.as_ref(), access_chain.first())
                {
                    **root = Expr::CompoundIdentifier(vec![first.clone(), second.clone()]);
                    access_chain.remove(0);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match expr {
            Expr::Lambda(_) => _ = self.scopes.pop(),
            Expr::Identifier(name) if let Some(at) = using::find(self.merged(), &name.value) => {
                expr.clone_from(&self.merged()[at].value);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Resolver<'_> {
    fn merged(&self) -> &[Merged] {
        self.scopes.last().map_or(&[], |scope| &scope.merged)
    }

    fn respell_column(&self, column: &mut Ident) {
        let mut scopes = self.scopes.iter().rev().map(|scope| scope.tables.iter().flat_map(Visible::column_names));
        let declaring = scopes.find(|names| find_name(names.clone(), &column.value).is_some());
        respell(column, declaring.into_iter().flatten());
    }

    fn respell_table(&self, name: &mut Ident) -> Option<&Visible> {
        let table = self.scopes.iter().rev().find_map(|scope| find(&scope.tables, &name.value))?;
        name.value.clone_from(&table.name);
        Some(table)
    }

    /// `table.column`, or else `column.field`.
    fn respell_pair(&self, first: &mut Ident, second: &mut Ident) {
        match self.respell_table(first) {
            Some(table) => respell(second, table.column_names()),
            None => self.respell_column(first),
        }
    }

    fn table(&self, name: &str) -> Option<Visible> {
        let innermost_first: Vec<_> = self.ctes.iter().rev().cloned().collect();
        find(&innermost_first, name).cloned().or_else(|| {
            let relation = self.catalog.find(name)?;
            let columns = relation.schema.columns.iter().map(|column| column.name.clone()).collect();
            let hidden = relation.schema.columns.len() - relation.schema.shown().len();
            Some(Visible { name: relation.name.clone(), columns, hidden })
        })
    }

    fn scope(&mut self, select: &Select) -> Vec<Visible> {
        let mut scope = Vec::new();
        select.from.iter().for_each(|from| self.add_tables(from, &mut scope));
        let aliases = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
            _ => None,
        });
        scope.push(Visible { name: String::new(), columns: aliases.collect(), hidden: 0 });
        scope
    }

    fn add_tables(&mut self, from: &TableWithJoins, scope: &mut Vec<Visible>) {
        for factor in std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation)) {
            let unknown = |name: String| Visible { name, columns: Vec::new(), hidden: 0 };
            let (table, alias) = match factor {
                TableFactor::Table { name, alias, args: None, .. } => {
                    (self.table(&last_name(name)).unwrap_or_else(|| unknown(last_name(name).to_lowercase())), alias)
                }
                // A table function has the columns of the table that it names.
                TableFactor::Table { name, alias, args: Some(call), .. } => {
                    let table = call.args.first().and_then(named_table).and_then(|table| self.table(table));
                    let (columns, hidden) = table.map(|table| (table.columns, table.hidden)).unwrap_or_default();
                    let name = last_name(name).to_lowercase();
                    let has_rows = matches!(name.as_str(), "versions" | "published");
                    (Visible { name, columns, hidden: if has_rows { hidden } else { 0 } }, alias)
                }
                TableFactor::Derived { subquery, alias, .. } => {
                    (Visible { name: String::new(), columns: self.output_names(subquery), hidden: 0 }, alias)
                }
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    self.add_tables(table_with_joins, scope);
                    continue;
                }
                TableFactor::UNNEST { alias, .. } | TableFactor::Function { alias, .. } => {
                    (unknown(String::new()), alias)
                }
                _ => continue,
            };
            scope.push(match alias {
                Some(alias) => Visible { hidden: table.hidden, ..aliased(table.columns, alias) },
                None => table,
            });
        }
    }

    fn output_names(&mut self, query: &Query) -> Vec<String> {
        let Some(select) = first_select(&query.body) else { return Vec::new() };
        self.declare_ctes(query);
        let scope = self.scope(select);
        self.forget_ctes(query);
        let visible: Vec<_> = scope.iter().flat_map(Visible::column_names).collect();
        let declared = |name: &Ident| {
            let mut name = name.clone();
            respell(&mut name, visible.iter().copied());
            vec![name.value]
        };
        let names = select.projection.iter().flat_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => vec![alias.value.clone()],
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => declared(name),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().map(declared).unwrap_or_default(),
            SelectItem::UnnamedExpr(expr) => accessed_field(expr).into_iter().collect(),
            _ => visible.iter().map(|&name| name.to_owned()).collect(),
        });
        names.collect()
    }

    fn declare_ctes(&mut self, query: &Query) {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let columns = self.output_names(&cte.query);
            self.ctes.push(aliased(columns, &cte.alias));
        }
    }

    fn forget_ctes(&mut self, query: &Query) {
        self.ctes.truncate(self.ctes.len() - query.with.as_ref().map_or(0, |with| with.cte_tables.len()));
    }
}

impl Visible {
    fn column_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(String::as_str)
    }

    /// `table.*`, less these columns.
    fn wildcard(&self, mut options: WildcardAdditionalOptions, less: impl Iterator<Item = String>) -> SelectItem {
        let name = |name: String| ObjectName::from(vec![Ident::with_quote('"', name)]);
        let mut left_out = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(column)) => vec![column],
            Some(ExcludeSelectItem::Multiple(columns)) => columns,
            None => Vec::new(),
        };
        left_out.extend(less.map(name));
        options.opt_exclude = (!left_out.is_empty()).then_some(ExcludeSelectItem::Multiple(left_out));
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name(self.name.clone())), options)
    }
}

fn find<'a>(tables: &'a [Visible], name: &str) -> Option<&'a Visible> {
    find_name(tables.iter().map(|table| table.name.as_str()), name).map(|at| &tables[at])
}

fn respell<'a>(name: &mut Ident, mut declared: impl Iterator<Item = &'a str> + Clone) {
    match find_name(declared.clone(), &name.value).and_then(|at| declared.nth(at)) {
        Some(spelling) => spelling.clone_into(&mut name.value),
        None if name.quote_style.is_none() => name.value = name.value.to_lowercase(),
        None => {}
    }
}

fn aliased(columns: Vec<String>, alias: &TableAlias) -> Visible {
    let renamed = alias.columns.iter().map(|column| column.name.value.clone());
    Visible {
        name: alias.name.value.clone(),
        columns: renamed.chain(columns.into_iter().skip(alias.columns.len())).collect(),
        hidden: 0,
    }
}

fn leave_out_hidden(items: &mut Vec<SelectItem>, tables: &[Visible]) {
    if tables.iter().all(|table| table.hidden == 0) {
        return;
    }
    let shown = |table: &Visible, options| {
        table.wildcard(options, table.columns[table.columns.len() - table.hidden..].iter().cloned())
    };
    let rewritten = std::mem::take(items).into_iter().flat_map(|item| match &item {
        SelectItem::Wildcard(options) => tables.iter().map(|table| shown(table, options.clone())).collect(),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            vec![find(tables, &last_name(table)).map_or_else(|| item.clone(), |table| shown(table, options.clone()))]
        }
        _ => vec![item],
    });
    *items = rewritten.collect();
}

/// `SELECT a->b` gives a column named `b`.
fn name_after_field(item: &mut SelectItem) {
    if let SelectItem::UnnamedExpr(expr) = item
        && let Some(field) = accessed_field(expr)
    {
        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', field) };
    }
}

pub(crate) fn accessed_field(expr: &Expr) -> Option<String> {
    let Expr::CompoundFieldAccess { access_chain, .. } = expr else { return None };
    let AccessExpr::Subscript(Subscript::Index { index }) = access_chain.last()? else { return None };
    text_of(index).map(str::to_owned)
}

fn named_table(argument: &FunctionArg) -> Option<&str> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name))) => Some(&name.value),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => text_of(expr),
        _ => None,
    }
}

pub(crate) fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

/// The `ON` or `USING` of an inner or outer join.
pub(crate) fn constraint(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => Some(on),
        _ => None,
    }
}

fn idents(name: &mut ObjectName) -> impl Iterator<Item = &mut Ident> {
    name.0.iter_mut().filter_map(|part| match part {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    })
}

pub(crate) fn last_name(name: &ObjectName) -> String {
    name.0.last().and_then(ObjectNamePart::as_ident).map(|ident| ident.value.clone()).unwrap_or_default()
}
