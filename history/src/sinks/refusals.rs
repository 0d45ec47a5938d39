//! The documents that targets have refused.

use afterimage_model::{Micros, RelationId};
use serde::{Deserialize, Serialize};

use crate::manifest::{as_hex, checksum};
use crate::{Result, Store};

const REFUSED: &str = "refused";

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
        Ok(!self.list(REFUSED)?.is_empty())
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
            let (path, mut refusals) = file?;
            if refusals.extract_if(.., |refusal| is_erased(refusal)).count() > 0 {
                self.add_refusals(&refusals)?;
                self.remove(&path)?;
            }
        }
        Ok(())
    }

    fn refusal_files(&self) -> Result<impl Iterator<Item = Result<(String, Vec<Refusal>)>>> {
        let mut names = self.list(REFUSED)?;
        names.retain(|name| name.ends_with(".json"));
        names.sort_unstable();
        Ok(names.into_iter().map(|name| {
            let path = format!("{REFUSED}/{name}");
            let refusals = self.read_json(&path)?.unwrap_or_default();
            Ok((path, refusals))
        }))
    }
}
