//! Removes the files that no manifest names any more: those replaced by compaction, and those left by a crash.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use afterimage_model::{Micros, time};

use crate::file::{DATA, epoch_of};
use crate::writer::Head;
use crate::{Result, chain};

/// Says when each file was first found unused. Losing it only starts their grace period again.
const UNUSED: &str = "unused.json";

/// With no `grace`, it spares no reader. Returns how many files must wait.
pub fn sweep(head: &Head, grace: Option<Duration>) -> Result<usize> {
    let store = &head.store;
    // In this order: a file that is listed and no longer under way is in the manifest, or never will be.
    let mut names = store.list(DATA)?;
    names.retain(|name| !head.drafts.is_under_way(name));
    let snapshot = head.confirmed()?;
    let manifest = &snapshot.manifest;
    let used: HashSet<_> = manifest.files().map(|file| file.path.as_str()).collect();
    head.replaced.lock().retain(|(run, _)| run.strong_count() > 0);
    let still_read: HashSet<_> = head.replaced.lock().iter().flat_map(|(_, files)| files.clone()).collect();
    let known: BTreeMap<String, Micros> =
        store.read(UNUSED)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();

    let (now, mut waiting) = (time::now(), BTreeMap::new());
    for name in names.into_iter().filter(|name| epoch_of(name).is_some()) {
        let path = format!("{DATA}/{name}");
        let since = known.get(&name).map_or(now, |&since| since.min(now));
        if used.contains(path.as_str()) {
            continue;
        } else if grace
            .is_none_or(|grace| Duration::from_micros(now.abs_diff(since)) >= grace && !still_read.contains(&path))
        {
            store.remove(&path)?;
        } else {
            waiting.insert(name, since);
        }
    }
    if waiting != known {
        store.replace(UNUSED, serde_json::to_vec(&waiting)?)?;
    }
    chain::trim(store, manifest.number).map(|()| waiting.len())
}
