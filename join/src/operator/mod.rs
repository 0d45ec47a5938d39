//! Keeps up the relations that follow their inputs change by change: streams, aggregates and unions.
//!
//! At each commit an operator takes its inputs' changes through a `flow`, and makes its own rows of what comes out.
//! What it must remember lies in a `store`, which is a relation too, so history is the only truth here as well.

mod aggregate;
mod bag;
mod call;
mod clock;
mod flow;
mod lookup;
mod pair;
mod store;
mod sum;
mod terms;

use std::collections::BTreeMap;

use afterimage_model::stream::Stamp;
use afterimage_model::time::{self, MILLISECOND};
use afterimage_model::{BoxError, Column, Key, Reject, Row, RowBuilder, cell, key, text};
use afterimage_sql as sql;
use hashbrown::HashMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::aggregate::Aggregate;
use self::clock::Clock;
pub use self::clock::Pace;
use self::flow::{Event, Flow, Setting};
pub(crate) use self::store::hold;
use self::store::{Shelf, Shelves, Store, Value};
use crate::dataflow::Table;
use crate::delta::Delta;
use crate::error::Result;
use crate::head::Head;
use crate::purge::HexKey;

pub(crate) struct Operator {
    flow: Flow,
    end: End,
    /// The tables that it reads, those that it looks rows up in first.
    pub tables: Vec<usize>,
    pub lookups: usize,
}

enum End {
    Append { time: Option<usize> },
    Upsert,
    Aggregate(Box<Aggregate>),
}

/// One change of an input, in the order of arrival.
pub(crate) struct Change {
    pub key: Key,
    pub before: Option<Row>,
    pub after: Option<Row>,
    pub stamp: Stamp,
}

/// What an operator remembers beside its store. It is part of every commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    clocks: BTreeMap<u16, Clock>,
    swept: BTreeMap<u16, i64>,
    /// Counts records and groups.
    last_number: i64,
    /// More windows had closed than one commit takes on.
    is_closing: bool,
    pub rebuild: Option<Rebuild>,
}

/// After an edit: the inputs' history is read, and then an aggregate's rows are compared with the old ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rebuild {
    /// Of the operator's tables, those in `inputs` are left, the first from after a key.
    Inputs {
        inputs: std::ops::Range<usize>,
        after: Option<HexKey>,
    },
    Groups(Option<HexKey>),
    Leftovers(Option<HexKey>),
}

/// What an operator works with during one commit. The lists are by table.
struct Context<'a> {
    changes: &'a [Vec<Change>],
    paces: &'a [Pace],
    store: Store<'a>,
    clocks: &'a mut BTreeMap<u16, Clock>,
    last_number: &'a mut i64,
    rejects: Vec<Reject>,
    slice: usize,
    is_closing: bool,
}

/// An operator's own relation.
pub(crate) struct Output<'a> {
    pub table: &'a mut Table,
    pub ordinal: &'a mut u32,
    /// A stream looks it up by time, so the changes of one commit are not folded.
    pub tells_each_change: bool,
    /// A join reads its rows, so those of closed windows must stay.
    pub is_joined: bool,
}

impl Memory {
    pub fn is_replaying(&self) -> bool {
        matches!(self.rebuild, Some(Rebuild::Inputs { .. }))
    }

    pub fn backlog(&self) -> usize {
        usize::from(self.is_closing || (self.rebuild.is_some() && !self.is_replaying()))
    }
}

impl Operator {
    pub fn new(plan: &sql::Operator, table_of: &dyn Fn(&str) -> usize) -> Result<Self, BoxError> {
        let mut setting = Setting { table_of, shelves: Shelves::default() };
        let flow = Flow::new(&plan.flow, &mut setting)?;
        let end = match &plan.end {
            sql::End::Append { time } => End::Append { time: *time },
            sql::End::Upsert => End::Upsert,
            sql::End::Aggregate(aggregate) => {
                let retracts = !plan.reads().any(|input| input.schema.is_stream());
                End::Aggregate(Box::new(Aggregate::new(aggregate, &plan.flow, retracts, &mut setting)?))
            }
        };
        let tables = plan.looks_up().chain(plan.reads()).map(|input| table_of(&input.table)).unique().collect();
        Ok(Self { flow, end, tables, lookups: plan.looks_up().map(|input| &input.table).unique().count() })
    }

    /// The memory to start from after an edit. A stream keeps the records that it has, and changes from here on.
    pub fn rebuild(&self, has_rows: bool) -> Memory {
        let keeps_records = has_rows && matches!(self.end, End::Append { .. });
        let inputs = 0..if keeps_records { self.lookups } else { self.tables.len() };
        Memory { rebuild: (!inputs.is_empty()).then_some(Rebuild::Inputs { inputs, after: None }), ..Memory::default() }
    }

    /// What follows the reading of the inputs' history.
    pub fn after_replay(&self) -> Option<Rebuild> {
        matches!(self.end, End::Aggregate(_)).then_some(Rebuild::Groups(None))
    }

    pub fn pace(&self, paces: &[Pace], memory: &Memory) -> Pace {
        if memory.is_closing || memory.rebuild.is_some() { Pace::default() } else { self.flow.pace(paces) }
    }

    /// Whether it needs this row of its own table no more.
    pub fn has_closed(&self, row: &Row, own: &Table, memory: &Memory) -> bool {
        matches!(&self.end, End::Aggregate(aggregate) if aggregate.has_closed(row, &own.relation.schema, memory))
    }

    /// Takes in one commit's changes. `state` is the relation of its store.
    pub fn run(
        &self,
        (changes, paces): (&[Vec<Change>], &[Pace]),
        memory: &mut Memory,
        mut output: Output<'_>,
        state: &mut Table,
        slice: usize,
    ) -> Result<()> {
        let Memory { clocks, swept, last_number, is_closing, rebuild } = memory;
        let Some(order) = &mut state.members else { return Ok(()) };
        let store = Store::new(&mut state.rows, order, swept);
        // No window closes before all that history holds has been read.
        let waiting = vec![Pace::default(); paces.len()];
        let paces = if rebuild.is_some() { &waiting } else { paces };
        let mut context =
            Context { changes, paces, store, clocks, last_number, rejects: Vec::new(), slice, is_closing: false };
        let events = self.flow.run(&mut context)?;
        output.table.status.read += self.tables.iter().map(|&table| changes[table].len() as u64).sum::<u64>();
        match &self.end {
            End::Append { time } => output.append(events, *time, &self.flow.outputs.columns(), &mut context.rejects),
            End::Upsert => output.upsert(events)?,
            End::Aggregate(aggregate) => {
                let is_replaying = matches!(rebuild, Some(Rebuild::Inputs { .. }));
                aggregate.run(&events, self.flow.pace(paces), &mut context, (!is_replaying).then_some(&mut output))?;
                // The last slice of a rebuild is followed by a commit in which windows can close.
                context.is_closing |= rebuild.is_some() && !is_replaying;
                *rebuild = compare_slice(aggregate, rebuild.take(), &mut context, &mut output)?;
            }
        }
        *is_closing = context.is_closing;
        let Table { pending, status, relation, .. } = output.table;
        for reject in context.rejects {
            pending.reject(Reject { position: format!("{} {}", relation.name, reject.position), ..reject }, status);
        }
        for delta in context.store.into_deltas()? {
            state.pending.change(delta, 1, output.ordinal, &mut state.status);
        }
        Ok(())
    }
}

/// Takes a rebuilt aggregate's comparison with its old rows one slice further.
fn compare_slice(
    aggregate: &Aggregate,
    rebuild: Option<Rebuild>,
    context: &mut Context<'_>,
    output: &mut Output<'_>,
) -> Result<Option<Rebuild>> {
    let slice = context.slice;
    let resume = |keys: &[Key]| keys.last().filter(|_| keys.len() == slice).map(|last| HexKey(last.clone()));
    Ok(match rebuild {
        Some(Rebuild::Groups(after)) => {
            let keys = context.store.keys(after.as_ref().map(|key| &key.0[..]), slice)?;
            aggregate.republish(&keys, context, output)?;
            Some(resume(&keys).map_or(Rebuild::Leftovers(None), |last| Rebuild::Groups(Some(last))))
        }
        Some(Rebuild::Leftovers(after)) => {
            let found = output.table.rows.scan(after.as_ref().map(|key| &key.0[..]), slice)?;
            let keys = found.into_iter().map(|(key, _)| key).collect_vec();
            for key in &keys {
                if let Some(row) = output.table.rows.get(key)?
                    && !aggregate.has_group(&row, &output.table.relation.schema, &context.store)?
                {
                    output.set(key.clone(), None, Stamp::default())?;
                }
            }
            resume(&keys).map(|last| Rebuild::Leftovers(Some(last)))
        }
        other => other,
    })
}

impl Context<'_> {
    fn clock(&mut self, shelf: Shelf) -> &mut Clock {
        self.clocks.entry(shelf.number).or_default()
    }

    fn next_number(&mut self) -> i64 {
        *self.last_number += 1;
        *self.last_number
    }

    /// Takes what a timed shelf holds from before `end`. What is over `limit` is left to the next commit.
    fn expire(&mut self, shelf: Shelf, end: i64, limit: usize) -> Result<Vec<Value>> {
        let expired = self.store.take_before(shelf, end, limit)?;
        self.is_closing |= expired.len() == limit;
        Ok(expired)
    }
}

impl Output<'_> {
    /// Sets or deletes a table's row, if that changes it.
    fn set(&mut self, key: Key, row: Option<Row>, stamp: Stamp) -> Result<()> {
        let before = self.table.rows.get(&key)?;
        if let Some(delta) = Delta::between(key, before, row) {
            self.table.rows.set(delta.key.clone(), Head::UNKNOWN, delta.after.clone());
            self.record(delta, stamp);
        }
        Ok(())
    }

    /// Leaves a row that will not change again to history alone.
    fn forget(&mut self, key: Key) {
        if !self.is_joined {
            self.table.rows.set(key, Head::UNKNOWN, None);
        }
    }

    fn record(&mut self, delta: Delta, stamp: Stamp) {
        let Table { pending, status, relation, .. } = self.table;
        let version = pending.change(delta, relation.schema.columns.len(), self.ordinal, status);
        (version.time, version.source_time) = (stamp.time, stamp.time);
    }

    fn append(&mut self, mut events: Vec<Event>, time: Option<usize>, columns: &[Column], rejects: &mut Vec<Reject>) {
        events.retain_mut(|event| {
            let Some(at) = time else { return true };
            let time = event.row.cell(at).and_then(|millis| cell::small_integer(millis).checked_mul(MILLISECOND));
            let time = time.filter(|time| (time::EARLIEST..=time::LATEST).contains(time));
            rejects
                .extend(time.is_none().then(|| set_aside(event, columns, "its TIMESTAMP column holds no time".into())));
            time.inspect(|time| event.stamp.time = *time).is_some()
        });
        let (width, Table { status, shard, .. }) = (self.table.relation.schema.shown().len(), &*self.table);
        let number = |row: &mut RowBuilder, (at, event): (usize, &Event)| {
            event.row.cells().take(width).for_each(|cell| row.cell(cell));
            event.stamp.write(row);
            (Delta::appended(row, status.next_record(*shard, at)), event.stamp)
        };
        let records: Vec<_> = events.par_iter().enumerate().map_init(RowBuilder::default, number).collect();
        records.into_iter().for_each(|(delta, stamp)| self.record(delta, stamp));
    }

    /// A key may pass from one branch to another in either order, so a row is taken back only while it stands.
    fn upsert(&mut self, events: Vec<Event>) -> Result<()> {
        let mut last = HashMap::<Key, (Option<Row>, Stamp)>::new();
        for Event { row, stamp, retracts } in events {
            let key = key::of_row(&row, &self.table.relation.schema);
            let held = match last.get(&key) {
                Some((held, _)) => held.clone(),
                None => self.table.rows.get(&key)?,
            };
            match (!retracts || held.as_ref() == Some(&row)).then(|| (!retracts).then_some(row)) {
                Some(row) if self.tells_each_change => self.set(key, row, stamp)?,
                Some(row) => _ = last.insert(key, (row, stamp)),
                None => {}
            }
        }
        last.into_iter().try_for_each(|(key, (row, stamp))| self.set(key, row, stamp))
    }
}

fn set_aside(event: &Event, columns: &[Column], reason: String) -> Reject {
    let mut record = Vec::new();
    text::write_object(&mut record, event.row.bytes(), columns);
    let Stamp { time, partition, offset } = event.stamp;
    let position = match offset {
        Some(offset) => format!("{}@{offset}", partition.unwrap_or(0)),
        None => time::format(time),
    };
    Reject { position, reason, record, ..Reject::default() }
}

fn late(event: &Event, columns: &[Column], now: i64) -> Reject {
    let (own, now) = (time::format(event.stamp.time), time::format(now * MILLISECOND));
    set_aside(
        event,
        columns,
        format!("it is late: its time is {own}, and its grace period was over at stream time {now}"),
    )
}
