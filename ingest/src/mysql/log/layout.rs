//! What the log leaves out by default: a table's column names, labels and defaults, as they were at a place in it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) struct Layout(pub Vec<LayoutColumn>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) struct LayoutColumn {
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Option<String>>,
    /// What an insert that leaves the column out gives it, if that is known: a row of one cell, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

/// One clause of an ALTER TABLE.
#[derive(Clone)]
pub(in crate::mysql) enum Edit {
    Define { old: Option<String>, new: LayoutColumn, place: Option<Place> },
    Rename { old: String, new: String },
    Drop(String),
    NewDefault(String),
}

#[derive(Clone)]
pub(in crate::mysql) enum Place {
    First,
    After(String),
}

impl LayoutColumn {
    pub fn null() -> String {
        let mut row = afterimage_model::RowBuilder::default();
        row.null();
        hex::encode(row.as_bytes())
    }
}

impl Layout {
    /// Clauses name columns as they were before the statement, and places as they are after it.
    pub fn edited(&self, edits: &[Edit]) -> Option<Layout> {
        let find = |columns: &[LayoutColumn], name: &str| {
            afterimage_model::find_name(columns.iter().map(|column| column.name.as_str()), name)
        };
        let mut kept: Vec<_> = self.0.iter().cloned().map(Some).collect();
        for edit in edits {
            match edit {
                Edit::Define { old: None, .. } => {}
                Edit::Define { old: Some(old), new, .. } => kept[find(&self.0, old)?] = Some(new.clone()),
                Edit::Rename { old, new } => {
                    let column = kept[find(&self.0, old)?].as_mut()?;
                    (column.name, column.default) = (new.clone(), None);
                }
                Edit::Drop(old) => kept[find(&self.0, old)?] = None,
                Edit::NewDefault(name) => {
                    find(&self.0, name).and_then(|at| kept[at].as_mut()).map(|column| column.default.take());
                }
            }
        }
        let mut columns: Vec<_> = kept.into_iter().flatten().collect();
        for edit in edits {
            let Edit::Define { old, new, place } = edit else { continue };
            if old.is_some() && place.is_some() {
                columns.remove(find(&columns, &new.name)?);
            }
            match place {
                Some(Place::First) => columns.insert(0, new.clone()),
                Some(Place::After(other)) => columns.insert(find(&columns, other)? + 1, new.clone()),
                None => columns.extend(old.is_none().then(|| new.clone())),
            }
        }
        Some(Layout(columns))
    }
}

impl Edit {
    /// The columns whose values it may have changed.
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        match self {
            Edit::Define { old, new, .. } => [old.as_ref(), Some(&new.name)],
            Edit::Rename { old, new } => [Some(old), Some(new)],
            Edit::Drop(old) => [Some(old), None],
            Edit::NewDefault(_) => [None, None],
        }
        .into_iter()
        .flatten()
    }
}
