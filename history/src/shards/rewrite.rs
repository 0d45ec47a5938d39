//! Writes a store's history again, cut into another number of shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use afterimage_model::{BoxError, Catalog, Checkpoint, Op, RelationId, Shard, time};
use itertools::Itertools;
use uuid::Uuid;

use super::Homes;
use crate::file::{DenseWriter, Drafts, Effort, stored_columns};
use crate::manifest::{Manifest, Run, Stored};
use crate::{Cursor, HistoryError, KeyRange, Result, SinkLog, SinkState, Slice, Snapshot, Store, Table, chain};

/// About what a file that is being written takes in memory.
const WRITER_BYTES: usize = 96 << 20;

/// For each key of a slice, the number that [`Shard::owns`] judges.
pub type Router<'a> = &'a dyn Fn(&Slice) -> Result<Vec<u64>, BoxError>;

/// A shard of a store that is being written. Nothing of it can be read until [`Store::finish_rewrite`].
pub struct NewShard {
    store: Store,
    tables: BTreeMap<RelationId, Stored>,
    pub checkpoint: Checkpoint,
}

/// How many keys that have a row each new shard got.
pub type Written = Vec<u64>;

impl Store {
    pub fn begin_rewrite(&self, count: u32) -> Result<Vec<NewShard>> {
        if !self.list("")?.is_empty() {
            let reason = "it is not empty; name a new folder or prefix".to_owned();
            return Err(HistoryError::Unusable { location: self.location().to_owned(), reason });
        }
        chain::require_conditional_writes(self)?;
        let new =
            |shard| NewShard { store: self.part(shard), tables: BTreeMap::new(), checkpoint: Checkpoint::default() };
        Ok(Shard::all(count).map(new).collect())
    }

    /// Commits the shards, and last the root. Each sink goes on from there, so all of `old` must have been sent.
    pub fn finish_rewrite(&self, old: &Snapshot, shards: Vec<NewShard>, catalog: Catalog, homes: Homes) -> Result<()> {
        let count = shards.len() as u32;
        let manifests = old.manifests().map(|manifest| manifest.shard.number(manifest.next_seq));
        let common = Manifest {
            // Stored versions keep the numbers of their commits.
            number: old.number() + 1,
            committed_at: time::now().max(old.committed_at() + 1),
            next_seq: manifests.max().unwrap_or(0) / i64::from(count) + 1,
            catalog: Arc::new(catalog),
            ..Manifest::default()
        };
        for NewShard { store, tables, checkpoint } in shards {
            for sink in old.sinks()? {
                let cursor = Cursor {
                    through: common.number,
                    erased_in: 0,
                    refill_mark: String::new(),
                    ..sink.state.cursor.clone()
                };
                let [sent, rejected] =
                    [sink.state.sent, sink.state.rejected].map(|all| all * u64::from(store.shard().index == 0));
                let state = SinkState { cursor, sent, rejected, ..sink.state };
                SinkLog::seize(&store, &state.name, |new| new.clone_from(&state))?;
            }
            if store.shard().index == 0 {
                old.store.refusals()?.try_for_each(|refusals| store.add_refusals(&refusals?))?;
            }
            let (shard, checkpoint) = (store.shard(), Arc::new(checkpoint));
            chain::start(&store, &Manifest { store: Uuid::new_v4(), shard, tables, checkpoint, ..common.clone() })?;
        }
        let root = Manifest { store: Uuid::new_v4(), shard: Shard { index: 0, count }, homes: Some(homes), ..common };
        if count > 1 { chain::start(self, &root) } else { Ok(()) }
    }
}

impl NewShard {
    pub fn shard(&self) -> Shard {
        self.store.shard()
    }
}

impl Snapshot {
    /// Writes all versions of a relation to the shards that `route` names.
    pub fn rewrite(
        &self,
        id: RelationId,
        shards: &mut [NewShard],
        route: Router,
        memory_bytes: usize,
    ) -> Result<Written> {
        let (table, mut written) = (self.table(id)?.uncached().with_strays(), Vec::new());
        let stored = self.manifest.tables.get(&id).cloned().unwrap_or_default();
        for shards in shards.chunks_mut((memory_bytes / WRITER_BYTES).max(1)) {
            let stores = shards.iter().map(|shard| shard.store.clone()).collect_vec();
            for (shard, (run, rows)) in shards.iter_mut().zip(split(id, &table, &stores, route)?) {
                let runs = (!run.files.is_empty()).then(|| Arc::new(Run { last_commit: self.number(), ..run }));
                shard.tables.insert(id, Stored { runs: runs.into_iter().collect(), ..stored });
                written.push(rows);
            }
        }
        Ok(written)
    }
}

fn split(id: RelationId, table: &Table, stores: &[Store], route: Router) -> Result<Vec<(Run, u64)>> {
    let (columns, drafts) = (stored_columns(table.schema()), Drafts::new(0));
    let (drafts, size) = (drafts.begin(), (table.version_count(), table.decoded_bytes()));
    let writer = |store| (DenseWriter::new(store, &drafts, id, columns.clone(), Effort::Full, size), 0);
    let mut writers = stores.iter().map(writer).collect_vec();
    for portion in table.portions(vec![KeyRange::default()]) {
        let slice = table.read(&portion?)?;
        let places = route(&slice)?;
        for (store, (writer, rows)) in stores.iter().zip(&mut writers) {
            let mut kept = Vec::new();
            for (versions, _) in slice.keys().zip(&places).filter(|(_, place)| store.shard().owns(**place)) {
                // A key that has strayed into two shards has two pasts, which become one of whole rows.
                let (times, ops) = (slice.times(), slice.ops());
                let is_mixed = !times[versions.clone()].is_sorted();
                let in_order = versions.sorted_by_key(|&at| times[at]);
                kept.extend(in_order.map(|at| (at as u32, is_mixed && ops[at] == Op::Update)));
                *rows += u64::from(kept.last().is_some_and(|(last, _)| ops[*last as usize] != Op::Delete));
            }
            slice
                .to_stored(&columns, &kept, true, &|| false)?
                .into_iter()
                .try_for_each(|arrays| writer.write(arrays))?;
        }
    }
    let run =
        |(writer, rows): (DenseWriter, u64)| Ok((Run { dense: true, files: writer.finish()?, ..Run::default() }, rows));
    writers.into_iter().map(run).collect()
}
