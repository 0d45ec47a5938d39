//! Applies the steps of a MongoDB update to a held row, whether they come from the server or through Debezium.
//! The held value's type says what a path means.

mod rivals;
mod spellings;

use std::collections::BTreeMap;
use std::iter::repeat;
use std::sync::Arc;

use afterimage_model::{Column, Row, RowBuilder, Schema, Type, cell};

pub(crate) use self::rivals::has_other_case;
pub(crate) use self::spellings::Spellings;
use crate::json::{Hint, Json, MONGO, read_value, rest_cell};

/// Why an update is refused when there is nothing to apply it to.
pub(crate) const NOT_HELD: &str = "it updates part of a row that is not held; load the table with a snapshot first";

/// The nulls that one update may add to arrays. MongoDB allows 1,500,000 for an array, which all but fill a document.
const MAX_PADDING: usize = 2_000_000;

/// What a document's fields go to.
#[derive(Clone)]
pub(crate) struct Table {
    pub schema: Arc<Schema>,
    /// The column that takes the fields which no other does.
    pub rest: Option<usize>,
    pub spellings: Spellings,
}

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

/// A cell that is being changed. It is taken apart once, as far as the steps reach into it, and put together at the end.
#[derive(Clone, Default)]
enum Value {
    #[default]
    Null,
    Whole(Vec<u8>),
    Json(Json),
    /// An array's items, or a struct's fields.
    Members(Vec<Value>),
    Entries(BTreeMap<Vec<u8>, Value>),
}

/// One step, on its way down its path.
struct Editor<'a> {
    action: &'a Action,
    padding_left: &'a mut usize,
}

impl Table {
    /// What makes the updated row of a held one. `document` looks up the updated document, as extended JSON.
    pub fn patch(
        self,
        mut steps: Vec<Step>,
        document: impl FnOnce() -> Option<Vec<u8>>,
    ) -> impl Fn(&Row) -> Result<Row, String> + Send + Sync + 'static {
        let unchecked = self.settle(&mut steps, document);
        // Only when it is applied have all earlier records been decoded.
        move |row| match unchecked.iter().find(|&&at| self.spellings.is_mixed(at)) {
            Some(&at) => Err(format!(
                "documents spell {} in several letter cases, and without the whole document it is not known whether \
                 the update's field is the column's; for Debezium, set capture.mode = change_streams_update_full",
                self.schema.columns[at].name
            )),
            None => self.apply(row, &steps),
        }
    }

    /// The declared column that a step is to.
    pub fn column(&self, step: &Step) -> Option<usize> {
        Column::find(&self.schema.columns, step.path.first()?).filter(|&at| self.rest != Some(at))
    }

    fn apply(&self, row: &Row, steps: &[Step]) -> Result<Row, String> {
        let (columns, rest) = (&self.schema.columns, self.rest);
        let (mut changed, mut padding_left) = (BTreeMap::<usize, Value>::new(), MAX_PADDING);
        for step @ Step { path, action } in steps {
            let declared = self.column(step);
            let Some((at, inside)) = declared.map(|at| (at, &path[1..])).or(rest.map(|at| (at, &path[..]))) else {
                continue;
            };
            let value = changed.entry(at).or_insert_with(|| Value::of(row.cell(at)));
            let edited = Editor { action, padding_left: &mut padding_left }.edit(value, &columns[at].ty, inside);
            edited.map_err(|reason| format!("{}: {reason}", path.join(".")))?;
        }
        let mut out = RowBuilder::default();
        for (at, cell) in row.cells().enumerate() {
            match changed.remove(&at) {
                Some(Value::Json(Json::Object(fields))) if rest == Some(at) => out.cell(rest_cell(fields).as_deref()),
                Some(value) => out.cell(value.into_cell().as_deref()),
                None => out.cell(cell),
            }
        }
        Ok(out.finish())
    }
}

impl Value {
    fn of(cell: cell::Cell<'_>) -> Self {
        cell.map_or(Value::Null, |bytes| Value::Whole(bytes.to_vec()))
    }

    /// Goes one level down. A NULL becomes an empty value of its type.
    fn take_apart(&mut self, ty: &Type) -> Result<(), String> {
        let bytes = match self {
            Value::Null => None,
            Value::Whole(bytes) => Some(bytes.as_slice()),
            _ => return Ok(()),
        };
        let members = || cell::sequence(bytes.unwrap_or_default()).map(Value::of);
        *self = match ty {
            // A string column holds a document as its JSON text.
            Type::Json | Type::String => Value::Json(bytes.map_or(Ok(Json::null()), |text| Json::parse(text, false))?),
            Type::Array(_) => Value::Members(members().collect()),
            Type::Struct(fields) => Value::Members(members().chain(repeat(Value::Null)).take(fields.len()).collect()),
            Type::Map(_) => {
                let entries = cell::entries(bytes.unwrap_or_default());
                Value::Entries(entries.map(|(key, value)| (key.to_vec(), Value::of(value))).collect())
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    fn into_cell(self) -> Option<Vec<u8>> {
        let mut out = RowBuilder::default();
        match self {
            Value::Null => return None,
            Value::Whole(bytes) => return Some(bytes),
            Value::Json(json) => return Some(json.to_text()),
            Value::Members(members) => members.into_iter().for_each(|member| out.cell(member.into_cell().as_deref())),
            Value::Entries(entries) => entries.into_iter().for_each(|(key, value)| {
                out.bytes(&key);
                out.cell(value.into_cell().as_deref());
            }),
        }
        Some(out.as_bytes().to_vec())
    }
}

impl Editor<'_> {
    fn edit(&mut self, value: &mut Value, ty: &Type, path: &[String]) -> Result<(), String> {
        match (path, self.action, &*value) {
            ([], Action::Set(raw), _) => {
                let mut out = RowBuilder::default();
                read_value(raw, ty, &Hint::None, MONGO, &mut out)?;
                *value = Value::of(cell::sequence(out.as_bytes()).next().flatten());
            }
            ([], Action::Remove, _) => *value = Value::Null,
            (_, Action::Remove | Action::Resize(_), Value::Null) => {}
            _ => value.take_apart(ty).and_then(|()| self.edit_inside(value, ty, path))?,
        }
        Ok(())
    }

    fn edit_inside(&mut self, value: &mut Value, ty: &Type, path: &[String]) -> Result<(), String> {
        match (value, ty, path, self.action) {
            (Value::Json(json), ..) => self.edit_json(json, path),
            (Value::Members(items), Type::Array(_), [], Action::Resize(length)) => {
                self.resize(items, *length, Value::Null)
            }
            (Value::Members(items), Type::Array(item), [index, rest @ ..], _) => {
                self.item_at(items, index, Value::Null)?.map_or(Ok(()), |found| self.edit(found, item, rest))
            }
            (Value::Members(cells), Type::Struct(fields), [name, rest @ ..], _) => {
                Column::find(fields, name).map_or(Ok(()), |at| self.edit(&mut cells[at], &fields[at].ty, rest))
            }
            (Value::Entries(map), _, [name], Action::Remove) => {
                map.remove(name.as_bytes());
                Ok(())
            }
            (Value::Entries(map), Type::Map(inner), [name, rest @ ..], Action::Set(_)) => {
                self.edit(map.entry(name.clone().into_bytes()).or_default(), inner, rest)
            }
            (Value::Entries(map), Type::Map(inner), [name, rest @ ..], _) => {
                map.get_mut(name.as_bytes()).map_or(Ok(()), |found| self.edit(found, inner, rest))
            }
            _ => Err(format!("the update takes it for a document or an array, but it is declared {ty}")),
        }
    }

    fn edit_json(&mut self, json: &mut Json, path: &[String]) -> Result<(), String> {
        match (path, self.action, &mut *json) {
            ([], Action::Set(raw), _) => *json = Json::parse(raw, true)?,
            ([], Action::Remove, _) => *json = Json::null(),
            ([], Action::Resize(length), Json::Array(items)) => self.resize(items, *length, Json::null())?,
            ([index, rest @ ..], _, Json::Array(items)) => {
                self.item_at(items, index, Json::null())?.map(|item| self.edit_json(item, rest)).transpose()?;
            }
            ([name], Action::Remove, Json::Object(members)) => _ = members.remove(name),
            ([name, rest @ ..], Action::Set(_), Json::Object(members)) => {
                self.edit_json(members.entry(name.clone()).or_insert_with(Json::null), rest)?;
            }
            ([name, rest @ ..], _, Json::Object(members)) => {
                members.get_mut(name).map(|member| self.edit_json(member, rest)).transpose()?;
            }
            ([_, ..], Action::Set(_), _) => {
                *json = Json::Object(BTreeMap::new());
                self.edit_json(json, path)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Setting an item past the end pads the array; any other action there does nothing.
    fn item_at<'a, T: Clone>(
        &mut self,
        items: &'a mut Vec<T>,
        index: &str,
        null: T,
    ) -> Result<Option<&'a mut T>, String> {
        let index: usize = index.parse().map_err(|_| "the update takes an array for a document")?;
        if index >= items.len() && matches!(self.action, Action::Set(_)) {
            self.resize(items, index.saturating_add(1), null)?;
        }
        Ok(items.get_mut(index))
    }

    fn resize<T: Clone>(&mut self, items: &mut Vec<T>, length: usize, null: T) -> Result<(), String> {
        let left = self.padding_left.checked_sub(length.saturating_sub(items.len()));
        *self.padding_left = left.ok_or_else(|| format!("the update pads arrays with over {MAX_PADDING} nulls"))?;
        items.resize(length, null);
        Ok(())
    }
}
