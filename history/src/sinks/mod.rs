//! What the store keeps for sinks: how far each has come, and what its target has refused.
//!
//! Sinks may run in another process than the writer, so none of this is in a commit. Each sink has a small chain
//! of its own under `sinks/`, whose files are created once, like manifests. Whoever adds the next one owns the sink.

mod cursor;
mod erasures;
mod refusals;
mod status;

use std::collections::BTreeMap;

use afterimage_model::{Micros, Shard};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::cursor::{Cursor, Span};
pub use self::refusals::Refusal;
pub use self::status::SinkStatus;
use crate::{HistoryError, Result, Store};

const SINKS: &str = "sinks";
const REFILLS: &str = "refills";
const ATTEMPTS: usize = 10;

/// Part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkState {
    pub name: String,
    /// Where it writes, for people. It holds no secret.
    pub destination: String,
    /// The file that declares it, which says how to reach the target.
    pub pipeline: String,
    /// The pipeline no longer declares it. If it comes back, it goes on from its cursor.
    pub retired: bool,
    pub cursor: Cursor,
    /// That of its relation when the target last had all of it.
    pub complete_through: Option<Micros>,
    /// Documents and messages that the target has acknowledged, repeats included.
    pub sent: u64,
    pub rejected: u64,
    /// Why it is not sending.
    pub error: Option<String>,
}

/// One process's hold on a sink.
pub struct SinkLog {
    store: Store,
    id: String,
    number: u64,
    /// Tells its files from another owner's.
    owner: uuid::Uuid,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    owner: uuid::Uuid,
    state: SinkState,
}

impl Store {
    /// The last saved state of every sink that has run.
    pub fn sinks(&self) -> Result<Vec<SinkState>> {
        let found = self.sink_numbers()?.into_keys().map(|id| self.newest_of_sink(&id));
        let mut states: Vec<_> =
            found.filter_map(Result::transpose).map(|found| Ok(found?.1)).collect::<Result<_>>()?;
        states.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(states)
    }

    pub fn sink(&self, name: &str) -> Result<Option<SinkState>> {
        Ok(self.newest_of_sink(&id_of(name))?.map(|(_, state)| state))
    }

    /// Changes when a shard finds that the sink's target has been lost. That shard makes it again, so the others
    /// would not notice.
    pub fn refill_mark(&self, sink: &str) -> Result<String> {
        let mark = self.part(Shard::default()).read(&format!("{REFILLS}/{}", id_of(sink)))?;
        Ok(String::from_utf8_lossy(&mark.unwrap_or_default()).into_owned())
    }

    pub fn call_for_refill(&self, sink: &str) -> Result<String> {
        let mark = uuid::Uuid::new_v4().to_string();
        self.part(Shard::default()).replace(&format!("{REFILLS}/{}", id_of(sink)), mark.clone()).map(|()| mark)
    }

    /// The numbers in each sink's chain, in order.
    fn sink_numbers(&self) -> Result<BTreeMap<String, Vec<u64>>> {
        let (mut names, mut numbers) = (self.list(SINKS)?, BTreeMap::<_, Vec<_>>::new());
        names.sort_unstable();
        for (id, number) in names.iter().filter_map(|name| name.strip_suffix(".json")?.split_once('-')) {
            numbers.entry(id.to_owned()).or_default().extend(number.parse::<u64>());
        }
        Ok(numbers)
    }

    fn newest_of_sink(&self, id: &str) -> Result<Option<(u64, SinkState)>> {
        for _ in 0..ATTEMPTS {
            let Some(number) = self.sink_numbers()?.remove(id).and_then(|mut all| all.pop()) else { return Ok(None) };
            if let Some(entry) = self.sink_entry(id, number)? {
                return Ok(Some((number, entry.state)));
            }
        }
        Err(self.missing(&format!("{SINKS}/{id}-*.json")))
    }

    fn sink_entry(&self, id: &str, number: u64) -> Result<Option<Entry>> {
        self.read_json(&path(id, number))
    }

    fn read_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let parse = |bytes: Bytes| serde_json::from_slice(&bytes).map_err(|error| self.damaged(path, error));
        self.read(path)?.map(parse).transpose()
    }
}

impl SinkLog {
    /// Takes the sink from whoever has it, and saves its state as `edit` leaves it.
    pub fn seize(store: &Store, name: &str, edit: impl Fn(&mut SinkState)) -> Result<(Self, SinkState)> {
        let id = id_of(name);
        loop {
            let (number, mut state) = store.newest_of_sink(&id)?.unwrap_or_default();
            name.clone_into(&mut state.name);
            edit(&mut state);
            let mut log = Self { store: store.clone(), id: id.clone(), number, owner: uuid::Uuid::new_v4() };
            match log.save(&state) {
                Err(HistoryError::Fenced { .. }) => continue,
                saved => saved?,
            }
            let older = store.sink_numbers()?.remove(&id).unwrap_or_default().into_iter().filter(|&old| old < number);
            older.into_iter().try_for_each(|old| store.remove(&path(&id, old)))?;
            return Ok((log, state));
        }
    }

    /// `Ok` means that it is durable. It may be called again after an error.
    pub fn save(&mut self, state: &SinkState) -> Result<()> {
        let bytes = Bytes::from(serde_json::to_vec(&Entry { owner: self.owner, state: state.clone() })?);
        while !self.store.create(&path(&self.id, self.number + 1), &bytes)? {
            // A save that seemed to fail may have landed.
            if !self.is_ours(self.number + 1)? {
                return Err(self.fenced());
            }
            self.advance()?;
        }
        // After a long pause, the number may have been free only because it was cleaned up.
        if self.number > 0 && self.store.sink_entry(&self.id, self.number)?.is_none() {
            self.store.remove(&path(&self.id, self.number + 1))?;
            return Err(self.fenced());
        }
        self.advance()
    }

    /// Fails if another process has taken the sink.
    pub fn confirm(&self) -> Result<()> {
        let next = self.store.sink_entry(&self.id, self.number + 1)?;
        let stands = next.is_none_or(|next| next.owner == self.owner) && self.is_ours(self.number)?;
        if stands { Ok(()) } else { Err(self.fenced()) }
    }

    /// Two files are kept, so that a listing which races with this still finds one.
    fn advance(&mut self) -> Result<()> {
        self.store.remove(&path(&self.id, self.number.saturating_sub(1)))?;
        self.number += 1;
        Ok(())
    }

    fn is_ours(&self, number: u64) -> Result<bool> {
        Ok(self.store.sink_entry(&self.id, number)?.is_some_and(|entry| entry.owner == self.owner))
    }

    fn fenced(&self) -> HistoryError {
        HistoryError::Fenced { location: format!("a sink of {}", self.store.location()) }
    }
}

/// Names match in any letter case, and may hold what a file's name cannot.
fn id_of(name: &str) -> String {
    crate::manifest::checksum(name.to_lowercase().as_bytes())
}

fn path(id: &str, number: u64) -> String {
    format!("{SINKS}/{id}-{number:020}.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paused_owner_is_fenced_however_far_the_new_one_has_gone() {
        for saves in 0..5 {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::open(&folder.path().to_string_lossy()).unwrap();
            let (mut old, stale) = SinkLog::seize(&store, "a/b", |state| state.sent = 7).unwrap();
            let (mut new, state) = SinkLog::seize(&store, "A/B", |state| state.sent += 1).unwrap();
            (0..saves).for_each(|_| new.save(&state).unwrap());
            assert!(matches!(old.confirm(), Err(HistoryError::Fenced { .. })));
            assert!(matches!(old.save(&stale), Err(HistoryError::Fenced { .. })));
            new.confirm().unwrap();
            assert_eq!(store.sinks().unwrap().iter().map(|state| state.sent).collect::<Vec<_>>(), [8]);
            assert_eq!(store.list(SINKS).unwrap().len(), 2);
        }
    }
}
