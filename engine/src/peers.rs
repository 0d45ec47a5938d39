//! Watches how far the other shards have read their topics. A truncate comes through one partition, yet is for all.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use afterimage_history::{Snapshot, Store};
use afterimage_model::Shard;

use crate::error::Result;

const INTERVAL: Duration = Duration::from_secs(1);

/// Gives the other shards' newest commits at once, and again now and then until it is dropped.
pub(crate) fn watch(store: &Store) -> Result<Receiver<Vec<Arc<Snapshot>>>> {
    let others = Shard::all(store.shard().count).filter(|shard| *shard != store.shard());
    let others: Vec<_> = others.map(|shard| store.part(shard)).collect();
    let look = move |since| others.iter().filter_map(|other| other.snapshot_since(since).transpose()).collect();
    let (sender, receiver) = sync_channel(1);
    let first: afterimage_history::Result<_> = look(Instant::now());
    _ = sender.send(first?);
    std::thread::spawn(move || {
        loop {
            let since = Instant::now();
            std::thread::sleep(INTERVAL);
            // A store that fails is the commits' to report.
            if sender.send(look(since).unwrap_or_default()).is_err() {
                return;
            }
        }
    });
    Ok(receiver)
}
