//! Text that holds JSON.

use afterimage_model::{RowBuilder, Type, text};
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
        parse(call)?.as_array().map_or(Ok(()), |items| put_texts(out, items.iter().map(Value::to_string)))
    }),
    define(
        "json_records",
        (&[Text], 1),
        |_| Some(Type::Map(Box::new(Type::String))),
        |call, out| {
            if let Value::Object(members) = parse(call)? {
                let parts = members.iter().flat_map(|(name, value)| [name.clone(), value.to_string()]);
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
    serde_json::from_str(call.text(0)).map_err(|error| format!("it is not JSON: {error}"))
}

/// Objects are merged. Anything else makes an array, into which arrays are spliced.
fn concat(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    if call.cells.iter().any(Option::is_none) {
        return Ok(());
    }
    let values = (0..call.cells.len()).map(|at| serde_json::from_str::<Value>(call.text(at)));
    let values = values.collect::<Result<Vec<_>, _>>().map_err(|error| format!("it is not JSON: {error}"))?;
    let joined = match values.iter().map(Value::as_object).collect::<Option<Vec<_>>>() {
        Some(objects) => Value::Object(objects.into_iter().flat_map(Map::clone).collect()),
        None => values
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
            .cloned()
            .collect(),
    };
    put_text(out, Some(joined.to_string()))
}

fn as_json(call: &Arguments<'_>, at: usize) -> Vec<u8> {
    let mut json = Vec::new();
    call.types.get(at).inspect(|ty| text::write_json(&mut json, call.cell(at), ty));
    json
}

/// A number keeps its digits, so each step of the path cuts text out of text.
fn extract(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let path = call.text(1).strip_prefix('$').ok_or("a path starts with $")?;
    let mut found: &RawValue =
        serde_json::from_str(call.text(0)).map_err(|error| format!("it is not JSON: {error}"))?;
    for step in path_steps(path) {
        let member = || serde_json::from_str::<std::collections::HashMap<String, _>>(found.get()).ok()?.remove(step);
        let item =
            || serde_json::from_str::<Vec<&RawValue>>(found.get()).ok()?.get(step.parse::<usize>().ok()?).copied();
        let Some(inner) = member().or_else(item) else { return Ok(()) };
        found = inner;
    }
    put_text(
        out,
        match serde_json::from_str(found.get()) {
            Ok(Value::String(text)) => Some(text),
            Ok(Value::Null) => None,
            Ok(nested @ (Value::Array(_) | Value::Object(_))) => Some(nested.to_string()),
            _ => Some(found.get().to_owned()),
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
