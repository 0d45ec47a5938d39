//! `changes` and `diff`: one row for each cell that changed. A diff is the changes of a timeline of two instants.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use afterimage_model::{Column, Micros, Op, RowBuilder, Schema, Type, cell, columnar, text};
use arrow::array::{Array, ArrayRef, BinaryArray, StringArray, UInt32Array};
use arrow::compute::take;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::{Emit, differing, timestamps};
use crate::error::Result;
use crate::pushdown;
use crate::timeline::{OPEN, Span, Timeline, Window};

/// An insert makes a row of every cell, so few events make a large batch.
const BATCH_EVENTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// A column of the table's key.
    Key(usize),
    At,
    Op,
    Actor,
    Column,
    Old,
    New,
    Seq,
}

pub const OF_CHANGES: [Part; 7] = [Part::At, Part::Op, Part::Actor, Part::Column, Part::Old, Part::New, Part::Seq];
pub const OF_DIFF: [Part; 4] = [Part::Op, Part::Column, Part::Old, Part::New];

impl Part {
    pub fn column(self) -> Column {
        match self {
            Part::Key(_) => unreachable!("the table names its key"),
            Part::At => Column::new("_at", Type::TIMESTAMP),
            Part::Op => Column::new("_op", Type::String),
            Part::Actor => Column::new("_actor", Type::String),
            Part::Column => Column::new("_column", Type::String),
            Part::Old => Column::new("_old", Type::String),
            Part::New => Column::new("_new", Type::String),
            Part::Seq => Column::new("_seq", Type::BigInt),
        }
    }
}

pub struct Changes {
    schema: Schema,
    shown: Vec<Part>,
    /// The columns whose changes the query may want.
    compared: Vec<usize>,
    ops: Vec<Op>,
    times: RangeInclusive<Micros>,
}

/// A change to one row.
struct Event<'a> {
    op: Op,
    at: Micros,
    cause: u32,
    /// The row after it, or the one that it deletes.
    row: &'a Span,
    before: Option<&'a Span>,
}

/// A row of the result. Its texts are places in one buffer.
struct Line {
    event: u32,
    column: Option<usize>,
    old: Option<Range<usize>>,
    new: Option<Range<usize>>,
}

impl Changes {
    pub fn over_time(schema: &Schema, projection: &[usize], filters: &[Expr], horizon: Option<Micros>) -> Self {
        let (first, last) = pushdown::times(filters, "_at").into_inner();
        let first = horizon.map_or(first, |horizon| first.max(horizon + 1));
        Self::new(schema, &OF_CHANGES, projection, filters, first..=last)
    }

    pub fn of_pair(schema: &Schema, projection: &[usize], filters: &[Expr]) -> Self {
        Self::new(schema, &OF_DIFF, projection, filters, 1..=1)
    }

    fn new(
        schema: &Schema,
        rest: &[Part],
        projection: &[usize],
        filters: &[Expr],
        times: RangeInclusive<Micros>,
    ) -> Self {
        let parts = schema.key.iter().map(|&column| Part::Key(column)).chain(rest.iter().copied()).collect_vec();
        let allowed = |column: &str| {
            let listed = pushdown::values(filters, column);
            move |name: &str| {
                listed
                    .as_ref()
                    .is_none_or(|listed| listed.iter().any(|value| value.try_as_str().is_none_or(|v| v == Some(name))))
            }
        };
        let (column_allowed, op_allowed) = (allowed("_column"), allowed("_op"));
        let compared = (0..schema.columns.len()).filter(|column| !schema.key.contains(column));
        Self {
            schema: schema.clone(),
            shown: projection.iter().map(|&at| parts[at]).collect(),
            compared: compared.filter(|&column| column_allowed(&schema.columns[column].name)).collect(),
            ops: [Op::Insert, Op::Update, Op::Delete].into_iter().filter(|op| op_allowed(op.name())).collect(),
            times,
        }
    }

    pub fn window(&self) -> Window {
        Window::Since(*self.times.start())
    }

    pub fn reads(&self) -> Vec<usize> {
        [self.schema.key.as_slice(), &self.compared].concat()
    }

    pub fn shows_causes(&self) -> bool {
        self.shown.iter().any(|part| matches!(part, Part::Actor | Part::Seq))
    }

    pub fn cut(&self, timeline: &Timeline, emit: Emit) -> Result<()> {
        let spans = &timeline.spans;
        let events = spans.iter().enumerate().flat_map(|(at, row)| {
            let before = at.checked_sub(1).map(|at| &spans[at]).filter(|before| row.follows(before));
            let op = if before.is_some() { Op::Update } else { Op::Insert };
            let is_deleted = row.to != OPEN && spans.get(at + 1).is_none_or(|next| !next.follows(row));
            let delete =
                is_deleted.then_some(Event { op: Op::Delete, at: row.to, cause: row.closed_by, row, before: None });
            std::iter::once(Event { op, at: row.from, cause: row.opened_by, row, before }).chain(delete)
        });
        let events =
            events.filter(|event| self.times.contains(&event.at) && self.ops.contains(&event.op)).collect_vec();
        for events in events.chunks(BATCH_EVENTS) {
            let mut texts = Vec::new();
            let lines = self.lines(timeline, events, &mut texts)?;
            if !lines.is_empty() {
                let columns = self.shown.iter().map(|&part| self.column(part, timeline, events, &lines, &texts));
                emit(columns.try_collect()?, lines.len())?;
            }
        }
        Ok(())
    }

    fn lines(&self, timeline: &Timeline, events: &[Event], texts: &mut Vec<u8>) -> Result<Vec<Line>> {
        let of = |op: Op| events.iter().positions(|event| event.op == op).collect_vec();
        let line = |event: usize, column| Line { event: event as u32, column, old: None, new: None };
        let mut lines = of(Op::Delete).into_iter().map(|event| line(event, None)).collect_vec();
        let (shows_old, shows_new) = (self.shown.contains(&Part::Old), self.shown.contains(&Part::New));
        let mut scratch = RowBuilder::default();
        let mut text = |values: &ArrayRef, row: usize, column: usize| {
            let (ty, start) = (&self.schema.columns[column].ty, texts.len());
            scratch.clear();
            columnar::push_value(&mut scratch, values, row, ty);
            text::write_text(texts, cell::sequence(scratch.as_bytes()).next().flatten()?, ty);
            Some(start..texts.len())
        };

        let inserts = of(Op::Insert);
        let inserted = timeline.gather(&self.compared, inserts.iter().map(|&event| events[event].row))?;
        for (values, &column) in inserted.iter().zip(&self.compared) {
            for (row, &event) in inserts.iter().enumerate().filter(|(row, _)| values.is_valid(*row)) {
                lines.push(Line {
                    new: shows_new.then(|| text(values, row, column)).flatten(),
                    ..line(event, Some(column))
                });
            }
        }
        let updates = of(Op::Update);
        let olds = timeline.gather(&self.compared, updates.iter().filter_map(|&event| events[event].before))?;
        let news = timeline.gather(&self.compared, updates.iter().map(|&event| events[event].row))?;
        for ((old, new), &column) in olds.iter().zip(&news).zip(&self.compared) {
            for row in differing(old, new)?.set_indices() {
                let old = shows_old.then(|| text(old, row, column)).flatten();
                let new = shows_new.then(|| text(new, row, column)).flatten();
                lines.push(Line { old, new, ..line(updates[row], Some(column)) });
            }
        }
        lines.sort_by_key(|line| line.event);
        Ok(lines)
    }

    fn column(
        &self,
        part: Part,
        timeline: &Timeline,
        events: &[Event],
        lines: &[Line],
        texts: &[u8],
    ) -> Result<ArrayRef> {
        let event_of_lines = || lines.iter().map(|line| &events[line.event as usize]);
        let causes = || UInt32Array::from_iter_values(event_of_lines().map(|event| event.cause));
        let text = |of: fn(&Line) -> Option<Range<usize>>| {
            StringArray::try_from_binary(
                lines.iter().map(|line| of(line).map(|at| &texts[at])).collect::<BinaryArray>(),
            )
        };
        Ok(match part {
            Part::Key(column) => {
                let keys = timeline.gather(&[column], events.iter().map(|event| event.row))?;
                take(&keys[0], &UInt32Array::from_iter_values(lines.iter().map(|line| line.event)), None)?
            }
            Part::At => timestamps(event_of_lines().map(|event| Some(event.at))),
            Part::Op => Arc::new(StringArray::from_iter_values(event_of_lines().map(|event| event.op.name()))),
            Part::Actor => timeline.actors(&causes())?,
            Part::Seq => timeline.seqs(&causes())?,
            Part::Column => {
                let names = lines.iter().map(|line| line.column.map(|column| &self.schema.columns[column].name));
                Arc::new(StringArray::from_iter(names))
            }
            Part::Old => Arc::new(text(|line| line.old.clone())?),
            Part::New => Arc::new(text(|line| line.new.clone())?),
        })
    }
}
