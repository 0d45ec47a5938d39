//! The interval join: a joined row holds for as long as both of its rows do.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::Schema;
use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{concat, take};
use itertools::Itertools;

use super::derived::Step;
use super::index::Index;
use super::{Causes, Span, Timeline, Values};
use crate::error::Result;

/// The left side is joined in parts, so that no more rows than this come out at once. One key is never split.
const MOST_ROWS: usize = 1 << 16;

/// The right side of a join, in memory.
pub struct Side {
    /// In the order of `index`.
    spans: Vec<Span>,
    index: Index,
    values: Arc<Held>,
    causes: Option<Causes>,
}

/// Some of a table's columns. The last row is all NULL.
struct Held {
    columns: Vec<Option<ArrayRef>>,
    null_row: u32,
}

/// Collects a [`Side`].
pub struct SideBuilder<'a> {
    schema: &'a Schema,
    columns: &'a [usize],
    spans: Vec<Span>,
    parts: Vec<Vec<ArrayRef>>,
    causes: Vec<Causes>,
}

impl<'a> SideBuilder<'a> {
    pub fn new(schema: &'a Schema, columns: &'a [usize]) -> Self {
        Self { schema, columns, spans: Vec::new(), parts: Vec::new(), causes: Vec::new() }
    }

    /// Returns about how many bytes this adds, at the peak.
    pub fn push(&mut self, timeline: Timeline) -> Result<usize> {
        let part = timeline.gather(self.columns, &timeline.spans)?;
        let bytes = part.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>();
        let shift = self.causes.iter().map(|causes| causes.seqs.len() as u32).sum::<u32>();
        let rows = timeline.spans.iter().zip(self.spans.len() as u32..);
        self.spans.extend(rows.map(|(span, row)| Span { row, ..shifted(span, shift) }));
        self.parts.push(part);
        self.causes.extend(timeline.causes);
        Ok(2 * bytes + 4 * size_of_val(timeline.spans.as_slice()))
    }

    pub fn finish(self, step: &Step) -> Result<Side> {
        let mut columns = vec![None; self.schema.columns.len()];
        for (at, &column) in self.columns.iter().enumerate() {
            let null = new_null_array(&self.schema.columns[column].ty.to_arrow(), 1);
            let parts = self.parts.iter().map(|part| part[at].as_ref()).chain([null.as_ref()]);
            columns[column] = Some(concat(&parts.collect_vec())?);
        }
        let values = Arc::new(Held { columns, null_row: self.spans.len() as u32 });
        let mut held = Timeline { spans: self.spans, values: Arc::clone(&values) as _, causes: None };
        let index = Index::build(&join_values(&step.right, &held)?, &mut held.spans)?;
        Ok(Side { spans: held.spans, index, values, causes: Causes::concat(self.causes.iter())? })
    }
}

impl Values for Held {
    fn gather(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let rows = UInt32Array::from(rows.to_vec());
        let held = columns.iter().map(|&column| self.columns[column].as_ref().expect("what is read was asked for"));
        Ok(held.map(|values| take(values, &rows, None)).try_collect()?)
    }
}

/// One array for each program, with a row for each span.
pub fn join_values(programs: &[super::program::Program], timeline: &Timeline) -> Result<Vec<ArrayRef>> {
    programs.iter().map(|program| program.run_on(timeline)).collect()
}

pub struct Join<'a> {
    pub step: &'a Step,
    pub side: &'a Side,
    /// The number that the right side's first column has in the result.
    pub first_right: usize,
}

impl Join<'_> {
    /// `values` are those of [`join_values`] for `left`.
    pub fn run(
        &self,
        left: &Timeline,
        values: &[ArrayRef],
        each: &mut dyn FnMut(Timeline) -> Result<()>,
    ) -> Result<()> {
        let causes = Causes::concat(left.causes.iter().chain(&self.side.causes))?;
        let mut matches = self.side.index.find(values)?;
        if self.step.to_one {
            matches.iter_mut().zip(&left.spans).for_each(|(found, span)| self.narrow(found, span));
        }
        let (mut first, mut rows) = (0, 0);
        for (at, found) in matches.iter().enumerate() {
            rows += found.len();
            let next = left.spans.get(at + 1);
            if next.is_none_or(|next| rows >= MOST_ROWS && next.key != left.spans[at].key) {
                let (spans, rows_of) = self.join(left, &left.spans[first..=at], &matches[first..=at])?;
                each(Timeline { spans, values: Arc::new(rows_of), causes: causes.clone() })?;
                (first, rows) = (at + 1, 0);
            }
        }
        Ok(())
    }

    /// One key's spans are apart and in order, so those that overlap `span` can be searched for.
    #[inline]
    fn narrow(&self, found: &mut Range<u32>, span: &Span) {
        if found.len() > 1 {
            let spans = &self.side.spans[found.start as usize..found.end as usize];
            found.end = found.start + spans.partition_point(|right| right.from < span.to) as u32;
            found.start += spans.partition_point(|right| right.to <= span.from) as u32;
        }
    }

    fn join(&self, left: &Timeline, spans: &[Span], matches: &[Range<u32>]) -> Result<(Vec<Span>, Joined)> {
        let overlapping = |span: &Span, found: &Range<u32>| {
            let (from, to) = (span.from, span.to);
            let rights = self.side.spans[found.start as usize..found.end as usize].iter();
            rights.filter(move |right| right.from < to && from < right.to)
        };
        let mut passes = None;
        if let Some(residual) = &self.step.residual {
            let mut pairs = Output::new(self, left, spans.len());
            for (span, found) in spans.iter().zip(matches) {
                overlapping(span, found).for_each(|right| pairs.push(*span, right.row));
            }
            let mut verdicts = vec![false; pairs.spans.len()];
            let mut pairs = Timeline { spans: pairs.spans, values: Arc::new(pairs.values), causes: None };
            residual.filter(&mut pairs)?;
            pairs.spans.iter().for_each(|span| verdicts[span.row as usize] = true);
            passes = Some(verdicts.into_iter());
        }

        let shift = left.causes.as_ref().map_or(0, |causes| causes.seqs.len() as u32);
        let (pads, null_row) = (self.step.keeps_unmatched, self.side.values.null_row);
        let mut out = Output::new(self, left, spans.len());
        for (span, found) in spans.iter().zip(matches) {
            // The part of the left span after all its matches so far.
            let mut rest = *span;
            for right in overlapping(span, found) {
                if passes.as_mut().is_some_and(|passes| passes.next() != Some(true)) {
                    continue;
                }
                let both = overlap(span, &shifted(right, shift));
                if pads && rest.from < both.from {
                    out.push(Span { to: both.from, closed_by: both.opened_by, ..rest }, null_row);
                }
                out.push(both, right.row);
                if rest.from < both.to {
                    (rest.from, rest.opened_by) = (both.to, both.closed_by);
                }
            }
            if pads && rest.from < rest.to {
                out.push(rest, null_row);
            }
        }
        Ok((out.spans, out.values))
    }
}

/// Where both sides change at one instant, the left one is the cause.
#[inline]
fn overlap(left: &Span, right: &Span) -> Span {
    let (opener, closer) =
        (if right.from > left.from { right } else { left }, if right.to < left.to { right } else { left });
    Span { from: opener.from, opened_by: opener.opened_by, to: closer.to, closed_by: closer.closed_by, ..*left }
}

#[inline]
fn shifted(span: &Span, earlier_causes: u32) -> Span {
    Span { opened_by: span.opened_by + earlier_causes, closed_by: span.closed_by + earlier_causes, ..*span }
}

struct Output {
    spans: Vec<Span>,
    values: Joined,
}

impl Output {
    fn new(join: &Join, left: &Timeline, capacity: usize) -> Self {
        let values = Joined {
            left: Arc::clone(&left.values),
            right: Arc::clone(&join.side.values),
            first_right: join.first_right,
            rows: Vec::with_capacity(capacity),
        };
        Self { spans: Vec::with_capacity(capacity), values }
    }

    #[inline]
    fn push(&mut self, left: Span, right_row: u32) {
        self.spans.push(Span { row: self.values.rows.len() as u32, ..left });
        self.values.rows.push((left.row, right_row));
    }
}

struct Joined {
    left: Arc<dyn Values>,
    right: Arc<Held>,
    first_right: usize,
    rows: Vec<(u32, u32)>,
}

impl Values for Joined {
    fn gather(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let side = |values: &dyn Values, columns: Vec<usize>, pick: fn(&(u32, u32)) -> u32| match columns[..] {
            [] => Ok(Vec::new()),
            _ => values.gather(&columns, &rows.iter().map(|&row| pick(&self.rows[row as usize])).collect_vec()),
        };
        let is_left = |column: usize| column < self.first_right;
        let left = columns.iter().copied().filter(|&column| is_left(column)).collect();
        let right = columns.iter().filter_map(|column| column.checked_sub(self.first_right)).collect();
        let mut left = side(&*self.left, left, |rows| rows.0)?.into_iter();
        let mut right = side(&*self.right, right, |rows| rows.1)?.into_iter();
        Ok(columns.iter().filter_map(|&column| if is_left(column) { left.next() } else { right.next() }).collect())
    }
}
