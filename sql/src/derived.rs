//! Plans the `SELECT` of a derived table.

use std::ops::ControlFlow;
use std::sync::Arc;

use afterimage_model::{Catalog, Column, Definition, Relation, Schema, Type};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result as Planned, TableReference, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{
    AggregateUDF, HigherOrderUDF, LogicalPlan, LogicalTableSource, ScalarUDF, TableSource, Volatility, WindowUDF,
};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, Query, Spanned, Statement, TableFactor, Visit, Visitor};

use crate::columns::add_column;
use crate::error::nearest;
use crate::session::Types;
use crate::{JoinPlan, SqlError, base_session, flatten, join_order, parse_statement, resolve_names};

/// A derived table's query, in two forms that give the same rows.
pub struct Derivation {
    /// As written, with types coerced. It scans its inputs by their declared names.
    pub logical: LogicalPlan,
    pub join: JoinPlan,
    /// Its columns have no ids.
    pub schema: Schema,
}

/// Plans a derived relation of a stored catalog again.
pub fn plan_derived(catalog: &Catalog, relation: &Relation) -> Result<Derivation, SqlError> {
    match &relation.definition {
        Definition::Derived { sql } => plan_statement(catalog, parse_statement(sql)?),
        Definition::Source { .. } => Err(SqlError::new(format!("the table {} is not derived", relation.name))),
    }
}

pub(crate) fn plan_query(catalog: &Catalog, query: Box<Query>) -> Result<Derivation, SqlError> {
    plan_statement(catalog, Statement::Query(query))
}

fn plan_statement(catalog: &Catalog, mut statement: Statement) -> Result<Derivation, SqlError> {
    if let ControlFlow::Break(error) = statement.visit(&mut Repeatable) {
        return Err(error);
    }
    resolve_names(&mut statement, catalog);
    let session = base_session();
    let logical = SqlToRel::new(&Tables(catalog)).sql_statement_to_plan(statement)?;
    let logical = session.analyzer().execute_and_check(logical, session.config_options(), |_, _| ())?;
    let join = join_order::order(flatten::flatten(&logical, catalog)?)?;

    let mut columns = Vec::new();
    for (field, output) in logical.schema().fields().iter().zip(&join.outputs) {
        let ty = match join.source_of(output) {
            Some((input, column)) => Some(join.inputs[input].schema.columns[column].ty.clone()),
            None => Type::from_arrow(field.data_type()),
        };
        let unfit = || SqlError::new(format!("{} is of type {}; CAST it", field.name(), field.data_type()));
        add_column(&mut columns, Column::new(field.name(), ty.ok_or_else(unfit)?))?;
    }
    let key = join_order::infer_key(&join)?;
    Ok(Derivation { logical, join, schema: Schema { columns, key } })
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
struct Tables<'a>(&'a Catalog);

impl ContextProvider for Tables<'_> {
    fn get_table_source(&self, name: TableReference) -> Planned<Arc<dyn TableSource>> {
        let relation = self.0.find(name.table()).filter(|_| name.schema().is_none()).ok_or_else(|| {
            let hint = nearest(name.table(), self.0.relations.iter().map(|relation| relation.name.as_str()));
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
        base_session().scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        base_session().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        base_session().aggregate_functions().get(name).cloned()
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
