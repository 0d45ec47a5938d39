//! `GROUP BY`, with or without a window.
//!
//! A commit's events change groups in memory. Each group that they touch is then stored and published once.

use afterimage_model::cell;
use afterimage_model::stream::Stamp;
use afterimage_model::time::MILLISECOND;
use afterimage_model::{BoxError, Column, Key, Row, RowBuilder, Schema, Type, key};
use afterimage_sql::{self as sql, Shape, Window};
use hashbrown::HashMap;
use itertools::Itertools;

use super::call::{Accumulator, Call, Entry};
use super::flow::{Event, Flow, Setting};
use super::store::{Kind, Shelf, Store, Value, next_integer, time_of};
use super::{Context, Output, Pace, late, set_aside};
use crate::error::Result;

const MAX_KEY_BYTES: usize = 16 << 10;

pub(super) struct Aggregate {
    key_types: Vec<Type>,
    /// What a reject shows of an event.
    columns: Vec<Column>,
    calls: Vec<Call>,
    window: Option<Window>,
    is_mixed: bool,
    finish: Flow,
    groups: Shelf,
}

/// One window of one key; with no window, both bounds are 0.
struct Group {
    key_cells: Row,
    start: i64,
    end: i64,
    /// Names its bags.
    number: i64,
    rows: i64,
    accumulators: Vec<Accumulator>,
    /// The bounds that it has in the store, if it is there.
    stored: Option<(i64, i64)>,
    /// Of the last event that changed it in this commit.
    stamp: Option<Stamp>,
    /// This commit has published it already.
    is_told: bool,
}

/// The groups of one key that this commit has read, in the order of their ends.
struct Groups {
    all: Vec<Group>,
    /// Every session that ends at or after this is among them.
    read_from: i64,
}

/// Rows on their way out: the values that the final expressions read, and the key of each.
#[derive(Default)]
struct Results {
    rows: Vec<Event>,
    /// With the place of its row, unless the key has none now.
    keys: Vec<(Key, Stamp, Option<usize>)>,
}

impl Aggregate {
    pub fn new(
        plan: &sql::Aggregate,
        flow: &sql::Flow,
        retracts: bool,
        setting: &mut Setting<'_>,
    ) -> Result<Self, BoxError> {
        let (types, is_windowed) = (flow.types()?, plan.window.is_some());
        let calls = plan.calls.iter().map(|call| Call::new(call, flow, (retracts, is_windowed), &mut setting.shelves));
        let name = |output: &datafusion::logical_expr::Expr| {
            output.try_as_col().map_or_else(|| output.human_display().to_string(), |column| column.name.clone())
        };
        Ok(Self {
            calls: calls.try_collect()?,
            columns: flow
                .outputs
                .iter()
                .zip(&types)
                .map(|(output, ty)| Column::new(name(output), ty.clone()))
                .collect(),
            key_types: types[..plan.keys].to_vec(),
            window: plan.window,
            is_mixed: flow.is_mixed,
            finish: Flow::new(&plan.finish, setting)?,
            groups: setting.shelves.next(if is_windowed { Kind::Timed } else { Kind::Plain }),
        })
    }

    /// With no `output`, only the state is built.
    pub fn run(
        &self,
        events: &[Event],
        pace: Pace,
        context: &mut Context<'_>,
        output: Option<&mut Output<'_>>,
    ) -> Result<()> {
        let publishes = output.is_some() && !self.window.is_some_and(|window| window.emits_final);
        let tells_each = publishes && output.as_ref().is_some_and(|output| output.tells_each_change);
        let (mut touched, mut results) = (HashMap::<Key, Groups>::new(), Results::default());
        let (mut cells, mut key, mut replaced) = (Vec::new(), Key::new(), Vec::new());
        for event in events {
            cells.clear();
            cells.extend(event.row.cells());
            key.clear();
            cells.iter().zip(&self.key_types).for_each(|(cell, ty)| key::push(&mut key, *cell, ty));
            if key.len() > MAX_KEY_BYTES {
                let reason = format!("its group's key is over {MAX_KEY_BYTES} bytes long");
                context.rejects.extend((!event.retracts).then(|| set_aside(event, &self.columns, reason)));
                continue;
            }
            if !touched.contains_key(&key) {
                touched.insert(key.clone(), Groups { all: Vec::new(), read_from: i64::MAX });
            }
            let Some(groups) = touched.get_mut(&key) else { continue };
            let entry =
                Entry { cells: &cells, sign: if event.retracts { -1 } else { 1 }, number: context.next_number() };
            let places = self.place(event, &key, groups, context, &mut replaced)?;
            for bounds in replaced.drain(..).filter(|_| publishes) {
                results.keys.push((self.output_key(&key, bounds), event.stamp, None));
            }
            for at in places {
                let group = &mut groups.all[at];
                (group.rows, group.stamp) = (group.rows + entry.sign, Some(event.stamp));
                for (call, accumulator) in self.calls.iter().zip(&mut group.accumulators) {
                    call.add(accumulator, group.number, &entry, &mut context.store)?;
                }
                if tells_each {
                    group.is_told = true;
                    self.add_result(&key, group, context, &mut results)?;
                }
            }
        }
        for (key, groups) in &touched {
            for group in groups.all.iter().filter(|group| group.stamp.is_some()) {
                self.store(key, group, &mut context.store)?;
                if publishes && !tells_each {
                    self.add_result(key, group, context, &mut results)?;
                }
            }
        }
        let Some(output) = output else { return Ok(()) };
        self.publish(results, context, output)?;
        self.close(pace, context.slice + 2 * events.len(), context, output)
    }

    /// The places among `groups` of the windows that take the event, which are read or made if need be.
    fn place(
        &self,
        event: &Event,
        key: &Key,
        groups: &mut Groups,
        context: &mut Context<'_>,
        replaced: &mut Vec<(i64, i64)>,
    ) -> Result<std::ops::Range<usize>> {
        let Some(window) = self.window else {
            return self.find(event, key, (0, 0), groups, context).map(|at| at..at + 1);
        };
        let (time, now) = (event.stamp.millis(), context.clock(self.groups).observe(&event.stamp, self.is_mixed));
        let open_from = open_from(window, now);
        let mut places = 0..0;
        match window.shape {
            Shape::Hopping { size, advance } => {
                // As in Kafka Streams, no window starts before 1970 unless its record is that old.
                let first = (time - size + 1).max(open_from - size).max(if time < 0 { i64::MIN } else { 0 });
                let first = (first + advance - 1).div_euclid(advance) * advance;
                for start in (first..=time).step_by(advance as usize) {
                    let at = self.find(event, key, (start, start + size), groups, context)?;
                    places = if places.is_empty() { at } else { places.start }..at + 1;
                }
            }
            Shape::Session { gap } => {
                self.read_sessions(key, (time - gap).max(open_from), groups, &context.store)?;
                let first = groups.all.partition_point(|group| group.end < (time - gap).max(open_from));
                let near =
                    first..first + groups.all[first..].iter().take_while(|group| group.start <= time + gap).count();
                if time >= open_from || !near.is_empty() {
                    self.merge_sessions(event, key, near, groups, context, replaced)?;
                    places = first..first + 1;
                }
            }
        }
        context.rejects.extend(places.is_empty().then(|| late(event, &self.columns, now)));
        Ok(places)
    }

    fn find(
        &self,
        event: &Event,
        key: &Key,
        (start, end): (i64, i64),
        groups: &mut Groups,
        context: &mut Context<'_>,
    ) -> Result<usize> {
        let at = groups.all.partition_point(|group| group.end < end);
        if groups.all.get(at).is_none_or(|group| group.end != end) {
            let stored = context.store.get(&self.groups.key_at(key, end, start))?.map(|value| self.read(&value));
            groups.all.insert(at, stored.unwrap_or_else(|| self.new_group(event, (start, end), context)));
        }
        Ok(at)
    }

    fn read_sessions(&self, key: &Key, from: i64, groups: &mut Groups, store: &Store<'_>) -> Result<()> {
        if from < groups.read_from {
            let (prefix, after) = (self.groups.key(key), self.groups.key_at(key, from - 1, i64::MAX));
            let is_new =
                |entry: &Result<(Key, Value)>| entry.as_ref().map_or(true, |(key, _)| time_of(key) < groups.read_from);
            let older: Vec<_> = store
                .scan(&prefix, Some(&after))
                .take_while(is_new)
                .map_ok(|(_, value)| self.read(&value))
                .try_collect()?;
            groups.all.splice(0..0, older);
            groups.read_from = from;
        }
        Ok(())
    }

    /// Leaves one session in the place of those that are `near` the event, stretched to hold it.
    fn merge_sessions(
        &self,
        event: &Event,
        key: &Key,
        near: std::ops::Range<usize>,
        groups: &mut Groups,
        context: &mut Context<'_>,
        replaced: &mut Vec<(i64, i64)>,
    ) -> Result<()> {
        let time = event.stamp.millis();
        if near.is_empty() {
            groups.all.insert(near.start, self.new_group(event, (time, time), context));
            return Ok(());
        }
        let (start, end) = groups.all[near.clone()]
            .iter()
            .fold((time, time), |(start, end), group| (group.start.min(start), group.end.max(end)));
        for group in groups.all[near.clone()].iter_mut().filter(|group| (group.start, group.end) != (start, end)) {
            let stored = group.stored.take();
            stored.map(|(start, end)| context.store.remove(self.groups.key_at(key, end, start))).transpose()?;
            replaced.extend((stored.is_some() || group.is_told).then_some((group.start, group.end)));
        }
        let later = groups.all.drain(near.start + 1..near.end).collect_vec();
        let first = &mut groups.all[near.start];
        for later in later {
            first.rows += later.rows;
            for ((call, own), more) in self.calls.iter().zip(&mut first.accumulators).zip(later.accumulators) {
                call.merge(own, more, (first.number, later.number), &mut context.store)?;
            }
        }
        (first.start, first.end) = (start, end);
        Ok(())
    }

    /// Publishes the windows that have closed, if they have waited for that, and forgets them.
    fn close(&self, pace: Pace, limit: usize, context: &mut Context<'_>, output: &mut Output<'_>) -> Result<()> {
        let Some(window) = self.window else { return Ok(()) };
        let clock = context.clock(self.groups);
        clock.settle(pace);
        let Some(settled) = clock.settled else { return Ok(()) };
        let (mut results, mut closed) = (Results::default(), Vec::new());
        for value in context.expire(self.groups, open_from(window, settled), limit)? {
            let group = self.read(&value);
            let key = super::terms::key_of(&group.key_cells, &self.key_types);
            if window.emits_final {
                self.add_result(&key, &group, context, &mut results)?;
            }
            self.calls.iter().try_for_each(|call| call.close(group.number, &mut context.store))?;
            closed.push(self.output_key(&key, (group.start, group.end)));
        }
        self.publish(results, context, output)?;
        closed.into_iter().for_each(|key| output.forget(key));
        Ok(())
    }

    /// Whether a row of the table, whose key ends with its window's end, is of a window that has closed.
    pub fn has_closed(&self, row: &Row, schema: &Schema, memory: &super::Memory) -> bool {
        let end =
            schema.key.last().filter(|_| self.window.is_some()).and_then(|&at| row.cell(at)).map(cell::small_integer);
        end.zip(memory.swept.get(&self.groups.number)).is_some_and(|(end, swept)| end < *swept)
    }

    /// Publishes those of the store's `keys` that are groups.
    pub fn republish(&self, keys: &[Key], context: &mut Context<'_>, output: &mut Output<'_>) -> Result<()> {
        let (prefix, mut results) = (self.groups.key(&[]), Results::default());
        for key in
            keys.iter().filter(|key| key.starts_with(&prefix) && !self.window.is_some_and(|window| window.emits_final))
        {
            if let Some(group) = context.store.get(key)?.map(|value| self.read(&value)) {
                self.add_result(
                    &super::terms::key_of(&group.key_cells, &self.key_types),
                    &group,
                    context,
                    &mut results,
                )?;
            }
        }
        self.publish(results, context, output)
    }

    /// Whether a row of the table has its group in the store.
    pub fn has_group(&self, row: &Row, schema: &Schema, store: &Store<'_>) -> Result<bool> {
        let (group, bounds) = schema.key.split_at(self.key_types.len());
        let bound = |at: usize| bounds.get(at).and_then(|&column| row.cell(column)).map_or(0, cell::small_integer);
        Ok(store.get(&self.groups.key_at(&key::of_columns(row, schema, group), bound(1), bound(0)))?.is_some())
    }

    fn add_result(&self, key: &Key, group: &Group, context: &mut Context<'_>, results: &mut Results) -> Result<()> {
        let stamp = group.stamp.unwrap_or(Stamp { time: group.end * MILLISECOND, ..Stamp::default() });
        let place = (group.rows > 0).then_some(results.rows.len());
        results.keys.push((self.output_key(key, (group.start, group.end)), stamp, place));
        if place.is_none() {
            return Ok(());
        }
        let mut row = RowBuilder::default();
        row.sequence(group.key_cells.bytes());
        for (call, accumulator) in self.calls.iter().zip(&group.accumulators) {
            if let Err(reason) = call.finish(accumulator, group.number, &context.store, &mut row)? {
                let event = Event { row: group.key_cells.clone(), stamp, retracts: false };
                let reason = format!("an aggregate failed, and gave NULL: {reason}");
                context.rejects.push(set_aside(&event, &self.columns[..self.key_types.len()], reason));
                row.null();
            }
        }
        [group.start, group.end]
            .into_iter()
            .filter(|_| self.window.is_some())
            .for_each(|bound| row.integer(bound.into()));
        results.rows.push(Event { row: row.finish(), stamp, retracts: false });
        Ok(())
    }

    fn publish(&self, results: Results, context: &mut Context<'_>, output: &mut Output<'_>) -> Result<()> {
        let mut finished = self.finish.apply(&results.rows, context)?.into_iter().peekable();
        for (key, stamp, place) in results.keys {
            output.set(key, finished.next_if(|(origin, _)| Some(*origin) == place).map(|(_, row)| row), stamp)?;
        }
        Ok(())
    }

    fn output_key(&self, key: &Key, (start, end): (i64, i64)) -> Key {
        let mut key = key.clone();
        [start, end].into_iter().filter(|_| self.window.is_some()).for_each(|bound| key::push_integer(&mut key, bound));
        key
    }

    fn new_group(&self, event: &Event, (start, end): (i64, i64), context: &mut Context<'_>) -> Group {
        let mut key_cells = RowBuilder::default();
        event.row.cells().take(self.key_types.len()).for_each(|cell| key_cells.cell(cell));
        let (number, accumulators) = (context.next_number(), self.calls.iter().map(Call::start).collect());
        Group {
            key_cells: key_cells.finish(),
            start,
            end,
            number,
            rows: 0,
            accumulators,
            stored: None,
            stamp: None,
            is_told: false,
        }
    }

    fn store(&self, key: &Key, group: &Group, store: &mut Store<'_>) -> Result<()> {
        let key = self.groups.key_at(key, group.end, group.start);
        if group.rows <= 0 {
            return store.remove(key).map(drop);
        }
        store.set(key, |value| {
            value.bytes(group.key_cells.bytes());
            [group.start, group.end, group.number, group.rows]
                .into_iter()
                .for_each(|number| value.integer(number.into()));
            group.accumulators.iter().for_each(|accumulator| accumulator.write(value));
        })
    }

    fn read(&self, value: &Value) -> Group {
        let mut cells = value.cells();
        let key_cells = Row::from_bytes(cells.next().flatten().unwrap_or_default());
        let [start, end, number, rows] = [(); 4].map(|()| next_integer(&mut cells));
        let accumulators = self.calls.iter().map(|call| call.read(&mut cells)).collect();
        Group {
            key_cells,
            start,
            end,
            number,
            rows,
            accumulators,
            stored: Some((start, end)),
            stamp: None,
            is_told: false,
        }
    }
}

/// The earliest end of a window that is still open at this stream time.
fn open_from(window: Window, now: i64) -> i64 {
    match window.shape {
        Shape::Hopping { .. } => now - window.grace + 1,
        Shape::Session { gap } => now - window.grace - gap,
    }
}
