//! All tables of a pipeline, in the order in which changes flow through them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use afterimage_model::{
    Checkpoint, ColumnSet, Copies, Erased, Key, Reject, Relation, RelationId, Row, RowBuilder, Shard, Status, Target,
    Version,
};
use afterimage_sql::{Body, Pipeline};

use crate::capture::{Capture, Memory};
use crate::delta::{self, Delta};
use crate::derive::{Derive, Effect, Work};
use crate::disk::{Content, Disk, Space};
use crate::error::{JoinError, Result};
use crate::groups::Groups;
use crate::head::Head;
use crate::index::Indexes;
use crate::operator::{self, Operator, Pace};
use crate::rows::Rows;
use crate::save::Saving;
use crate::sorted::SortedSet;

/// What a version, its delta and their places in lists add to the row itself.
const CHANGE_BYTES: usize = 320;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the disk's blocks.
    pub cache_bytes: usize,
    /// How many rows of a fan-out, a rebuild or a truncate one commit takes on.
    pub slice_rows: usize,
    pub shard: Shard,
}

pub struct Dataflow {
    pub(crate) saving: Saving,
    pub(crate) disk: Disk,
    pub(crate) tables: Vec<Table>,
    pub(crate) indexes: Indexes,
    pub(crate) slice_rows: usize,
    /// The number of changes since the last commit.
    pub(crate) ordinal: u32,
    /// Of each table that is a stream.
    pub(crate) paces: Vec<Pace>,
}

/// What one commit is to hold.
#[derive(Default)]
pub struct Settled {
    pub versions: Vec<(RelationId, Vec<Version>)>,
    pub copies: BTreeMap<RelationId, Copies>,
    pub rejects: Vec<(RelationId, Reject)>,
}

pub(crate) struct Table {
    pub relation: Relation,
    pub rows: Rows,
    /// The keys in order, for a derived table with many rows to a root, or a source table's [`Groups`].
    pub members: Option<SortedSet>,
    pub status: Status,
    pub pending: Pending,
    pub role: Role,
    pub shard: Shard,
    /// A new mirror, which lacks rows. What is being rebuilt from it waits.
    pub is_loading: bool,
}

pub(crate) enum Role {
    Source {
        ignored: ColumnSet,
        erased: Erased,
        group: Option<Vec<usize>>,
        memory: Box<Memory>,
    },
    Derived {
        derive: Box<Derive>,
        work: Work,
    },
    Operator {
        operator: Arc<Operator>,
        memory: operator::Memory,
    },
    /// The store of the operator before it.
    State,
}

/// A table's part of the next commit.
#[derive(Default)]
pub(crate) struct Pending {
    pub versions: Vec<Version>,
    pub deltas: Vec<Delta>,
    rejects: Vec<Reject>,
    pub bytes: usize,
}

/// The tables as they are now, for reading on many threads.
#[derive(Clone, Copy)]
pub(crate) struct Present<'a> {
    pub tables: &'a [Table],
    pub indexes: &'a Indexes,
}

impl Pending {
    pub fn change(&mut self, delta: Delta, width: usize, ordinal: &mut u32, status: &mut Status) -> &mut Version {
        status.changed += 1;
        status.rows = status.rows + u64::from(delta.after.is_some()) - u64::from(delta.before.is_some());
        let version = Version { ordinal: *ordinal, ..delta.to_version(width) };
        *ordinal += 1;
        self.bytes += version.row.bytes().len() + CHANGE_BYTES;
        self.deltas.push(delta);
        self.versions.push_mut(version)
    }

    pub fn reject(&mut self, reject: Reject, status: &mut Status) {
        status.rejected += u64::from(!reject.is_note());
        self.bytes += reject.record.len() + CHANGE_BYTES;
        self.rejects.push(reject);
    }
}

impl Present<'_> {
    /// The whole row.
    pub fn row(&self, table: usize, key: &Key) -> Result<Option<Row>> {
        let Some((is_whole, held)) = self.tables[table].rows.held(key)? else { return Ok(None) };
        match &self.tables[table].role {
            Role::Derived { derive, .. } if !is_whole => {
                let root = derive.tables[0];
                let root = self.row(root, &derive.root_key(key, &self.tables[root].relation.schema))?;
                Ok(root.map(|root| derive.layout.assemble(&held, &root, &mut RowBuilder::default())))
            }
            _ => Ok(Some(held)),
        }
    }
}

impl Dataflow {
    /// Opens the state in `folder` if `is_usable` takes the label that it was saved with, and otherwise empties it.
    /// `checkpoint` is that of the newest commit, and `rebuilt` names the tables whose definition has changed since.
    pub fn open(
        pipeline: &Pipeline,
        checkpoint: &Checkpoint,
        rebuilt: &[RelationId],
        folder: &Path,
        limits: Limits,
        is_usable: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self> {
        let disk = Disk::open(folder, limits.cache_bytes, is_usable)?;
        let (mut tables, mut indexes) = (Vec::<Table>::new(), Indexes::default());
        for afterimage_sql::Table { relation, body, .. } in &pipeline.tables {
            let remembered = checkpoint.operators.get(&relation.id).cloned().unwrap_or(serde_json::json!({}));
            let status = checkpoint.status.get(&relation.id).cloned().unwrap_or_default();
            let is_unready = checkpoint.unready.contains(&relation.id);
            let is_rebuilt =
                rebuilt.contains(&relation.id) || (is_unready && !checkpoint.operators.contains_key(&relation.id));
            let mut members = None;
            let role = match body {
                Body::Source(spec) => {
                    let group = spec.files.complete_by.as_ref().map(|by| by.columns.clone());
                    if group.is_some() {
                        members = Some(SortedSet::open(&disk, Space(Content::Members, relation.id.0))?);
                    }
                    let erased = checkpoint.erased.get(&relation.id).cloned().unwrap_or_default();
                    Role::Source {
                        group,
                        erased,
                        ignored: spec.ignored.clone(),
                        memory: serde_json::from_value(remembered)?,
                    }
                }
                Body::Derived(derivation) => {
                    let table_of = |name: &str| tables.iter().position(|table| table.relation.name == name);
                    let inputs = derivation.join.inputs.iter().filter_map(|input| table_of(&input.table)).collect();
                    let derive = Derive::new(&derivation.join, inputs, &mut indexes, &disk)
                        .map_err(|cause| JoinError::Plan { table: relation.name.clone(), cause })?;
                    if derive.multiplies {
                        members = Some(SortedSet::open(&disk, Space(Content::Members, relation.id.0))?);
                    }
                    let work = if is_rebuilt { Work::rebuild() } else { serde_json::from_value(remembered)? };
                    Role::Derived { derive: Box::new(derive), work }
                }
                Body::Operator(plan) => {
                    let table_of = |name: &str| tables.iter().take_while(|table| table.relation.name != name).count();
                    let operator = Operator::new(plan, &table_of)
                        .map_err(|cause| JoinError::Plan { table: relation.name.clone(), cause })?;
                    let memory = match is_rebuilt {
                        true => operator.rebuild(status.rows > 0 || status.skipped.is_some()),
                        false => serde_json::from_value(remembered)?,
                    };
                    Role::Operator { operator: Arc::new(operator), memory }
                }
                Body::Mirror(_) => {
                    let (ignored, erased, memory) = Default::default();
                    Role::Source { group: None, erased, ignored, memory }
                }
                Body::State => {
                    members = Some(SortedSet::open(&disk, Space(Content::Members, relation.id.0))?);
                    Role::State
                }
            };
            let (is_loading, shard) = (relation.is_mirror() && (is_rebuilt || is_unready), limits.shard);
            let (relation, rows) = (relation.clone(), Rows::open(&disk, relation.id)?);
            tables.push(Table {
                relation,
                rows,
                members,
                status,
                pending: Pending::default(),
                role,
                shard,
                is_loading,
            });
        }
        let paces = vec![Pace::default(); tables.len()];
        Ok(Self { saving: Saving::default(), disk, tables, indexes, slice_rows: limits.slice_rows, ordinal: 0, paces })
    }

    /// The pipeline's `table`th table, if it is a source table.
    pub fn target(&mut self, table: usize) -> Option<impl Target> {
        self.capture(table)
    }

    pub(crate) fn capture(&mut self, table: usize) -> Option<Capture<'_>> {
        let Table { relation, rows, members, status, pending, role, shard, .. } = &mut self.tables[table];
        let Role::Source { ignored, erased, group, memory } = role else { return None };
        let groups = group.as_deref().zip(members.as_mut());
        let groups = groups.map(|(columns, members)| Groups { schema: &relation.schema, columns, members });
        let (name, width) = (relation.name.as_str(), relation.schema.columns.len());
        Some(Capture {
            name,
            width,
            is_stream: relation.schema.is_stream(),
            ignored,
            erased,
            rows,
            groups,
            memory,
            status,
            pending,
            ordinal: &mut self.ordinal,
            shard: *shard,
            partition: None,
        })
    }

    /// Brings the derived tables up to date, and hands over all changes since the last call.
    pub fn settle(&mut self) -> Result<Settled> {
        let (mut settled, mut deltas, mut changes) = (Settled::default(), Vec::new(), Vec::new());
        let slice_rows = self.slice_rows;
        for at in 0..self.tables.len() {
            match self.capture(at) {
                Some(mut capture) => capture.walk_purge(slice_rows)?,
                None => self.derive(at, &deltas)?,
            }
            self.operate(at, &changes)?;
            changes.push(self.changes_of(at));
            if let Role::Derived { derive, .. } = &self.tables[at].role {
                let (root, columns) = (self.tables[derive.tables[0]].relation.id, derive.layout.copied.clone());
                settled.copies.insert(self.tables[at].relation.id, Copies { root, columns });
            }
            let table = &mut self.tables[at];
            let (id, pending) = (table.relation.id, std::mem::take(&mut table.pending));
            settled.versions.extend((!pending.versions.is_empty()).then_some((id, pending.versions)));
            settled.rejects.extend(pending.rejects.into_iter().map(|reject| (id, reject)));
            deltas.push(if self.is_joined(at) { delta::net(pending.deltas) } else { Vec::new() });
            self.indexes.update(at, &deltas[at]);
        }
        self.ordinal = 0;
        Ok(settled)
    }

    /// Notes each table's counts and unfinished work, as they stand after [`Dataflow::settle`].
    pub fn note_in(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        let unready = self.tables.iter().filter(|table| table.is_loading || table.is_rebuilding());
        checkpoint.unready = unready.map(|table| table.relation.id).collect();
        for table in &self.tables {
            checkpoint.status.insert(table.relation.id, table.status.clone());
            let remembered = match &table.role {
                Role::Source { memory, erased, .. } => {
                    checkpoint
                        .erased
                        .extend((*erased != Erased::default()).then(|| (table.relation.id, erased.clone())));
                    serde_json::to_value(memory)?
                }
                Role::Derived { work, .. } => serde_json::to_value(work)?,
                Role::Operator { memory, .. } => serde_json::to_value(memory)?,
                Role::State => continue,
            };
            checkpoint.operators.insert(table.relation.id, remembered);
        }
        Ok(())
    }

    fn derive(&mut self, at: usize, deltas: &[Vec<Delta>]) -> Result<()> {
        let Role::Derived { derive, work } = &self.tables[at].role else { return Ok(()) };
        // Its old rows stay until its inputs are whole, so that sinks get only the difference.
        if work.is_rebuilding() && self.awaits_operator(at) {
            return Ok(());
        }
        let mut left = work.clone();
        let (effects, roots) = derive.effects(&self.tables[at], &mut left, deltas, self.slice_rows, self.present())?;
        let inputs_complete = derive.tables.iter().map(|&input| self.tables[input].status.complete_through).min();

        let table = &mut self.tables[at];
        let width = table.relation.schema.columns.len();
        for effect in effects {
            match effect {
                Effect::Row { key, held, delta } => {
                    held.into_iter().for_each(|held| table.hold(key.clone(), held, false));
                    delta.map(|delta| table.pending.change(delta, width, &mut self.ordinal, &mut table.status));
                }
                Effect::Reject(reject) => table.pending.reject(reject, &mut table.status),
            }
        }
        table.status.read += roots as u64;
        table.status.unchanged += roots.saturating_sub(table.pending.versions.len()) as u64;
        table.status.backlog = Some(left.backlog() as u64);
        if left.backlog() == 0 {
            table.status.complete_through = inputs_complete.flatten();
        }
        if let Role::Derived { work, .. } = &mut table.role {
            *work = left;
        }
        Ok(())
    }

    /// About how much memory the next commit will take, with the derived rows that copy the changed ones.
    pub fn pending_bytes(&self) -> usize {
        let mut bytes: Vec<usize> = Vec::new();
        for table in &self.tables {
            bytes.push(match &table.role {
                Role::Derived { derive, .. } => bytes[derive.tables[0]],
                _ => table.pending.bytes + table.inputs().iter().map(|&input| bytes[input]).sum::<usize>(),
            });
        }
        bytes.iter().sum()
    }

    /// The number of unfinished fan-outs, rebuilds and purges. Each [`Dataflow::settle`] takes them further.
    pub fn backlog(&self) -> usize {
        let is_free =
            |(at, table): &(usize, &Table)| matches!(table.role, Role::Source { .. }) || !self.awaits_replay(*at);
        self.tables.iter().enumerate().filter(is_free).map(|(_, table)| table.backlog()).sum()
    }

    /// Whether the key has a row in the source table, or ever had one.
    pub fn has_known(&mut self, table: usize, key: &Key) -> Result<bool> {
        Ok(self.tables[table].rows.head(key)?.time != Head::UNKNOWN.time)
    }

    /// Deletes a source table's key now, and drops its records from now on.
    pub fn erase(&mut self, relation: RelationId, key: &[u8]) -> Result<()> {
        let Some(table) = self.tables.iter().position(|table| table.relation.id == relation) else { return Ok(()) };
        self.capture(table).map(|mut capture| capture.delete_now(&key.into())).transpose()?;
        if let Role::Source { erased, .. } = &mut self.tables[table].role {
            erased.insert(key);
        }
        Ok(())
    }

    pub fn is_loading(&mut self, table: usize) -> &mut bool {
        &mut self.tables[table].is_loading
    }

    /// What a source table's entry in [`Checkpoint::operators`] is to be in each new shard, given those in the old.
    pub fn merge_memories<'a>(old: impl Iterator<Item = &'a serde_json::Value>) -> Result<serde_json::Value> {
        let old: Vec<Memory> = old.map(serde::Deserialize::deserialize).collect::<Result<_, _>>()?;
        Ok(serde_json::to_value(old.into_iter().fold(Memory::default(), Memory::and))?)
    }

    pub fn status(&mut self, table: usize) -> &mut Status {
        &mut self.tables[table].status
    }

    /// Whether some join looks rows up in this table. Loading such tables first spares fan-outs.
    pub fn is_looked_up(&self, table: usize) -> bool {
        self.joins().any(|inputs| inputs[1..].contains(&table))
    }

    pub(crate) fn is_joined(&self, table: usize) -> bool {
        self.joins().any(|inputs| inputs.contains(&table))
    }

    /// The inputs of each table that is made by joins.
    fn joins(&self) -> impl Iterator<Item = &[usize]> {
        self.tables.iter().filter(|table| matches!(table.role, Role::Derived { .. })).map(Table::inputs)
    }

    pub(crate) fn present(&self) -> Present<'_> {
        Present { tables: &self.tables, indexes: &self.indexes }
    }
}

impl Table {
    pub fn inputs(&self) -> &[usize] {
        match &self.role {
            Role::Source { .. } | Role::State => &[],
            Role::Derived { derive, .. } => &derive.tables,
            Role::Operator { operator, .. } => &operator.tables,
        }
    }

    pub fn backlog(&self) -> usize {
        match &self.role {
            Role::Source { memory, .. } => memory.backlog(),
            Role::Derived { work, .. } => work.backlog(),
            Role::Operator { memory, .. } => memory.backlog(),
            Role::State => 0,
        }
    }

    pub fn is_rebuilding(&self) -> bool {
        match &self.role {
            Role::Derived { work, .. } => work.is_rebuilding(),
            Role::Operator { memory, .. } => memory.rebuild.is_some(),
            Role::Source { .. } | Role::State => false,
        }
    }

    /// Sets or deletes a derived row.
    pub fn hold(&mut self, key: Key, held: Option<Row>, whole: bool) {
        self.members.iter_mut().for_each(|members| members.set(key.clone(), held.is_some()));
        self.rows.set(key, Head { whole: whole && held.is_some(), ..Head::UNKNOWN }, held);
    }
}
