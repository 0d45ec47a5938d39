//! Text that holds JSON. Parts are cut out of it as text, so that numbers keep their digits.

use std::collections::BTreeMap;

use afterimage_model::{RowBuilder, Type, text};
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Takes::{Any, Text};
use super::{
    Arguments, Definition, Outcome, define, gives_boolean, gives_int, gives_text, gives_texts, put_integer, put_text,
    put_texts,
};

pub(super) const ALL: &[Definition] = &[
    define("extractjsonfield", (&[Text, Text], 2), gives_text, extract),
    define("is_json_string", (&[Text], 0), gives_boolean, |call, out| put_integer(out, Some(parse(call).is_ok()))),
    define("json_array_length", (&[Text], 1), gives_int, |call, out| {
        put_integer(out, parse(call)?.as_array().map(|items| items.len() as u64))
    }),
    define("json_array_contains", (&[Text, Any], 0), gives_boolean, |call, out| {
        let wanted = serde_json::from_slice::<Value>(&as_json(call, 1)).ok();
        let items = serde_json::from_str::<Vec<Value>>(call.text(0)).unwrap_or_default();
        put_integer(out, Some(wanted.is_some_and(|wanted| items.contains(&wanted))))
    }),
    define("json_keys", (&[Text], 1), gives_texts, |call, out| {
        parse(call)?.as_object().map(Map::keys).map_or(Ok(()), |keys| put_texts(out, keys))
    }),
    define("json_items", (&[Text], 1), gives_texts, |call, out| {
        items(raw(call.text(0))?).map_or(Ok(()), |items| put_texts(out, items.into_iter().map(compact)))
    }),
    define(
        "json_records",
        (&[Text], 1),
        |_| Some(Type::Map(Box::new(Type::String))),
        |call, out| {
            if let Some(members) = members(raw(call.text(0))?) {
                let parts = members.into_iter().flat_map(|(name, value)| [name, compact(value)]);
                out.map(|out| parts.for_each(|part| out.bytes(part.as_bytes())));
            }
            Ok(())
        },
    ),
    Definition { is_variadic: true, ..define("json_concat", (&[Text], 1), gives_text, concat) },
    define("to_json_string", (&[Any], 0), gives_text, |call, out| {
        put_text(out, String::from_utf8(as_json(call, 0)).ok())
    }),
];

fn parse(call: &Arguments<'_>) -> Result<Value, String> {
    serde_json::from_str(call.text(0)).map_err(not_json)
}

fn raw(text: &str) -> Result<&RawValue, String> {
    serde_json::from_str(text).map_err(not_json)
}

fn not_json(error: serde_json::Error) -> String {
    format!("it is not JSON: {error}")
}

fn items(array: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(array.get()).ok()
}

fn members(object: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(object.get()).ok()
}

/// Less the white space outside its strings.
fn compact(json: &RawValue) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let counts = |&letter: &char| {
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_quoted || !letter.is_whitespace()
    };
    json.get().chars().filter(counts).collect()
}

/// Objects are merged. Anything else makes an array, into which arrays are spliced.
fn concat(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    if call.cells.iter().any(Option::is_none) {
        return Ok(());
    }
    let values: Vec<_> = (0..call.cells.len()).map(|at| raw(call.text(at))).try_collect()?;
    let Some(objects) = values.iter().copied().map(members).collect::<Option<Vec<_>>>() else {
        let all = values.iter().flat_map(|&value| items(value).unwrap_or_else(|| vec![value]));
        return put_text(out, Some(format!("[{}]", all.map(compact).join(","))));
    };
    let latest: BTreeMap<_, _> = objects.into_iter().flatten().collect();
    let in_order: Vec<Map<_, _>> =
        values.iter().map(|object| serde_json::from_str(object.get()).map_err(not_json)).try_collect()?;
    let member = |name: &String| Some(format!("{}:{}", Value::from(name.as_str()), compact(latest.get(name)?)));
    put_text(out, Some(format!("{{{}}}", in_order.iter().flat_map(Map::keys).unique().filter_map(member).join(","))))
}

fn as_json(call: &Arguments<'_>, at: usize) -> Vec<u8> {
    let mut json = Vec::new();
    call.types.get(at).inspect(|ty| text::write_json(&mut json, call.cell(at), ty));
    json
}

fn extract(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let path = call.text(1).strip_prefix('$').ok_or("a path starts with $")?;
    let mut found = raw(call.text(0))?;
    for step in path_steps(path) {
        let member = || members(found)?.remove(step);
        let item = || items(found)?.get(step.parse::<usize>().ok()?).copied();
        let Some(inner) = member().or_else(item) else { return Ok(()) };
        found = inner;
    }
    put_text(
        out,
        match serde_json::from_str(found.get()) {
            Ok(Value::String(text)) => Some(text),
            Ok(Value::Null) => None,
            _ => Some(compact(found)),
        },
    )
}

/// Names and indexes, from `.a[0]["b.c"]`. What stands between quotes is one step.
fn path_steps(path: &str) -> impl Iterator<Item = &str> {
    let parts = path.split('"').enumerate();
    parts
        .flat_map(|(at, part)| part.split(move |letter| at % 2 == 0 && ".[]".contains(letter)))
        .filter(|step| !step.is_empty())
}
