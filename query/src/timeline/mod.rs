//! Rows, each with the stretch of time for which it held.
//!
//! A stored table gives one row a version. A join intersects the stretches of rows that match, a filter drops rows,
//! and a projection renames columns; none of them copies a value. Values are gathered last, for the rows and
//! columns that the query turns out to need.

mod derived;
mod index;
mod join;
mod program;
mod reader;
mod stored;

use std::sync::Arc;

use afterimage_model::Micros;
use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};

use crate::error::Result;
pub use derived::Derived;
pub use index::keys_of;
pub use reader::{Reader, Request};

/// The end of a row that still holds.
pub const OPEN: Micros = Micros::MAX;

/// Which times a query asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// One source time. Every row spans `0..OPEN`.
    At(Micros),
    /// One time of commit. Every row spans `0..OPEN`.
    CommittedBy(Micros),
    /// Two source times, which become the times 0 and 1.
    Pair(Micros, Micros),
    /// All rows that end at or after a source time.
    Since(Micros),
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: Micros,
    pub to: Micros,
    /// Equal for rows of one key.
    pub key: u32,
    /// Where its values are in [`Timeline::values`].
    pub row: u32,
    /// The changes that began and ended it, as places in [`Timeline::causes`].
    pub opened_by: u32,
    pub closed_by: u32,
}

impl Span {
    pub fn follows(&self, earlier: &Span) -> bool {
        self.key == earlier.key && self.from == earlier.to
    }
}

pub trait Values: Send + Sync {
    /// One array for each of the columns.
    fn gather(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>>;
}

/// Changes of source tables.
#[derive(Clone)]
pub struct Causes {
    pub actors: ArrayRef,
    pub seqs: ArrayRef,
}

impl Causes {
    fn concat<'a>(parts: impl Iterator<Item = &'a Causes> + Clone) -> Result<Option<Self>> {
        let whole = |of: fn(&Causes) -> &dyn Array| concat(&parts.clone().map(of).collect::<Vec<_>>());
        if parts.clone().next().is_none() {
            return Ok(None);
        }
        Ok(Some(Self { actors: whole(|causes| &causes.actors)?, seqs: whole(|causes| &causes.seqs)? }))
    }
}

/// Each key's spans are together and in order of time. Neighbours may hold equal values.
#[derive(Clone)]
pub struct Timeline {
    pub spans: Vec<Span>,
    pub values: Arc<dyn Values>,
    /// Only where the query asks for them.
    pub causes: Option<Causes>,
}

impl Timeline {
    pub fn gather<'a>(&self, columns: &[usize], spans: impl IntoIterator<Item = &'a Span>) -> Result<Vec<ArrayRef>> {
        self.values.gather(columns, &spans.into_iter().map(|span| span.row).collect::<Vec<_>>())
    }

    pub fn actors(&self, causes: &UInt32Array) -> Result<ArrayRef> {
        Ok(take(&self.causes().actors, causes, None)?)
    }

    pub fn seqs(&self, causes: &UInt32Array) -> Result<ArrayRef> {
        Ok(take(&self.causes().seqs, causes, None)?)
    }

    fn causes(&self) -> &Causes {
        self.causes.as_ref().expect("a form that shows causes asks for them")
    }

    fn retain(&mut self, keep: impl IntoIterator<Item = bool>) {
        let mut keep = keep.into_iter();
        self.spans.retain(|_| keep.next().unwrap_or(false));
    }
}
