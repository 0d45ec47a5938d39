//! A table as a stream sees it: every version of the columns that the stream reads.

use afterimage_model::{BoxError, Row};
use afterimage_sql as sql;

use super::Context;
use super::flow::Setting;
use super::store::{Kind, Shelf, Store, Value, next_integer};
use super::terms::{Terms, join_key_of};
use crate::error::Result;
use crate::program::Frame;

const CHUNK_ROWS: usize = 1024;

/// A version is its time, then its columns unless it is a delete.
pub(super) struct Lookup {
    pub key: Terms,
    table: usize,
    columns: Terms,
    /// Most records want the newest version, which is one step away.
    newest: Shelf,
    /// By key, newest first.
    older: Shelf,
}

impl Lookup {
    pub fn new(table: &sql::Flow, key: Terms, setting: &mut Setting<'_>) -> Result<Self, BoxError> {
        Ok(Self {
            key,
            table: (setting.table_of)(&table.inputs[0].table),
            columns: Terms::new(&table.scope(), &table.outputs)?,
            newest: setting.shelves.next(Kind::Plain),
            older: setting.shelves.next(Kind::Ordered),
        })
    }

    pub fn note_changes(&self, context: &mut Context<'_>) -> Result<()> {
        for changes in context.changes[self.table].chunks(CHUNK_ROWS) {
            let frame = Frame::of(0, changes.iter().map(|change| change.after.clone()).collect());
            for (change, row) in changes.iter().zip(self.columns.rows(&frame, &mut Vec::new())) {
                let columns = if change.after.is_some() { row.bytes() } else { &[] };
                let (key, mut time) = (self.newest.key(&change.key), change.stamp.millis());
                if let Some(held) = context.store.get(&key)? {
                    let (held_time, held_columns) = version(&held);
                    if held_columns == columns {
                        continue;
                    } else if held_time < time {
                        context
                            .store
                            .set(self.older.key_at(&change.key, !held_time, 0), |value| value.sequence(held.bytes()))?;
                    }
                    time = time.max(held_time);
                }
                context.store.set(key, |value| {
                    value.integer(time.into());
                    value.sequence(columns);
                })?;
            }
        }
        Ok(())
    }

    /// The columns that the row with the key `values` had at `time`.
    pub fn find(&self, values: &Row, time: i64, store: &Store<'_>) -> Result<Option<Row>> {
        let Some(key) = join_key_of(values, &self.key.types) else { return Ok(None) };
        let mut found = store.get(&self.newest.key(&key))?;
        if found.as_ref().is_some_and(|newest| version(newest).0 > time) {
            let (prefix, after) = (self.older.key(&key), self.older.key_at(&key, !time, -1));
            found = store.scan(&prefix, Some(&after)).next().transpose()?.map(|(_, value)| value);
        }
        Ok(found.as_ref().map(|found| version(found).1).filter(|columns| !columns.is_empty()).map(Row::from_bytes))
    }
}

fn version(value: &Value) -> (i64, &[u8]) {
    let mut cells = value.cells();
    (next_integer(&mut cells), cells.rest())
}
