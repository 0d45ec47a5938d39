//! How far a sink has come. Part of the stored format.

use std::ops::RangeInclusive;

use afterimage_model::{Micros, RelationId};
use serde::{Deserialize, Serialize};

use crate::manifest::as_hex;

/// Past this, spans are joined even though what lies between them is then sent again.
const MOST_OWED: usize = 32;

/// The target has every change up to the commit `through`, but for those that are `owed`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    pub relation: RelationId,
    /// A hash of all that decides where and how a row is written. A cursor is void under another.
    pub layout: String,
    /// The names of the columns that the target has been sent.
    pub columns: Vec<String>,
    pub through: u64,
    /// It sends every version, or must know where a row was before, so retention waits for it.
    pub holds_retention: bool,
    /// See [`crate::Store::refill_mark`].
    pub refill_mark: String,
    /// The target has been told of the erasures up to this commit.
    pub erased_in: u64,
    /// Oldest first.
    pub owed: Vec<Span>,
}

/// The changes of some commits, from one key on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// 0 where the sink is being filled.
    pub after: u64,
    pub through: u64,
    #[serde(with = "as_hex")]
    pub from_key: Vec<u8>,
    /// When its oldest change was committed.
    pub since: Micros,
}

impl Span {
    pub fn commits(&self) -> RangeInclusive<u64> {
        self.after + 1..=self.through
    }
}

impl Cursor {
    /// The last commit of which nothing is left to send.
    pub fn sent_through(&self) -> u64 {
        self.owed.first().map_or(self.through, |span| span.after)
    }

    /// Moves past a span without having sent it. Only the first span is ever begun, so a later one can grow.
    pub fn owe(&mut self, span: Span) {
        self.through = span.through;
        let is_crowded = self.owed.len() >= MOST_OWED;
        match &mut self.owed[..] {
            [_, .., last] if last.through == span.after || is_crowded => last.through = span.through,
            _ => self.owed.push(span),
        }
    }

    /// Owes every row again. What was owed stays, since only that tells which keys the rows have left in the target.
    pub fn owe_all(&mut self, through: u64, since: Micros) {
        if self.through > 0 {
            self.owed.retain(|span| span.after > 0);
            self.owed.iter_mut().for_each(|span| span.from_key.clear());
            self.owed.insert(0, Span { after: 0, through, from_key: Vec::new(), since });
        }
    }
}
