//! Ties the local state to the commit that it mirrors, and brings it up to the newest one.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use afterimage_history::{Snapshot, Stamp};
use afterimage_join::{Dataflow, Replay};
use afterimage_model::{Catalog, Checkpoint};
use afterimage_sql::Pipeline;
use serde::{Deserialize, Serialize};

use crate::Budget;
use crate::error::{EngineError, Result};

/// What saved state says of itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    stamp: Stamp,
    /// Of all that decides how rows and indexes are laid out.
    layout: u64,
    /// Of the checkpoint. Commits that only tidy the store leave it as it is.
    progress: u64,
}

impl Label {
    pub fn of(snapshot: &Snapshot) -> Vec<u8> {
        let label = Label {
            stamp: snapshot.stamp(),
            layout: layout(snapshot.catalog()),
            progress: hash(snapshot.checkpoint()),
        };
        serde_json::to_vec(&label).unwrap_or_default()
    }

    /// The label, if state that has it can be brought up to `snapshot` under `catalog`.
    pub fn if_usable(bytes: &[u8], snapshot: &Snapshot, catalog: &Catalog) -> Option<Label> {
        let label: Label = serde_json::from_slice(bytes).ok()?;
        (label.layout == layout(catalog) && snapshot.continues(&label.stamp)).then_some(label)
    }

    pub fn mirrors(&self, snapshot: &Snapshot) -> bool {
        self.progress == hash(snapshot.checkpoint())
    }
}

fn layout(catalog: &Catalog) -> u64 {
    hash(&(env!("CARGO_PKG_VERSION"), catalog))
}

fn hash(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(value).unwrap_or_default())
}

/// Keeps other processes out of the folder for as long as the file is open.
pub fn lock(folder: &Path) -> Result<File> {
    let failed = |cause| EngineError::StateFolder { folder: folder.to_owned(), cause };
    std::fs::create_dir_all(folder).map_err(failed)?;
    let file = File::create(folder.join("lock")).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(EngineError::Busy(folder.to_owned())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

/// Loads the rows that have changed since `saved`, or with no usable state all rows.
pub(crate) fn recover(
    dataflow: &mut Dataflow,
    pipeline: &Pipeline,
    snapshot: &Snapshot,
    saved: Option<&Label>,
    budget: &Budget,
) -> Result<()> {
    load(dataflow, pipeline, snapshot, saved, budget)?;
    snapshot.rejects(&mut |rejects| {
        Ok(rejects.iter().try_for_each(|stored| dataflow.load_reject(stored.relation, &stored.reject))?)
    })?;
    dataflow.mark_recovered();
    Ok(())
}

pub(crate) fn load(
    dataflow: &mut Dataflow,
    pipeline: &Pipeline,
    snapshot: &Snapshot,
    saved: Option<&Label>,
    budget: &Budget,
) -> Result<()> {
    for (at, table) in pipeline.tables.iter().enumerate().filter(|(_, table)| !table.relation.schema.is_stream()) {
        let stored = snapshot.table(table.relation.id)?.uncached().only(&dataflow.loaded_columns(at));
        let load = |dataflow: &mut Dataflow, latest| {
            dataflow.load(at, latest)?;
            make_room(dataflow, budget)
        };
        let Some(saved) = saved else {
            stored.latest(&mut |latest| Ok(load(dataflow, latest)?))?;
            continue;
        };
        for updates in stored.updates_after(saved.stamp.number) {
            let latest = updates?.onto(&|key| Ok(dataflow.loaded_row(at, key)?))?;
            load(dataflow, latest)?;
        }
    }
    Ok(())
}

/// The old label stays, so after a crash what is written here is loaded again.
pub(crate) fn make_room(dataflow: &mut Dataflow, budget: &Budget) -> Result<()> {
    if budget.should_save(dataflow.unsaved_bytes(), Duration::ZERO, dataflow.is_saving()) {
        dataflow.begin_save(|| Ok(None))?;
    }
    Ok(dataflow.make_room(budget.state)?)
}

/// Feeds a new or edited operator the next part of its input's history.
pub(crate) fn replay(dataflow: &mut Dataflow, replay: &Replay, snapshot: &Snapshot) -> Result<()> {
    let input = snapshot.table(replay.relation)?.uncached();
    Ok(dataflow.replay(replay, input.states(replay.after.as_deref(), replay.needs_every_version)?)?)
}

/// The commit's checkpoint, less what is of relations that `catalog` lacks.
pub(crate) fn checkpoint_under(catalog: &Catalog, snapshot: &Snapshot) -> Checkpoint {
    let mut checkpoint = snapshot.checkpoint().clone();
    checkpoint.operators.retain(|id, _| catalog.get(*id).is_some());
    checkpoint.sources.retain(|id, _| catalog.get(*id).is_some());
    checkpoint.status.retain(|id, _| catalog.get(*id).is_some());
    checkpoint
}
