//! The operators' part in the dataflow: what they are fed at each commit, and from history after an edit.

use std::sync::Arc;

use afterimage_model::stream::Stamp;
use afterimage_model::{Key, Latest, Micros, RelationId, Row};

use crate::dataflow::{Dataflow, Role, Table};
use crate::error::Result;
use crate::operator::{Change, Memory, Operator, Output, Pace, Rebuild};
use crate::purge::HexKey;

/// What a new or edited operator must read from history next.
pub struct Replay {
    table: usize,
    input: usize,
    pub relation: RelationId,
    /// The keys up to this have been read.
    pub after: Option<Key>,
    /// Otherwise each key's last version is enough.
    pub needs_every_version: bool,
}

impl Dataflow {
    /// Tells how far a source has been read. `true` if that is news.
    pub fn set_pace(&mut self, table: usize, pace: Pace) -> bool {
        self.tables[table].relation.schema.is_stream() && std::mem::replace(&mut self.paces[table], pace) != pace
    }

    /// Whether a stream looks rows up in this table, or in one that is made from it.
    pub fn is_read_by_time(&self, table: usize) -> bool {
        let looks_up = |(operator, _): (&Operator, _)| operator.tables[..operator.lookups].contains(&table);
        let passes_on = |(at, reader): (usize, &Table)| {
            !reader.relation.schema.is_stream() && reader.inputs().contains(&table) && self.is_read_by_time(at)
        };
        self.tables.iter().filter_map(Table::operator).any(looks_up) || self.tables.iter().enumerate().any(passes_on)
    }

    /// Before it is read, [`Dataflow::backlog`] must be 0 and all must be committed. No source may be read meanwhile.
    pub fn next_replay(&self) -> Option<Replay> {
        self.tables.iter().take_while(|own| !own.is_loading).enumerate().find_map(|(table, own)| {
            let (operator, Memory { rebuild: Some(Rebuild::Inputs { inputs, after }), .. }) = own.operator()? else {
                return None;
            };
            let input = operator.tables[inputs.start];
            let (relation, after) = (&self.tables[input].relation, after.clone().map(|key| key.0));
            let needs_every_version = inputs.start < operator.lookups && relation.has_source_time();
            Some(Replay { table, input, relation: relation.id, after, needs_every_version })
        })
    }

    /// Feeds versions in the order of their keys, all of one key at once. With none, the input has ended.
    pub fn replay(&mut self, replay: &Replay, versions: Vec<Latest>) -> Result<()> {
        let (relation, mut replayed) = (&self.tables[replay.input].relation, Vec::<Change>::new());
        let last_key = versions.last().map(|last| HexKey(last.key.clone()));
        for Latest { key, time, row, .. } in versions {
            let before = replayed.last().filter(|last| last.key == key).and_then(|last| last.after.clone());
            // History has only the time at which a derived table's row was committed.
            let time = if relation.has_source_time() { time } else { afterimage_model::time::EARLIEST };
            replayed.push(Change {
                stamp: self.tables[replay.input].stamp(row.as_ref(), time),
                key,
                before,
                after: row,
            });
        }
        let mut changes: Vec<_> = self.tables.iter().map(|_| Vec::new()).collect();
        changes[replay.input] = replayed;
        self.run(replay.table, &changes)?;
        if let Role::Operator { operator, memory } = &mut self.tables[replay.table].role
            && let Some(Rebuild::Inputs { inputs, after }) = &mut memory.rebuild
        {
            inputs.start += usize::from(last_key.is_none());
            *after = last_key;
            if inputs.start == inputs.end {
                memory.rebuild = operator.after_replay();
            }
        }
        Ok(())
    }

    /// Runs the table's operator, if it has one. One that has yet to read history finds these changes there.
    pub(crate) fn operate(&mut self, at: usize, changes: &[Vec<Change>]) -> Result<()> {
        match self.tables[at].operator() {
            Some((_, memory)) if !memory.is_replaying() => self.run(at, changes),
            _ => Ok(()),
        }
    }

    fn run(&mut self, at: usize, changes: &[Vec<Change>]) -> Result<()> {
        let (tells_each_change, is_joined) = (self.is_read_by_time(at), self.is_joined(at));
        let inputs = self.tables[at].inputs().iter();
        let complete_through = inputs.map(|&input| self.tables[input].status.complete_through).min().flatten();
        let [table, state, ..] = &mut self.tables[at..] else { return Ok(()) };
        let Role::Operator { operator, memory } = &mut table.role else { return Ok(()) };
        let (operator, mut memory) = (Arc::clone(operator), std::mem::take(memory));
        let output = Output { table, ordinal: &mut self.ordinal, tells_each_change, is_joined };
        operator.run((changes, &self.paces), &mut memory, output, state, self.slice_rows)?;
        self.paces[at] = operator.pace(&self.paces, &memory);
        (table.status.backlog, table.status.complete_through) = (Some(memory.backlog() as u64), complete_through);
        table.role = Role::Operator { operator, memory };
        Ok(())
    }

    /// The table's changes since the last commit, if an operator reads them.
    pub(crate) fn changes_of(&self, at: usize) -> Vec<Change> {
        if !self.tables.iter().filter_map(Table::operator).any(|(operator, _)| operator.tables.contains(&at)) {
            return Vec::new();
        }
        let table = &self.tables[at];
        let changes = table.pending.deltas.iter().zip(&table.pending.versions).map(|(delta, version)| Change {
            key: delta.key.clone(),
            before: delta.before.clone(),
            after: delta.after.clone(),
            stamp: table.stamp(delta.after.as_ref(), version.time),
        });
        changes.collect()
    }

    /// Whether nothing will read this row of the table from the state again.
    pub(crate) fn is_done_with(&self, table: usize, row: &Row) -> bool {
        let own = &self.tables[table];
        own.operator().is_some_and(|(operator, memory)| operator.has_closed(row, own, memory) && !self.is_joined(table))
    }

    /// Whether an operator before the table is still being rebuilt, or a mirror loaded.
    pub(crate) fn awaits_operator(&self, table: usize) -> bool {
        self.tables[..table]
            .iter()
            .any(|earlier| earlier.is_loading || (earlier.operator().is_some() && earlier.is_rebuilding()))
    }

    /// Whether an operator or a mirror before the table has yet to read history.
    pub(crate) fn awaits_replay(&self, table: usize) -> bool {
        let is_replaying = |earlier: &Table| earlier.operator().is_some_and(|(_, memory)| memory.is_replaying());
        self.tables[..table].iter().any(|earlier| earlier.is_loading || is_replaying(earlier))
    }
}

impl Table {
    fn operator(&self) -> Option<(&Operator, &Memory)> {
        match &self.role {
            Role::Operator { operator, memory } => Some((operator, memory)),
            _ => None,
        }
    }

    fn stamp(&self, row: Option<&Row>, time: Micros) -> Stamp {
        let schema = &self.relation.schema;
        row.filter(|_| schema.is_stream())
            .map_or(Stamp { time, ..Stamp::default() }, |row| Stamp::read(row, schema, time))
    }
}
