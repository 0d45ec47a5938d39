//! Fields of one document whose names differ only in letter case, and which are thus rivals for one column.
//!
//! An image gives the column the field of exactly its name, or else the first. A held row does not tell which that
//! was, so a step under another spelling, or one that removes a field, must be checked against the document.

use std::borrow::Cow;

use afterimage_model::{Column, Type, find_name};

use super::{Action, Step, Table};
use crate::json::{items, members, text};

/// A name in a path that stands for a column, or for a field of a struct.
struct Place<'a> {
    depth: usize,
    fields: &'a [Column],
    at: usize,
}

enum Verdict {
    /// The step is to a field that the row does not show.
    Outranked,
    /// Only the document tells what the column has become.
    Contested,
}

impl Table {
    /// Rewrites `steps` to give the row that the resulting document would. `document` gives that as extended JSON, as
    /// it was some time later. Without one, the columns are returned that are right only if they have no rivals.
    pub(super) fn settle(&self, steps: &mut Vec<Step>, document: impl FnOnce() -> Option<Vec<u8>>) -> Vec<usize> {
        let mut is_plain = true;
        for step in steps.iter() {
            for place in self.places(step) {
                if place.depth == 0 {
                    self.spellings.note(place.at, step.path[0].as_bytes());
                }
                is_plain &= place.is_exact(step) && !place.is_removed(step);
            }
        }
        if is_plain {
            return Vec::new();
        }
        // A rename removes one spelling and sets another.
        steps.sort_by_key(|step| matches!(step.action, Action::Set(_)));
        let is_final = |step: &Step| {
            matches!((&step.path[..], &step.action), ([_], Action::Set(_)))
                && self.places(step).any(|place| place.is_exact(step))
        };
        let settled: Vec<_> = steps.iter().filter(|step| is_final(step)).map(|step| self.column(step)).collect();
        steps.retain(|step| is_final(step) || !settled.contains(&self.column(step)));

        let Some(document) = document() else {
            let bent = |step| self.places(step).next().filter(|place| !place.is_exact(step));
            return steps.iter().filter_map(bent).map(|place| place.at).collect();
        };
        let (fields, mut contested) = (children(&document), Vec::new());
        steps.retain(|step| match self.places(step).find_map(|place| place.judge(step, &fields)) {
            Some(Verdict::Outranked) => false,
            Some(Verdict::Contested) => {
                contested.extend(self.column(step));
                false
            }
            None => true,
        });
        steps.extend(contested.into_iter().map(|at| {
            let name = &self.schema.columns[at].name;
            let shown = find_name(fields.iter().map(|(name, _)| &**name), name).map(|field| fields[field].1);
            Step { path: vec![name.clone()], action: shown.map_or(Action::Remove, |raw| Action::Set(raw.to_vec())) }
        }));
        Vec::new()
    }

    fn places<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = Place<'a>> {
        let top = self.column(step).map(|at| Place { depth: 0, fields: &self.schema.columns, at });
        std::iter::successors(top, |above| {
            let (mut ty, mut depth) = (&above.fields[above.at].ty, above.depth + 1);
            while let Type::Array(inner) | Type::Map(inner) = ty {
                (ty, depth) = (inner, depth + 1);
            }
            let Type::Struct(fields) = ty else { return None };
            Some(Place { depth, fields, at: Column::find(fields, step.path.get(depth)?)? })
        })
    }
}

impl Place<'_> {
    fn is_exact(&self, step: &Step) -> bool {
        self.fields[self.at].name == step.path[self.depth]
    }

    fn is_removed(&self, step: &Step) -> bool {
        matches!(step.action, Action::Remove) && self.depth + 1 == step.path.len()
    }

    /// `None` if no rival stands in the step's way.
    fn judge(&self, step: &Step, document: &[Child<'_>]) -> Option<Verdict> {
        let is_removed = self.is_removed(step);
        if self.is_exact(step) && !is_removed {
            return None;
        }
        let mut siblings = Cow::Borrowed(document);
        for name in &step.path[..self.depth] {
            siblings = children(siblings.iter().find(|(found, _)| found == name)?.1).into();
        }
        let (own, declared) = (&step.path[self.depth], &self.fields[self.at].name);
        let has = |name: &String| siblings.iter().any(|(found, _)| found == name);
        let has_rival = siblings.iter().any(|(found, _)| found != own && folded(found).eq(folded(declared)));
        match has_rival {
            true if is_removed => Some(Verdict::Contested),
            // Without its own field, the document has been changed again, and a later step will say how.
            true if has(own) => Some(if has(declared) { Verdict::Outranked } else { Verdict::Contested }),
            _ => None,
        }
    }
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

/// Whether `path`, or the raw JSON value at its end, names a struct's field in another letter case than `ty` does.
pub(crate) fn has_other_case(ty: &Type, path: &[String], raw: &[u8]) -> bool {
    match (ty, path) {
        _ if !has_struct(ty) => false,
        (Type::Struct(fields), [name, below @ ..]) => Column::find(fields, name)
            .is_some_and(|at| fields[at].name != *name || has_other_case(&fields[at].ty, below, raw)),
        (Type::Array(inner) | Type::Map(inner), [_, below @ ..]) => has_other_case(inner, below, raw),
        _ => children(raw).into_iter().any(|(name, value)| has_other_case(ty, &[name.into_owned()], value)),
    }
}

fn has_struct(ty: &Type) -> bool {
    match ty {
        Type::Array(inner) | Type::Map(inner) => has_struct(inner),
        _ => matches!(ty, Type::Struct(_)),
    }
}

/// A raw value, after its name in a path.
type Child<'a> = (Cow<'a, str>, &'a [u8]);

/// An object's members or an array's items, as far as they can be read.
fn children(raw: &[u8]) -> Vec<Child<'_>> {
    let mut found = Vec::new();
    _ = members(raw, |name, value| text(name).map(|name| found.push((name, value))));
    _ = items(raw, |item| {
        found.push((found.len().to_string().into(), item));
        Ok::<_, String>(())
    });
    found
}
