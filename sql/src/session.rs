//! DataFusion, set up for the dialect's types and expressions.

use std::sync::{Arc, LazyLock};

use afterimage_model::{Type, find_name};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess};
use datafusion::optimizer::Analyzer;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{BinaryOperator, DataType as SqlType};

use crate::arithmetic::{CHECKED, FloatsStayFloats, IntegersDoNotWrap};
use crate::ksql::{higher_order_functions, scalar_functions};

/// A session that plans the dialect. Change its settings through [`SessionStateBuilder::config`].
pub fn session_builder() -> SessionStateBuilder {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.collect_spans = true;
    options.execution.time_zone = Some("UTC".into());

    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(FloatsStayFloats));
    rules.push(Arc::new(IntegersDoNotWrap));
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_expr_planners(vec![Arc::new(FieldNames), Arc::new(StringsAdd)])
        .with_type_planner(Arc::new(Types))
        .with_analyzer_rules(rules)
        .with_default_features();
    // Of two functions with one name, the later counts.
    builder.scalar_functions().get_or_insert_default().extend(scalar_functions().chain([Arc::clone(&CHECKED)]));
    builder.higher_order_functions().get_or_insert_default().extend(higher_order_functions());
    builder
}

/// A shared session with no tables, for planning and compiling expressions.
pub fn base_session() -> &'static SessionState {
    static SESSION: LazyLock<SessionState> = LazyLock::new(|| session_builder().build());
    &SESSION
}

/// Carries a type that the SQL parser cannot read, such as a map, as JSON.
pub(crate) const DESCRIBED_TYPE: &str = "__type";

/// Casts and literals get the Arrow types that columns have.
#[derive(Debug)]
pub(crate) struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, written: &SqlType) -> Result<Option<FieldRef>> {
        let ty = match written {
            SqlType::Timestamp(..) | SqlType::Datetime(_) => Type::TIMESTAMP,
            SqlType::Time(..) => Type::Time,
            SqlType::Bytes(_) => Type::Bytes,
            SqlType::JSON => Type::Json,
            SqlType::Custom(name, json)
                if name.to_string() == DESCRIBED_TYPE
                    && let Ok(ty) = serde_json::from_str(&json.concat()) =>
            {
                ty
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", ty.to_arrow(), true))))
    }
}

/// A struct's fields match in any letter case, as columns do, and a map's key need not be a constant.
#[derive(Debug)]
struct FieldNames;

impl ExprPlanner for FieldNames {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name: ScalarValue::Utf8(Some(name)) } = &mut access.field_access
            && let Ok(DataType::Struct(fields)) = access.expr.get_type(schema)
            && let Some(at) = find_name(fields.iter().map(|field| field.name().as_str()), name)
        {
            name.clone_from(fields[at].name());
        }
        if let GetFieldAccess::ListIndex { key } = &access.field_access
            && let Ok(DataType::Map(..)) = access.expr.get_type(schema)
        {
            let value = base_session().scalar_functions()["map_value"].call(vec![access.expr, key.as_ref().clone()]);
            return Ok(PlannerResult::Planned(value));
        }
        Ok(PlannerResult::Original(access))
    }
}

/// As in ksqlDB, `+` joins two strings.
#[derive(Debug)]
struct StringsAdd;

impl ExprPlanner for StringsAdd {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_string = |operand: &Expr| operand.get_type(schema).is_ok_and(|ty| ty.is_string());
        if expr.op == BinaryOperator::Plus && is_string(&expr.left) && is_string(&expr.right) {
            expr.op = BinaryOperator::StringConcat;
        }
        Ok(PlannerResult::Original(expr))
    }
}
