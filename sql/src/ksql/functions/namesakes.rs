//! Functions that ksqlDB and DataFusion both have, with other results. Only ksqlDB's statements get these.

use std::collections::HashSet;

use afterimage_model::{Cell, RowBuilder, Type, cell, text};
use itertools::Itertools;

use super::Takes::{Any, Double, Integer, Text};
use super::collections::widened;
use super::text::{A_REGEX, letters, with_regex};
use super::{Arguments, Definition, Outcome, define, gives_boolean, gives_text, put_integer, put_text};

const LONGEST_MADE: i64 = 1 << 24;

pub(super) const ALL: &[Definition] = &[
    define("round", (&[Any, Integer], 1), rounded_type, |call, out| round(call, out, drop_digits)),
    define("trunc", (&[Any, Integer], 1), rounded_type, |call, out| {
        round(call, out, |value, digits| unit_of(digits).map_or(0, |unit| value / unit))
    }),
    define("floor", (&[Any], 1), whole_type, |call, out| whole(call, out, f64::floor, |_| 0)),
    define("ceil", (&[Any], 1), whole_type, |call, out| whole(call, out, f64::ceil, |unit| unit - 1)),
    define("sqrt", (&[Double], 1), gives_double, |call, out| put_float(out, cell::float(call.bytes(0)).sqrt())),
    define("log", (&[Double, Double], 1), gives_double, |call, out| {
        let logarithm = |at| call.cell(at).map(|value| cell::float(value).ln());
        let value =
            if call.cells.len() == 1 { logarithm(0) } else { logarithm(1).zip(logarithm(0)).map(|(x, base)| x / base) };
        value.map_or(Ok(()), |value| put_float(out, value))
    }),
    define("generate_series", (&[Integer, Integer, Integer], 2), |_| Some(Type::Array(Box::new(Type::BigInt))), series),
    define("array_contains", (&[Any, Any], 0), gives_boolean, array_contains),
    define("array_intersect", (&[Any, Any], 2), common_array, |call, out| {
        let others: HashSet<_> = cell::sequence(call.bytes(1)).collect();
        let shared = cell::sequence(call.bytes(0)).filter(|item| others.contains(item)).unique();
        out.nested(|out| shared.for_each(|item| out.cell(item)));
        Ok(())
    }),
    define("initcap", (&[Text], 1), gives_text, |call, out| {
        let words = call.text(0).split_inclusive(char::is_whitespace).map(|word| {
            let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
            first.to_uppercase() + &rest.to_lowercase()
        });
        put_text(out, Some(words.collect::<String>()))
    }),
    define("trim", (&[Text, Text], 1), gives_text, |call, out| {
        let is_trimmed = |letter| if call.cells.len() == 1 { letter <= ' ' } else { call.text(1).contains(letter) };
        put_text(out, Some(call.text(0).trim_matches(is_trimmed)))
    }),
    define("substring_from", (&[Text, Integer, Integer], 2), gives_text, |call, out| {
        letters(call, out, if call.integer(1) == 0 { 1 } else { call.integer(1) })
    }),
    define("regexp_replace", (&[Text, A_REGEX, Text, Text], 3), gives_text, regexp_replace),
    define("lpad", (&[Text, Integer, Text], 2), gives_text, |call, out| pad(call, out, |text, filler| filler + &text)),
    define("rpad", (&[Text, Integer, Text], 2), gives_text, |call, out| pad(call, out, |text, filler| text + &filler)),
];

fn gives_double(_: &[Type]) -> Option<Type> {
    Some(Type::Double)
}

fn put_float(out: &mut RowBuilder, value: f64) -> Outcome {
    out.float(value);
    Ok(())
}

/// A decimal has room for a carry.
fn whole_type(types: &[Type]) -> Option<Type> {
    match &types[0] {
        Type::Decimal { precision, scale } => Some(Type::Decimal { precision: (precision + 1).min(38), scale: *scale }),
        Type::Float | Type::Double => Some(Type::Double),
        other => other.is_integer().then(|| other.clone()),
    }
}

fn rounded_type(types: &[Type]) -> Option<Type> {
    Some(match (whole_type(types)?, types.len()) {
        (Type::Decimal { precision, scale }, 1) => Type::Decimal { precision: (precision - scale).max(1), scale: 0 },
        (kept @ (Type::Decimal { .. } | Type::Double), 2) => kept,
        _ => Type::BigInt,
    })
}

fn scale(ty: &Type) -> i64 {
    if let Type::Decimal { scale, .. } = ty { i64::from(*scale) } else { 0 }
}

/// `raise` gives what to add to an exact number, from its unit, before its fraction is dropped.
fn whole(call: &Arguments<'_>, out: &mut RowBuilder, of_float: fn(f64) -> f64, raise: fn(i128) -> i128) -> Outcome {
    if call.types[0].integer_range().is_none() {
        return put_float(out, of_float(cell::float(call.bytes(0))));
    }
    let unit = 10_i128.pow(scale(&call.types[0]) as u32);
    put_exact(
        out,
        cell::integer(call.bytes(0)).saturating_add(raise(unit)).div_euclid(unit).checked_mul(unit),
        whole_type(call.types),
    )
}

fn put_exact(out: &mut RowBuilder, value: Option<i128>, ty: Option<Type>) -> Outcome {
    let fits =
        |value: &i128| ty.and_then(|ty| ty.integer_range()).is_some_and(|(least, most)| (least..=most).contains(value));
    put_integer(out, Some(value.filter(fits).ok_or("the result does not fit its type")?))
}

fn unit_of(digits: i64) -> Option<i128> {
    10_i128.checked_pow(digits.try_into().ok()?)
}

/// Drops the last `digits` of a number. A tie goes up.
fn drop_digits(value: i128, digits: i64) -> i128 {
    unit_of(digits).map_or(0, |unit| value.div_euclid(unit) + i128::from(value.rem_euclid(unit) >= unit - unit / 2))
}

/// The shortest digits that give a finite float back, and the power of ten of the last one.
fn digits_of(value: f64) -> Option<(i128, i64)> {
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e')?;
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    Some((mantissa.replace('.', "").parse().ok()?, exponent.parse::<i64>().ok()? - fraction))
}

fn round(call: &Arguments<'_>, out: &mut RowBuilder, drop_digits: fn(i128, i64) -> i128) -> Outcome {
    if call.cells.iter().any(Option::is_none) {
        return Ok(());
    }
    let (places, result) = (call.integer(1).clamp(-999, 999), rounded_type(call.types));
    let (digits, power) = match call.types[0].integer_range() {
        Some(_) => (cell::integer(call.bytes(0)), -scale(&call.types[0])),
        None if let Some(finite) = digits_of(cell::float(call.bytes(0))) => finite,
        None if result == Some(Type::Double) => return put_float(out, cell::float(call.bytes(0))),
        None => return Err("it is not a finite number".into()),
    };
    let (digits, power) =
        if power < -places { (drop_digits(digits, -places - power), -places) } else { (digits, power) };
    if result == Some(Type::Double) {
        return put_float(out, format!("{digits}e{power}").parse().unwrap_or(f64::NAN));
    }
    let zeros = if digits == 0 { 0 } else { power + result.as_ref().map_or(0, scale) };
    put_exact(out, 10_i128.checked_pow(zeros as u32).and_then(|unit| digits.checked_mul(unit)), result)
}

/// With no step it counts towards its end.
fn series(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let [first, last, step] = [0, 1, 2].map(|at| i128::from(call.integer(at)));
    let step = if call.cells.len() > 2 { step } else { ((last - first).signum() | 1).signum() };
    let steps = (last - first).checked_div(step).filter(|_| (last - first).signum() * step >= 0);
    let steps = steps.filter(|&steps| steps < LONGEST_MADE.into()).ok_or("the step does not lead to the end soon")?;
    out.nested(|out| (0..=steps).for_each(|taken| out.integer(first + taken * step)));
    Ok(())
}

/// The first array's type, if equal items of both have equal cells.
fn common_array(types: &[Type]) -> Option<Type> {
    let [Type::Array(first), Type::Array(second)] = types else { return None };
    (widened(first) == widened(second)).then(|| types[0].clone())
}

/// It is never NULL, and finds a NULL item.
fn array_contains(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let (Type::Array(item), Some(wanted)) = (&call.types[0], call.types.get(1)) else {
        return Err("it takes an array and a value".into());
    };
    let number = |value: &[u8], ty: &Type| text::to_string(value, ty).parse::<f64>().ok();
    let is_alike = widened(item) == widened(wanted);
    let is_wanted = |held: Cell<'_>| match held.zip(call.cell(1)) {
        Some((held, value)) if !is_alike => number(held, item).is_some_and(|held| Some(held) == number(value, wanted)),
        _ => held == call.cell(1),
    };
    put_integer(out, Some(cell::sequence(call.bytes(0)).any(is_wanted)))
}

/// In the replacement, `$1` is a group whatever follows it, and a backslash makes the next letter plain.
fn regexp_replace(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let (mut written, mut replacement) = (call.text(2).chars().peekable(), String::new());
    while let Some(letter) = written.next() {
        match (letter, written.next_if(|next| letter == '\\' || (letter == '$' && next.is_ascii_digit()))) {
            ('$', Some(group)) => replacement += &format!("${{{group}}}"),
            (_, Some('$')) => replacement += "$$",
            (_, escaped) => replacement.push(escaped.unwrap_or(letter)),
        }
    }
    let (flags, most) = (call.text(3).replace('g', ""), usize::from(!call.text(3).contains('g')));
    let pattern = if flags.is_empty() { call.text(1).to_owned() } else { format!("(?{flags}){}", call.text(1)) };
    with_regex(&pattern, |regex| put_text(out, Some(regex.replacen(call.text(0), most, &replacement))))
}

fn pad(call: &Arguments<'_>, out: &mut RowBuilder, join: fn(String, String) -> String) -> Outcome {
    let (length, filler) = (call.integer(1), if call.cells.len() > 2 { call.text(2) } else { " " });
    if length > LONGEST_MADE {
        return Err(format!("it makes at most {LONGEST_MADE} letters"));
    }
    let padded = usize::try_from(length).ok().filter(|_| !filler.is_empty()).map(|length| {
        let missing = length.saturating_sub(call.text(0).chars().count());
        join(call.text(0).chars().take(length).collect(), filler.chars().cycle().take(missing).collect())
    });
    put_text(out, padded)
}
