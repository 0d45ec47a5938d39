//! Removes values from every file of the store, for an erasure.

use std::sync::atomic::AtomicBool;

use afterimage_model::{Key, RelationId};

use super::merge::Merge;
use super::sweep::sweep;
use crate::file::{DATA, Effort};
use crate::writer::Head;
use crate::{Result, chain};

/// What to remove of one relation. The rows that are to go must have been deleted first.
#[derive(Clone, Debug)]
pub enum Purge {
    /// Every version of the keys with this prefix. Where the store has sinks or shards, the last delete stays for them.
    Keys(RelationId, Key),
    /// All but the last state of each key. Where the store has neither, nothing stays of a deleted one.
    Past(RelationId),
}

pub fn purge(head: &Head, purges: &[Purge]) -> Result<()> {
    let has_sinks = !head.store.list("sinks")?.is_empty();
    for purge in purges {
        let (Purge::Keys(id, _) | Purge::Past(id)) = purge;
        let Some(mut merge) = Merge::of_all(&head.snapshot(), *id, Effort::Full) else { continue };
        // Nothing follows a mirror, or an operator's state, which has no key columns.
        let is_followed =
            head.snapshot().catalog().get(*id).is_none_or(|it| !it.is_mirror() && !it.schema.key.is_empty());
        let keeps_deletes = is_followed && (has_sinks || !head.store.shard().is_alone());
        match purge {
            Purge::Keys(_, prefix) => merge.erased = Some((prefix.clone(), keeps_deletes)),
            Purge::Past(_) => {
                merge.fold_until = Some(head.snapshot().committed_at());
                (merge.drops_deleted, merge.spares_unsent) = (!keeps_deletes, false);
            }
        }
        merge.run(head, &AtomicBool::new(false))?;
    }
    if has_sinks {
        head.store.tell_sinks(head.snapshot().number(), purges)?;
    }
    let last = head.advance(|manifest| {
        manifest.erased_in = manifest.number;
        Ok(())
    })?;
    sweep(head, None)?;
    // They name the first and last key of each file.
    chain::remove_before(&head.store, last.number())?;
    [DATA, chain::COMMITS].into_iter().try_for_each(|folder| head.store.sync_removals(folder))
}
