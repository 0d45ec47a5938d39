//! Documents on their way from one shard to another.
//!
//! A new shard key makes one transaction delete the document on the old shard and insert it on the new one. The
//! two shards log that at their own times, so the delete can come second, and must then leave the row alone.

use std::collections::VecDeque;

use afterimage_model::{BoxError, Key, Target};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::change::{Change, Op};
use crate::held::held_row;

/// An insert also meets a row when it repeats what a snapshot has seen, and then no delete follows.
const MAX_AWAITED: usize = 1_024;

/// For each insert that met its row: a hash of its transaction and key, and one of the new shard key.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Moves(VecDeque<(u64, u64)>);

impl Moves {
    /// Sees every change before it is applied, and says whether it is such a delete.
    pub fn is_departure(&mut self, change: &Change<'_>, key: &Key, table: &mut dyn Target) -> Result<bool, BoxError> {
        let Some(transaction) = change.header.transaction else { return Ok(false) };
        let (document, shard_key) = (xxh3_64_with_seed(key, transaction), xxh3_64(change.key.bytes));
        match change.header.op {
            Op::Insert if change.key.fields().count() > 1 && held_row(key, table)?.is_some() => {
                self.0.push_front((document, shard_key));
                self.0.truncate(MAX_AWAITED);
                Ok(false)
            }
            Op::Delete => {
                let awaited = self.0.iter().position(|&(its, arrived_at)| its == document && arrived_at != shard_key);
                Ok(awaited.and_then(|at| self.0.remove(at)).is_some())
            }
            _ => Ok(false),
        }
    }
}
