//! Joins two streams' records that have one key and are close in time.

use afterimage_model::stream::Stamp;
use afterimage_model::time::MILLISECOND;
use afterimage_model::{BoxError, RowBuilder, cell};
use afterimage_sql as sql;

use super::flow::{Event, Flow, Setting, by_time};
use super::store::{Kind, Shelf, Value, next_integer, time_of};
use super::terms::join_key_of;
use super::{Context, late};
use crate::error::Result;

/// Each array has the left side, then the right. A held record is its number, its stamp and its columns.
pub(super) struct Pair {
    pub sides: [Flow; 2],
    keys: usize,
    outer: [bool; 2],
    pads_early: bool,
    /// How long after a record the other side's may come.
    reach: [i64; 2],
    grace: i64,
    /// The records that could still find a match.
    held: [Shelf; 2],
    /// Those that are padded if they find none.
    unmatched: [Shelf; 2],
}

impl Pair {
    pub fn new(plan: &sql::Pair, setting: &mut Setting<'_>) -> Result<Self, BoxError> {
        let sides = [Flow::new(&plan.sides[0], setting)?, Flow::new(&plan.sides[1], setting)?];
        let [held, unmatched] = [(); 2].map(|()| [(); 2].map(|()| setting.shelves.next(Kind::Timed)));
        let sql::Pair { keys, outer, pads_early, grace, before, after, .. } = *plan;
        Ok(Self { sides, keys, outer, pads_early, reach: [after, before], grace, held, unmatched })
    }

    pub fn run(&self, context: &mut Context<'_>) -> Result<Vec<Event>> {
        let arrived = vec![self.sides[0].run(context)?, self.sides[1].run(context)?];
        let (limit, mut joined) = (context.slice + arrived.iter().map(Vec::len).sum::<usize>(), Vec::new());
        for (side, event) in by_time(arrived) {
            self.add(side, event, context, &mut joined)?;
        }
        let paces = self.sides.each_ref().map(|side| side.pace(context.paces));
        let [left, right] = [0, 1].map(|side| {
            let clock = context.clock(self.held[side]);
            clock.settle(paces[side]);
            clock.settled
        });
        // A side with nothing more to read holds nothing up, and one that lags loses nothing.
        let settled = if paces.iter().all(|pace| pace.caught_up) { left.max(right) } else { left.min(right) };
        let Some(settled) = settled else { return Ok(joined) };
        let mut padded = Vec::new();
        for side in 0..2 {
            let clock = context.clock(self.held[side]);
            clock.settled = clock.settled.max(Some(settled));
            context.expire(self.held[side], settled - self.kept(), limit)?;
            let closed = context.expire(self.unmatched[side], settled - self.reach[side] - self.grace, limit)?;
            padded.push(closed.iter().map(|value| self.join(side, record(value), None)).collect());
        }
        Ok(by_time(vec![by_time(padded).map(|(_, event)| event).collect(), joined]).map(|(_, event)| event).collect())
    }

    /// How long a record is held.
    fn kept(&self) -> i64 {
        self.reach[0] + self.reach[1] + self.grace
    }

    fn add(&self, side: usize, event: Event, context: &mut Context<'_>, joined: &mut Vec<Event>) -> Result<()> {
        let (other, time, own) = (1 - side, event.stamp.millis(), (event.stamp, event.row.bytes()));
        let now = context.clock(self.held[side]).observe(&event.stamp, self.sides[side].is_mixed);
        if time < now - self.kept() {
            context.rejects.push(late(&event, &self.sides[side].outputs.columns(), now));
            return Ok(());
        }
        let Some(key) = join_key_of(&event.row, &self.sides[side].outputs.types[..self.keys]) else {
            joined.extend(self.outer[side].then(|| self.join(side, own, None)));
            return Ok(());
        };
        let (prefix, first) = (self.held[other].key(&key), self.held[other].key_at(&key, time - self.reach[other], -1));
        let in_reach = |entry: &Result<(_, _)>| {
            entry.as_ref().map_or(true, |(key, _): &(afterimage_model::Key, _)| time_of(key) <= time + self.reach[side])
        };
        let matches = context.store.scan(&prefix, Some(&first)).take_while(in_reach).collect::<Result<Vec<_>>>()?;
        for (held_key, value) in &matches {
            joined.push(self.join(side, own, Some(record(value))));
            context.store.remove(self.unmatched[other].key_at(
                &key,
                time_of(held_key),
                next_integer(&mut value.cells()),
            ))?;
        }
        let is_unmatched = self.outer[side] && matches.is_empty();
        let may_wait = !self.pads_early && time >= now - self.reach[side] - self.grace;
        joined.extend((is_unmatched && !may_wait).then(|| self.join(side, own, None)));
        let number = context.next_number();
        for shelf in std::iter::once(self.held[side]).chain((is_unmatched && may_wait).then_some(self.unmatched[side]))
        {
            context.store.set(shelf.key_at(&key, time, number), |value| {
                value.integer(number.into());
                event.stamp.write(value);
                value.sequence(event.row.bytes());
            })?;
        }
        Ok(())
    }

    /// A joined record has the later of the two times.
    fn join(&self, side: usize, (mut stamp, own): (Stamp, &[u8]), other: Option<(Stamp, &[u8])>) -> Event {
        let mut row = RowBuilder::default();
        for at in 0..2 {
            match if at == side { Some(own) } else { other.map(|(_, columns)| columns) } {
                Some(columns) => row.sequence(columns),
                None => self.sides[at].outputs.types.iter().for_each(|_| row.null()),
            }
        }
        stamp.time = other.map_or(stamp.time, |(other, _)| other.time.max(stamp.time));
        Event { row: row.finish(), stamp, retracts: false }
    }
}

fn record(value: &Value) -> (Stamp, &[u8]) {
    let mut cells = value.cells();
    let [_, millis, partition, offset] = [(); 4].map(|()| cells.next().flatten().map(cell::small_integer));
    let time = millis.unwrap_or(0) * MILLISECOND;
    (Stamp { time, partition: partition.map(|partition| partition as i32), offset }, cells.rest())
}
