//! The numbered manifests: finding the newest, adding the next and removing old ones.
//!
//! Old manifests are removed in ascending order. So while manifest `n` is still there, `n + 1` has never been
//! removed: if it is missing it was never made, and whoever makes it is the first.

use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use crate::manifest::Manifest;
use crate::{HistoryError, Result, Store};

pub const COMMITS: &str = "commits";
/// Holds a number that the chain has reached, so that losing its end is noticed.
const REACHED: &str = "reached";
/// Enough that a listing seldom races with a removal.
const KEPT: u64 = 16;
const ATTEMPTS: usize = 10;

#[derive(Clone)]
pub struct Link {
    pub manifest: Arc<Manifest>,
    bytes: Bytes,
}

impl Link {
    fn stands(&self, store: &Store) -> Result<bool> {
        Ok(store.read(&path(self.manifest.number))?.is_some_and(|bytes| bytes == self.bytes))
    }

    pub fn is_newest(&self, store: &Store) -> Result<bool> {
        Ok(store.read(&path(self.manifest.number + 1))?.is_none() && self.stands(store)?)
    }
}

fn path(number: u64) -> String {
    format!("{COMMITS}/{number:020}.json")
}

/// Also that of a draft.
fn number_of(name: &str) -> Option<u64> {
    name.split_once(".json")?.0.parse().ok()
}

pub fn newest(store: &Store, known: Option<Link>) -> Result<Option<Link>> {
    if let Some(known) = known
        && known.is_newest(store)?
    {
        return Ok(Some(known));
    }
    let reached = store.read(REACHED)?.and_then(|text| std::str::from_utf8(&text).ok()?.trim().parse().ok());
    let mut wanted = 0;
    for _ in 0..ATTEMPTS {
        let names = store.list(COMMITS)?;
        let listed = names.iter().filter(|name| name.ends_with(".json")).filter_map(|name| number_of(name)).max();
        let Some(number) = listed.max(reached) else { return Ok(None) };
        wanted = number;
        if let Some(bytes) = store.read(&path(number))? {
            let manifest = Manifest::decode(store, &path(number), &bytes)?;
            if manifest.number != number {
                return Err(store.damaged(&path(number), format!("it holds commit {}", manifest.number)));
            }
            return Ok(Some(Link { manifest: Arc::new(manifest), bytes }));
        }
    }
    Err(store.missing(&path(wanted)))
}

/// `None` if another writer got there first.
pub fn append(store: &Store, previous: Option<&Link>, manifest: Manifest) -> Result<Option<Link>> {
    let (path, bytes) = (path(manifest.number), manifest.encode()?);
    if !store.create(&path, &bytes)? {
        return Ok(None);
    }
    // After a long pause, the number may have been free only because it was cleaned up.
    let first = match previous {
        Some(previous) => previous.stands(store)?,
        None => store.list(COMMITS)?.iter().all(|name| number_of(name) <= Some(KEPT)),
    };
    Ok(first.then(|| Link { manifest: Arc::new(manifest), bytes }))
}

/// Begins a chain at any number.
pub fn start(store: &Store, manifest: &Manifest) -> Result<()> {
    let taken = || HistoryError::Fenced { location: store.location().to_owned() };
    store.create(&path(manifest.number), &manifest.encode()?)?.then_some(()).ok_or_else(taken)
}

/// Some S3 servers accept a create-only write and overwrite anyway, which would let two writers share a number.
pub fn require_conditional_writes(store: &Store) -> Result<()> {
    if store.local_path().is_some() {
        return Ok(());
    }
    let path = format!("probe-{}", Uuid::new_v4().simple());
    store.create(&path, &Bytes::from_static(b"first"))?;
    let overwrote = store.create(&path, &Bytes::from_static(b"second"))?;
    store.remove(&path)?;
    if overwrote {
        let reason = "it ignores conditional writes (If-None-Match), on which commits depend".to_owned();
        return Err(HistoryError::Unusable { location: store.location().to_owned(), reason });
    }
    Ok(())
}

/// Removes all but the latest manifests.
pub fn trim(store: &Store, newest: u64) -> Result<()> {
    store.replace(REACHED, format!("{newest}\n"))?;
    remove_before(store, newest.saturating_sub(KEPT))
}

pub fn remove_before(store: &Store, number: u64) -> Result<()> {
    let mut names = store.list(COMMITS)?;
    names.retain(|name| number_of(name).is_some_and(|found| found < number));
    names.sort_unstable();
    names.iter().try_for_each(|name| store.remove(&format!("{COMMITS}/{name}")))
}
