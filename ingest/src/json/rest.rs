//! The `REST` column: one object of the fields that no other column takes.

use std::collections::BTreeMap;

use super::Json;

/// A field that is null is left out, since it is the same as a missing one. With no field left, the cell is NULL.
pub(crate) fn rest_cell(mut fields: BTreeMap<String, Json>) -> Option<Vec<u8>> {
    let null = Json::null();
    fields.retain(|_, value| *value != null);
    (!fields.is_empty()).then(|| Json::Object(fields).to_text())
}
