//! A store that is cut into shards. Each is a whole store in a folder of its own, with its own writer.
//!
//! The root's chain has no rows. It holds the number of shards and the catalog, so that all shards agree on the ids.

mod rewrite;
mod union;

use std::collections::BTreeMap;
use std::sync::Arc;

use afterimage_model::{Catalog, RelationId, Shard, time};
use uuid::Uuid;

pub use self::rewrite::{NewShard, Router, Written};
pub(crate) use self::union::union;
use crate::manifest::Manifest;
use crate::{HistoryError, Result, Store, chain};

/// In words, where each table's rows lie. An edit may not move them.
pub type Homes = BTreeMap<RelationId, String>;

pub(crate) fn folder(index: u32) -> String {
    format!("shards/{index:04}")
}

impl Store {
    /// `None` where no store has been made.
    pub fn shard_count(&self) -> Result<Option<u32>> {
        Ok(self.newest()?.map(|link| if link.manifest.is_root() { link.manifest.shard.count } else { 1 }))
    }

    /// Its shards, or itself if it is not cut.
    pub fn parts(&self) -> Result<Vec<Store>> {
        Ok(match self.shard_count()? {
            Some(count @ 2..) => Shard::all(count).map(|shard| self.part(shard)).collect(),
            _ => vec![self.clone()],
        })
    }

    /// The catalog that the shards of this root are to have.
    pub fn agreed_catalog(&self) -> Result<Arc<Catalog>> {
        Ok(self.newest()?.map(|link| Arc::clone(&link.manifest.catalog)).unwrap_or_default())
    }

    /// Makes the store if need be, and gives its id. With several shards, it also commits what `edit` makes of
    /// their catalog. It displaces no writer.
    pub fn declare<E: From<HistoryError>>(
        &self,
        count: u32,
        mut edit: impl FnMut(&Catalog, &Homes) -> Result<(Catalog, Homes), E>,
    ) -> Result<Uuid, E> {
        loop {
            let previous = self.newest()?;
            let new = || Manifest { store: Uuid::new_v4(), shard: Shard { index: 0, count }, ..Manifest::default() };
            let mut manifest = previous.as_ref().map_or_else(new, |link| Manifest::clone(&link.manifest));
            if manifest.shard.count != count {
                return Err(self.other_count(manifest.shard.count, count).into());
            }
            if count > 1 {
                let (catalog, homes) = edit(&manifest.catalog, &manifest.homes.take().unwrap_or_default())?;
                (manifest.catalog, manifest.homes) = (Arc::new(catalog), Some(homes));
            }
            let id = manifest.store;
            if previous.as_ref().is_some_and(|link| link.manifest.catalog == manifest.catalog) {
                return Ok(id);
            }
            chain::require_conditional_writes(self)?;
            let manifest = Manifest { number: manifest.number + 1, committed_at: time::now(), ..manifest };
            if chain::append(self, previous.as_ref(), manifest)?.is_some() {
                return Ok(id);
            }
        }
    }

    pub(crate) fn other_count(&self, has: u32, wanted: u32) -> HistoryError {
        let reason = format!("it has {has} shards, not {wanted}; `afterimage reshard` changes that");
        HistoryError::Unusable { location: self.location().to_owned(), reason: reason.replace(" 1 shards", " 1 shard") }
    }
}
