//! What passes between a server's reader and its tables, and what a table keeps of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use afterimage_model::Micros;
use afterimage_sql::TableName;
use mysql_async::binlog::events::Event;
use serde::{Deserialize, Serialize};

use super::cascade::Cascade;
use super::change::Address;
use super::copy::{Chunk, Cursor};
use super::gtids::{Gtid, GtidSet};
use super::log::{Layout, Shape};
use crate::IngestError;

/// Whole transactions, unless one is too large to be held.
pub(super) struct Batch {
    /// One for each table that is being followed, by its index.
    pub deliveries: Vec<(usize, Delivery)>,
    pub bytes: usize,
    /// The reader has passed the end that the log had at first, and has nothing to copy.
    pub is_caught_up: bool,
}

pub(super) struct Delivery {
    pub items: Vec<Item>,
    /// The transactions that have been delivered in full.
    pub through: Arc<GtidSet>,
}

/// In the order of the log.
pub(super) enum Item {
    /// The table is followed from here, whatever came before.
    Start(GtidSet),
    Rows(Rows),
    Truncate(Micros),
    /// `was_asked` tells it from a copy that a statement in the log has made necessary.
    BeginCopy {
        time: Micros,
        was_asked: bool,
    },
    Chunk {
        chunk: Chunk,
        is_last: bool,
    },
    /// The answer to [`Request::Row`].
    Reread {
        address: Address,
        chunk: Chunk,
        time: Micros,
    },
    /// Changes that are lost, or can be only recorded.
    Lost {
        position: String,
        reason: String,
    },
    Tracked(Tracked),
    Stop(IngestError),
}

pub(super) struct Rows {
    pub event: Arc<Event>,
    pub shape: Arc<Shape>,
    pub gtid: Gtid,
    pub time: Micros,
    /// It is the table's first in its transaction.
    pub is_first: bool,
    /// The chunk that comes next was read without knowing whether it shows this change.
    pub races_chunk: bool,
}

/// From a table to the reader.
pub(super) enum Request {
    Copy,
    Row(Address),
}

/// A table's stored progress.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// The transactions that the table has; `None` before it is first followed.
    pub gtids: Option<GtidSet>,
    /// A transaction that was too large for one commit, and how many of its rows the table has.
    pub partial: Option<(Gtid, u64)>,
    pub table: Option<TableName>,
    /// A hash of the declared columns.
    pub columns: u64,
    pub tracked: Tracked,
    /// No change is dated earlier, so that none falls before a copy or a truncate that it follows.
    pub floor: Micros,
    pub latest: Micros,
    /// While a copy runs, the time since which the rows that it brings have been as they are.
    pub copy_time: Option<Micros>,
    pub wants_copy: bool,
    /// The rows to be read again: each one's key in hex, and its condition.
    pub wanted: BTreeMap<String, String>,
    /// Keys, in hex, whose held rows lack a partial update that was set aside.
    pub stale: BTreeSet<String>,
}

impl Progress {
    /// Fits it to a pipeline that may have been edited.
    pub fn declare(&mut self, table: &TableName, columns: u64) {
        if self.table.as_ref() != Some(table) {
            *self = Progress { table: Some(table.clone()), latest: self.latest, ..Progress::default() };
        } else if self.columns != columns {
            self.wants_copy = true;
            let layouts =
                self.tracked.layout.iter_mut().chain(self.tracked.shadows.iter_mut().map(|(_, layout)| layout));
            layouts.flat_map(|layout| &mut layout.0).for_each(|column| column.default = None);
        }
        self.columns = columns;
    }
}

/// What the reader knows of a table at a place in the log.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tracked {
    pub layout: Option<Layout>,
    /// `layout` is the server's own account, not one worked out from statements.
    pub is_described: bool,
    pub is_dropped: bool,
    pub cascades: Vec<Cascade>,
    /// One of them may have changed rows since the last copy began.
    pub has_cascaded: bool,
    /// Tables that may be renamed to this one, as gh-ost does with its copy.
    pub shadows: Vec<(TableName, Layout)>,
    pub cursor: Option<Cursor>,
    /// A copy is to begin once the table has been described.
    pub needs_copy: bool,
}
