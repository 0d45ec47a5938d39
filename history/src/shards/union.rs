//! All shards as one store, for reading.

use std::sync::Arc;

use afterimage_model::{Checkpoint, Shard, Status};
use itertools::Itertools;

use crate::file::side_by_side;
use crate::manifest::{FileEntry, Manifest, Run};
use crate::{Hold, Result, Snapshot, Store};

/// Each shard's newest commit. A key lies in one shard, so their runs simply stand side by side.
pub fn union(store: &Store, root: &Manifest) -> Result<Arc<Snapshot>> {
    let read = |shard| {
        let store = store.part(shard);
        let unwritten = || Manifest { shard, catalog: Arc::clone(&root.catalog), ..Manifest::default() };
        Ok(store.snapshot()?.unwrap_or_else(|| Snapshot::new(&store, Arc::new(unwritten()), None)))
    };
    let shards = Shard::all(root.shard.count);
    let parts: Vec<_> = match store.local_path() {
        Some(_) => shards.map(read).try_collect()?,
        None => side_by_side(shards, read)?,
    };
    let mut whole = Manifest { checkpoint: Arc::new(checkpoint_of(&parts, root)), ..root.clone() };
    for part in parts.iter().map(|part| &part.manifest) {
        whole.number += part.number;
        whole.committed_at = whole.committed_at.max(part.committed_at);
        let (shard, folder) = (part.shard.index, super::folder(part.shard.index));
        let from_root = |file: &FileEntry| FileEntry { path: format!("{folder}/{}", file.path), ..file.clone() };
        for (id, stored) in &part.tables {
            let all = whole.tables.entry(*id).or_default();
            let runs =
                stored.runs.iter().map(|run| Run { shard, files: run.files.iter().map(from_root).collect(), ..**run });
            all.runs.extend(runs.map(Arc::new));
            all.horizon = all.horizon.max(stored.horizon);
            all.published_horizon = all.published_horizon.max(stored.published_horizon);
        }
    }
    let hold = Hold::of_all(parts.iter().filter_map(|part| part.hold.clone()));
    Ok(Arc::new(Snapshot { store: store.clone(), manifest: Arc::new(whole), hold: Some(Arc::new(hold)), parts }))
}

fn checkpoint_of(parts: &[Arc<Snapshot>], root: &Manifest) -> Checkpoint {
    let status = root.catalog.relations.iter().filter_map(|relation| {
        let all = parts.iter().filter_map(|part| part.checkpoint().status.get(&relation.id));
        Some((relation.id, Status::of_shards(all)?))
    });
    Checkpoint { status: status.collect(), ..Checkpoint::default() }
}
