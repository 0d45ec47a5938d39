//! What a source table remembers of its rejects, so that a redelivery neither repeats nor overtakes one.
//!
//! It is held as heads, under keys that no row can have. So it is saved and evicted as they are, and loaded from the
//! rejects in history.

use afterimage_model::{ChangeId, Key, Reject};

use crate::error::Result;
use crate::head::Head;
use crate::rows::Rows;

/// No value's encoding starts with these.
const OF_CHANGE: u8 = 0xfe;
const OF_KEY: u8 = 0xff;

fn of_change(change: ChangeId) -> Key {
    [OF_CHANGE].into_iter().chain(change.to_bytes()).collect()
}

fn of_key(key: &[u8]) -> Key {
    [OF_KEY].iter().chain(key).copied().collect()
}

impl Rows {
    /// `key` is the reject's, if that can be held.
    pub fn note_reject(&mut self, reject: &Reject, key: Option<&[u8]>) -> Result<()> {
        let placed = reject.change.map_or(Head::UNKNOWN, |ChangeId { time, position, .. }| Head {
            time,
            source_time: time,
            position: Some(position),
            ..Head::UNKNOWN
        });
        if let Some(change) = reject.change {
            self.set_head(&of_change(change), Head { rejected: true, ..Head::UNKNOWN });
        }
        if let Some(key) = key {
            let head = self.head(key)?;
            self.set_head(key, Head { rejected: !reject.is_note(), ..head });
            if self.last_reject(key)? != placed {
                self.set_head(&of_key(key), placed);
            }
        }
        Ok(())
    }

    pub fn has_reject(&mut self, change: ChangeId) -> Result<bool> {
        Ok(self.head(&of_change(change))?.rejected)
    }

    /// The time and position of the key's last record, if that was set aside.
    pub fn last_reject(&mut self, key: &[u8]) -> Result<Head> {
        self.head(&of_key(key))
    }
}
