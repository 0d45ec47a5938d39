//! The store as one commit left it.

use std::sync::Arc;

use afterimage_model::{BoxError, Catalog, Checkpoint, Micros, Relation, RelationId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::manifest::Manifest;
use crate::rejects::{self, StoredReject};
use crate::{HistoryError, Hold, REJECTS, Result, Slice, Store, Table};

/// Its files outlive a later compaction by a grace period of five minutes. Those of a writer's own snapshot
/// stay for as long as it is kept. Only an erasure removes them sooner.
pub struct Snapshot {
    pub(crate) store: Store,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) hold: Option<Arc<Hold>>,
    /// Each shard's, where this is of all shards as one.
    pub(crate) parts: Vec<Arc<Snapshot>>,
}

/// Names one commit of one history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub store: Uuid,
    pub number: u64,
    pub epoch: Uuid,
}

impl Snapshot {
    pub(crate) fn new(store: &Store, manifest: Arc<Manifest>, hold: Option<Arc<Hold>>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), manifest, hold, parts: Vec::new() })
    }

    /// Each shard's own commit, or itself. The numbers of commits have a meaning only within one of these.
    pub fn parts(self: &Arc<Self>) -> Vec<Arc<Self>> {
        if self.parts.is_empty() { vec![Arc::clone(self)] } else { self.parts.clone() }
    }

    pub(crate) fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.parts.iter().map(|part| &*part.manifest).chain(self.parts.is_empty().then_some(&*self.manifest))
    }

    /// Opening a writer and compacting also take numbers, so a caller's commits are not consecutive.
    pub fn number(&self) -> u64 {
        self.manifest.number
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.manifest.catalog
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.manifest.checkpoint
    }

    /// Later for each commit, whatever the clock does.
    pub fn committed_at(&self) -> Micros {
        self.manifest.committed_at
    }

    /// What [`Store::snapshot_from`] takes in another process. It names the files, but not where the store is.
    pub fn to_bytes(&self) -> Result<bytes::Bytes> {
        self.manifest.encode()
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { store: self.manifest.store, number: self.number(), epoch: self.manifest.epoch().id }
    }

    /// Whether state that matched `stamp` can be rolled forward to this commit with [`Table::updates_after`].
    pub fn continues(&self, stamp: &Stamp) -> bool {
        let manifest = &self.manifest;
        let its_epoch = manifest.epochs.iter().rfind(|epoch| epoch.first_commit <= stamp.number);
        stamp.store == manifest.store
            && (manifest.erased_in..=manifest.number).contains(&stamp.number)
            && its_epoch.is_some_and(|epoch| epoch.id == stamp.epoch)
    }

    /// The stored versions of a relation, or of [`REJECTS`].
    pub fn table(&self, relation: RelationId) -> Result<Table> {
        find_relation(self.catalog(), relation).map(|relation| self.table_as(relation))
    }

    /// A relation's versions under this schema, which need not be the commit's. A column that no file has is NULL.
    pub fn table_as(&self, relation: &Relation) -> Table {
        let stored = self.manifest.tables.get(&relation.id).cloned().unwrap_or_default();
        Table::new(&self.store, relation, &stored, self.hold.clone())
    }

    /// Streams the records set aside, oldest first.
    pub fn rejects(&self, each: &mut dyn FnMut(Vec<StoredReject>) -> Result<(), BoxError>) -> Result<()> {
        self.table(REJECTS)?.uncached().latest(&mut |batch| {
            each(batch.iter().filter_map(|latest| latest.row.as_ref()).map(rejects::from_row).collect())
        })
    }

    /// The reject of each key in a slice of [`REJECTS`], whether or not it has been dropped.
    pub fn rejects_in(&self, slice: &Slice) -> Result<Vec<StoredReject>> {
        let table = self.table(REJECTS)?;
        let columns: Vec<_> = (0..table.schema().columns.len()).collect();
        Ok(table.whole_rows(slice, &columns, slice.firsts())?.iter().map(rejects::from_row).collect())
    }
}

pub fn find_relation(catalog: &Catalog, id: RelationId) -> Result<&Relation> {
    let found = if id == REJECTS { Some(rejects::relation()) } else { catalog.get(id) };
    found.ok_or_else(|| HistoryError::Invalid(format!("the catalog has no relation {}", id.0)))
}
