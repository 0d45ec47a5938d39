//! The documents that targets have refused.

use afterimage_model::{Micros, RelationId};
use serde::{Deserialize, Serialize};

use crate::manifest::{as_hex, checksum};
use crate::{Result, Store};

const REFUSED: &str = "refused";

/// A shard, and a file in it.
type Place = (Store, String);

/// Part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub sink: String,
    /// The document's id, or the message's key.
    pub position: String,
    pub reason: String,
    /// The row, as JSON.
    pub record: String,
    pub refused_at: Micros,
    /// The version that it was made from.
    pub relation: RelationId,
    #[serde(with = "as_hex")]
    pub key: Vec<u8>,
    pub seq: i64,
}

impl Store {
    /// `Ok` means that they are durable.
    pub fn add_refusals(&self, refusals: &[Refusal]) -> Result<()> {
        let Some(first) = refusals.first() else { return Ok(()) };
        let bytes = serde_json::to_vec(refusals)?;
        self.create(&format!("{REFUSED}/{:020}-{}.json", first.seq, checksum(&bytes)), &bytes.into()).map(drop)
    }

    pub fn has_refusals(&self) -> Result<bool> {
        Ok(self.refusal_files()?.next().is_some())
    }

    /// Those of all sinks, a file at a time and about oldest first. A version that was sent again is listed once.
    pub fn refusals(&self) -> Result<impl Iterator<Item = Result<Vec<Refusal>>>> {
        let mut seen = std::collections::HashSet::new();
        Ok(self.refusal_files()?.map(move |file| {
            let (_, mut refusals) = file?;
            refusals.retain(|its| seen.insert(crate::cache::Recipe::of((&its.sink, &its.position, its.seq))));
            Ok(refusals)
        }))
    }

    /// Removes from the files those that hold erased values.
    pub fn drop_refusals(&self, is_erased: impl Fn(&Refusal) -> bool) -> Result<()> {
        for file in self.refusal_files()? {
            let ((store, path), mut refusals) = file?;
            if refusals.extract_if(.., |refusal| is_erased(refusal)).count() > 0 {
                store.add_refusals(&refusals)?;
                store.remove(&path)?;
                store.sync_removals(REFUSED)?;
            }
        }
        Ok(())
    }

    fn refusal_files(&self) -> Result<impl Iterator<Item = Result<(Place, Vec<Refusal>)>> + use<>> {
        let mut places = Vec::new();
        for store in self.parts()? {
            let names = store.list(REFUSED)?.into_iter().filter(|name| name.ends_with(".json"));
            places.extend(names.map(|name| (store.clone(), format!("{REFUSED}/{name}"))));
        }
        places.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        Ok(places.into_iter().map(|(store, path)| {
            let refusals = store.read_json(&path)?.unwrap_or_default();
            Ok(((store, path), refusals))
        }))
    }
}
