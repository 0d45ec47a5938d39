//! Writes a store again with another number of shards.
//!
//! Every version goes to the shard in which its key's next change will be made. Mirrors and operators' states are
//! left out: the first run builds them again, as after an edit.

use std::collections::HashMap;
use std::sync::Arc;

use afterimage_history::{Homes, KeyRange, Meta, NewShard, REJECTS, Slice, Snapshot, Store};
use afterimage_ingest::{partition_count, partition_of, share_progress};
use afterimage_join::Dataflow;
use afterimage_model::{BoxError, Catalog, Key, Op, Relation, Status, key, stream};
use afterimage_sql::{Body, Home, Operator, Pipeline, SqlError, Table};
use arrow::array::{Array, AsArray};
use arrow::datatypes::Int32Type;

use crate::error::{EngineError, Result};
use crate::shards::{homes_of, is_unsettled, require_even_topics, spread};

struct Move<'a> {
    old: Arc<Snapshot>,
    /// Spread over the new shards.
    pipeline: &'a Pipeline,
}

/// `pipeline` is the one that the store last ran. The store itself is left as it is.
pub fn reshard(pipeline: Pipeline, from: &Store, to: &Store, count: u32, memory_bytes: usize) -> Result<()> {
    let old = from.snapshot()?.ok_or_else(|| refusal(format!("there is no store at {}", from.location())))?;
    require_rest(&mut spread(pipeline.clone(), old.parts().len() as u32)?, &old)?;
    let mut pipeline = spread(pipeline, count)?;
    require_even_topics(&pipeline, &Catalog::default(), count)?;
    let catalog = pipeline.bind(old.catalog())?.catalog;
    let (mut shards, work) = (to.begin_rewrite(count)?, Move { old: Arc::clone(&old), pipeline: &pipeline });
    pipeline.tables.iter().try_for_each(|table| work.share_progress(table, &mut shards))?;

    for relation in &catalog.relations {
        let body = work.table(&relation.name).map(|table| &table.body);
        if !matches!(body, Some(Body::Mirror(_) | Body::State)) {
            let rows = old.rewrite(relation.id, &mut shards, &|slice| work.places(relation, slice), memory_bytes)?;
            work.share_status(relation, &rows, &mut shards);
        }
    }
    old.rewrite(REJECTS, &mut shards, &|slice| work.places_of_rejects(slice), memory_bytes)?;
    let newest = from.snapshot()?.map(|newest| newest.parts()).unwrap_or_default();
    if newest.iter().zip(old.parts()).any(|(newest, old)| newest.checkpoint() != old.checkpoint()) {
        return Err(refusal(format!(
            "a worker has written meanwhile; stop them all, empty {}, and try again",
            to.location()
        )));
    }
    let homes = homes_of(&pipeline, &Homes::new(), &catalog)?;
    Ok(to.finish_rewrite(&old, shards, catalog, homes)?)
}

fn refusal(reason: String) -> EngineError {
    SqlError::new(reason).into()
}

/// Refuses where something would be lost that only the old shards could finish, or that cannot be built again.
fn require_rest(pipeline: &mut Pipeline, old: &Arc<Snapshot>) -> Result<()> {
    let catalog = pipeline.bind(old.catalog())?.catalog;
    let has_sent_all = |part: &Arc<Snapshot>| -> Result<bool> {
        Ok(part
            .sinks()?
            .iter()
            .all(|sink| sink.behind_since.is_none() && sink.state.cursor.erased_in == part.erased_in()))
    };
    for part in old.parts() {
        let is_done = **part.catalog() == catalog && part.checkpoint().unready.is_empty() && has_sent_all(&part)?;
        if !is_done || is_unsettled(pipeline, old.store())? {
            return Err(refusal(
                "the store has work left; stop the workers, and run this pipeline with --once first".into(),
            ));
        }
    }
    for (at, table) in pipeline.tables.iter().enumerate() {
        let is_cut_short = |input: usize| {
            let input = &pipeline.tables[input].relation;
            input.schema.is_stream() && !input.is_internal() && input.retention_micros.is_some()
        };
        let Some(operator) = table.body.operator() else { continue };
        let reads_lost_records = operator.aggregate().is_some() && pipeline.lineage(at).into_iter().any(is_cut_short);
        if Operator::remembers_records(operator) || reads_lost_records {
            return Err(refusal(format!(
                "{} could not be built again, since it uses LAG or WITHIN, or sums up a stream that has a RETENTION; \
                 run the pipeline once without it, reshard, and add it again",
                table.relation.name
            )));
        }
    }
    Ok(())
}

impl Move<'_> {
    fn table(&self, name: &str) -> Option<&Table> {
        self.pipeline.tables.iter().find(|table| table.relation.name == name)
    }

    fn share_progress(&self, Table { relation, body, .. }: &Table, shards: &mut [NewShard]) -> Result<()> {
        let (id, parts) = (relation.id, self.old.parts());
        let Body::Source(spec) = body else {
            shards
                .iter_mut()
                .for_each(|shard| shard.checkpoint.unready.extend((!matches!(body, Body::State)).then_some(id)));
            return Ok(());
        };
        let old: Vec<_> = parts.iter().filter_map(|part| part.checkpoint().sources.get(&id)).collect();
        let is_topic = matches!(spec.origin, afterimage_sql::Origin::Kafka { .. }) && spec.snapshot_from.is_none();
        let progress = match is_topic {
            true => partition_count(spec).and_then(|partitions| share_progress(&old, partitions, shards.len() as u32)),
            false => Ok(old.into_iter().take(1).cloned().collect()),
        };
        let progress = progress.map_err(|cause| EngineError::Source { table: relation.name.clone(), cause })?;
        let memory = Dataflow::merge_memories(parts.iter().filter_map(|part| part.checkpoint().operators.get(&id)))?;
        for (shard, progress) in shards.iter_mut().zip(progress) {
            shard.checkpoint.sources.insert(id, progress);
            shard.checkpoint.operators.insert(id, memory.clone());
        }
        Ok(())
    }

    fn share_status(&self, relation: &Relation, rows: &[u64], shards: &mut [NewShard]) {
        let (id, parts) = (relation.id, self.old.parts());
        let whole = self.old.checkpoint().status.get(&id).cloned().unwrap_or_default();
        let next_records = parts
            .iter()
            .filter_map(|part| Some(part.checkpoint().status.get(&id)?.next_record(part.store().shard(), 0)));
        let has_records = relation.schema.is_stream() && (whole.rows > 0 || whole.changed > 0);
        let skipped =
            next_records.max().filter(|_| has_records).map(|next| next.cast_unsigned().div_ceil(rows.len() as u64));
        for (shard, &rows) in shards.iter_mut().zip(rows) {
            let counts = if shard.shard().index == 0 { whole.clone() } else { Status::default() };
            let status = Status { rows, skipped, complete_through: whole.complete_through, error: None, ..counts };
            shard.checkpoint.status.insert(id, status);
            let erased = parts.iter().filter_map(|part| part.checkpoint().erased.get(&id));
            erased.for_each(|erased| shard.checkpoint.erased.entry(id).or_default().add_all(erased));
        }
    }

    fn places(&self, relation: &Relation, slice: &Slice) -> Result<Vec<u64>, BoxError> {
        let (schema, firsts) = (&relation.schema, slice.firsts());
        let keys = slice.meta(Meta::Key, firsts)?;
        let keys = keys.as_binary::<i32>().iter().flatten();
        Ok(match self.pipeline.home(&relation.name) {
            Home::First | Home::Every => vec![0; firsts.len()],
            _ if schema.is_stream() => {
                let partitions = slice.cells(schema.columns.len() - stream::STAMP.len())?.at(firsts)?;
                partitions.as_primitive::<Int32Type>().iter().map(|partition| partition.unwrap_or(0) as u64).collect()
            }
            Home::Hash(columns) => keys
                .map(|key| key::routing_hash(&key::of_columns(&key::to_row(key, schema), schema, columns)))
                .collect(),
            Home::Partition(_) if relation.is_source() => partitions(relation, slice)?,
            Home::Partition(source) => {
                let source = self.old.catalog().find(source).ok_or("its source is not in the store")?;
                let types = || source.schema.key_columns().map(|column| &column.ty);
                let roots: Vec<_> = keys.map(|key| Key::from_slice(&key[..key::prefix_len(key, types())])).collect();
                let found = self.partitions_of_keys(source, roots.clone())?;
                roots.iter().map(|root| found.get(root).copied().unwrap_or(0)).collect()
            }
        })
    }

    /// A reject goes where a retry of it must be applied.
    fn places_of_rejects(&self, slice: &Slice) -> Result<Vec<u64>, BoxError> {
        let rejects = self.old.rejects_in(slice)?;
        let (mut keys, mut found) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        rejects.iter().for_each(|stored| keys.entry(stored.relation).or_default().extend(stored.reject.key.clone()));
        for (id, keys) in keys {
            let is_spread = |it: &&Relation| it.is_source() && *self.pipeline.home(&it.name) != Home::First;
            if let Some(source) = self.old.catalog().get(id).filter(is_spread) {
                found.insert(id, self.partitions_of_keys(source, keys)?);
            }
        }
        let place = |stored: &afterimage_history::StoredReject| {
            let of_key = found.get(&stored.relation)?.get(stored.reject.key.as_deref().unwrap_or_default());
            partition_of(&stored.reject).map(|partition| partition as u64).or(of_key.copied())
        };
        Ok(rejects.iter().map(|stored| place(stored).unwrap_or(0)).collect())
    }

    fn partitions_of_keys(&self, source: &Relation, keys: Vec<Key>) -> Result<HashMap<Key, u64>, BoxError> {
        let (table, mut found) = (self.old.table(source.id)?.uncached().with_strays(), HashMap::new());
        for portion in table.portions(KeyRange::with_prefixes(keys)) {
            let slice = table.read(&portion?)?;
            let keys = slice.meta(Meta::Key, slice.firsts())?;
            found
                .extend(keys.as_binary::<i32>().iter().flatten().map(Key::from_slice).zip(partitions(source, &slice)?));
        }
        Ok(found)
    }
}

/// The partition that each key's latest change came through.
fn partitions(source: &Relation, slice: &Slice) -> Result<Vec<u64>, BoxError> {
    let all = slice.meta(Meta::Partition, &(0..slice.len() as u32).collect::<Vec<_>>())?;
    let all = all.as_primitive::<Int32Type>();
    let of_key = |versions: std::ops::Range<usize>| match versions
        .clone()
        .filter(|&at| all.is_valid(at))
        .max_by_key(|&at| slice.times()[at])
    {
        Some(at) => Ok(all.value(at) as u64),
        None if slice.ops()[versions.end - 1] == Op::Delete => Ok(0),
        None => Err(format!("{} has rows that never came through its topic, so their shard is unknown", source.name)),
    };
    Ok(slice.keys().map(of_key).collect::<Result<_, _>>()?)
}
