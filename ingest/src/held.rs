//! Reads a row back from a table.

use std::sync::Arc;

use afterimage_model::{BoxError, Edit, Key, Record, Row, Target};
use parking_lot::Mutex;

/// Asks with a patch that always refuses, and so changes nothing. That also names the key to a running snapshot.
pub(crate) fn held_row(key: &Key, table: &mut dyn Target) -> Result<Option<Row>, BoxError> {
    let found = Arc::new(Mutex::new(None));
    let slot = Arc::clone(&found);
    let edit = Edit::Patch(Box::new(move |held| {
        *slot.lock() = held.cloned();
        Err(String::new())
    }));
    table.apply(Record { key: key.clone(), time: 0, position: None, partition: None, snapshot: false, edit })?;
    Ok(found.lock().take())
}
