//! ksqlDB's functions that are other functions under another name, or a few of them together.

use std::ops::ControlFlow;

use afterimage_model::stream::{ROWTIME, WINDOW_BOUNDS};
use afterimage_model::{Catalog, Type, time};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Statement, Value, Visit, VisitMut,
    visit_expressions_mut, visit_relations,
};

use super::functions::whole_time;
use crate::SqlError;
use crate::dialect::{parser, tokenize};
use crate::names::last_name;

/// A function's name, and what stands for it. It applies to calls with as many arguments as it uses.
type Macro = (&'static str, &'static str);

const SHARED: &[Macro] = &[
    ("as_value", "CASE WHEN true THEN $1 END"),
    ("ucase", "upper($1)"),
    ("lcase", "lower($1)"),
    ("len", "CAST(character_length($1) AS INT)"),
    ("sign", "CAST(signum(CAST($1 AS DOUBLE)) AS INT)"),
    ("ifnull", "coalesce($1, $2)"),
    ("regexp_replace", "regexp_replace($1, $2, $3, 'g')"),
    ("instr", "instr($1, $2, $3, 1)"),
    (
        "encode",
        "CASE lower($3) WHEN 'hex' THEN lower(from_bytes(to_bytes($1, $2), $3)) \
         ELSE from_bytes(to_bytes($1, $2), $3) END",
    ),
    ("array_length", "CAST(array_length($1) AS INT)"),
    ("array_remove", "CASE WHEN $2 IS NULL THEN array_compact($1) ELSE array_remove_all($1, $2) END"),
    ("array_sort", "array_sort($1, 'ASC', 'NULLS LAST')"),
    ("array_sort", "array_sort($1, $2, 'NULLS LAST')"),
    ("array_join", "array_to_string($1, ',', 'null')"),
    ("array_join", "array_to_string($1, coalesce($2, ''), 'null')"),
    ("cube_explode", "explode(cube_of($1))"),
    ("timestamptostring", "format_timestamp(from_unixtime($1), $2)"),
    ("timestamptostring", "format_timestamp(from_unixtime($1), $2, $3)"),
    ("stringtotimestamp", "unix_timestamp(parse_timestamp($1, $2))"),
    ("stringtotimestamp", "unix_timestamp(parse_timestamp($1, $2, $3))"),
    ("unix_timestamp", "unix_timestamp(now())"),
    ("unix_date", "CAST(current_date() AS INT)"),
    ("unix_date", "CAST($1 AS INT)"),
    ("from_days", "CAST(CAST($1 AS INT) AS DATE)"),
    ("format_date", "format_timestamp(CAST($1 AS TIMESTAMP), $2)"),
    ("parse_date", "CAST(parse_timestamp($1, $2) AS DATE)"),
    ("datetostring", "format_timestamp(from_unixtime($1 * 86400000), $2)"),
    ("stringtodate", "CAST(CAST(parse_timestamp($1, $2) AS DATE) AS INT)"),
    ("format_time", "format_timestamp(to_timestamp_micros(CAST($1 AS BIGINT)), $2)"),
    ("parse_time", "CAST(parse_timestamp($1, $2) AS TIME)"),
    ("timestampadd", "add_to_time($1, $2, $3)"),
    ("timestampsub", "add_to_time($1, -$2, $3)"),
    ("dateadd", "CAST(add_to_time($1, $2, $3) AS DATE)"),
    ("datesub", "CAST(add_to_time($1, -$2, $3) AS DATE)"),
    ("timeadd", "CAST(add_to_time($1, $2, to_timestamp_micros(CAST($3 AS BIGINT))) AS TIME)"),
    ("timesub", "CAST(add_to_time($1, -$2, to_timestamp_micros(CAST($3 AS BIGINT))) AS TIME)"),
    ("count_distinct", "count(DISTINCT $1)"),
    ("count", "count(*)"),
    ("stddev_sample", "stddev_samp($1)"),
    ("correlation", "corr($1, $2)"),
];

/// A pipeline has operators for these. A query, which sees all rows at once, orders a stream's by their number.
const IN_QUERIES: &[Macro] = &[
    ("explode", "unnest($1)"),
    ("collect_list", "array_agg($1 ORDER BY _row)"),
    ("collect_set", "array_distinct(array_agg($1 ORDER BY _row))"),
    ("latest_by_offset", "last_value($1 ORDER BY _row) FILTER (WHERE $1 IS NOT NULL)"),
    ("earliest_by_offset", "first_value($1 ORDER BY _row) FILTER (WHERE $1 IS NOT NULL)"),
    ("latest_by_offset", "by_offset(array_agg($1 ORDER BY _row), true, $2)"),
    ("latest_by_offset", "by_offset(array_agg($1 ORDER BY _row), true, $2, $3)"),
    ("earliest_by_offset", "by_offset(array_agg($1 ORDER BY _row), false, $2)"),
    ("earliest_by_offset", "by_offset(array_agg($1 ORDER BY _row), false, $2, $3)"),
    ("histogram", "count_items(array_agg(CAST($1 AS STRING)))"),
    ("topk", "by_offset(array_agg($1 ORDER BY $1 DESC), false, $2)"),
    ("topkdistinct", "by_offset(array_agg(DISTINCT $1 ORDER BY $1 DESC), false, $2)"),
];

/// These take a unit of time as a bare word.
const TAKE_A_UNIT: [&str; 6] = ["timestampadd", "timestampsub", "dateadd", "datesub", "timeadd", "timesub"];
/// Some macros repeat an argument, so nesting them would double a statement's size at each level.
const LONGEST_REPEATED: usize = 1 << 14;

pub(crate) fn expand_shared(statement: &mut Statement) {
    expand(statement, SHARED);
    _ = visit_expressions_mut(statement, |expr| {
        // DataFusion's own is quicker, and differs only for a start below 1 or a length below 0.
        let is_positive = |part: &Expr| matches!(part, Expr::Value(value) if matches!(&value.value, Value::Number(number, _) if number != "0"));
        if let Expr::Substring { expr: text, substring_from: Some(start), substring_for, .. } = expr
            && !(is_positive(start) && substring_for.as_deref().is_none_or(is_positive))
        {
            let template =
                if substring_for.is_some() { "substring_from($1, $2, $3)" } else { "substring_from($1, $2)" };
            let arguments: Vec<_> =
                [text, start].into_iter().chain(substring_for).map(|part| part.as_ref().clone()).collect();
            _ = fill(template, &arguments).map(|call| *expr = call);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// `ROWTIME` and a window's bounds are numbers, but may be compared with a time in text, such as `'2026-03-01T09'`.
pub(crate) fn read_time_bounds(statement: &mut (impl Visit + VisitMut), catalog: &Catalog) {
    let mut numbers = [&[ROWTIME][..], &WINDOW_BOUNDS].concat();
    // A table's own column of such a name may be of any type.
    _ = visit_relations(statement, |table| {
        if let Some(schema) = catalog.find(&last_name(table)).map(|relation| &relation.schema) {
            numbers.retain(|name| schema.find(name).is_none_or(|at| schema.columns[at].ty == Type::BigInt));
        }
        ControlFlow::<()>::Continue(())
    });
    let is_time = |expr: &Expr| {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        name.is_some_and(|name| numbers.iter().any(|known| known.eq_ignore_ascii_case(&name.value)))
    };
    _ = visit_expressions_mut(statement, |expr| {
        let operands = match expr {
            Expr::BinaryOp { left, right, .. } => vec![left, right],
            Expr::Between { expr, low, high, .. } => vec![expr, low, high],
            _ => Vec::new(),
        };
        let has_time = operands.iter().any(|operand| is_time(operand));
        for operand in operands.into_iter().filter(|_| has_time) {
            if let Expr::Value(literal) = operand.as_mut()
                && let Value::SingleQuotedString(text) = &literal.value
                && let Some(time) = time::parse(&whole_time(text))
            {
                literal.value = Value::Number(time.div_euclid(time::MILLISECOND).to_string(), false);
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

pub(crate) fn expand_for_query(statement: &mut Statement) {
    expand(statement, IN_QUERIES);
}

fn expand(statement: &mut Statement, macros: &[Macro]) {
    _ = visit_expressions_mut(statement, |expr| {
        if let Expr::Function(call) = expr
            && let Some(expanded) = expansion(call, macros)
        {
            *expr = expanded;
        }
        ControlFlow::<()>::Continue(())
    });
}

fn expansion(call: &Function, macros: &[Macro]) -> Option<Expr> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let name = call.name.to_string().to_lowercase();
    let takes = |template: &str| (1..).take_while(|number| template.contains(&format!("${number}"))).count();
    let (_, template) = macros.iter().find(|(known, template)| *known == name && takes(template) == list.args.len())?;
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    });
    let mut arguments: Vec<_> = arguments.collect::<Option<_>>()?;
    let is_repeated = |number: usize| template.matches(&format!("${number}")).count() > 1;
    if arguments
        .iter()
        .zip(1..)
        .any(|(argument, number)| is_repeated(number) && argument.to_string().len() > LONGEST_REPEATED)
    {
        return None;
    }
    if TAKE_A_UNIT.contains(&name.as_str()) && matches!(arguments[0], Expr::Identifier(_)) {
        arguments[0] = Expr::value(Value::SingleQuotedString(arguments[0].to_string()));
    }
    let mut expanded =
        fill(template, &arguments).ok().filter(|_| list.duplicate_treatment.is_none() && list.clauses.is_empty())?;
    if call.filter.is_some() || call.over.is_some() {
        // Only a function that is merely renamed can keep them.
        let Expr::Function(renamed @ Function { filter: None, .. }) = &mut expanded else { return None };
        (renamed.filter, renamed.over) = (call.filter.clone(), call.over.clone());
    }
    Some(expanded)
}

/// The expression `template`, with `arguments` for `$1`, `$2` and so on.
pub(crate) fn fill(template: &str, arguments: &[Expr]) -> Result<Expr, SqlError> {
    let mut tokens = tokenize(template)?;
    // Errors must point into the user's text.
    tokens.iter_mut().for_each(|token| token.span = datafusion::sql::sqlparser::tokenizer::Span::empty());
    let mut filled = parser(tokens).parse_expr()?;
    _ = visit_expressions_mut(&mut filled, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some(argument) = name[1..].parse().ok().and_then(|number: usize| arguments.get(number - 1))
        {
            expr.clone_from(argument);
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(filled)
}
