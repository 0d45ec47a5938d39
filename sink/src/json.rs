//! Rows as JSON objects, and the comparison of those.

pub(crate) use afterimage_model::json::{Spelling, write_value};
use afterimage_model::{Column, Row, Type, text};
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Writes some of a row's columns as an object, with explicit nulls.
pub(crate) struct ObjectWriter {
    /// For each column that is written, its quoted name and a colon.
    members: Vec<Option<(Vec<u8>, Type)>>,
    label_bytes: usize,
    spelling: Spelling,
}

impl ObjectWriter {
    /// `field` gives the name under which a column is written, if it is.
    pub fn new(columns: &[Column], spelling: Spelling, field: impl Fn(usize, &str) -> Option<String>) -> Self {
        let member = |(at, column): (usize, &Column)| {
            let mut label = Vec::new();
            text::write_json_string(&mut label, &field(at, &column.name)?);
            label.push(b':');
            Some((label, column.ty.clone()))
        };
        let members: Vec<_> = columns.iter().enumerate().map(member).collect();
        Self { label_bytes: members.iter().flatten().map(|(label, _)| label.len() + 1).sum(), members, spelling }
    }

    pub fn write(&self, out: &mut Vec<u8>, row: &Row) {
        out.reserve(self.label_bytes + 2 * row.bytes().len());
        let members = self.members.iter().zip(row.cells()).filter_map(|(member, cell)| Some((member.as_ref()?, cell)));
        text::write_list(out, *b"{}", members, |out, ((label, ty), cell)| {
            out.extend_from_slice(label);
            write_value(out, cell, ty, self.spelling);
        });
    }

    pub fn to_value(&self, row: &Row) -> Value {
        let mut out = Vec::new();
        self.write(&mut out, row);
        serde_json::from_slice(&out).unwrap_or_default()
    }
}

/// The same for equal values, whatever their members' order and their numbers' spelling. A null member counts as
/// missing, since a column that is added to a table changes no row.
pub(crate) fn digest(value: &Value) -> u64 {
    match value {
        Value::Object(members) => {
            let present = members.iter().filter(|(_, value)| !value.is_null());
            present.fold(1, |sum, (name, value)| sum.wrapping_add(xxh3_64_with_seed(name.as_bytes(), digest(value))))
        }
        Value::Array(items) => items.iter().fold(2, |seed, item| xxh3_64_with_seed(&digest(item).to_le_bytes(), seed)),
        Value::Number(number) if number.is_f64() => xxh3_64(number.as_f64().unwrap_or(0.0).to_string().as_bytes()),
        other => xxh3_64(other.to_string().as_bytes()),
    }
}

pub(crate) fn has_members(object: &Value, wanted: &Value) -> bool {
    wanted.as_object().is_some_and(|wanted| wanted.iter().all(|(name, value)| digest(&object[name]) == digest(value)))
}

pub(crate) fn digest_of_text(json: &[u8]) -> u64 {
    serde_json::from_slice(json).map_or_else(|_| xxh3_64(json), |value| digest(&value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_follows_the_value_and_not_its_spelling() {
        let of = |text: &str| digest_of_text(text.as_bytes());
        assert_eq!(of(r#"{"a":1.50,"b":[2.0,null],"c":null}"#), of(r#"{"b":[2,null],"a":1.5}"#));
        for other in [r#"{"a":[2,null],"b":1.5}"#, r#"{"a":1.5,"b":[null,2]}"#, r#"{"a":"1.5","b":[2,null]}"#] {
            assert_ne!(of(other), of(r#"{"a":1.5,"b":[2,null]}"#));
        }
    }
}
