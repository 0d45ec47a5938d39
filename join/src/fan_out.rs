//! Finds the root rows that a change to a joined row may affect.
//!
//! A change leaves a task: "the rows with this join value, after this key". Tasks run in slices and are part of
//! each commit, so live changes overtake a large one and a crash resumes it.

use std::collections::BTreeMap;

use afterimage_model::{BoxError, ColumnSet, Key, Row};
use afterimage_sql::JoinPlan;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::dataflow::Present;
use crate::delta::Delta;
use crate::disk::Disk;
use crate::error::Result;
use crate::evaluate::Evaluator;
use crate::index::{Access, Indexes, values_around};
use crate::program::Program;
use crate::purge::HexKey;

const CHUNK_ROWS: usize = 2048;

/// `links[i]` leads from input `i + 1` towards the root.
pub(crate) struct FanOut {
    links: Vec<Link>,
}

struct Link {
    from_table: usize,
    /// The columns of the joined input that matter to the result.
    columns: ColumnSet,
    value: Program,
    to_input: usize,
    to_table: usize,
    access: Access,
}

/// The unfinished tasks, by input and join value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Tasks(BTreeMap<usize, BTreeMap<HexKey, Task>>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Task {
    after: Option<HexKey>,
    /// The row changed again under way. Going on to the end first keeps a hot row from starving its last keys.
    again: bool,
}

impl Tasks {
    pub fn len(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    fn add(&mut self, input: usize, value: Key) {
        let task = self.0.entry(input).or_default().entry(HexKey(value)).or_default();
        task.again = task.after.is_some();
    }

    /// New tasks go before started ones, so a small one never waits for a large one.
    fn in_order(&self) -> Vec<(usize, HexKey)> {
        let all = self.0.iter().flat_map(|(input, tasks)| tasks.iter().map(move |(value, task)| (task, *input, value)));
        all.sorted_by_key(|(task, ..)| task.after.is_some()).map(|(_, input, value)| (input, value.clone())).collect()
    }
}

impl FanOut {
    pub fn new(
        plan: &JoinPlan,
        tables: &[usize],
        evaluator: &Evaluator,
        indexes: &mut Indexes,
        disk: &Disk,
    ) -> Result<Self, BoxError> {
        let mut links = Vec::new();
        for (step, input) in plan.steps.iter().zip(1..) {
            let pairs = step.link.pairs.iter().map(|&at| &step.pairs[at]).collect_vec();
            let (to_input, to_table) = (step.link.input, tables[step.link.input]);
            let earlier = pairs.iter().map(|(earlier, _)| earlier).collect_vec();
            let (access, used) = indexes.access(disk, plan, (to_input, to_table), &earlier)?;
            let mut columns = evaluator.columns_read(input);
            columns.extend(Program::for_keys(plan, step.pairs.iter().map(|(_, own)| own))?.columns_read(input).iter());
            let value = Program::for_keys(plan, used.iter().map(|&at| &pairs[at].1))?;
            links.push(Link { from_table: tables[input], columns, value, to_input, to_table, access });
        }
        Ok(Self { links })
    }

    /// Leaves a task for each change that could show in the result. `deltas` holds each table's.
    pub fn notice(&self, tasks: &mut Tasks, deltas: &[Vec<Delta>]) {
        for (link, input) in self.links.iter().zip(1..) {
            let relevant = deltas[link.from_table].iter().filter(|delta| delta.touches(&link.columns)).collect_vec();
            for (before, after) in
                relevant.chunks(CHUNK_ROWS).flat_map(|chunk| values_around(&link.value, input, chunk))
            {
                before.into_iter().chain(after).for_each(|value| tasks.add(input, value));
            }
        }
    }

    /// Runs tasks until they have passed about `budget` rows, and gives the root keys reached.
    pub fn run(&self, tasks: &mut Tasks, mut budget: usize, present: Present<'_>) -> Result<Vec<Key>> {
        let mut roots = Vec::new();
        while budget > 0 && tasks.len() > 0 {
            for (input, value) in tasks.in_order() {
                let Some(task) = tasks.0.get_mut(&input).filter(|_| budget > 0).and_then(|tasks| tasks.remove(&value))
                else {
                    break;
                };
                let link = &self.links[input - 1];
                let keys =
                    present.indexes.find(&link.access, &value.0, task.after.as_ref().map(|key| &key.0), budget)?;
                let rest = match keys.last() {
                    Some(last) if keys.len() == budget => Some(Task { after: Some(HexKey(last.clone())), ..task }),
                    _ => task.again.then(Task::default),
                };
                tasks.0.entry(input).or_default().extend(rest.map(|rest| (value, rest)));
                budget -= keys.len();
                if link.to_input == 0 {
                    roots.extend(keys);
                } else {
                    let rows: Vec<Option<Row>> =
                        keys.iter().map(|key| present.row(link.to_table, key)).try_collect()?;
                    let values = self.links[link.to_input - 1].value.keys_where_defined(link.to_input, &rows);
                    values.into_iter().flatten().for_each(|value| tasks.add(link.to_input, value));
                }
            }
        }
        Ok(roots)
    }
}
