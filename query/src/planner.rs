//! Plans `FOR SYSTEM_TIME AS OF` and the table functions. DataFusion by itself would silently drop the clause.

use std::iter::repeat;
use std::sync::Arc;

use afterimage_model::{Micros, Relation, Role, Type, columnar, time};
use afterimage_sql::{Shape, Window, base_session, compile, plan_recomputed, window_of, with_null_for_failures};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, TimestampMicrosecondType};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor, TableVersion, Value, ValueWithSpan,
};

use crate::QueryError;
use crate::error::Result;
use crate::form::Form;
use crate::scan::Provider;
use crate::schemas::{CATALOG, PUBLIC};
use crate::view::View;

const FUNCTIONS: [(&str, &str); 4] = [
    ("versions", "versions('table')"),
    ("changes", "changes('table')"),
    ("diff", "diff('table', from_time, to_time)"),
    ("published", "published('table', time)"),
];

#[derive(Debug)]
pub struct Planner {
    view: View,
    start: ExecutionProps,
    parameters: Vec<ScalarValue>,
}

impl RelationPlanner for Planner {
    fn plan_relation(
        &self,
        factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let TableFactor::Table { name, alias, args, version, .. } = &factor else {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        };
        let function = FUNCTIONS.iter().find(|(function, _)| public_name(name) == Some(function));
        let plan = match (version, args, function) {
            (None, Some(call), Some(&function)) => self.call(function, &call.args, context)?,
            (None, None, _) if let Some(plan) = self.retained_windows(name)? => plan,
            (None, ..) => return Ok(RelationPlanning::Original(Box::new(factor))),
            (Some(TableVersion::ForSystemTimeAsOf(time)), None, _) => {
                let no_past = || QueryError::wrong(format!("{name} has no past to read"));
                let relation = self.view.find(public_name(name).ok_or_else(no_past)?)?;
                self.as_of(relation, self.time(time, context)?)?
            }
            _ => return Err(QueryError::wrong("write a table's name, then FOR SYSTEM_TIME AS OF and a time").into()),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

impl Planner {
    pub fn new(view: &View, session: &SessionState, parameters: &[ScalarValue]) -> Self {
        Self { view: view.clone(), start: session.execution_props().clone(), parameters: parameters.to_vec() }
    }

    fn call(
        &self,
        (function, usage): (&str, &str),
        arguments: &[FunctionArg],
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        let misused = || QueryError::wrong(format!("write {usage}"));
        let mut arguments = arguments.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            _ => Err(misused()),
        });
        let relation = match arguments.next().ok_or_else(misused)?? {
            ast::Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(name), .. }) => self.view.find(name)?,
            ast::Expr::Identifier(name) => self.view.find(&name.value)?,
            _ => return Err(misused()),
        };
        let times = arguments.map(|time| self.time(time?, context)).collect::<Result<Vec<_>>>()?;
        let form = match (function, times.as_slice()) {
            ("versions", []) => Form::Versions,
            ("changes", []) => Form::Changes,
            ("diff", &[from, to]) => {
                within_horizon(relation, from.min(to), self.view.horizon(relation)?)?;
                Form::Diff(from, to)
            }
            ("published", &[time]) => {
                within_horizon(relation, time, self.view.table(relation)?.published_horizon())?;
                Form::Published(time)
            }
            _ => return Err(misused()),
        };
        self.scan(function, relation, form)
    }

    fn as_of(&self, relation: &Relation, time: Micros) -> Result<LogicalPlan> {
        within_horizon(relation, time, self.view.horizon(relation)?)?;
        let logical = match self.view.is_recomputed(relation)? {
            true => Some(plan_recomputed(self.view.snapshot.catalog(), relation)?),
            false => self.view.derived(relation)?.and_then(|derived| derived.for_datafusion().cloned()),
        };
        let Some(logical) = logical else {
            return self.scan(&relation.name, relation, Form::AsOf(time));
        };
        let over_the_past = with_null_for_failures(logical)?.transform_up(|plan| match &plan {
            LogicalPlan::TableScan(scan) => {
                let input = self.view.find(scan.table_name.table())?;
                if input.schema.is_stream() && self.view.horizon(input)?.is_some() {
                    return Err(QueryError::wrong(format!(
                        "{0} has counted records that the RETENTION of {1} removes; read its past with \
                         published('{0}', time)",
                        relation.name, input.name
                    ))
                    .into());
                }
                Ok(Transformed::yes(self.as_of(input, time)?))
            }
            _ => Ok(Transformed::no(plan)),
        });
        let over_the_past = over_the_past.data()?;
        // A hidden key column is not part of the query.
        let values =
            over_the_past.schema().columns().into_iter().map(Expr::Column).chain(repeat(lit(ScalarValue::Null)));
        let columns =
            values.zip(&relation.schema.columns).map(|(from, to)| cast(from, to.ty.to_arrow()).alias(&to.name));
        let table = LogicalPlanBuilder::from(over_the_past).project(columns)?;
        Ok(table.alias(TableReference::bare(relation.name.as_str()))?.build()?)
    }

    /// The present of a table whose `WINDOW` has a `RETENTION`. As in ksqlDB, older windows stay in the sinks.
    fn retained_windows(&self, name: &ObjectName) -> Result<Option<LogicalPlan>> {
        let Some(relation) = public_name(name).and_then(|name| self.view.find(name).ok()) else { return Ok(None) };
        let now = self.view.snapshot.checkpoint().status.get(&relation.id).and_then(|status| status.complete_through);
        let (Some(Window { shape, retention: Some(kept), .. }), Some(now)) = (window_of(relation), now) else {
            return Ok(None);
        };
        let bounds: Vec<_> = relation.schema.key_columns().filter(|column| column.role == Role::Window).collect();
        let bound = ident(&bounds[usize::from(matches!(shape, Shape::Session { .. }))].name);
        let present = LogicalPlanBuilder::from(self.scan(&relation.name, relation, Form::Present)?);
        Ok(Some(present.filter(bound.gt(lit(now.div_euclid(time::MILLISECOND) - kept)))?.build()?))
    }

    fn scan(&self, name: &str, relation: &Relation, form: Form) -> Result<LogicalPlan> {
        let source = provider_as_source(Arc::new(Provider::new(&self.view, relation, form)));
        Ok(LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()?)
    }

    /// Works out a constant expression.
    fn time(&self, written: &ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<Micros> {
        let evaluate = |context: &mut dyn RelationPlannerContext| -> datafusion::common::Result<_> {
            let nothing = DFSchema::empty();
            let expr = context.sql_to_expr(written.clone(), &nothing)?.transform(|expr| self.bind(expr)).data()?;
            let now = SimplifyContext::builder()
                .with_config_options(Arc::clone(base_session().config_options()))
                .with_query_execution_start_time(self.start.query_execution_start_time);
            let simplifier = ExprSimplifier::new(now.build());
            let value = match simplifier.simplify(simplifier.coerce(expr, &nothing)?)? {
                Expr::Literal(value, _) => value.to_array()?,
                other => compile(&other, &nothing)?
                    .evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty())))?
                    .into_array(1)?,
            };
            let ty = value.data_type();
            let is_time = ty.is_string() || matches!(ty, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64);
            Ok(is_time.then(|| columnar::conform(&value, &Type::TIMESTAMP)).transpose()?)
        };
        let value = evaluate(context).map_err(QueryError::in_planning)?;
        value.and_then(|value| value.as_primitive::<TimestampMicrosecondType>().iter().next()?).ok_or_else(|| {
            QueryError::wrong(format!("{written} is not a time; write one as TIMESTAMP '2026-03-01T09:00:00Z'"))
        })
    }

    fn bind(&self, expr: Expr) -> datafusion::common::Result<Transformed<Expr>> {
        let Expr::Placeholder(placeholder) = &expr else { return Ok(Transformed::no(expr)) };
        let number = placeholder.id.trim_start_matches('$').parse::<usize>().ok();
        let value = number.and_then(|number| self.parameters.get(number.checked_sub(1)?));
        let value = value.ok_or_else(|| QueryError::wrong(format!("no value was given for {}", placeholder.id)))?;
        Ok(Transformed::yes(Expr::Literal(value.clone(), None)))
    }
}

/// The last part of a name that is in the schema `public`.
pub fn public_name(name: &ObjectName) -> Option<&str> {
    let parts: Vec<_> = name.0.iter().map(|part| Some(part.as_ident()?.value.as_str())).collect::<Option<_>>()?;
    match parts[..] {
        [table] | [PUBLIC, table] | [CATALOG, PUBLIC, table] => Some(table),
        _ => None,
    }
}

fn within_horizon(relation: &Relation, time: Micros, horizon: Option<Micros>) -> Result<()> {
    match horizon.filter(|&horizon| time < horizon) {
        None => Ok(()),
        Some(horizon) => Err(QueryError::wrong(format!(
            "{} is before the horizon of {}, which is {}: retention or an erasure has removed its earlier history",
            time::format(time),
            relation.name,
            time::format(horizon)
        ))),
    }
}
