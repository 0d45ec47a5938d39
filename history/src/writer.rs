//! Publishes versions to history.
//!
//! Parquet files go up first and the manifest last. A crash in between leaves files that no reader can reach.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use afterimage_model::{Catalog, Checkpoint, Copies, Reject, RelationId, Version, time};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::chain::{self, COMMITS, Link};
use crate::file::{self, Drafts, Occasion};
use crate::manifest::{Epoch, Manifest, Run};
use crate::snapshot::find_relation;
use crate::upkeep::Upkeep;
use crate::{HistoryError, Hold, Purge, REJECTS, RejectId, Result, Snapshot, Store, Ticket, rejects};

const GRACE: Duration = Duration::from_secs(300);
/// State older than this many writers is rebuilt.
const EPOCHS_KEPT: usize = 16;

#[derive(Default)]
pub struct Commit {
    /// The files of a relation that it lacks are dropped.
    pub catalog: Arc<Catalog>,
    /// In order of arrival for each key.
    pub versions: Vec<(RelationId, Vec<Version>)>,
    /// They only spare work.
    pub copies: BTreeMap<RelationId, Copies>,
    pub rejects: Vec<(RelationId, Reject)>,
    pub dropped_rejects: Vec<RejectId>,
    pub checkpoint: Checkpoint,
}

/// The one owner of a store. Dropping it without [`Writer::close`] is as safe as a crash.
pub struct Writer {
    head: Arc<Head>,
    upkeep: Upkeep,
    _hold: Hold,
}

impl Writer {
    /// Makes the store if need be, and fences any other writer with a commit that changes nothing else.
    pub fn open(store: &Store) -> Result<Self> {
        Self::open_with_grace(store, GRACE)
    }

    /// `grace` is how long readers have to finish with a file after compaction has replaced it.
    pub fn open_with_grace(store: &Store, grace: Duration) -> Result<Self> {
        // The folder of a new store can be held only once it has been made.
        let _early = Hold::take(store.backend(), COMMITS);
        let head = Arc::new(Head::seize(store)?);
        let _hold = Hold::take(store.backend(), COMMITS);
        Ok(Self { upkeep: Upkeep::start(&head, grace)?, head, _hold })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.head.snapshot()
    }

    /// `Ok` means that all of it is durable. After an error none or all of it is.
    pub fn commit(&self, commit: Commit) -> Result<Arc<Snapshot>> {
        let Commit { catalog, versions, copies, rejects, dropped_rejects, checkpoint } = commit;
        let drafts = self.head.drafts.begin();
        let snapshot = self.head.advance(|manifest| {
            let (number, now, first_seq) = (manifest.number, manifest.committed_at, manifest.next_seq);
            let occasion = Occasion { commit: number, committed_at: now, first_seq, shard: manifest.shard };
            let mut by_relation = BTreeMap::<_, Vec<_>>::new();
            for (id, mut versions) in versions {
                match by_relation.entry(id).or_default() {
                    all if all.is_empty() => *all = versions,
                    all => all.append(&mut versions),
                }
            }
            let inserts = rejects.iter().zip(0..).map(|((from, reject), ordinal)| {
                rejects::insert(occasion.seq(ordinal), ordinal, number, now, *from, reject)
            });
            let deletes = dropped_rejects.iter().zip(0..).map(|(&id, ordinal)| rejects::delete(id, ordinal, now));
            by_relation.insert(REJECTS, inserts.chain(deletes).collect());
            by_relation.retain(|_, versions| !versions.is_empty());

            let runs = file::write_fresh(&self.head.store, &drafts, (&catalog, &copies), &by_relation, occasion)?;
            manifest.tables.retain(|&id, _| find_relation(&catalog, id).is_ok());
            let last_ordinal = by_relation.values().flatten().map(|version| version.ordinal).max();
            manifest.next_seq += last_ordinal.map_or(0, |ordinal| i64::from(ordinal) + 1);
            manifest.catalog = catalog;
            manifest.checkpoint = Arc::new(checkpoint);
            for ((id, run), versions) in runs.into_iter().zip(by_relation.into_values()) {
                self.head.store.publish(manifest, id, versions, occasion);
                manifest.tables.entry(id).or_default().runs.push(Arc::new(run));
            }
            Ok(())
        })?;
        self.upkeep.after_commit();
        Ok(snapshot)
    }

    /// Tells whether the owner is working off a backlog, which goes before compaction.
    pub fn set_behind(&self, is_behind: bool) {
        self.upkeep.set_behind(is_behind);
    }

    /// Whether another process has asked for something that only the writer's owner can do. It reads nothing.
    pub fn has_requests(&self) -> bool {
        self.upkeep.has_requests()
    }

    /// Each must get a [`Ticket::reply`], or it goes to the next writer.
    pub fn take_requests(&self) -> Vec<Ticket> {
        self.upkeep.take_requests()
    }

    /// Rewrites the relations without those versions, and removes every older file at once. Readers of an earlier
    /// commit fail, and no earlier [`crate::Stamp`] continues.
    pub fn purge(&self, purges: &[Purge]) -> Result<()> {
        self.upkeep.purge(purges)
    }

    /// Abandons a compaction under way. It merges runs itself only where that is quick or they have piled up.
    pub fn close(self) -> Result<()> {
        self.upkeep.finish()
    }
}

/// The end of the chain, as its writer knows it. Commits and compaction take turns to move it.
pub struct Head {
    pub store: Store,
    pub drafts: Drafts,
    /// Replaced runs, with their files. A snapshot in this process may still have them.
    pub replaced: Mutex<Vec<(Weak<Run>, Vec<String>)>>,
    link: Mutex<Link>,
    /// Held for the length of a commit.
    standing: Mutex<Standing>,
}

#[derive(Clone, Copy)]
enum Standing {
    InCharge,
    Fenced,
    InDoubt,
}

impl Head {
    fn seize(store: &Store) -> Result<Self> {
        // A store of a newer format is refused before anything is written.
        let mut previous = chain::newest(store, None)?;
        chain::require_conditional_writes(store)?;
        loop {
            previous = chain::newest(store, previous)?;
            let mut manifest = match &previous {
                Some(previous) => successor(&previous.manifest),
                None => successor(&Manifest { store: Uuid::new_v4(), shard: store.shard(), ..Manifest::default() }),
            };
            if manifest.shard != store.shard() {
                return Err(store.other_count(manifest.shard.count, store.shard().count));
            }
            manifest.epochs.drain(..manifest.epochs.len().saturating_sub(EPOCHS_KEPT - 1));
            manifest.epochs.push(Epoch { id: Uuid::new_v4(), first_commit: manifest.number });
            if let Some(link) = chain::append(store, previous.as_ref(), manifest)? {
                return Ok(Self {
                    store: store.clone(),
                    drafts: Drafts::new(link.manifest.number),
                    replaced: Mutex::default(),
                    link: Mutex::new(link),
                    standing: Mutex::new(Standing::InCharge),
                });
            }
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        Snapshot::new(&self.store, Arc::clone(&self.link.lock().manifest), None)
    }

    /// Commits the next manifest, as `edit` leaves it.
    pub fn advance(&self, edit: impl FnOnce(&mut Manifest) -> Result<()>) -> Result<Arc<Snapshot>> {
        let mut standing = self.standing.lock();
        self.require(*standing)?;
        let previous = self.link.lock().clone();
        let mut manifest = successor(&previous.manifest);
        if let Err(error) = edit(&mut manifest) {
            // A new writer cleans up our drafts, which fails in ways that say nothing of the cause.
            if previous.is_newest(&self.store).is_ok_and(|newest| !newest) {
                *standing = Standing::Fenced;
            }
            return self.require(*standing).and(Err(error));
        }
        *standing = Standing::InDoubt;
        *standing = match chain::append(&self.store, Some(&previous), manifest)? {
            Some(link) => {
                *self.link.lock() = link;
                Standing::InCharge
            }
            None => Standing::Fenced,
        };
        self.require(*standing).map(|()| self.snapshot())
    }

    /// The newest commit, once the store has confirmed that it is ours.
    pub fn confirmed(&self) -> Result<Arc<Snapshot>> {
        let mut standing = self.standing.lock();
        self.require(*standing)?;
        let link = self.link.lock().clone();
        if !link.is_newest(&self.store)? {
            *standing = Standing::Fenced;
        }
        self.require(*standing).map(|()| self.snapshot())
    }

    fn require(&self, standing: Standing) -> Result<()> {
        let location = || self.store.location().to_owned();
        match standing {
            Standing::InCharge => Ok(()),
            Standing::Fenced => Err(HistoryError::Fenced { location: location() }),
            Standing::InDoubt => Err(HistoryError::InDoubt { location: location() }),
        }
    }
}

fn successor(previous: &Manifest) -> Manifest {
    let committed_at = time::now().max(previous.committed_at + 1);
    Manifest { number: previous.number + 1, committed_at, ..previous.clone() }
}
