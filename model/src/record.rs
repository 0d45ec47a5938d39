//! What a source reads, and the table that it feeds.

use crate::{BoxError, Key, Micros, Position, Reject, Row};

/// Makes the new row from the held one, or says why it cannot.
pub type Patch = Box<dyn Fn(Option<&Row>) -> Result<Row, String> + Send + Sync>;

/// One change to one key, as its source told it.
pub struct Record {
    pub key: Key,
    /// When the source committed it.
    pub time: Micros,
    pub position: Option<Position>,
    /// The partition that it came through, where it is known to keep the order of the database's log.
    pub partition: Option<i32>,
    /// It was read by a snapshot, not from the log.
    pub snapshot: bool,
    pub edit: Edit,
}

pub enum Edit {
    /// The whole row, with the hash of its raw bytes where the format has one. `row` is left out when
    /// [`Probe::holds`] said that the hash is held. `created` says that the source calls it an insert.
    Image {
        hash: Option<u128>,
        row: Option<Row>,
        created: bool,
    },
    Patch(Patch),
    Delete,
    /// A message with no value: a delete, unless it follows the key's delete record.
    Tombstone,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Made a version, or was dropped as unchanged or already seen. It has been counted.
    Taken,
    /// An earlier record has changed the row since the probe: apply the record again with its `row`.
    NeedsRow,
    /// Pass the record whole to [`Target::reject`].
    Refused(String),
}

/// Lets decoders, on many threads, skip records that change nothing.
pub trait Probe: Sync {
    /// Whether the key's row was last set by an image with this hash. Also starts loading what is held for
    /// the key, so call it for every record: with no hash for a patch or a delete.
    fn holds(&self, key: &[u8], hash: Option<u128>) -> bool;
}

/// A source table, as its source sees it.
///
/// A key's records are applied in log order. Nothing is durable until the engine commits, which it does only
/// between two reads of a source. An error means that the local state is broken, and ends the run.
pub trait Target: Probe {
    fn apply(&mut self, record: Record) -> Result<Outcome, BoxError>;

    fn reject(&mut self, reject: Reject);

    /// The records that follow come through this partition of a topic.
    fn enter_partition(&mut self, _partition: Option<i32>) {}

    /// Up to `limit` keys of the rows in a `COMPLETE_BY` group, in order, from after `after`. `group` is the group's
    /// columns as a key. A table that has no groups has no such keys.
    fn group_keys(&self, _group: &[u8], _after: Option<&[u8]>, _limit: usize) -> Result<Vec<Key>, BoxError> {
        Ok(Vec::new())
    }

    /// Deletes, at `time`, every row that was set before `position`.
    fn truncate(&mut self, time: Micros, position: Option<Position>);

    /// A copy of the whole table begins, taken at `time`. One that is no newer than the last deletes nothing.
    fn begin_snapshot(&mut self, time: Micros);

    fn snapshot_state(&self) -> SnapshotState;

    /// The copy is complete: deletes the older rows that no record has named since it began, unless they are
    /// more than `max_share` (0 to 1) of the table.
    fn end_snapshot(&mut self, max_share: f64);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotState {
    None,
    Running,
    /// A crash has lost the keys that it brought, before it had deleted the others. Only a new one will.
    Forgotten,
}
