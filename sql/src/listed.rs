//! Turns a row of `INSERT INTO ... VALUES` into a message.

use afterimage_model::stream::ROWTIME;
use afterimage_model::time::MILLISECOND;
use afterimage_model::{Catalog, Column, Micros, Role, Row, Schema, Type, cell, columnar, json};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::DFSchema;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem, SetExpr};

use crate::columns::find_column;
use crate::derived::plan_query;
use crate::dialect::{parser, tokenize};
use crate::ksql::Clauses;
use crate::{SqlError, compile};

/// One row of `INSERT INTO ... VALUES`.
#[derive(Clone, Debug)]
pub struct Listed {
    /// A JSON object.
    pub value: Vec<u8>,
    /// Its `ROWTIME`, if it gives one.
    pub time: Option<Micros>,
    /// Otherwise the statements of a file are a millisecond apart, and end as it is read.
    pub default_time: Micros,
}

/// With no `names`, the values are in ksqlDB's order: the key's columns come first.
pub(crate) fn row(
    schema: &Schema,
    names: &[Ident],
    values: Vec<Expr>,
    default_time: Micros,
) -> Result<Listed, SqlError> {
    let is_key = |at: &usize| schema.key.contains(at) || schema.columns[*at].role == Role::MessageKey;
    let (keys, others): (Vec<_>, Vec<_>) = (0..schema.shown().len()).partition(is_key);
    let place = |name: &Ident| match name.value.eq_ignore_ascii_case(ROWTIME) {
        true => Ok(None),
        false => find_column(schema, &name.value).map(Some).map_err(|error| error.at(name.span.start)),
    };
    let places: Vec<_> = match names {
        [] => keys.into_iter().chain(others).map(Some).collect(),
        _ => names.iter().map(place).collect::<Result<_, _>>()?,
    };
    if places.len() != values.len() {
        return Err(SqlError::new(format!("write {} values, one for each column", places.len())));
    }
    let (mut time, mut members) = (None, Vec::new());
    for (place, (ty, row)) in places.into_iter().zip(constants(values)?) {
        match place {
            Some(at) => members.push((Column::new(&schema.columns[at].name, ty), row)),
            None if ty.is_integer() => {
                time = row.cell(0).and_then(|millis| cell::small_integer(millis).checked_mul(MILLISECOND))
            }
            None => return Err(SqlError::new("write ROWTIME as a number of milliseconds")),
        }
    }
    let (columns, cells): (Vec<_>, Vec<_>) =
        members.into_iter().map(|(column, row)| (column, row.bytes().to_vec())).unzip();
    let mut value = Vec::new();
    json::write_value(&mut value, Some(&cells.concat()), &Type::Struct(columns), json::Spelling::Plain);
    Ok(Listed { value, time, default_time })
}

/// Each value's type, and a row of it alone.
fn constants(values: Vec<Expr>) -> Result<Vec<(Type, Row)>, SqlError> {
    let (mut query, clauses) = Clauses::parse(&mut parser(tokenize("SELECT 0 EMIT CHANGES")?))?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        let named = |(expr, number)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("c{number}")) };
        select.projection = values.into_iter().zip(1..).map(named).collect();
    }
    let LogicalPlan::Projection(projection) = plan_query(&Catalog::default(), query, &clauses, |_| ())? else {
        return Err(SqlError::new("VALUES takes constants"));
    };
    let nothing = DFSchema::empty();
    let evaluate = |expr| -> datafusion::common::Result<_> {
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(nothing.inner().clone(), Vec::new(), &one_row)?;
        let value = compile(expr, &nothing)?.evaluate(&batch)?.into_array(1)?;
        let ty = Type::from_arrow(value.data_type()).unwrap_or(Type::String);
        Ok((ty.clone(), columnar::to_rows([(&value, &ty)], 1)?.remove(0)))
    };
    Ok(projection.expr.iter().map(evaluate).collect::<Result<_, _>>()?)
}
