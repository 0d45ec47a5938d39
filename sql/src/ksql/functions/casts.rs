//! Casts to and from text, where ksqlDB's give other results than DataFusion's.

use afterimage_model::{Cell, Type, cell, text};
use chrono::DateTime;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use super::Takes::{Any, Text};
use super::{Definition, define, function, gives_boolean, gives_text, put_integer, put_text};

const TO_TEXT: Definition = define("cast_to_text", (&[Any], 1), gives_text, |call, out| {
    put_text(out, Some(as_java(call.cell(0), &call.types[0])))
});
const TO_BOOLEAN: Definition = define("cast_to_boolean", (&[Text], 1), gives_boolean, |call, out| {
    let word = call.text(0).trim().to_lowercase();
    put_integer(out, Some(!word.is_empty() && ("true".starts_with(&word) || "yes".starts_with(&word))))
});
const WHOLE_TIME: Definition =
    define("whole_time", (&[Text], 1), gives_text, |call, out| put_text(out, Some(whole_time(call.text(0)))));

/// What stands for `expr`, if it is such a cast. That has no further replacement.
pub(crate) fn cast_as_java(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::Cast(written) = expr else { return None };
    let (value, to) = (written.expr.as_ref(), written.field.data_type());
    let (from, through) = (value.get_type(schema).ok()?, |step| function(step).call(vec![value.clone()]));
    match to {
        _ if to.is_string() && (from.is_nested() || matches!(from, DataType::Float64 | DataType::Timestamp(..))) => {
            Some(through(&TO_TEXT))
        }
        DataType::Boolean if from.is_string() => Some(through(&TO_BOOLEAN)),
        DataType::Timestamp(..) | DataType::Date32 if from.is_string() => match value {
            Expr::Literal(text, _) => Some(cast(lit(whole_time(text.try_as_str()??)), to.clone())),
            Expr::ScalarFunction(call) if call.name() == WHOLE_TIME.name => None,
            _ => Some(cast(through(&WHOLE_TIME), to.clone())),
        },
        _ => None,
    }
}

/// Fills in the parts that a time such as `2026-03` or `2026-03-01T09+0900` leaves out.
pub(crate) fn whole_time(text: &str) -> String {
    const START: &str = "1970-01-01T00:00:00";
    let fits = |(given, usual): &(u8, u8)| {
        given == usual || (given.is_ascii_digit() && usual.is_ascii_digit()) || (*given, *usual) == (b' ', b'T')
    };
    let known = text.bytes().zip(START.bytes()).take_while(fits).count();
    let (given, zone) = text.split_at(known);
    match known {
        4 | 7 | 10 if zone.is_empty() => format!("{given}{}", &START[known..]),
        13 | 16 => format!("{given}{}{zone}", &START[known..]),
        _ => text.to_owned(),
    }
}

fn as_java(value: Cell<'_>, ty: &Type) -> String {
    let Some(bytes) = value else { return "null".into() };
    let plain = || text::to_string(bytes, ty);
    match ty {
        Type::Double => match cell::float(bytes) {
            float if !float.is_finite() || float == 0.0 || (1e-3..1e7).contains(&float.abs()) => plain(),
            float => {
                let text = format!("{float:E}");
                if text.contains('.') { text } else { text.replace('E', ".0E") }
            }
        },
        Type::Timestamp { .. } => DateTime::from_timestamp_micros(cell::small_integer(bytes))
            .map_or_else(plain, |time| time.format("%Y-%m-%dT%H:%M:%S%.3f").to_string()),
        Type::Array(item) => {
            format!("[{}]", cell::sequence(bytes).map(|value| as_java(value, item)).collect::<Vec<_>>().join(", "))
        }
        Type::Map(ty) => {
            let entries =
                cell::entries(bytes).map(|(key, value)| format!("{}={}", cell::string(key), as_java(value, ty)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        Type::Struct(fields) => {
            let given = fields.iter().zip(cell::sequence(bytes)).filter(|(_, value)| value.is_some());
            let given = given.map(|(field, value)| format!("{}={}", field.name, as_java(value, &field.ty)));
            format!("Struct{{{}}}", given.collect::<Vec<_>>().join(","))
        }
        _ => plain(),
    }
}
