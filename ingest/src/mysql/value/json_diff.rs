//! The edits that a partial update logs in place of a JSON value.

use super::binary::Bytes;
use super::jsonb;
use crate::json::{Cursor, Json, text, unquoted};

const REPLACE: usize = 0;
const INSERT: usize = 1;
const REMOVE: usize = 2;

enum Step {
    Member(String),
    Index(usize),
    /// Counted back from the last item.
    FromLast(usize),
}

/// `None` if they do not fit the document.
pub(in crate::mysql) fn apply_diffs(mut document: Json, diffs: &[u8]) -> Option<Json> {
    let mut input = Bytes(diffs);
    while !input.0.is_empty() {
        let (operation, path) = (input.number(1)?, steps(std::str::from_utf8(input.counted()?).ok()?)?);
        let value = if operation == REMOVE { None } else { Some(jsonb::read(input.counted()?)?) };
        if operation == REPLACE {
            *path.iter().try_fold(&mut document, child)? = value?;
            continue;
        }
        let (last, way) = path.split_last()?;
        match (operation, way.iter().try_fold(&mut document, child)?, last) {
            (INSERT, Json::Object(members), Step::Member(name)) => _ = members.insert(name.clone(), value?),
            (INSERT, Json::Array(items), step) => items.insert(index(step, items.len())?.min(items.len()), value?),
            (REMOVE, Json::Object(members), Step::Member(name)) => _ = members.remove(name)?,
            (REMOVE, Json::Array(items), step) => {
                items.remove(index(step, items.len()).filter(|&at| at < items.len())?);
            }
            _ => return None,
        }
    }
    Some(document)
}

fn child<'a>(parent: &'a mut Json, step: &Step) -> Option<&'a mut Json> {
    match (parent, step) {
        (Json::Object(members), Step::Member(name)) => members.get_mut(name),
        (Json::Array(items), step) => index(step, items.len()).and_then(|at| items.get_mut(at)),
        // MySQL takes a lone value for an array of one.
        (lone, Step::Index(0) | Step::FromLast(0)) => Some(lone),
        _ => None,
    }
}

fn index(step: &Step, length: usize) -> Option<usize> {
    match step {
        Step::Member(_) => None,
        Step::Index(at) => Some(*at),
        Step::FromLast(back) => Some(length.saturating_sub(back + 1)),
    }
}

/// Reads a path such as `$.a."b c"[2]`.
fn steps(path: &str) -> Option<Vec<Step>> {
    let (mut steps, mut rest) = (Vec::new(), path.strip_prefix('$')?);
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(inside) = rest.strip_prefix('[') {
            let (place, rest) = inside.split_once(']')?;
            let step = match place.strip_prefix("last") {
                Some("") => Step::FromLast(0),
                Some(back) => Step::FromLast(back.strip_prefix('-')?.parse().ok()?),
                None => Step::Index(place.parse().ok()?),
            };
            (step, rest)
        } else if rest.starts_with(".\"") {
            let name = Cursor::new(&rest.as_bytes()[1..]).value().ok()?;
            (Step::Member(text(unquoted(name)?).ok()?.into_owned()), &rest[1 + name.len()..])
        } else {
            let name = rest.strip_prefix('.')?.split(['.', '[']).next()?;
            (Step::Member(name.to_owned()), &rest[1 + name.len()..])
        };
        steps.push(step);
    }
    Some(steps)
}
