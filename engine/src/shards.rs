//! What is settled once for all shards of a store, before any of them runs.

use afterimage_history::{Homes, Store};
use afterimage_model::{Catalog, Shard};
use afterimage_sql::{Body, Home, Pipeline, SqlError};
use uuid::Uuid;

use crate::error::{EngineError, Result};

pub fn spread(pipeline: Pipeline, count: u32) -> Result<Pipeline> {
    Ok(if count > 1 { pipeline.spread()? } else { pipeline })
}

/// Spreads the pipeline, and commits its catalog for all shards. Gives it with the store's id.
pub fn agree(pipeline: Pipeline, store: &Store, count: u32) -> Result<(Pipeline, Uuid)> {
    let mut pipeline = spread(pipeline, count)?;
    if store.shard_count()?.is_none_or(|has| has == count) {
        require_even_topics(&pipeline, &*store.agreed_catalog()?, count)?;
    }
    let mut agreed = None;
    let id = store.declare(count, |stored, homes| {
        let binding = pipeline.bind(stored)?;
        let homes = homes_of(&pipeline, homes, &binding.catalog)?;
        let changes = binding.changes.iter().filter(|_| !stored.relations.is_empty());
        changes.for_each(|change| tracing::info!("pipeline edit: {change}"));
        agreed = Some(binding.catalog.clone());
        Ok::<_, EngineError>((binding.catalog, homes))
    })?;
    agreed.into_iter().for_each(|catalog| pipeline.agree_on(catalog));
    Ok((pipeline, id))
}

/// Whether a shard has read something, such as a truncate, that another has yet to act on.
pub fn is_unsettled(pipeline: &Pipeline, store: &Store) -> Result<bool> {
    let shards = store.snapshot()?.map(|snapshot| snapshot.parts()).unwrap_or_default();
    Ok(pipeline.tables.iter().any(|table| {
        let mut progress = shards.iter().filter_map(|shard| shard.checkpoint().sources.get(&table.relation.id));
        match &table.body {
            Body::Mirror(mirror) => {
                let original = pipeline.tables.iter().find(|original| original.relation.name == mirror.of.table);
                original.is_some_and(|it| {
                    progress.any(|progress| crate::mirror::is_behind(progress, &it.relation, &shards))
                })
            }
            _ => !afterimage_ingest::have_same_truncates(progress),
        }
    }))
}

/// The part of a source that a shard reads, if any.
pub(crate) fn share_of(home: &Home, shard: Shard) -> Option<Shard> {
    match home {
        Home::First => (shard.index == 0).then(Shard::default),
        _ => Some(shard),
    }
}

pub(crate) fn homes_of(pipeline: &Pipeline, stored: &Homes, catalog: &Catalog) -> Result<Homes> {
    let mut homes = stored.clone();
    homes.retain(|id, _| catalog.get(*id).is_some());
    for relation in pipeline.tables.iter().map(|table| &table.relation).filter(|it| !it.schema.is_stream()) {
        let home = pipeline.describe_home(relation);
        if let Some(old) = homes.insert(relation.id, home.clone()).filter(|old| *old != home) {
            let name = &relation.name;
            let moved = format!("the rows of {name} lie {old}, and this edit would move them to lie {home}");
            return Err(SqlError::new(format!("{moved}; undo that, or give it a new name")).into());
        }
    }
    Ok(homes)
}

/// A topic that only serves lookups is small, so it need not keep every shard busy.
pub(crate) fn require_even_topics(pipeline: &Pipeline, stored: &Catalog, count: u32) -> Result<()> {
    for table in pipeline.tables.iter().filter(|table| stored.find(&table.relation.name).is_none()) {
        let (Body::Source(spec), name) = (&table.body, &table.relation.name) else { continue };
        let mirrors =
            pipeline.tables.iter().filter(|other| matches!(&other.body, Body::Mirror(it) if it.of.table == *name));
        let mut homes = mirrors.map(|mirror| pipeline.home(&mirror.relation.name));
        if *pipeline.home(name) == Home::First || homes.any(|home| matches!(home, Home::Every | Home::First)) {
            continue;
        }
        let partitions = afterimage_ingest::partition_count(spec);
        let partitions = partitions.map_err(|cause| EngineError::Source { table: name.clone(), cause })?;
        if let Some(partitions) = partitions.filter(|partitions| partitions % count as usize != 0) {
            return Err(SqlError::new(format!(
                "the topic of {name} has {partitions} partitions, which {count} shards cannot share evenly; choose a \
                 number of shards that divides {partitions}, or use a topic with a multiple of {count} partitions"
            ))
            .into());
        }
    }
    Ok(())
}
