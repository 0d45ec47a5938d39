//! Works aggregates, unions and full joins out again from the store alone, for an erasure.

use std::path::Path;
use std::sync::Arc;

use afterimage_history::{Commit, Writer};
use afterimage_join::{Dataflow, Settled};
use afterimage_model::{Catalog, Checkpoint, Definition, RelationId};
use afterimage_sql::{Body, Pipeline};

use crate::error::Result;
use crate::{Budget, state};

/// As after an edit, `tables` get new stages and state, and only the rows that differ get a version. The next run
/// finishes what a crash leaves. `folder` is for local state, which the caller removes.
pub(crate) fn rebuild(writer: &Writer, tables: &[RelationId], folder: &Path, budget: &Budget) -> Result<()> {
    let catalog = Arc::new(with_new_stages(writer.snapshot().catalog(), tables));
    let pipeline = Pipeline::of_stored(&catalog, tables)?;
    let rebuilt = pipeline.tables.iter().filter(|table| !matches!(table.body, Body::Source(_)));
    let rebuilt: Vec<_> = rebuilt.map(|table| table.relation.id).collect();

    let mut checkpoint = state::checkpoint_under(&catalog, &writer.snapshot());
    let counts = Checkpoint { status: checkpoint.status.clone(), ..Checkpoint::default() };
    let limits = budget.limits(writer.snapshot().store().shard());
    let mut dataflow = Dataflow::open(&pipeline, &counts, &rebuilt, folder, limits, |_| false)?;
    let mut commit = |dataflow: &mut Dataflow, Settled { versions, copies, rejects }| -> Result<()> {
        let mut noted = Checkpoint::default();
        dataflow.note_in(&mut noted)?;
        checkpoint.operators.extend(noted.operators.into_iter().filter(|(id, _)| rebuilt.contains(id)));
        checkpoint.status.extend(noted.status.into_iter().filter(|(id, _)| rebuilt.contains(id)));
        let (catalog, checkpoint) = (Arc::clone(&catalog), checkpoint.clone());
        writer.commit(Commit { catalog, versions, copies, rejects, checkpoint, ..Commit::default() })?;
        state::make_room(dataflow, budget)
    };
    commit(&mut dataflow, Settled::default())?;
    state::load(&mut dataflow, &pipeline, &writer.snapshot(), None, budget)?;
    dataflow.mark_recovered();
    loop {
        if dataflow.backlog() == 0 {
            let Some(replay) = dataflow.next_replay() else { return Ok(()) };
            state::replay(&mut dataflow, &replay, &writer.snapshot())?;
        }
        let settled = dataflow.settle()?;
        commit(&mut dataflow, settled)?;
    }
}

/// Under new ids the stages are empty, and the old ones are dropped with all their files.
fn with_new_stages(stored: &Catalog, tables: &[RelationId]) -> Catalog {
    let mut catalog = stored.clone();
    for relation in &mut catalog.relations {
        if let Definition::Internal { owner, .. } = &relation.definition
            && stored.find(owner).is_some_and(|owner| tables.contains(&owner.id))
        {
            catalog.last_id += 1;
            relation.id = RelationId(catalog.last_id);
        }
    }
    catalog
}
