//! What a query's filters prove about the rows that it needs. DataFusion still applies the filters itself.

use std::ops::RangeInclusive;

use afterimage_history::KeyRange;
use afterimage_model::{Column, Key, Micros, Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};
use itertools::Itertools;

use crate::timeline::keys_of;

/// Lists of values are multiplied out only this far.
const MOST_PREFIXES: usize = 100_000;

/// The keys that may pass, judged by the first columns of the key.
pub fn key_ranges(filters: &[Expr], key: &[&Column]) -> Vec<KeyRange> {
    let mut prefixes = vec![Key::new()];
    for column in key {
        let encode = |value: &ScalarValue| encode(value, &column.ty);
        let listed = values(filters, &column.name).and_then(|values| values.into_iter().map(encode).collect());
        let Some(listed): Option<Vec<_>> =
            listed.filter(|listed: &Vec<_>| listed.len() * prefixes.len() <= MOST_PREFIXES)
        else {
            let [prefix] = prefixes.as_slice() else { break };
            let bounded = comparisons(filters, &column.name).filter_map(|(op, value)| {
                let at = KeyRange::with_prefix(&[prefix.as_slice(), &encode(value)?].concat());
                match op {
                    Operator::Gt | Operator::GtEq => Some(KeyRange { end: None, ..at }),
                    Operator::Lt | Operator::LtEq => Some(KeyRange { start: Key::new(), ..at }),
                    _ => None,
                }
            });
            return bounded.fold(vec![KeyRange::with_prefix(prefix)], |all, one| KeyRange::intersect(&all, &[one]));
        };
        let longer = prefixes.iter().cartesian_product(&listed);
        prefixes = longer.map(|(prefix, value)| prefix.iter().chain(value).copied().collect()).collect();
    }
    KeyRange::with_prefixes(prefixes)
}

/// The only values that a column may have, if the filters list them.
pub fn values<'a>(filters: &'a [Expr], column: &str) -> Option<Vec<&'a ScalarValue>> {
    filters.iter().filter_map(|filter| listed(filter, column)).min_by_key(Vec::len)
}

/// The times that a column may have.
pub fn times(filters: &[Expr], column: &str) -> RangeInclusive<Micros> {
    let (mut first, mut last) = (Micros::MIN, Micros::MAX);
    for (op, value) in comparisons(filters, column) {
        let ScalarValue::TimestampMicrosecond(Some(time), _) = *value else { continue };
        if matches!(op, Operator::Eq | Operator::Gt | Operator::GtEq) {
            first = first.max(time);
        }
        if matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq) {
            last = last.min(time);
        }
    }
    first..=last
}

fn listed<'a>(filter: &'a Expr, column: &str) -> Option<Vec<&'a ScalarValue>> {
    match filter {
        Expr::InList(list) if !list.negated && is_column(&list.expr, column) => {
            list.list.iter().map(Expr::as_literal).collect()
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some([listed(left, column)?, listed(right, column)?].concat())
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            listed(left, column).or_else(|| listed(right, column))
        }
        _ => comparison(filter, column).filter(|(op, _)| *op == Operator::Eq).map(|(_, value)| vec![value]),
    }
}

fn comparisons<'a>(filters: &'a [Expr], column: &'a str) -> impl Iterator<Item = (Operator, &'a ScalarValue)> {
    filters
        .iter()
        .flat_map(move |filter| match filter {
            Expr::Between(Between { expr, negated: false, low, high }) if is_column(expr, column) => [
                low.as_literal().map(|low| (Operator::GtEq, low)),
                high.as_literal().map(|high| (Operator::LtEq, high)),
            ],
            _ => [comparison(filter, column), None],
        })
        .flatten()
}

fn comparison<'a>(filter: &'a Expr, column: &str) -> Option<(Operator, &'a ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    match (is_column(left, column), is_column(right, column)) {
        (true, _) => Some((*op, right.as_literal()?)),
        (_, true) => Some((op.swap()?, left.as_literal()?)),
        _ => None,
    }
}

fn is_column(expr: &Expr, name: &str) -> bool {
    expr.try_as_col().is_some_and(|column| column.name == name)
}

/// `None` unless the value's key bytes compare as SQL compares it with the column.
fn encode(value: &ScalarValue, ty: &Type) -> Option<Key> {
    let comparable = value.data_type() == ty.to_arrow() && !ty.is_nested() && !matches!(ty, Type::Float | Type::Double);
    keys_of(&[value.to_array().ok().filter(|_| comparable)?]).ok()?.pop()?
}
