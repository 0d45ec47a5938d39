//! `versions`: one row for each stretch of time in which a key's row stayed the same.

use afterimage_model::{Micros, Relation, Type};
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;

use super::{BATCH_ROWS, Emit, differing, timestamps};
use crate::error::Result;
use crate::timeline::{OPEN, Span, Timeline, Window};

pub const COLUMNS: [(&str, Type); 3] =
    [("_valid_from", Type::TIMESTAMP), ("_valid_to", Type::TIMESTAMP), ("_actor", Type::String)];

pub struct Versions {
    all: Vec<usize>,
    projection: Vec<usize>,
    is_derived: bool,
    horizon: Micros,
}

impl Versions {
    pub fn new(relation: &Relation, projection: Vec<usize>, horizon: Option<Micros>) -> Self {
        let all = (0..relation.schema.columns.len()).collect();
        Self { all, projection, is_derived: !relation.has_source_time(), horizon: horizon.unwrap_or(Micros::MIN) }
    }

    pub fn window(&self) -> Window {
        Window::Since(self.horizon + 1)
    }

    /// A change to any column ends a version, shown or not.
    pub fn reads(&self) -> &[usize] {
        &self.all
    }

    pub fn shows_causes(&self) -> bool {
        self.projection.contains(&(self.all.len() + 2))
    }

    pub fn cut(&self, timeline: &Timeline, emit: Emit) -> Result<()> {
        let versions = if self.is_derived { &self.merged(timeline)? } else { &timeline.spans };
        let own = self.projection.iter().copied().filter(|&column| column < self.all.len()).collect_vec();
        // When a derived row began cannot be told from inputs that no longer reach back so far.
        let is_cut_off = |span: &Span| self.is_derived && span.from < self.horizon;
        for spans in versions.chunks(BATCH_ROWS) {
            let mut own = timeline.gather(&own, spans)?.into_iter();
            let columns = self.projection.iter().map(|&column| match column.checked_sub(self.all.len()) {
                None => Ok(own.next().expect("one array for each column")),
                Some(0) => Ok(timestamps(
                    spans.iter().map(|span| Some(if is_cut_off(span) { self.horizon } else { span.from })),
                )),
                Some(1) => Ok(timestamps(spans.iter().map(|span| (span.to != OPEN).then_some(span.to)))),
                Some(_) => {
                    timeline.actors(&spans.iter().map(|span| (!is_cut_off(span)).then_some(span.opened_by)).collect())
                }
            });
            emit(columns.try_collect()?, spans.len())?;
        }
        Ok(())
    }

    /// Joins neighbours with equal values: an input changed, but the derived row did not.
    fn merged(&self, timeline: &Timeline) -> Result<Vec<Span>> {
        let spans = &timeline.spans;
        let mut merged = Vec::from_iter(spans.first().copied());
        for first in (1..spans.len()).step_by(BATCH_ROWS) {
            let with_previous = &spans[first - 1..spans.len().min(first + BATCH_ROWS)];
            let pairs = with_previous.len() - 1;
            let mut is_new =
                BooleanBuffer::collect_bool(pairs, |at| !with_previous[at + 1].follows(&with_previous[at]));
            for values in timeline.gather(&self.all, with_previous)? {
                if is_new.count_set_bits() < pairs {
                    is_new = &is_new | &differing(&values.slice(0, pairs), &values.slice(1, pairs))?;
                }
            }
            for (span, is_new) in with_previous[1..].iter().zip(&is_new) {
                match merged.last_mut().filter(|_| !is_new) {
                    Some(same) => same.to = span.to,
                    None => merged.push(*span),
                }
            }
        }
        Ok(merged)
    }
}
