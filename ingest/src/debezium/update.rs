//! MongoDB's accounts of a partial update, read as a list of steps.

use std::collections::HashMap;
use std::sync::Arc;

use afterimage_model::Patch;

use super::object_in;
use crate::json::{Hint, ImageReader, MONGO, Malformed, integer, items, members, text, unquoted};
use crate::patch::{Action, NOT_HELD, Step, Table};

const MAX_PATH_DEPTH: usize = 128;

#[derive(Default)]
pub(super) struct Update(Vec<Step>);

impl Update {
    /// A change stream's `updateDescription`.
    pub fn from_description(description: &[u8]) -> Result<Update, String> {
        let (mut truncations, mut others) = (Update::default(), Update::default());
        let mut spelled_out = None;
        members(description, |name, value| match (name, value) {
            (_, b"null") => Ok(()),
            (b"updatedFields", _) => {
                others.add_each(object_in(value, &mut Vec::new())?, |raw| Action::Set(raw.to_vec()))
            }
            (b"removedFields", _) => items(value, |path| others.add(unquoted(path).ok_or(Malformed)?, Action::Remove)),
            (b"truncatedArrays", _) => items(value, |truncation| {
                let (mut path, mut size) = (None, None);
                members(truncation, |name, value| {
                    match name {
                        b"field" => path = unquoted(value),
                        b"size" | b"newSize" => size = integer(value),
                        _ => {}
                    }
                    Ok::<_, Malformed>(())
                })?;
                truncations.add(path.ok_or(Malformed)?, Action::Resize(size.ok_or(Malformed)?))
            }),
            (b"disambiguatedPaths", _) => {
                spelled_out = Some(value);
                Ok(())
            }
            _ => Ok(()),
        })?;
        truncations.0.extend(others.0);
        spelled_out.map(|paths| truncations.spell_out(paths)).transpose()?;
        Ok(truncations)
    }

    /// An oplog entry. `None` if it is a whole document that replaces the old one.
    pub fn from_oplog(entry: &[u8]) -> Result<Option<Update>, String> {
        let (mut update, mut is_partial) = (Update::default(), false);
        members(entry, |name, value| {
            is_partial |= name.starts_with(b"$");
            match name {
                b"$set" => update.add_each(value, |raw| Action::Set(raw.to_vec())),
                b"$unset" => update.add_each(value, |_| Action::Remove),
                b"$v" => Ok(()),
                [b'$', ..] => Err(format!("its patch has the unknown operator {}", text(name)?)),
                _ => Ok(()),
            }
        })?;
        if is_partial {
            members(entry, |name, value| if name == b"diff" { update.add_diff(value, &[]) } else { Ok(()) })?;
        }
        Ok(is_partial.then_some(update))
    }

    /// `looked_up` is the document as it was some time later. It gives the row only where none is held.
    pub fn into_patch(self, table: Table, looked_up: Option<Vec<u8>>) -> Patch {
        let (schema, rest) = (Arc::clone(&table.schema), table.rest);
        let patch = table.patch(self.0, || Some(object_in(looked_up.as_ref()?, &mut Vec::new()).ok()?.to_vec()));
        Box::new(move |held| match (held, &looked_up) {
            (Some(row), _) => patch(row),
            (None, Some(raw)) => {
                let mut buffer = Vec::new();
                let document = object_in(raw, &mut buffer)?;
                let (ignored, always) = Default::default();
                let mut reader = ImageReader::new(Arc::clone(&schema), &[], ignored, always, "").with_rest(rest);
                reader.walk(document)?;
                Ok(reader.read_walked(document, (&Hint::None, 0), MONGO, None, None)?.row.ok_or(Malformed)?)
            }
            (None, None) => Err(NOT_HELD.into()),
        })
    }

    fn add(&mut self, escaped_path: &[u8], action: Action) -> Result<(), String> {
        self.push(text(escaped_path)?.split('.').map(str::to_owned).collect(), action)
    }

    /// A dot can be part of a name. The server then gives the path's parts, though Debezium drops them.
    fn spell_out(&mut self, paths: &[u8]) -> Result<(), String> {
        let mut steps: HashMap<_, _> = self.0.iter_mut().rev().map(|step| (step.path.join("."), step)).collect();
        members(paths, |dotted, parts| {
            let mut path = Vec::new();
            items(parts, |part| text(unquoted(part).unwrap_or(part)).map(|part| path.push(part.into_owned())))?;
            path.truncate(MAX_PATH_DEPTH);
            steps.remove(&*text(dotted)?).into_iter().for_each(|step| step.path.clone_from(&path));
            Ok(())
        })
    }

    fn add_each(&mut self, object: &[u8], action: fn(&[u8]) -> Action) -> Result<(), String> {
        members(object, |path, value| self.add(path, action(value)))
    }

    fn push(&mut self, path: Vec<String>, action: Action) -> Result<(), String> {
        if path.len() > MAX_PATH_DEPTH {
            return Err(format!("it updates a field over {MAX_PATH_DEPTH} levels deep"));
        }
        self.0.push(Step { path, action });
        Ok(())
    }

    /// The oplog's second version: `u`, `i` and `d` list a document's fields, `l` and `u<n>` change an array, and
    /// `s<name>` goes further in.
    fn add_diff(&mut self, diff: &[u8], path: &[String]) -> Result<(), String> {
        let below = |name: &[u8]| text(name).map(|name| [path, &[name.into_owned()]].concat());
        members(diff, |name, value| match name {
            b"a" => Ok(()),
            b"l" => self.push(path.to_vec(), Action::Resize(integer(value).ok_or(Malformed)?)),
            b"u" | b"i" => members(value, |field, raw| self.push(below(field)?, Action::Set(raw.to_vec()))),
            b"d" => members(value, |field, _| self.push(below(field)?, Action::Remove)),
            [b'u', index @ ..] => self.push(below(index)?, Action::Set(value.to_vec())),
            [b's', field @ ..] if path.len() < MAX_PATH_DEPTH => self.add_diff(value, &below(field)?),
            _ => Err(format!("its diff has the unknown member {}", text(name)?)),
        })
    }
}
