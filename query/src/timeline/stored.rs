//! The timeline of a table's stored versions.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use afterimage_history::{Cells, Meta, Slice};
use afterimage_model::{Micros, Op};
use arrow::array::ArrayRef;
use rayon::prelude::*;

use super::{Causes, OPEN, Span, Timeline, Values, Window};
use crate::error::Result;
use crate::threads::THREADS;

/// More columns than this are decoded on several threads.
const FEW_COLUMNS: usize = 8;

/// Which of a key's versions are rows of their own, under [`Window::Since`].
#[derive(Clone, Debug)]
pub enum Grain {
    /// All, even within one instant. A key that is deleted and inserted again counts as another.
    Every,
    /// The last of each instant.
    Instant,
    /// The last of each instant among those that set one of these columns.
    Touching(Vec<usize>),
}

struct Stored {
    slice: Slice,
    cells: Vec<OnceLock<Arc<Cells>>>,
}

impl Stored {
    fn cells(&self, column: usize) -> Result<&Cells> {
        if let Some(cells) = self.cells[column].get() {
            return Ok(cells);
        }
        let cells = self.slice.cells(column)?;
        Ok(self.cells[column].get_or_init(|| cells))
    }
}

impl Values for Stored {
    fn gather(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let gather = |&column: &usize| Ok(self.cells(column)?.at(rows)?);
        if columns.iter().filter(|&&column| self.cells[column].get().is_none()).count() > FEW_COLUMNS {
            return THREADS.install(|| columns.par_iter().map(gather).collect());
        }
        columns.iter().map(gather).collect()
    }
}

/// A row is a version's number. So is a cause.
pub fn timeline(slice: Slice, width: usize, window: Window, grain: &Grain, with_causes: bool) -> Result<Timeline> {
    let stored = Stored { slice, cells: vec![OnceLock::new(); width] };
    let slice = &stored.slice;
    let spans = match window {
        Window::At(time) => at(slice, slice.times(), time),
        Window::CommittedBy(time) => at(slice, &slice.commit_times()?, time),
        Window::Pair(first, second) => pair(slice, first, second),
        Window::Since(since) => all(&stored, since, grain)?,
    };
    let causes = with_causes.then(|| -> Result<_> {
        let versions: Vec<_> = (0..slice.len() as u32).collect();
        Ok(Causes { actors: slice.meta(Meta::Actor, &versions)?, seqs: slice.meta(Meta::Seq, &versions)? })
    });
    Ok(Timeline { spans, causes: causes.transpose()?, values: Arc::new(stored) })
}

fn span(key: usize, version: usize, from: Micros, to: Micros) -> Span {
    let row = version as u32;
    Span { from, to, key: key as u32, row, opened_by: row, closed_by: row }
}

/// The version that holds a key's row at a time.
#[inline]
fn in_force(ops: &[Op], times: &[Micros], versions: Range<usize>, time: Micros) -> Option<usize> {
    let past = times[versions.clone()].partition_point(|&at| at <= time);
    past.checked_sub(1).map(|last| versions.start + last).filter(|&version| ops[version] != Op::Delete)
}

fn at(slice: &Slice, times: &[Micros], time: Micros) -> Vec<Span> {
    let (ops, mut spans) = (slice.ops(), Vec::with_capacity(slice.keys().len()));
    for (key, versions) in slice.keys().enumerate() {
        spans.extend(in_force(ops, times, versions, time).map(|version| span(key, version, 0, OPEN)));
    }
    spans
}

fn pair(slice: &Slice, first: Micros, second: Micros) -> Vec<Span> {
    let (ops, times, mut spans) = (slice.ops(), slice.times(), Vec::new());
    for (key, versions) in slice.keys().enumerate() {
        match [first, second].map(|time| in_force(ops, times, versions.clone(), time)) {
            [Some(first), Some(second)] if first == second => spans.push(span(key, first, 0, OPEN)),
            [first, second] => {
                spans.extend(first.map(|version| span(key, version, 0, 1)));
                spans.extend(second.map(|version| span(key, version, 1, OPEN)));
            }
        }
    }
    spans
}

fn all(stored: &Stored, since: Micros, grain: &Grain) -> Result<Vec<Span>> {
    let (ops, times) = (stored.slice.ops(), stored.slice.times());
    let watched: Option<Vec<_>> = match grain {
        Grain::Touching(columns) => {
            Some(THREADS.install(|| columns.par_iter().map(|&column| stored.cells(column)).collect::<Result<_>>())?)
        }
        Grain::Every | Grain::Instant => None,
    };
    let counts = |&version: &usize| {
        ops[version] != Op::Update
            || watched.as_ref().is_none_or(|watched| watched.iter().any(|cells| cells.is_set(version as u32)))
    };
    let every = matches!(grain, Grain::Every);
    let (mut spans, mut counted, mut key) = (Vec::new(), Vec::<usize>::new(), 0);
    for versions in stored.slice.keys() {
        counted.clear();
        for version in versions.filter(counts) {
            counted.pop_if(|earlier| !every && times[*earlier] == times[version]);
            counted.push(version);
        }
        for (at, &version) in counted.iter().enumerate() {
            let next = counted.get(at + 1).copied();
            let to = next.map_or(OPEN, |next| times[next]);
            if ops[version] == Op::Delete {
                key += usize::from(every);
            } else if to >= since {
                spans
                    .push(Span { closed_by: next.unwrap_or(version) as u32, ..span(key, version, times[version], to) });
            }
        }
        key += 1;
    }
    Ok(spans)
}
