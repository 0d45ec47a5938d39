//! The changes to other tables that a foreign key can carry into a followed one.
//!
//! InnoDB does that below the log, which then has only the parent's rows. So the parents are watched, and the table is
//! copied again after such a change.

use afterimage_sql::TableName;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::server::{Result, Server};

/// One column of a foreign key that acts on its table, which is the followed one or a parent of it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Cascade {
    pub parent: TableName,
    pub on_delete: bool,
    pub on_update: bool,
    /// The parent's column, unless the account may not see it.
    pub column: Option<usize>,
}

const ACTING_KEYS: &str = "SELECT k.REFERENCED_TABLE_SCHEMA, k.REFERENCED_TABLE_NAME, k.REFERENCED_COLUMN_NAME,
        r.DELETE_RULE IN ('CASCADE', 'SET NULL'), r.UPDATE_RULE IN ('CASCADE', 'SET NULL')
    FROM information_schema.REFERENTIAL_CONSTRAINTS r JOIN information_schema.KEY_COLUMN_USAGE k USING (CONSTRAINT_NAME)
    WHERE r.CONSTRAINT_SCHEMA = ? AND r.TABLE_NAME = ? AND k.TABLE_SCHEMA = ? AND k.TABLE_NAME = ?
        AND k.REFERENCED_TABLE_NAME IS NOT NULL
    ORDER BY k.CONSTRAINT_NAME, k.ORDINAL_POSITION";

const PLACE: &str = "SELECT ORDINAL_POSITION FROM information_schema.COLUMNS
    WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND COLUMN_NAME = ?";

/// From the table's parents, from theirs, and so on.
pub(super) async fn cascades_to(table: &TableName, server: &mut Server) -> Result<Vec<Cascade>> {
    let (mut cascades, mut tables, mut done) = (Vec::new(), vec![table.clone()], 0);
    while let Some(TableName { database, name }) = tables.get(done).cloned() {
        let keys: Vec<(String, String, String, bool, bool)> =
            server.conn.exec(ACTING_KEYS, (&database, &name, &database, &name)).await?;
        for (database, name, column, on_delete, on_update) in keys.into_iter().filter(|key| key.3 || key.4) {
            let place: Option<usize> = server.conn.exec_first(PLACE, (&database, &name, &column)).await?;
            let parent = TableName { database, name };
            if !tables.contains(&parent) {
                tables.push(parent.clone());
            }
            cascades.push(Cascade { parent, on_delete, on_update, column: place.map(|place| place - 1) });
        }
        done += 1;
    }
    Ok(cascades)
}
