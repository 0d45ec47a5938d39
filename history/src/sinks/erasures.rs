//! Tells sinks of erased keys. A delete takes a row out of a table's target, but not out of a log of its changes.

use afterimage_model::{Key, RelationId};
use serde::{Deserialize, Serialize};

use crate::manifest::as_hex;
use crate::{Purge, Result, Snapshot, Store};

const ERASURES: &str = "erasures";

/// It says no more than the deletes that an erasure leaves for sinks. Part of the stored format.
#[derive(Serialize, Deserialize)]
struct Erased {
    relation: RelationId,
    #[serde(with = "as_hex")]
    prefix: Vec<u8>,
}

impl Store {
    /// `commit` is the last one before that which completes the erasure.
    pub(crate) fn tell_sinks(&self, commit: u64, purges: &[Purge]) -> Result<()> {
        let erased = purges.iter().filter_map(|purge| match purge {
            Purge::Keys(relation, prefix) => Some(Erased { relation: *relation, prefix: prefix.to_vec() }),
            Purge::Past(_) => None,
        });
        self.create(
            &format!("{ERASURES}/{commit:020}.json"),
            &serde_json::to_vec(&erased.collect::<Vec<_>>())?.into(),
        )?;
        self.drop_refusals(|refusal| {
            purges.iter().any(|purge| match purge {
                Purge::Keys(relation, prefix) => refusal.relation == *relation && refusal.key.starts_with(prefix),
                Purge::Past(relation) => refusal.relation == *relation,
            })
        })
    }
}

impl Snapshot {
    /// The commit that completed the last erasure, or 0.
    pub fn erased_in(&self) -> u64 {
        self.manifest.erased_in
    }

    /// The key prefixes that have been erased from a relation since an earlier [`Snapshot::erased_in`].
    pub fn erased_since(&self, erased_in: u64, relation: RelationId) -> Result<Vec<Key>> {
        let mut prefixes = Vec::new();
        for name in self.store.list(ERASURES)? {
            let commit = name.strip_suffix(".json").and_then(|number| number.parse().ok());
            if commit.is_some_and(|commit| (erased_in..self.erased_in()).contains(&commit)) {
                let erased: Vec<Erased> = self.store.read_json(&format!("{ERASURES}/{name}"))?.unwrap_or_default();
                prefixes
                    .extend(erased.iter().filter(|it| it.relation == relation).map(|it| Key::from_slice(&it.prefix)));
            }
        }
        Ok(prefixes)
    }
}
