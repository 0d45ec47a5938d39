//! What is held for a key beside its row. It is all that an unchanged record needs.

use afterimage_model::{Micros, Position};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    /// Of the raw image that the row equals; zero when there is none.
    pub hash: [u64; 2],
    /// The row exists. A deleted key keeps its head, so that its redelivered changes are still known.
    pub live: bool,
    /// A derived row that is held with the columns that it copies from its root: see [`crate::layout`].
    pub whole: bool,
    /// The key's last record was set aside.
    pub rejected: bool,
    /// The latest snapshot or truncate that a record for this key has followed.
    pub epoch: u32,
    pub time: Micros,
    pub source_time: Micros,
    pub position: Option<Position>,
}

const NO_HASH: [u64; 2] = [0; 2];

impl Head {
    pub const UNKNOWN: Head = Head {
        hash: NO_HASH,
        live: false,
        whole: false,
        rejected: false,
        epoch: 0,
        time: Micros::MIN,
        source_time: Micros::MIN,
        position: None,
    };

    pub fn has_hash(&self, hash: Option<u128>) -> bool {
        self.is_hashed() && self.hash == halves(hash)
    }

    pub fn is_hashed(&self) -> bool {
        self.hash != NO_HASH
    }

    pub fn set_hash(&mut self, hash: Option<u128>) {
        self.hash = halves(hash);
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(u8::from(self.live) | u8::from(self.whole) << 1 | u8::from(self.rejected) << 2);
        // A derived row has nothing more to keep.
        if self.time != Micros::MIN {
            let words = [self.hash[0], self.hash[1], self.epoch.into(), self.time as u64, self.source_time as u64];
            out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
            self.position.inspect(|position| position.write(out));
        }
    }

    pub fn read(bytes: &[u8]) -> Head {
        let Some((flags, rest)) = bytes.split_first() else { return Head::UNKNOWN };
        let flagged = Head { live: flags & 1 != 0, whole: flags & 2 != 0, rejected: flags & 4 != 0, ..Head::UNKNOWN };
        let Some((words, position)) = rest.split_first_chunk::<40>() else { return flagged };
        let word = |at: usize| u64::from_le_bytes(words.as_chunks().0[at]);
        Head {
            hash: [word(0), word(1)],
            epoch: word(2) as u32,
            time: word(3) as Micros,
            source_time: word(4) as Micros,
            position: Position::read(position),
            ..flagged
        }
    }
}

/// Two words keep a head free of the padding that a `u128` needs.
pub(crate) fn halves(hash: Option<u128>) -> [u64; 2] {
    hash.map_or(NO_HASH, |hash| [hash as u64, (hash >> 64) as u64])
}
