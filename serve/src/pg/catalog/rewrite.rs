//! Respells what is peculiar to Postgres in a query, so that DataFusion can plan it.

use std::collections::{HashMap, HashSet};
use std::mem::replace;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, ObjectName, Query, Select, SelectItem, SetExpr, Statement, Subscript, TableAlias,
    TableAliasColumnDef, TableFactor, Value, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::{plain, vacant};

pub fn view(name: &str) -> Option<&'static Query> {
    static VIEWS: LazyLock<HashMap<String, Query>> = LazyLock::new(|| {
        let statements = Parser::parse_sql(&PostgreSqlDialect {}, include_str!("views.sql")).expect("it is constant");
        let views = statements.into_iter().filter_map(|statement| match statement {
            Statement::CreateView(view) => Some((plain(&view.name), *view.query)),
            _ => None,
        });
        views.collect()
    });
    VIEWS.get(name)
}

pub fn for_datafusion(mut query: Query) -> Query {
    _ = query.visit(&mut Rewriter);
    query
}

/// Parses a constant expression, in which `_0` and `_1` stand for `parts`.
pub fn template<const N: usize>(text: &str, mut parts: [Expr; N]) -> Expr {
    let parsed = Parser::new(&PostgreSqlDialect {}).try_with_sql(text).and_then(|mut parser| parser.parse_expr());
    let mut expr = parsed.expect("it is constant");
    _ = visit_expressions_mut(&mut expr, |expr| {
        if let Expr::Identifier(name) = expr
            && let Some(at) = name.value.strip_prefix('_').and_then(|at| at.parse::<usize>().ok())
        {
            *expr = take(&mut parts[at]);
        }
        ControlFlow::<()>::Continue(())
    });
    expr
}

/// What Postgres calls a column that has no alias.
pub fn column_name(item: &SelectItem) -> Ident {
    fn name_of(expr: &Expr) -> Option<&Ident> {
        match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            Expr::Function(call) => call.name.0.last()?.as_ident(),
            Expr::Cast { expr, .. } | Expr::Nested(expr) => name_of(expr),
            _ => None,
        }
    }
    let named = match item {
        SelectItem::UnnamedExpr(expr) => name_of(expr),
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        _ => None,
    };
    named.cloned().unwrap_or_else(|| Ident::with_quote('"', "?column?"))
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        vacant::simplify(query);
        ControlFlow::Continue(())
    }

    /// DataFusion wants the names of a result to differ.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let mut taken = HashSet::new();
        for (item, number) in select.projection.iter_mut().zip(1..) {
            let (mut alias, is_bare) = (
                column_name(item),
                matches!(item, SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_))),
            );
            let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { continue };
            if !taken.insert(alias.value.clone()) {
                alias.value = format!("{}:{number}", alias.value);
            } else if is_bare {
                continue;
            }
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
        }
        ControlFlow::Continue(())
    }

    /// Runs before its children, so that what it puts in is rewritten too.
    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, alias, args, .. } = factor else { return ControlFlow::Continue(()) };
        let (full_name, own_name) = (plain(name), last_part(name));
        let mut alias = alias.clone().unwrap_or_else(|| named(own_name.clone()));
        let subquery = match args {
            None => view(&full_name).cloned(),
            // A function in FROM is a table of one column, which the alias names too.
            Some(call) => {
                if alias.columns.is_empty() {
                    alias.columns.push(TableAliasColumnDef { name: alias.name.clone(), data_type: None });
                }
                let mut function = template("f(0)", []);
                if let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = &mut function {
                    (*name, list.args) = (own_name.into(), call.args.clone());
                }
                let is_set = full_name == "generate_series";
                query_of(template(if is_set { "(SELECT unnest(_0))" } else { "(SELECT _0)" }, [function]))
            }
        };
        if let Some(subquery) = subquery {
            *factor = derived(subquery, alias);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(respelled) = respell(expr) {
            *expr = respelled;
        }
        ControlFlow::Continue(())
    }
}

fn respell(expr: &mut Expr) -> Option<Expr> {
    match expr {
        Expr::Collate { expr, .. } => Some(take(expr)),
        Expr::Identifier(name) if name.value.eq_ignore_ascii_case("current_schema") => {
            Some(template("current_schema()", []))
        }
        Expr::BinaryOp { op, .. } => {
            let BinaryOperator::PGCustomBinaryOperator(name) = op else { return None };
            let written = format!("a {} b", name.last()?);
            let parsed = Parser::new(&PostgreSqlDialect {}).try_with_sql(&written).ok()?.parse_expr().ok()?;
            if let Expr::BinaryOp { op: usual, .. } = parsed {
                *op = usual;
            }
            None
        }
        Expr::Cast { expr, data_type, .. } => respell_cast(expr, data_type),
        Expr::Function(call) => respell_call(call),
        Expr::CompoundFieldAccess { root, access_chain } if matches!(**root, Expr::Nested(_)) => {
            for access in access_chain {
                if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                    let index = Expr::value(Value::SingleQuotedString(field.value.to_lowercase()));
                    *access = AccessExpr::Subscript(Subscript::Index { index });
                }
            }
            None
        }
        // DataFusion wants a look-up by the outer row to show that it gives one value.
        Expr::Subquery(query) if query.limit_clause.is_none() => {
            if let SetExpr::Select(select) = &mut *query.body
                && finds_one_by_oid(select)
                && !vacant::has_aggregates(select)
                && let [SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }] =
                    &mut select.projection[..]
            {
                *value = template("max(_0)", [take(value)]);
            }
            None
        }
        // DataFusion takes this only as a whole condition of WHERE.
        Expr::InSubquery { expr, subquery, negated } => {
            let test = template("array_has(coalesce(_0, ARRAY[]), _1)", [as_array(subquery), take(expr)]);
            Some(if *negated { template("NOT _0", [test]) } else { test })
        }
        _ => None,
    }
}

fn finds_one_by_oid(select: &Select) -> bool {
    let Some(Expr::BinaryOp { left, op: BinaryOperator::Eq, .. }) = &select.selection else { return false };
    matches!(&select.from[..], [only] if only.joins.is_empty()) && left.to_string().ends_with(".oid")
}

fn respell_call(call: &mut Function) -> Option<Expr> {
    call.name = last_part(&call.name).into();
    match (plain(&call.name).as_str(), &mut call.args) {
        ("array", FunctionArguments::Subquery(subquery)) => Some(as_array(subquery)),
        ("_pg_expandarray", FunctionArguments::List(list)) => match list.args.first_mut()? {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(array)) => {
                Some(template("unnest(pg_numbered(_0))", [take(array)]))
            }
            _ => None,
        },
        _ => None,
    }
}

/// An object's name as a literal stands for its number, and a number that is worked out is shown as the name.
fn respell_cast(value: &mut Expr, ty: &mut DataType) -> Option<Expr> {
    let is_literal = matches!(value, Expr::Value(_));
    let text = match (type_name(ty).as_str(), is_literal) {
        ("regclass", true) => "to_regclass(_0)",
        ("regclass", false) => "pg_relation_name(_0)",
        ("regtype", true) => "to_regtype(_0)",
        ("regtype", false) => "format_type(_0)",
        ("regproc", _) => "replace(_0, 'pg_catalog.', '')",
        _ => {
            respell_type(ty);
            return None;
        }
    };
    Some(template(text, [take(value)]))
}

fn respell_type(ty: &mut DataType) {
    if let DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) = ty {
        return respell_type(item);
    }
    match type_name(ty).as_str() {
        "oid" | "int2" | "int4" | "int8" => *ty = DataType::BigInt(None),
        "name" | "char" | "text" | "varchar" => *ty = DataType::Text,
        "bool" => *ty = DataType::Boolean,
        _ => {}
    }
}

fn type_name(ty: &DataType) -> String {
    match ty {
        DataType::Custom(name, _) => plain(name),
        DataType::Regclass => "regclass".to_owned(),
        _ => String::new(),
    }
}

/// The values of a subquery's one column.
fn as_array(subquery: &Query) -> Expr {
    let mut array = template("(SELECT array_agg(item) FROM (SELECT 0) AS items (item))", []);
    if let Expr::Subquery(outer) = &mut array
        && let SetExpr::Select(select) = &mut *outer.body
        && let TableFactor::Derived { subquery: inner, .. } = &mut select.from[0].relation
    {
        **inner = subquery.clone();
    }
    array
}

fn query_of(expr: Expr) -> Option<Query> {
    if let Expr::Subquery(query) = expr { Some(*query) } else { None }
}

fn derived(subquery: Query, alias: TableAlias) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(subquery), alias: Some(alias), sample: None }
}

fn named(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

fn last_part(name: &ObjectName) -> Ident {
    name.0.last().and_then(|part| part.as_ident()).cloned().unwrap_or_else(|| Ident::new(""))
}

fn take(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}
