//! Postgres's tables for what afterimage never has: triggers, policies and the like.
//!
//! Clients ask about them in SQL that DataFusion cannot plan. It need not: whatever is joined to no rows has none.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, JoinOperator, Query, Select, SelectItem, SetExpr, SetOperator, TableFactor, TableWithJoins,
    VisitMut, VisitorMut,
};

use super::plain;
use super::rewrite::{column_name, template};

const TABLES: &str = "pg_attrdef pg_auth_members pg_collation pg_depend pg_enum pg_event_trigger pg_extension \
    pg_foreign_table pg_inherits pg_matviews pg_partition_ancestors pg_partitioned_table pg_policy pg_proc \
    pg_publication pg_publication_namespace pg_publication_rel pg_range pg_rewrite pg_sequence pg_shdescription \
    pg_statistic_ext pg_tablespace pg_trigger pg_views information_schema.referential_constraints \
    information_schema.routines information_schema.triggers information_schema.views";

pub fn is_table(name: &str) -> bool {
    TABLES.split_whitespace().any(|table| table == name)
}

/// If the query reads only from no rows, reduces it to one that reads nothing.
pub fn simplify(query: &mut Query) {
    if simplify_body(&mut query.body) {
        query.order_by = None;
    }
}

fn simplify_body(body: &mut SetExpr) -> bool {
    match body {
        SetExpr::Select(select) if select.from.iter().any(has_no_rows) => {
            read_nothing(select);
            true
        }
        SetExpr::SetOperation { op: SetOperator::Union, left, right, .. } => simplify_body(left) & simplify_body(right),
        _ => false,
    }
}

fn has_no_rows(from: &TableWithJoins) -> bool {
    use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
    from.joins.iter().fold(is_vacant(&from.relation), |so_far, join| match join.join_operator {
        Join(_) | Inner(_) | CrossJoin(_) => so_far || is_vacant(&join.relation),
        Left(_) | LeftOuter(_) => so_far,
        _ => false,
    })
}

fn is_vacant(factor: &TableFactor) -> bool {
    // No table has options, so a list of them is empty too.
    let lists_options = |list: &dyn ToString| list.to_string().ends_with(".reloptions");
    match factor {
        TableFactor::Table { name, args, .. } => {
            is_table(&plain(name)) || args.iter().flat_map(|call| &call.args).any(|list| lists_options(list))
        }
        _ => false,
    }
}

/// Keeps the names of the columns. Aggregates without groups still give their one row.
fn read_nothing(select: &mut Select) {
    let mut aggregates = Aggregates::default();
    let mut projection = std::mem::take(&mut select.projection);
    _ = projection.visit(&mut aggregates);
    let has_row =
        aggregates.found && matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty());
    if !has_row {
        for item in &mut projection {
            *item = SelectItem::ExprWithAlias { expr: template("NULL", []), alias: column_name(item) };
        }
        (select.having, select.distinct) = (None, None);
    }
    (select.projection, select.from, select.selection) =
        (projection, Vec::new(), (!has_row).then(|| template("false", [])));
    select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
}

pub fn has_aggregates(select: &Select) -> bool {
    let mut aggregates = Aggregates::default();
    _ = select.projection.clone().visit(&mut aggregates);
    aggregates.found
}

/// Puts in what each aggregate gives for no rows.
#[derive(Default)]
struct Aggregates {
    depth: usize,
    found: bool,
}

impl VisitorMut for Aggregates {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(call) = expr
            && self.depth == 0
            && call.over.is_none()
            && let name = plain(&call.name)
            && afterimage_sql::base_session().aggregate_functions().contains_key(&name)
        {
            *expr = template(if name == "count" { "0" } else { "NULL" }, []);
            self.found = true;
        }
        ControlFlow::Continue(())
    }
}
