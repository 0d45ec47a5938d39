//! Takes one commit's changes of an operator's inputs through its flow.

use afterimage_model::stream::Stamp;
use afterimage_model::{BoxError, Column, Row, RowBuilder, cell};
use afterimage_sql::{self as sql, FlowStep};
use itertools::Itertools;
use rayon::prelude::*;

use super::lookup::Lookup;
use super::pair::Pair;
use super::store::{Kind, Shelf, Shelves, Store};
use super::terms::{Failure, Terms, key_of};
use super::{Context, Pace, set_aside};
use crate::error::Result;
use crate::program::Frame;

/// Small enough that a chunk's rows stay in a core's cache.
const CHUNK_ROWS: usize = 1024;

/// A row that is added, or that a table takes back.
pub(super) struct Event {
    pub row: Row,
    pub stamp: Stamp,
    pub retracts: bool,
}

/// What compiling a flow needs.
pub(super) struct Setting<'a> {
    pub table_of: &'a dyn Fn(&str) -> usize,
    pub shelves: Shelves,
}

pub(super) struct Flow {
    root: Root,
    root_columns: Vec<Column>,
    steps: Vec<Step>,
    pub outputs: Terms,
    pub is_mixed: bool,
}

enum Root {
    Table(usize),
    Merge(Vec<Flow>),
    Pair(Box<Pair>),
    Given,
}

enum Step {
    Filter(Terms),
    Explode(Terms),
    /// The terms are the partition, then the value.
    Lag {
        terms: Terms,
        offset: usize,
        shelf: Shelf,
    },
    Lookup(Box<Lookup>),
}

/// Some events, with the columns that the steps so far have added.
struct Chunk {
    frame: Frame,
    /// For each row, the place of the event that it comes from.
    origins: Vec<usize>,
    /// By the place of the event.
    failures: Vec<Failure>,
}

impl Flow {
    pub fn new(plan: &sql::Flow, setting: &mut Setting<'_>) -> Result<Self, BoxError> {
        let root = match &plan.root {
            sql::Root::Relation => Root::Table((setting.table_of)(&plan.inputs[0].table)),
            sql::Root::Merge(flows) => Root::Merge(flows.iter().map(|flow| Flow::new(flow, setting)).try_collect()?),
            sql::Root::Pair(pair) => Root::Pair(Box::new(Pair::new(pair, setting)?)),
            sql::Root::Given => Root::Given,
        };
        let (scope, mut steps) = (plan.scope(), Vec::new());
        for step in &plan.steps {
            steps.push(match step {
                FlowStep::Filter(condition) => Step::Filter(Terms::new(&scope, [condition])?),
                FlowStep::Explode(arrays) => Step::Explode(Terms::new(&scope, arrays)?),
                FlowStep::Lag { partition, value, offset } => {
                    let terms = Terms::new(&scope, partition.iter().chain([value]))?;
                    Step::Lag { terms, offset: *offset, shelf: setting.shelves.next(Kind::Plain) }
                }
                FlowStep::Lookup { table, key } => {
                    Step::Lookup(Box::new(Lookup::new(table, Terms::new(&scope, key)?, setting)?))
                }
            });
        }
        Ok(Self {
            root,
            root_columns: plan.inputs[0].schema.columns.clone(),
            steps,
            outputs: Terms::new(&scope, &plan.outputs)?,
            is_mixed: plan.is_mixed,
        })
    }

    pub fn pace(&self, paces: &[Pace]) -> Pace {
        match &self.root {
            Root::Table(table) if self.is_mixed => Pace { partitions: None, ..paces[*table] },
            Root::Table(table) => paces[*table],
            Root::Merge(flows) => Pace::of_all(flows.iter().map(|flow| flow.pace(paces))),
            Root::Pair(pair) => Pace::of_all(pair.sides.iter().map(|flow| flow.pace(paces))),
            Root::Given => Pace::default(),
        }
    }

    pub fn run(&self, context: &mut Context<'_>) -> Result<Vec<Event>> {
        let events = match &self.root {
            Root::Table(table) => {
                let sides = context.changes[*table].iter().flat_map(|change| {
                    let event =
                        |row: &Option<Row>, retracts| Some(Event { row: row.clone()?, stamp: change.stamp, retracts });
                    [event(&change.before, true), event(&change.after, false)]
                });
                sides.flatten().collect()
            }
            Root::Merge(flows) => {
                by_time(flows.iter().map(|flow| flow.run(context)).try_collect()?).map(|(_, event)| event).collect()
            }
            Root::Pair(pair) => pair.run(context)?,
            Root::Given => Vec::new(),
        };
        let made = self.apply(&events, context)?;
        Ok(made.into_iter().map(|(origin, row)| Event { row, ..events[origin] }).collect())
    }

    /// The rows that come of `events`, each after the place of its event.
    pub fn apply(&self, events: &[Event], context: &mut Context<'_>) -> Result<Vec<(usize, Row)>> {
        let chunk = |(number, events): (usize, &[Event])| Chunk {
            frame: Frame::of(0, events.iter().map(|event| Some(event.row.clone())).collect()),
            origins: (number * CHUNK_ROWS..).take(events.len()).collect(),
            failures: Vec::new(),
        };
        let mut chunks: Vec<_> = events.par_chunks(CHUNK_ROWS).enumerate().map(chunk).collect();
        for step in &self.steps {
            match step {
                Step::Filter(condition) => chunks.par_iter_mut().for_each(|chunk| chunk.filter(condition)),
                Step::Explode(arrays) => chunks.par_iter_mut().for_each(|chunk| chunk.explode(arrays)),
                Step::Lag { terms, offset, shelf } => {
                    chunks.iter_mut().try_for_each(|chunk| chunk.lag(terms, *offset, *shelf, &mut context.store))?;
                }
                Step::Lookup(lookup) => {
                    lookup.note_changes(context)?;
                    let store = &context.store;
                    chunks.par_iter_mut().try_for_each(|chunk| {
                        let keys = chunk.evaluate(&lookup.key, Terms::rows);
                        let times = chunk.origins.iter().map(|&origin| events[origin].stamp.millis());
                        let found = keys.iter().zip(times).map(|(key, time)| lookup.find(key, time, store));
                        found.try_collect().map(|rows| chunk.frame.inputs.push(rows))
                    })?;
                }
            }
        }
        let finish = |mut chunk: Chunk| (chunk.evaluate(&self.outputs, Terms::rows), chunk.origins, chunk.failures);
        let finished: Vec<_> = chunks.into_par_iter().map(finish).collect();
        let mut made = Vec::with_capacity(finished.iter().map(|(rows, ..)| rows.len()).sum());
        for (rows, origins, failures) in finished {
            made.extend(origins.into_iter().zip(rows));
            let failures =
                failures.into_iter().filter(|(origin, _)| !events[*origin].retracts).unique_by(|(origin, _)| *origin);
            context.rejects.extend(failures.map(|(origin, reason)| {
                set_aside(&events[origin], &self.root_columns, format!("an expression failed, and gave NULL: {reason}"))
            }));
        }
        Ok(made)
    }
}

/// Interleaves lists by time, keeping the order of each. Each event comes after the place of its list.
pub(super) fn by_time(lists: Vec<Vec<Event>>) -> impl Iterator<Item = (usize, Event)> {
    let numbered = lists.into_iter().enumerate().map(|(at, list)| list.into_iter().map(move |event| (at, event)));
    numbered.kmerge_by(|a: &(usize, Event), b| (a.1.stamp.time, a.0) < (b.1.stamp.time, b.0))
}

impl Chunk {
    fn evaluate<T>(&mut self, terms: &Terms, how: fn(&Terms, &Frame, &mut Vec<Failure>) -> Vec<T>) -> Vec<T> {
        let mut failures = Vec::new();
        let values = how(terms, &self.frame, &mut failures);
        self.failures.extend(failures.into_iter().map(|(at, reason)| (self.origins[at], reason)));
        values
    }

    fn take(&mut self, places: &[usize]) {
        (self.frame, self.origins) = (self.frame.take(places), places.iter().map(|&at| self.origins[at]).collect());
    }

    fn filter(&mut self, condition: &Terms) {
        let kept = self.evaluate(condition, Terms::test).into_iter().positions(|passes| passes).collect_vec();
        self.take(&kept);
    }

    fn explode(&mut self, arrays: &Terms) {
        let (mut places, mut items, mut row) = (Vec::new(), Vec::new(), RowBuilder::default());
        for (at, arrays) in self.evaluate(arrays, Terms::rows).iter().enumerate() {
            let mut cursors = arrays.cells().map(|array| cell::sequence(array.unwrap_or_default())).collect_vec();
            while cursors.iter().any(|cursor| !cursor.rest().is_empty()) {
                cursors.iter_mut().for_each(|cursor| row.cell(cursor.next().flatten()));
                places.push(at);
                items.push(Some(row.finish()));
            }
        }
        self.take(&places);
        self.frame.inputs.push(items);
    }

    fn lag(&mut self, terms: &Terms, offset: usize, shelf: Shelf, store: &mut Store<'_>) -> Result<()> {
        let (parts, mut earlier, mut out) = (terms.types.len() - 1, Vec::new(), RowBuilder::default());
        for row in self.evaluate(terms, Terms::rows) {
            let key = shelf.key(&key_of(&row, &terms.types[..parts]));
            let held = store.get(&key)?;
            let mut recent = held.as_ref().map(|held| held.cells()).unwrap_or_default();
            earlier.push((recent.clone().count() == offset).then(|| {
                out.integer(true.into());
                out.cell(recent.next().flatten());
                out.finish()
            }));
            store.set(key, |value| {
                value.sequence(recent.rest());
                value.cell(row.cell(parts));
            })?;
        }
        self.frame.inputs.push(earlier);
        Ok(())
    }
}
