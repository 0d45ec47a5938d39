//! Applies the steps of a MongoDB update to a held row, whether they come from the server or through Debezium.
//! The held value's type says what a path means.

use std::collections::BTreeMap;

use afterimage_model::{Cell, Column, Row, RowBuilder, Type, cell};

use crate::json::{Hint, Json, MONGO, read_value, rest_cell};

/// Why an update is refused when there is nothing to apply it to.
pub(crate) const NOT_HELD: &str = "it updates part of a row that is not held; load the table with a snapshot first";

/// MongoDB's own limit on the nulls that an update may add to an array.
const MAX_PADDING: usize = 1_500_000;

pub(crate) struct Step {
    pub path: Vec<String>,
    pub action: Action,
}

pub(crate) enum Action {
    /// To this raw extended JSON.
    Set(Vec<u8>),
    Remove,
    /// Gives an array this length.
    Resize(usize),
}

/// A cell that can be changed.
type Value = Option<Vec<u8>>;

pub(crate) fn apply(row: &Row, columns: &[Column], rest: Option<usize>, steps: &[Step]) -> Result<Row, String> {
    let mut cells: Vec<Cell<'_>> = row.cells().collect();
    let mut changed = BTreeMap::<usize, Value>::new();
    for Step { path, action } in steps {
        let declared = path.first().and_then(|name| Column::find(columns, name)).filter(|&at| rest != Some(at));
        let Some((at, inside)) = declared.map(|at| (at, &path[1..])).or(rest.map(|at| (at, &path[..]))) else {
            continue;
        };
        let value = changed.entry(at).or_insert_with(|| cells[at].map(<[u8]>::to_vec));
        edit(value, &columns[at].ty, inside, action).map_err(|reason| format!("{}: {reason}", path.join(".")))?;
    }
    if let Some(value) = rest.and_then(|at| changed.get_mut(&at))
        && let Some(Ok(Json::Object(fields))) = value.as_deref().map(|text| Json::parse(text, false))
    {
        *value = rest_cell(fields);
    }
    changed.iter().for_each(|(&at, value)| cells[at] = value.as_deref());
    Ok(Row::from_bytes(&sequence(cells)))
}

fn edit(value: &mut Value, ty: &Type, path: &[String], action: &Action) -> Result<(), String> {
    let members = |value: &Value| -> Vec<Value> {
        cell::sequence(value.as_deref().unwrap_or_default()).map(|cell| cell.map(<[u8]>::to_vec)).collect()
    };
    let whole = |members: &[Value]| Some(sequence(members.iter().map(Option::as_deref)));
    *value = match (path.split_first(), action, ty) {
        (None, Action::Set(raw), _) => {
            let mut out = RowBuilder::default();
            read_value(raw, ty, &Hint::None, MONGO, &mut out)?;
            cell::sequence(out.as_bytes()).next().flatten().map(<[u8]>::to_vec)
        }
        (None, Action::Remove, _) => None,
        (_, Action::Remove | Action::Resize(_), _) if value.is_none() => None,
        // A string column holds a document as its JSON text.
        (_, _, Type::Json | Type::String) => {
            let mut json = value.as_deref().map_or(Ok(Json::null()), |text| Json::parse(text, false))?;
            edit_json(&mut json, path, action)?;
            Some(json.to_text())
        }
        (None, Action::Resize(length), Type::Array(_)) => {
            let mut items = members(value);
            resize(&mut items, *length, None)?;
            whole(&items)
        }
        (Some((index, rest)), _, Type::Array(item)) => {
            let mut items = members(value);
            if let Some(found) = item_at(&mut items, index, action, None)? {
                edit(found, item, rest, action)?;
            }
            whole(&items)
        }
        (Some((name, rest)), _, Type::Struct(fields)) => {
            let mut cells = members(value);
            cells.resize(fields.len(), None);
            if let Some(at) = Column::find(fields, name) {
                edit(&mut cells[at], &fields[at].ty, rest, action)?;
            }
            whole(&cells)
        }
        (Some((name, rest)), _, Type::Map(inner)) => {
            let entries = cell::entries(value.as_deref().unwrap_or_default());
            let mut map: BTreeMap<_, _> = entries.map(|(key, value)| (key, value.map(<[u8]>::to_vec))).collect();
            match action {
                Action::Remove if rest.is_empty() => _ = map.remove(name.as_bytes()),
                Action::Remove | Action::Resize(_) if !map.contains_key(name.as_bytes()) => {}
                _ => edit(map.entry(name.as_bytes()).or_default(), inner, rest, action)?,
            }
            Some(sequence(map.iter().flat_map(|(key, value)| [Some(*key), value.as_deref()])))
        }
        _ => return Err(format!("the update takes it for a document or an array, but it is declared {ty}")),
    };
    Ok(())
}

fn edit_json(json: &mut Json, path: &[String], action: &Action) -> Result<(), String> {
    match (path.split_first(), action, &mut *json) {
        (None, Action::Set(raw), _) => *json = Json::parse(raw, true)?,
        (None, Action::Remove, _) => *json = Json::null(),
        (None, Action::Resize(length), Json::Array(items)) => resize(items, *length, Json::null())?,
        (Some((index, rest)), _, Json::Array(items)) => {
            if let Some(item) = item_at(items, index, action, Json::null())? {
                edit_json(item, rest, action)?;
            }
        }
        (Some((name, [])), Action::Remove, Json::Object(members)) => _ = members.remove(name),
        (Some((name, rest)), Action::Set(_), Json::Object(members)) => {
            edit_json(members.entry(name.clone()).or_insert_with(Json::null), rest, action)?;
        }
        (Some((name, rest)), _, Json::Object(members)) => {
            members.get_mut(name).map(|member| edit_json(member, rest, action)).transpose()?;
        }
        (Some(_), Action::Set(_), _) => {
            *json = Json::Object(BTreeMap::new());
            edit_json(json, path, action)?;
        }
        _ => {}
    }
    Ok(())
}

/// Setting an item past the end pads the array; any other action there does nothing.
fn item_at<'a, T: Clone>(
    items: &'a mut Vec<T>,
    index: &str,
    action: &Action,
    null: T,
) -> Result<Option<&'a mut T>, String> {
    let index: usize = index.parse().map_err(|_| "the update takes an array for a document")?;
    if index >= items.len() && matches!(action, Action::Set(_)) {
        resize(items, index.saturating_add(1), null)?;
    }
    Ok(items.get_mut(index))
}

fn resize<T: Clone>(items: &mut Vec<T>, length: usize, null: T) -> Result<(), String> {
    if length > items.len() + MAX_PADDING {
        return Err(format!("the update pads an array with over {MAX_PADDING} nulls"));
    }
    items.resize(length, null);
    Ok(())
}

fn sequence<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut out = RowBuilder::default();
    cells.into_iter().for_each(|cell| out.cell(cell));
    out.as_bytes().to_vec()
}
