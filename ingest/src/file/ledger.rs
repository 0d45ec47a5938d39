//! How far each file has been read. Part of the stored format.
//!
//! Every file that is still there needs its entry, since a new one can have any name and any time. But every commit
//! holds all of them, so those that have not changed lately are compressed together, and that text is used again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use afterimage_model::BoxError;
use afterimage_model::time::{DAY, Micros};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::IngestError;
use crate::source::resume;

const RECENT: &str = "files";
const PACKED: &str = "packed_files";
const MOST_RECENT: usize = 64;
/// A file that has been gone for this long is forgotten.
const REMEMBERED: Micros = 7 * DAY;

type Files = BTreeMap<String, Progress>;

pub(super) struct Ledger {
    files: Files,
    /// Those that have changed since the others were packed.
    recent: BTreeSet<String>,
    packed: OnceLock<Option<String>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// How much of the file `fingerprint` is of. Plain lines have been read up to there.
    pub offset: u64,
    pub lines: u64,
    pub fingerprint: u64,
    /// There was more to do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Of other files: how much of their text has been read, and their time then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
    /// Under `COMPLETE_BY`, a hash of all the file's bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_since: Option<Micros>,
}

impl Ledger {
    pub fn resume(progress: Option<&Value>) -> Result<Self, IngestError> {
        let (recent, packed): (Files, Option<String>) = (resume(progress, RECENT)?, resume(progress, PACKED)?);
        let older = packed.as_deref().map(unpack).transpose().map_err(serde_json::Error::custom)?;
        let names = recent.keys().cloned().collect();
        Ok(Self { files: older.into_iter().flatten().chain(recent).collect(), recent: names, packed: packed.into() })
    }

    /// The source's progress, which `feed` makes of the recent entries.
    pub fn stored(&self, feed: impl FnOnce(&str, Value) -> Value) -> Value {
        let recent: BTreeMap<_, _> = self.recent.iter().map(|name| (name, &self.files[name])).collect();
        let mut progress = feed(RECENT, serde_json::json!(recent));
        if let Some(packed) = self.packed.get_or_init(|| self.pack()) {
            progress[PACKED] = packed.as_str().into();
        }
        progress
    }

    pub fn get(&self, name: &str) -> Option<&Progress> {
        self.files.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Progress)> {
        self.files.iter()
    }

    pub fn insert(&mut self, name: &str, progress: Progress) {
        if self.recent.len() >= MOST_RECENT && !self.recent.contains(name) {
            (self.recent, self.packed) = Default::default();
        }
        self.recent.insert(name.to_owned());
        self.files.insert(name.to_owned(), progress);
    }

    pub fn forget_gone(&mut self, is_there: impl Fn(&String) -> bool, now: Micros) {
        let mut changed = Vec::new();
        self.files.retain(|name, progress| {
            let gone_since = progress.gone_since.or(Some(now)).filter(|_| !is_there(name));
            let is_kept = gone_since.is_none_or(|since| now - since < REMEMBERED);
            if !is_kept {
                self.recent.remove(name);
                self.packed.take();
            } else if gone_since != progress.gone_since {
                changed.push((name.clone(), Progress { gone_since, ..progress.clone() }));
            }
            is_kept
        });
        changed.into_iter().for_each(|(name, progress)| self.insert(&name, progress));
    }

    fn pack(&self) -> Option<String> {
        let older: BTreeMap<_, _> = self.files.iter().filter(|(name, _)| !self.recent.contains(*name)).collect();
        (!older.is_empty()).then(|| {
            let text = serde_json::to_vec(&older).expect("names and numbers can be written as JSON");
            BASE64_STANDARD.encode(zstd::encode_all(&text[..], 1).expect("bytes in memory can be compressed"))
        })
    }
}

fn unpack(packed: &str) -> Result<Files, BoxError> {
    Ok(serde_json::from_slice(&zstd::decode_all(&BASE64_STANDARD.decode(packed)?[..])?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_noted_or_forgotten_is_so_after_a_restart() {
        let (mut random, mut ledger) = (fastrand::Rng::with_seed(1), Ledger::resume(None).unwrap());
        let stored = |ledger: &Ledger| ledger.stored(|member, recent| serde_json::json!({ member: recent }));
        for day in 0..100 {
            for _ in 0..random.usize(..50) {
                let progress = Progress { fingerprint: random.u64(..), ..Progress::default() };
                ledger.insert(&random.u32(..300).to_string(), progress);
            }
            ledger.forget_gone(|name| !name.ends_with(&(day / 10).to_string()), day * DAY);
            let resumed = Ledger::resume(Some(&stored(&ledger))).unwrap();
            assert!(resumed.files == ledger.files && stored(&resumed) == stored(&ledger));
            assert!(ledger.iter().filter_map(|(_, it)| it.gone_since).all(|since| since > (day - 7) * DAY));
            if random.bool() {
                ledger = resumed;
            }
        }
    }
}
