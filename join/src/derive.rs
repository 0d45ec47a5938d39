//! Keeps a derived table up: finds the root keys that may have other rows now, and compares those with the held.

use afterimage_model::{BoxError, ColumnSet, Key, Reject, Row, RowBuilder, Schema, key, text};
use afterimage_sql::JoinPlan;
use itertools::{EitherOrBoth, Itertools};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::dataflow::{Present, Table};
use crate::delta::Delta;
use crate::disk::Disk;
use crate::error::Result;
use crate::evaluate::{Evaluator, Failure};
use crate::fan_out::{FanOut, Tasks};
use crate::index::Indexes;
use crate::layout::Layout;
use crate::program::isolate_failures;
use crate::purge::HexKey;

/// Small enough that a chunk's rows stay in a core's cache.
const CHUNK_ROOTS: usize = 512;

pub(crate) struct Derive {
    /// The table of each input; the first is the root.
    pub tables: Vec<usize>,
    pub layout: Layout,
    /// A join multiplies rows, so a root has any number of them. Their keys start with the root's.
    pub multiplies: bool,
    evaluator: Evaluator,
    fan_out: FanOut,
    /// A change to the root's other columns only needs copying.
    root_columns: ColumnSet,
}

/// The work that a derived table still has to do. It is part of every commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Work {
    tasks: Tasks,
    rebuild: Option<Rebuild>,
}

/// After an edit: every root is worked out, and then every row of the old definition that is left.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rebuild {
    Roots(Option<HexKey>),
    Leftovers(Option<HexKey>),
}

/// What is to become of one derived row.
pub(crate) enum Effect {
    /// Its new held part, or `None` for a delete, where that differs; and its change, where the row does.
    Row {
        key: Key,
        held: Option<Option<Row>>,
        delta: Option<Delta>,
    },
    Reject(Reject),
}

struct Root<'a> {
    key: &'a Key,
    delta: Option<&'a Delta>,
    /// Its joins and expressions may give other values now.
    stale: bool,
}

impl Work {
    pub fn rebuild() -> Self {
        Self { tasks: Tasks::default(), rebuild: Some(Rebuild::Roots(None)) }
    }

    pub fn is_rebuilding(&self) -> bool {
        self.rebuild.is_some()
    }

    pub fn backlog(&self) -> usize {
        self.tasks.len() + usize::from(self.is_rebuilding())
    }
}

impl Derive {
    pub fn new(plan: &JoinPlan, tables: Vec<usize>, indexes: &mut Indexes, disk: &Disk) -> Result<Self, BoxError> {
        let evaluator = Evaluator::new(plan, &tables, indexes, disk)?;
        let copied = plan.outputs.iter().map(|output| plan.source_of(output).filter(|(input, _)| *input == 0));
        Ok(Self {
            layout: Layout::new(
                copied.map(|place| place.map(|(_, column)| column)).collect(),
                plan.inputs[0].schema.columns.len(),
            ),
            multiplies: plan.steps.iter().any(|step| !step.to_one),
            fan_out: FanOut::new(plan, &tables, &evaluator, indexes, disk)?,
            root_columns: evaluator.columns_read(0),
            evaluator,
            tables,
        })
    }

    /// The key of the root that a derived key comes from.
    pub fn root_key(&self, derived: &Key, root: &Schema) -> Key {
        Key::from_slice(&derived[..key::prefix_len(derived, root.key_columns().map(|column| &column.ty))])
    }

    /// The effects on `own` of this commit's `deltas` and of about `slice` rows of `work`, in key order, and
    /// how many roots were looked at.
    pub fn effects(
        &self,
        own: &Table,
        work: &mut Work,
        deltas: &[Vec<Delta>],
        slice: usize,
        present: Present<'_>,
    ) -> Result<(Vec<Effect>, usize)> {
        let (root_table, root_deltas) = (&present.tables[self.tables[0]], &deltas[self.tables[0]]);
        let every_root_changed =
            root_deltas.iter().filter(|delta| delta.before.is_none()).count() as u64 == root_table.status.rows;
        if !every_root_changed {
            self.fan_out.notice(&mut work.tasks, deltas);
        }
        // Small tasks are finished at once, however many this commit has made.
        let budget = slice + 2 * work.tasks.len();
        let mut stale = self.fan_out.run(&mut work.tasks, budget, present)?;
        stale.extend(self.rebuild_slice(own, root_table, work, slice)?);
        stale.par_sort_unstable();
        stale.dedup();

        let roots =
            root_deltas.iter().merge_join_by(&stale, |delta, key| delta.key.cmp(key)).map(|entry| match entry {
                EitherOrBoth::Left(delta) => {
                    Root { key: &delta.key, delta: Some(delta), stale: delta.touches(&self.root_columns) }
                }
                EitherOrBoth::Both(delta, key) => Root { key, delta: Some(delta), stale: true },
                EitherOrBoth::Right(key) => Root { key, delta: None, stale: true },
            });
        let rebuilding = work.is_rebuilding();
        let roots = roots.map(|root| Root { stale: root.stale || rebuilding, ..root }).collect_vec();
        let chunks: Vec<_> =
            roots.par_chunks(CHUNK_ROOTS).map(|chunk| self.chunk_effects(own, chunk, present)).collect();
        Ok((chunks.into_iter().flatten_ok().try_collect()?, roots.len()))
    }

    fn rebuild_slice(&self, own: &Table, root: &Table, work: &mut Work, slice: usize) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        let resume =
            |found: &[(Key, _)]| found.last().filter(|_| found.len() == slice).map(|last| HexKey(last.0.clone()));
        if let Some(Rebuild::Roots(after)) = &work.rebuild {
            let found = root.rows.scan(after.as_ref().map(|key| &key.0[..]), slice)?;
            work.rebuild = Some(resume(&found).map_or(Rebuild::Leftovers(None), |last| Rebuild::Roots(Some(last))));
            keys.extend(found.into_iter().filter(|(_, head)| head.live).map(|(key, _)| key));
        }
        if let Some(Rebuild::Leftovers(after)) = &work.rebuild {
            let found = own.rows.scan(after.as_ref().map(|key| &key.0[..]), slice)?;
            work.rebuild = resume(&found).map(|last| Rebuild::Leftovers(Some(last)));
            let left = found.iter().filter(|(_, head)| head.live && head.whole);
            keys.extend(left.map(|(key, _)| self.root_key(key, &root.relation.schema)));
        }
        Ok(keys)
    }

    fn chunk_effects(&self, own: &Table, roots: &[Root<'_>], present: Present<'_>) -> Result<Vec<Effect>> {
        let work = |roots: &[Root<'_>]| {
            let rows: Vec<_> = roots.iter().map(|root| self.root_row(root, present)).try_collect()?;
            let stale_rows = roots.iter().zip(&rows).map(|(root, row)| row.clone().filter(|_| root.stale)).collect();
            let mut results = self.evaluator.run(stale_rows, present)?.into_iter().peekable();
            let (mut effects, mut scratch) = (Vec::with_capacity(roots.len()), RowBuilder::default());
            for (at, (root, row)) in roots.iter().zip(&rows).enumerate() {
                let held = results.peeking_take_while(|(origin, _)| *origin == at).map(|(_, held)| held);
                self.compare(own, root, row.as_ref(), root.stale.then_some(held), &mut scratch, &mut effects)?;
            }
            Ok(effects)
        };
        let failed = |root: &Root<'_>, failure: Failure| {
            let Failure::Expression(error) = failure else { return Err(failure) };
            let row = self.root_row(root, present)?;
            let root_table = &present.tables[self.tables[0]].relation;
            let mut effects =
                vec![Effect::Reject(describe(&root_table.name, &root_table.schema, row.as_ref(), &error))];
            let results = self.evaluator.run_or_null(row.clone(), present)?;
            self.compare(own, root, row.as_ref(), Some(results), &mut RowBuilder::default(), &mut effects)?;
            Ok(effects)
        };
        isolate_failures(roots, &work, &failed).map_err(|failure| match failure {
            Failure::State(error) => error,
            Failure::Expression(error) => {
                crate::JoinError::Plan { table: own.relation.name.clone(), cause: error.into() }
            }
        })
    }

    fn root_row(&self, root: &Root<'_>, present: Present<'_>) -> Result<Option<Row>> {
        root.delta.map_or_else(|| present.row(self.tables[0], root.key), |delta| Ok(delta.after.clone()))
    }

    /// Compares one root's rows with the held ones. Without `results`, only the copied columns have changed.
    fn compare(
        &self,
        own: &Table,
        root: &Root<'_>,
        root_now: Option<&Row>,
        results: Option<impl Iterator<Item = Row>>,
        scratch: &mut RowBuilder,
        effects: &mut Vec<Effect>,
    ) -> Result<()> {
        let root_before = root.delta.map_or(root_now, |delta| delta.before.as_ref());
        let mut settle = |key: &Key, new: Option<Option<Row>>, scratch: &mut RowBuilder| -> Result<()> {
            let old = own.rows.held(key)?;
            let held = new.unwrap_or_else(|| old.clone().map(|old| self.layout.held_part(old, scratch)));
            let same_held =
                old.as_ref().map(|(is_whole, row)| (*is_whole, row)) == held.as_ref().map(|row| (false, row));
            if same_held && root.delta.is_none() {
                return Ok(());
            }
            let before = old.and_then(|(is_whole, row)| match is_whole {
                true => Some(row),
                false => root_before.map(|root| self.layout.assemble(&row, root, scratch)),
            });
            let after = held.as_ref().zip(root_now).map(|(held, root)| self.layout.assemble(held, root, scratch));
            let delta = match root.delta.filter(|_| same_held && before.is_some() && after.is_some()) {
                Some(root) => {
                    Some(Delta { key: key.clone(), before, after, changed: self.layout.copies_of(&root.changed) })
                        .filter(|delta| !delta.changed.is_empty())
                }
                None => Delta::between(key.clone(), before, after),
            };
            if delta.is_some() || !same_held {
                effects.push(Effect::Row { key: key.clone(), held: (!same_held).then_some(held), delta });
            }
            Ok(())
        };
        let Some(members) = &own.members else {
            return settle(root.key, results.map(|mut results| results.next()), scratch);
        };
        let old_keys: Vec<Key> = members.scan(root.key, None).try_collect()?;
        let Some(results) = results else {
            return old_keys.iter().try_for_each(|key| settle(key, None, scratch));
        };
        let keyed = results
            .zip(root_now.into_iter().cycle())
            .map(|(held, root)| (key::of_row(&self.layout.assemble(&held, root, scratch), &own.relation.schema), held));
        let new = keyed.sorted_by(|a, b| a.0.cmp(&b.0));
        for entry in old_keys.into_iter().merge_join_by(new, |old, (new, _)| old.cmp(new)) {
            match entry {
                EitherOrBoth::Left(key) => settle(&key, Some(None), scratch)?,
                EitherOrBoth::Right((key, held)) | EitherOrBoth::Both(_, (key, held)) => {
                    settle(&key, Some(Some(held)), scratch)?
                }
            }
        }
        Ok(())
    }
}

fn describe(table: &str, schema: &Schema, row: Option<&Row>, error: &datafusion::error::DataFusionError) -> Reject {
    let row = row.cloned().unwrap_or_default();
    let key = schema.key.iter().map(|&at| row.cell(at).map(|cell| text::to_string(cell, &schema.columns[at].ty)));
    let mut record = Vec::new();
    text::write_object(&mut record, row.bytes(), &schema.columns);
    Reject {
        position: format!("{table} {}", key.map(Option::unwrap_or_default).join(", ")),
        reason: error.find_root().message().into_owned(),
        record,
        key: Some(key::of_row(&row, schema)),
        ..Reject::default()
    }
}
