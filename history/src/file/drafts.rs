//! Names for new files, and which of them are still on their way into a manifest.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};

use afterimage_model::RelationId;
use parking_lot::Mutex;
use uuid::Uuid;

pub const DATA: &str = "data";

pub struct Drafts {
    epoch: u64,
    under_way: Mutex<HashSet<String>>,
}

/// Clean-up spares the files named by this until it is dropped.
pub struct DraftRun<'a> {
    drafts: &'a Drafts,
    prefix: String,
    files: AtomicU32,
}

impl Drafts {
    /// `epoch` is the number of the writer's first commit.
    pub fn new(epoch: u64) -> Self {
        Self { epoch, under_way: Mutex::default() }
    }

    pub fn begin(&self) -> DraftRun<'_> {
        let prefix = format!("{}-{:016x}", self.epoch, Uuid::new_v4().as_u64_pair().1);
        self.under_way.lock().insert(prefix.clone());
        DraftRun { drafts: self, prefix, files: AtomicU32::new(0) }
    }

    pub fn is_under_way(&self, name: &str) -> bool {
        self.under_way.lock().iter().any(|prefix| name.starts_with(prefix))
    }
}

impl DraftRun<'_> {
    pub fn next_path(&self, relation: RelationId) -> String {
        format!("{DATA}/{}-{}-{}.parquet", self.prefix, relation.0, self.files.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for DraftRun<'_> {
    fn drop(&mut self) {
        self.drafts.under_way.lock().remove(&self.prefix);
    }
}

/// `None` for a name that no writer would give.
pub fn epoch_of(name: &str) -> Option<u64> {
    let [epoch, random, _, rest] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    epoch.parse().ok().filter(|_| random.len() == 16 && rest.contains(".parquet"))
}
