//! Documents whose rows have fallen behind, because a change to them was set aside.
//!
//! Later updates bring only their own fields, so they would never make such a row right, or bring back one that is
//! missing. After such an update the document is read again, at the stream's own cluster time.

use std::collections::BTreeSet;

use afterimage_model::Outcome;
use serde::{Deserialize, Serialize};

use super::change::{Change, Op};
use super::progress::Bytes;
use crate::patch::NOT_HELD;

/// Both sets are part of every commit. So many more are a wrong column type, which `resnapshot` is for.
const MAX_DOCUMENTS: usize = 1_024;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Repairs {
    behind: BTreeSet<Bytes>,
    /// Those that have been updated since, and may fit now.
    pub due: BTreeSet<Bytes>,
}

impl Repairs {
    /// Sees what came of every change that has a valid key.
    pub fn note(&mut self, change: &Change<'_>, outcome: &Outcome) {
        if self.behind.is_empty() && *outcome == Outcome::Taken {
            return;
        }
        let Some(id) = Bytes::id_of(change.key) else { return };
        let is_missing = matches!(outcome, Outcome::Refused(reason) if reason == NOT_HELD);
        let set = match (change.header.op, outcome) {
            (Op::Update, _) if is_missing || self.behind.contains(&id) => &mut self.due,
            (Op::Update, Outcome::Taken) => return,
            (_, Outcome::Taken) => {
                self.behind.remove(&id);
                return;
            }
            _ => &mut self.behind,
        };
        if set.len() < MAX_DOCUMENTS {
            set.insert(id);
        }
    }

    pub fn is_behind(&self, change: &Change<'_>) -> bool {
        !self.behind.is_empty() && Bytes::id_of(change.key).is_some_and(|id| self.behind.contains(&id))
    }
}
