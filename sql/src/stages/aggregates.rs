//! `GROUP BY`, over a stream or a table.

use afterimage_model::stream::{ROWKEY, WINDOW_BOUNDS};
use afterimage_model::{Column, Role, Schema, Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{self as logical, Expr, lit};

use super::{Flat, Result, Staged, Stager, inline_all, named_columns, numbered};
use crate::ksql::markers;
use crate::{Aggregate, Body, Call, End, Flow, FlowStep, Function, Operator, Root, SqlError};

const MOST_VALUES: i64 = 1_000_000;

impl Stager<'_> {
    pub(super) fn aggregate(&mut self, plan: &logical::Aggregate) -> Result<Flat> {
        let is_stream = self.makes_stream(&plan.input);
        let bound =
            |expr: &Expr| markers::WINDOW_BOUNDS.iter().position(|name| markers::arguments(expr, name).is_some());
        let mut values: Vec<_> = plan.group_expr.iter().filter(|expr| bound(expr).is_none()).cloned().collect();
        let keys = values.len();
        let window = self.clauses.window.filter(|_| keys < plan.group_expr.len());
        if keys == 0 {
            return Err(SqlError::new("an aggregate needs GROUP BY; for one row, write SELECT 1 AS k, ... GROUP BY 1"));
        } else if values.iter().any(|value| matches!(value, Expr::GroupingSet(_))) {
            return Err(SqlError::new("ROLLUP, CUBE and GROUPING SETS cannot be kept up; use them in queries"));
        } else if window.is_some() && !is_stream {
            return Err(SqlError::new("a WINDOW groups the records of a stream, and this reads a table"));
        }
        let mut calls = Vec::new();
        for (expr, field) in plan.aggr_expr.iter().zip(&plan.schema.fields()[plan.group_expr.len()..]) {
            let unfit = || SqlError::new(format!("{} cannot be kept up; use it in queries", field.name()));
            let Expr::AggregateFunction(written) = expr.clone().unalias() else { return Err(unfit()) };
            calls.push(call(written, Type::from_arrow(field.data_type()).ok_or_else(unfit)?, is_stream, &mut values)?);
        }
        let flow = if is_stream {
            let flow = self.flow(&plan.input)?.flow;
            Flow { outputs: inline_all(&values, plan.input.schema(), &flow.outputs)?, ..flow }
        } else {
            let flat = self.flatten(&plan.input)?;
            self.table_flow(Flat { outputs: inline_all(&values, plan.input.schema(), &flat.outputs)?, ..flat })?
        };
        let types = flow.types()?;
        for call in &calls {
            let compares = matches!(call.function, Function::Min | Function::Max | Function::Top { .. });
            let mut compared = call.order.iter().map(|(at, ..)| *at).chain(compares.then_some(call.arguments.start));
            if compared.any(|at| types[at].is_nested()) {
                return Err(SqlError::new(
                    "an aggregate cannot order arrays, maps or structs; name one of their parts",
                ));
            }
        }

        let bounds = keys + calls.len();
        let results = calls.iter().map(|call| call.ty.clone());
        let columns = numbered(
            types[..keys]
                .iter()
                .cloned()
                .chain(results)
                .chain(window.iter().flat_map(|_| [Type::BigInt, Type::BigInt])),
        );
        let schema = Schema { key: (0..keys).chain(bounds..columns.columns.len()).collect(), ..columns };
        let finish = Flow::over(Root::Given, self.input("group", schema.clone()));
        let end = End::Aggregate(Box::new(Aggregate { keys, calls, window, finish }));
        let input = self.add_stage(schema, Body::Operator(Box::new(Operator { flow, end })));
        let mut plain_keys = 0..keys;
        let groups =
            plan.group_expr.iter().filter_map(|expr| bound(expr).map(|at| bounds + at).or_else(|| plain_keys.next()));
        Ok(Flat { outputs: groups.chain(keys..bounds).map(|at| input.column(at)).collect(), ..Flat::of(input) })
    }

    /// The last stage, if it is an aggregate and all that `flat` reads. It can then make the final rows itself.
    pub(super) fn take_aggregate(&mut self, flat: &Flat) -> Option<Operator> {
        let [(input, _)] = flat.inputs.as_slice() else { return None };
        let last = self.stages.last().filter(|last| last.relation.name == input.table)?;
        let operator = last.body.operator().filter(|operator| operator.aggregate().is_some())?.clone();
        self.stages.pop();
        Some(operator)
    }
}

/// Has the aggregate that `flat` reads apply its conditions and outputs.
pub(super) fn finish(mut operator: Operator, flat: Flat, names: Vec<String>) -> Result<Staged> {
    let End::Aggregate(aggregate) = &mut operator.end else { return Err(SqlError::new("expected an aggregate")) };
    let input = flat.inputs[0].0.clone();
    let steps = flat.conditions.into_iter().map(FlowStep::Filter).collect();
    let mut finish = Flow { steps, outputs: flat.outputs, ..Flow::over(Root::Given, input.clone()) };
    let mut columns = named_columns(names, finish.types()?)?;
    let (group, bounds) = input.schema.key.split_at(aggregate.keys);
    let mut key_names = Vec::new();
    for (&at, number) in group.iter().zip(1..) {
        if !finish.outputs.contains(&input.column(at)) {
            let name = if group.len() == 1 { ROWKEY.to_owned() } else { format!("{ROWKEY}_{number}") };
            let name = if Column::find(&columns, &name).is_some() { format!("_{name}") } else { name };
            columns.push(Column::hidden(name, input.schema.columns[at].ty.clone()));
            finish.outputs.push(input.column(at));
        }
        key_names.extend(
            finish.outputs.iter().position(|output| *output == input.column(at)).map(|at| columns[at].name.clone()),
        );
    }
    // As in ksqlDB, the bounds follow the key's columns.
    let leading =
        columns.iter().take_while(|column| column.role == Role::Plain && key_names.contains(&column.name)).count();
    for ((&at, name), place) in bounds.iter().zip(WINDOW_BOUNDS).zip(leading..) {
        let selected = Column::find(&columns, name).unwrap_or_else(|| {
            columns.insert(place, Column::new(name, Type::BigInt));
            finish.outputs.insert(place, input.column(at));
            place
        });
        if finish.outputs[selected] != input.column(at) {
            return Err(SqlError::new(format!("the name {name} is taken by the window's bound; choose another")));
        }
        columns[selected].role = Role::Window;
        key_names.push(columns[selected].name.clone());
    }
    let key = key_names.iter().filter_map(|name| Column::find(&columns, name)).collect();
    aggregate.finish = finish;
    Ok(Staged { schema: Schema { columns, key }, body: Body::Operator(Box::new(operator)) })
}

/// Adds what the call reads to `values`.
fn call(written: AggregateFunction, ty: Type, is_stream: bool, values: &mut Vec<Expr>) -> Result<Call> {
    let AggregateFunction { func, params } = written;
    let (name, distinct) = (func.name().to_uppercase(), params.distinct);
    let misused = |usage: &str| SqlError::new(format!("write {name}({usage})"));
    let constants: Vec<_> = params.args.iter().skip(1).map(Expr::as_literal).collect();
    let count = |constant: &Option<&ScalarValue>| match constant {
        Some(ScalarValue::Int64(Some(count @ 1..=MOST_VALUES))) => Some(*count as usize),
        _ => None,
    };
    let is_plain = !distinct && params.order_by.is_empty();
    let is_summable = matches!(ty, Type::Decimal { .. } | Type::Double) || ty.is_integer();
    let function = match (name.as_str(), constants.as_slice()) {
        ("COUNT", []) if distinct => Function::CountDistinct,
        ("COUNT", []) => Function::Count,
        ("SUM", []) if !distinct && is_summable => Function::Sum,
        ("AVG", []) if !distinct && is_summable => Function::Average,
        ("MIN", []) => Function::Min,
        ("MAX", []) => Function::Max,
        ("HISTOGRAM", []) if is_plain => Function::Histogram,
        ("COLLECT_LIST" | "COLLECT_SET", []) if is_plain => Function::Collect { distinct: name == "COLLECT_SET" },
        ("HISTOGRAM" | "COLLECT_LIST" | "COLLECT_SET", _) => return Err(misused("value")),
        ("TOPK" | "TOPKDISTINCT", constants) => {
            let count = constants.first().and_then(count).filter(|_| is_plain && constants.len() == 1);
            Function::Top { count: count.ok_or_else(|| misused("value, number"))?, distinct: name != "TOPK" }
        }
        ("LATEST_BY_OFFSET" | "EARLIEST_BY_OFFSET", _) if !is_stream => {
            return Err(SqlError::new(format!("{name} is for streams: a table's rows have no offset")));
        }
        ("LATEST_BY_OFFSET" | "EARLIEST_BY_OFFSET", constants) => {
            let count = constants.first().and_then(count);
            let keeps_nulls = match &constants[usize::from(count.is_some())..] {
                [] if is_plain => false,
                [Some(ScalarValue::Boolean(Some(ignores_nulls)))] if is_plain => !ignores_nulls,
                _ => return Err(misused("value [, number] [, ignore_nulls]")),
            };
            Function::ByOffset { latest: name == "LATEST_BY_OFFSET", count, keeps_nulls }
        }
        ("ARRAY_AGG", []) if is_stream && is_plain && params.filter.is_none() && params.null_treatment.is_none() => {
            Function::Collect { distinct: false }
        }
        ("FIRST_VALUE" | "LAST_VALUE" | "NTH_VALUE", _) if params.order_by.is_empty() => {
            return Err(misused("value ORDER BY ..."));
        }
        _ => {
            let ignores_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
            Function::Other { function: func, distinct, ignores_nulls }
        }
    };
    let start = values.len();
    let takes = if matches!(function, Function::Other { .. }) { params.args.len() } else { 1 };
    values.extend(params.args.into_iter().chain([lit(true)]).take(takes));
    let arguments = start..values.len();
    let mut place = |value: Expr| {
        values.push(value);
        values.len() - 1
    };
    let order = params.order_by.into_iter().filter(|_| matches!(function, Function::Other { .. }));
    let order = order.map(|sort| (place(sort.expr), !sort.asc, sort.nulls_first)).collect();
    Ok(Call { filter: params.filter.map(|filter| place(*filter)), function, arguments, order, ty })
}
