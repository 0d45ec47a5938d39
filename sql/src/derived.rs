//! Plans the `SELECT` of a derived relation.

use std::ops::ControlFlow;
use std::sync::Arc;

use afterimage_model::{Catalog, Definition, Relation, Schema};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result as Planned, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{
    AggregateUDF, HigherOrderUDF, LogicalPlan, LogicalTableSource, ScalarUDF, TableSource, Volatility, WindowUDF,
};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, Query, Spanned, Statement, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use crate::dialect::{parser, tokenize};
use crate::error::nearest;
use crate::ksql::{
    Clauses, expand_for_query, expand_shared, is_ksql, markers, name_columns, namesake, read_time_bounds,
    with_ksql_meanings,
};
use crate::names::respell_names;
use crate::session::Types;
use crate::stages::Stager;
use crate::{Body, JoinPlan, SqlError, Window, base_session};

/// A derived table's query, in two forms that give the same rows.
#[derive(Clone)]
pub struct Derivation {
    /// As written, with types coerced. It scans its inputs by their declared names.
    pub logical: LogicalPlan,
    pub join: JoinPlan,
    /// Its columns have no ids.
    pub schema: Schema,
}

/// Plans a derived table of a stored catalog again. It must be made of joins alone: see [`is_staged`].
pub fn plan_derived(catalog: &Catalog, relation: &Relation) -> Result<Derivation, SqlError> {
    let (query, clauses) = stored_query(relation)?;
    let logical = plan_query(catalog, query, &clauses, |_| ())?;
    let name = relation.name.as_str();
    let mut stager = Stager::new((catalog, &[]), (name, Location::empty()), (&logical, &clauses), String::new())?;
    match (!is_staged(catalog, relation)).then(|| stager.table()).transpose()?.map(|staged| staged.body) {
        Some(Body::Derived(derivation)) => Ok(*derivation),
        _ => Err(SqlError::new(format!(
            "the versions of {name} cannot be listed, since it is an aggregate, a union or a full join; read it FOR \
             SYSTEM_TIME AS OF a time, or with published('{name}', time)"
        ))),
    }
}

/// The names of the relations that a derived one's queries read.
pub fn inputs_of(catalog: &Catalog, relation: &Relation) -> Result<Vec<String>, SqlError> {
    let Definition::Derived { sql } = &relation.definition else { return Ok(Vec::new()) };
    let (mut names, mut queries) = (Vec::new(), parser(tokenize(sql)?));
    // A stream has one more for each `INSERT`.
    while queries.peek_token_ref().token != Token::EOF {
        let (query, clauses) = Clauses::parse(&mut queries)?;
        queries.advance_token();
        add_tables_read(&plan_query(catalog, query, &clauses, |_| ())?, &mut names);
    }
    Ok(names)
}

/// Leftmost first, and each once.
pub(crate) fn add_tables_read(plan: &LogicalPlan, names: &mut Vec<String>) {
    if let LogicalPlan::TableScan(scan) = plan
        && !names.iter().any(|name| name == scan.table_name.table())
    {
        names.push(scan.table_name.table().to_owned());
    }
    plan.inputs().into_iter().for_each(|input| add_tables_read(input, names));
}

pub fn window_of(relation: &Relation) -> Option<Window> {
    relation.schema.is_windowed().then(|| stored_query(relation).ok()?.1.window)?
}

/// Whether it takes more than joins to keep the relation up.
pub fn is_staged(catalog: &Catalog, relation: &Relation) -> bool {
    stages_of(catalog, &relation.name).next().is_some()
}

/// The internal relations that serve a derived one.
pub fn stages_of<'a>(catalog: &'a Catalog, name: &'a str) -> impl Iterator<Item = &'a Relation> {
    let serves = move |it: &&Relation| matches!(&it.definition, Definition::Internal { owner, .. } if owner == name);
    catalog.relations.iter().filter(serves)
}

/// A derived table's query as DataFusion can run it, over its inputs as they were at any one time.
pub fn plan_recomputed(catalog: &Catalog, relation: &Relation) -> Result<LogicalPlan, SqlError> {
    let (query, clauses) = stored_query(relation)?;
    let reads_stream = |plan: &LogicalPlan| {
        let is_stream = |name: &str| catalog.find(name).is_some_and(|relation| relation.schema.is_stream());
        plan.exists(|plan| Ok(matches!(plan, LogicalPlan::TableScan(scan) if is_stream(scan.table_name.table()))))
    };
    let by_arrival =
        |plan: &LogicalPlan| Ok(matches!(plan, LogicalPlan::Join(_) | LogicalPlan::Window(_)) && reads_stream(plan)?);
    let planned = plan_query(catalog, query, &clauses, expand_for_query).ok();
    planned.filter(|plan| clauses.window.is_none() && !plan.exists(by_arrival).unwrap_or(true)).ok_or_else(|| {
        let name = &relation.name;
        SqlError::new(format!(
            "{name} depends on the order in which records arrived; read its past with published('{name}', time)"
        ))
    })
}

pub(crate) fn stored_query(relation: &Relation) -> Result<(Box<Query>, Clauses), SqlError> {
    match &relation.definition {
        Definition::Derived { sql } => Clauses::parse(&mut parser(tokenize(sql)?)),
        _ => Err(SqlError::new(format!("the table {} is not derived", relation.name))),
    }
}

/// `rewrite` sees the statement before its names are resolved.
pub(crate) fn plan_query(
    catalog: &Catalog,
    mut query: Box<Query>,
    clauses: &Clauses,
    rewrite: impl FnOnce(&mut Statement),
) -> Result<LogicalPlan, SqlError> {
    let is_ksql = is_ksql(&query, clauses, catalog);
    read_time_bounds(&mut query, catalog);
    name_columns(&mut query, clauses, catalog)?;
    let mut statement = Statement::Query(query);
    expand_shared(&mut statement);
    rewrite(&mut statement);
    if let ControlFlow::Break(error) = statement.visit(&mut Repeatable) {
        return Err(error);
    }
    respell_names(&mut statement, catalog)?;
    let session = base_session();
    let respell = |plan| if is_ksql { with_ksql_meanings(plan) } else { Ok(plan) };
    let logical = respell(SqlToRel::new(&Tables { catalog, is_ksql }).sql_statement_to_plan(statement)?)?;
    Ok(respell(session.analyzer().execute_and_check(logical, session.config_options(), |_, _| ())?)?)
}

/// Refuses, at its place, what would give other rows when it is worked out again.
struct Repeatable;

impl Visitor for Repeatable {
    type Break = SqlError;

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<SqlError> {
        let refusal = match expr {
            ast::Expr::Function(call) => {
                let name = call.name.to_string().to_lowercase();
                let function = base_session().scalar_functions().get(&name);
                let varies = function.is_some_and(|function| function.signature().volatility != Volatility::Immutable);
                varies.then(|| format!("{name}() is not repeatable, so history could not be right; use it in queries"))
            }
            ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                Some("a subquery in an expression cannot be kept up incrementally; write it as a join".into())
            }
            _ => None,
        };
        refusal.map_or(ControlFlow::Continue(()), |why| ControlFlow::Break(SqlError::new(why).at(expr.span().start)))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<SqlError> {
        match factor {
            TableFactor::Table { name, version, args, .. } if version.is_some() || args.is_some() => {
                let why = "a derived table reads the present of other tables; use AS OF and table functions in queries";
                ControlFlow::Break(SqlError::new(why).at(name.span().start))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// The catalog's tables, and the shared session's functions.
struct Tables<'a> {
    catalog: &'a Catalog,
    is_ksql: bool,
}

impl ContextProvider for Tables<'_> {
    fn get_table_source(&self, name: TableReference) -> Planned<Arc<dyn TableSource>> {
        let relation = self.catalog.find(name.table()).filter(|_| name.schema().is_none()).ok_or_else(|| {
            let hint = nearest(name.table(), self.catalog.declared().map(|relation| relation.name.as_str()));
            plan_datafusion_err!("no table {name} is declared above{hint}")
        })?;
        Ok(Arc::new(LogicalTableSource::new(relation.schema.to_arrow())))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        base_session().expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let own = markers::scalar(name).or_else(|| namesake(name).filter(|_| self.is_ksql));
        own.or_else(|| base_session().scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        base_session().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        markers::aggregate(name).or_else(|| base_session().aggregate_functions().get(name).cloned())
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        base_session().window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        base_session().config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        base_session().scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        base_session().higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        base_session().aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        base_session().window_functions().keys().cloned().collect()
    }
}
