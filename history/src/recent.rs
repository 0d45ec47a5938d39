//! Hands a writer's latest versions to followers in its own process, which spares them the reading of its files.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use afterimage_model::{Catalog, RelationId, Shard, Version};
use parking_lot::Mutex;

use crate::file::Occasion;
use crate::manifest::{Epoch, Manifest};
use crate::{Revision, Snapshot, Store};

/// Holds one relation's versions until they have been taken, or have become too many.
pub struct Subscription(Arc<Queue>);

pub(crate) struct Queue {
    of: (Shard, RelationId),
    most_bytes: usize,
    commits: Mutex<VecDeque<Arc<Fresh>>>,
}

/// What one commit did to the relation.
pub struct Fresh {
    versions: Vec<Version>,
    bytes: usize,
    has_source_time: bool,
    occasion: Occasion,
    /// The last commit before it that changed the relation.
    previous: u64,
    /// Under any other, the commit has failed or its rows are out of date.
    era: (Epoch, u64, Arc<Catalog>),
}

fn era(manifest: &Manifest) -> (Epoch, u64, Arc<Catalog>) {
    (manifest.epoch(), manifest.erased_in, Arc::clone(&manifest.catalog))
}

fn last_change(manifest: &Manifest, relation: RelationId) -> u64 {
    manifest.tables.get(&relation).and_then(|table| table.runs.last()).map_or(0, |run| run.last_commit)
}

impl Store {
    pub fn subscribe(&self, relation: RelationId, most_bytes: usize) -> Subscription {
        let queue = Arc::new(Queue { of: (self.shard(), relation), most_bytes, commits: Mutex::default() });
        let mut all = self.subscribers().lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&queue));
        Subscription(queue)
    }

    /// `manifest` is that of the commit, and does not have the versions yet.
    pub(crate) fn publish(&self, manifest: &Manifest, id: RelationId, versions: Vec<Version>, occasion: Occasion) {
        let queues: Vec<_> = self.subscribers().lock().iter().filter_map(Weak::upgrade).collect();
        let mut queues = queues.into_iter().filter(|queue| queue.of == (self.shard(), id)).peekable();
        let Some(relation) = manifest.catalog.get(id).filter(|_| queues.peek().is_some()) else { return };
        let bytes = versions.iter().map(|version| version.row.bytes().len() + size_of::<Version>()).sum();
        let (has_source_time, previous) = (relation.has_source_time(), last_change(manifest, id));
        let fresh = Arc::new(Fresh { versions, bytes, has_source_time, occasion, previous, era: era(manifest) });
        for queue in queues {
            let mut commits = queue.commits.lock();
            commits.push_back(Arc::clone(&fresh));
            let mut bytes: usize = commits.iter().map(|commit| commit.bytes).sum();
            while bytes > queue.most_bytes {
                bytes -= commits.pop_front().map_or(bytes, |dropped| dropped.bytes);
            }
        }
    }
}

impl Subscription {
    /// Every change that the snapshot has from after a commit, if all are held. Earlier ones are let go.
    pub fn changes(&self, snapshot: &Snapshot, after: u64) -> Option<Vec<Arc<Fresh>>> {
        let mut held = self.0.commits.lock();
        held.retain(|fresh| fresh.occasion.commit > after);
        let wanted = held.iter().take_while(|fresh| fresh.occasion.commit <= snapshot.number());
        let (wanted, now) = (wanted.cloned().collect::<Vec<_>>(), era(&snapshot.manifest));
        let is_whole = wanted.first()?.previous <= after
            && wanted.last()?.occasion.commit == last_change(&snapshot.manifest, self.0.of.1)
            && wanted.iter().all(|fresh| fresh.era == now);
        is_whole.then_some(wanted)
    }
}

impl Fresh {
    /// In the order of arrival. They have no actor, and no row before.
    pub fn revisions(&self) -> impl ExactSizeIterator<Item = Revision> {
        let Occasion { commit, committed_at, .. } = self.occasion;
        self.versions.iter().map(move |version| Revision {
            key: version.key.clone(),
            op: version.op,
            row: version.row.clone(),
            lacks_past: false,
            before: None,
            before_seq: None,
            commit,
            seq: self.occasion.seq(version.ordinal),
            time: if self.has_source_time { version.time } else { committed_at },
            actor: None,
        })
    }
}
