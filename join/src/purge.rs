//! Deletes that name no key: a truncate, and the rows that a new snapshot lacks.
//!
//! The table is walked in slices, across commits. A record for a key that the walk has not reached yet makes the
//! purge catch up with that key first, so the outcome is the same as if it had been done at once.

use std::cmp::Ordering;

use afterimage_model::{Key, Micros, Position};
use serde::{Deserialize, Serialize};

use crate::head::Head;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Purge {
    pub cause: Cause,
    pub time: Micros,
    /// Keys that were named after it have this epoch, or a later one.
    pub epoch: u32,
    /// The last key that the walk has passed.
    pub after: Option<HexKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Truncate(Option<Position>),
    Snapshot,
}

impl Purge {
    pub fn covers(&self, head: &Head) -> bool {
        let unnamed = head.epoch < self.epoch;
        head.live
            && match self.cause {
                Cause::Snapshot => unnamed && head.source_time < self.time,
                Cause::Truncate(position) => match head.position.zip(position).and_then(|(a, b)| a.order(&b)) {
                    Some(order) => order == Ordering::Less,
                    None => unnamed && head.source_time <= self.time,
                },
            }
    }

    /// The position that a key holds once this has deleted its row.
    pub fn position(&self, head: &Head) -> Option<Position> {
        match self.cause {
            Cause::Truncate(position) => position,
            Cause::Snapshot => head.position,
        }
    }
}

/// A key as a checkpoint spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HexKey(pub Key);

impl TryFrom<String> for HexKey {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(hex::decode(text)?.into()))
    }
}

impl From<HexKey> for String {
    fn from(key: HexKey) -> String {
        hex::encode(key.0)
    }
}

impl std::borrow::Borrow<[u8]> for HexKey {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}
