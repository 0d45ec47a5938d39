//! A row's change, from the log or from a copy, in the table's declared columns.

use afterimage_model::{Column, ColumnSet, Key, Row, RowBuilder, Schema, key};
use afterimage_sql::TableName;

use super::value::Datum;
use crate::json::Json;

/// A table as the pipeline declares it.
pub(super) struct Declared {
    pub table: TableName,
    pub schema: Schema,
    pub ignored: ColumnSet,
}

pub(super) struct Change {
    /// Of an update or a delete.
    pub old_key: Option<Key>,
    /// The row before it, if that was asked for and the log has all of it.
    pub old: Option<Image>,
    pub new: New,
}

pub(super) enum New {
    Gone,
    Whole(Image),
    /// The log tells only what has changed.
    Partial(Address, Vec<Piece>),
    /// The log does not tell enough, for this reason.
    Unknown(Address, String),
    Misfit(Misfit),
}

pub(super) struct Image {
    pub key: Key,
    pub row: Row,
    pub hash: u128,
}

/// How to ask MySQL for a row.
#[derive(Clone)]
pub(super) struct Address {
    pub key: Key,
    pub condition: String,
}

/// One column of a partial update.
pub(super) enum Piece {
    Unchanged,
    /// A row of one cell.
    Set(Row),
    JsonDiffs(Vec<u8>),
}

pub(super) struct Misfit {
    pub key: Option<Key>,
    pub reason: String,
    /// The row as plain JSON; empty where the log has only a part of it.
    pub record: Vec<u8>,
}

/// A declared column's value, or `None` if what is stored is no value of its MySQL type.
pub(super) type Read<'a> = Option<Datum<'a>>;

impl Declared {
    /// `column` appends the cell of the declared column with that index.
    #[inline]
    pub fn image(
        &self,
        out: &mut RowBuilder,
        mut column: impl FnMut(usize, &mut RowBuilder) -> Result<(), String>,
    ) -> Result<Image, String> {
        out.clear();
        let (mut hash, mut hashed) = (0, 0);
        let mut hash_up_to = |bytes: &[u8], from| hash = xxhash_rust::xxh3::xxh3_128(&bytes[from..]) ^ mix(hash);
        for at in 0..self.schema.columns.len() {
            let is_ignored = self.ignored.contains(at);
            if is_ignored {
                hash_up_to(out.as_bytes(), hashed);
            }
            column(at, out)?;
            if is_ignored {
                hashed = out.as_bytes().len();
            }
        }
        hash_up_to(out.as_bytes(), hashed);
        let row = out.finish();
        if let Some(&at) = self.schema.key.iter().find(|&&at| row.cell(at).is_none()) {
            return Err(self.null_key(at));
        }
        Ok(Image { key: key::of_row(&row, &self.schema), row, hash })
    }

    fn null_key(&self, at: usize) -> String {
        format!("the key column {} is NULL", self.schema.columns[at].name)
    }

    pub fn key(
        &self,
        mut column: impl FnMut(usize, &mut RowBuilder) -> Result<(), String>,
        scratch: &mut RowBuilder,
    ) -> Result<Key, String> {
        let mut key = Key::new();
        for &at in &self.schema.key {
            scratch.clear();
            column(at, scratch)?;
            let cell = afterimage_model::cell::sequence(scratch.as_bytes()).next().flatten();
            key::push(&mut key, Some(cell.ok_or_else(|| self.null_key(at))?), &self.schema.columns[at].ty);
        }
        Ok(key)
    }

    #[inline]
    pub fn fit(&self, at: usize, value: Read<'_>, out: &mut RowBuilder) -> Result<(), String> {
        let Column { name, ty, .. } = &self.schema.columns[at];
        let value = value.ok_or_else(|| format!("{name}: its bytes are no value of its type or character set"))?;
        value.fit(ty, out).map_err(|_| {
            let shown: String = String::from_utf8_lossy(&value.to_json().to_text()).chars().take(80).collect();
            format!("{name}: {shown} does not fit {ty}")
        })
    }

    /// Empty unless `column` gives every value.
    pub fn record<'a>(&self, column: impl Fn(usize) -> Read<'a>) -> Vec<u8> {
        let members = self.schema.columns.iter().enumerate();
        let members = members.map(|(at, declared)| Some((declared.name.clone(), column(at)?.to_json())));
        members.collect::<Option<_>>().map(|members| Json::Object(members).to_text()).unwrap_or_default()
    }
}

/// Makes a hash of parts depend on their order.
fn mix(earlier: u128) -> u128 {
    if earlier == 0 { 0 } else { xxhash_rust::xxh3::xxh3_128(&earlier.to_le_bytes()) }
}

impl New {
    pub fn key(&self) -> Option<&Key> {
        match self {
            New::Gone => None,
            New::Whole(image) => Some(&image.key),
            New::Partial(address, _) | New::Unknown(address, _) => Some(&address.key),
            New::Misfit(misfit) => misfit.key.as_ref(),
        }
    }
}
