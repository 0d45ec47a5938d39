//! Works out a derived table's rows for some rows of its root, against the other inputs as they are now.

use afterimage_model::{BoxError, ColumnSet, Key, Row};
use afterimage_sql::{JoinKind, JoinPlan, Step};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::utils::conjunction;
use hashbrown::HashMap;
use itertools::Itertools;

use crate::dataflow::Present;
use crate::disk::Disk;
use crate::error::JoinError;
use crate::index::{Access, Indexes};
use crate::program::{Frame, Program};

pub(crate) struct Evaluator {
    joins: Vec<Join>,
    filter: Option<Program>,
    /// The columns that are not copies of the root's.
    held: Program,
}

/// Picks the form in which each program runs.
type Mode = fn(&Program) -> &Program;

struct Join {
    kind: JoinKind,
    table: usize,
    value: Program,
    access: Access,
    residual: Option<Program>,
}

pub(crate) enum Failure {
    /// An expression failed on some row, as in a division by zero.
    Expression(DataFusionError),
    State(JoinError),
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::Expression(error)
    }
}

impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::State(error)
    }
}

impl Evaluator {
    /// `tables` gives the table of each input.
    pub fn new(plan: &JoinPlan, tables: &[usize], indexes: &mut Indexes, disk: &Disk) -> Result<Self, BoxError> {
        let mut joins = Vec::new();
        for (Step { kind, pairs, residual, .. }, input) in plan.steps.iter().zip(1..) {
            let own = pairs.iter().map(|(_, own)| own).collect_vec();
            let (access, used) = indexes.access(disk, plan, (input, tables[input]), &own)?;
            // An index may hold stale entries, so its matches are checked.
            let is_proven = |at: &usize| matches!(access, Access::Key) && used.contains(at);
            let unused = pairs.iter().enumerate().filter(|(at, _)| !is_proven(at));
            let residual = conjunction(unused.map(|(_, (a, b))| a.clone().eq(b.clone())).chain(residual.clone()));
            joins.push(Join {
                kind: *kind,
                table: tables[input],
                value: Program::for_keys(plan, used.iter().map(|&at| &pairs[at].0))?,
                access,
                residual: residual.map(|residual| Program::new(plan, &[&residual])).transpose()?,
            });
        }
        let held = plan.outputs.iter().filter(|output| !matches!(plan.source_of(output), Some((0, _)))).collect_vec();
        let filter = plan.filter.as_ref().map(|filter| Program::new(plan, &[filter])).transpose()?;
        Ok(Self { joins, filter, held: Program::new(plan, &held)? })
    }

    /// The columns of an input on which the held columns, or a row's being there, depend.
    pub fn columns_read(&self, input: usize) -> ColumnSet {
        let joins = self.joins.iter().flat_map(|join| std::iter::once(&join.value).chain(&join.residual));
        let programs = joins.chain(&self.filter).chain([&self.held]);
        programs.flat_map(|program| program.columns_read(input).iter().collect_vec()).collect()
    }

    /// The held part of each result, after the index of its root, in the roots' order.
    pub fn run(&self, roots: Vec<Option<Row>>, present: Present<'_>) -> Result<Vec<(usize, Row)>, Failure> {
        self.run_as(|program| program, roots, present)
    }

    /// The held parts of one root's results, where an expression has failed on it.
    pub fn run_or_null(&self, root: Option<Row>, present: Present<'_>) -> Result<impl Iterator<Item = Row>, Failure> {
        Ok(self.run_as(Program::or_null, vec![root], present)?.into_iter().map(|(_, held)| held))
    }

    fn run_as(&self, mode: Mode, roots: Vec<Option<Row>>, present: Present<'_>) -> Result<Vec<(usize, Row)>, Failure> {
        let mut origins = roots.iter().positions(Option::is_some).collect_vec();
        let mut frame = Frame::of(0, roots.into_iter().filter(Option::is_some).collect());
        for join in &self.joins {
            let (lefts, rights) = join.matches(mode, &frame, present)?;
            if !lefts.iter().copied().eq(0..frame.len) {
                (frame, origins) = (frame.take(&lefts), lefts.iter().map(|&at| origins[at]).collect());
            }
            frame.inputs.push(rights);
        }
        if let Some(filter) = &self.filter {
            let kept = mode(filter).test(&frame)?.into_iter().positions(|passes| passes).collect_vec();
            (frame, origins) = (frame.take(&kept), kept.iter().map(|&at| origins[at]).collect());
        }
        Ok(origins.into_iter().zip(mode(&self.held).rows(&frame)?).collect())
    }
}

impl Join {
    /// For each joined row, its row of `frame` and its match.
    fn matches(
        &self,
        mode: Mode,
        frame: &Frame,
        present: Present<'_>,
    ) -> Result<(Vec<usize>, Vec<Option<Row>>), Failure> {
        let mut known: HashMap<Key, Vec<Row>> = HashMap::new();
        let (mut lefts, mut rights) = (Vec::with_capacity(frame.len), Vec::with_capacity(frame.len));
        for (left, value) in mode(&self.value).keys(frame)?.into_iter().enumerate() {
            let Some(value) = value else { continue };
            let rows = match known.entry(value) {
                hashbrown::hash_map::Entry::Occupied(rows) => rows.into_mut(),
                hashbrown::hash_map::Entry::Vacant(place) => {
                    let keys = present.indexes.find(&self.access, place.key(), None, usize::MAX)?;
                    let rows = keys.iter().filter_map(|key| present.row(self.table, key).transpose());
                    place.insert(rows.try_collect()?)
                }
            };
            lefts.extend(std::iter::repeat_n(left, rows.len()));
            rights.extend(rows.iter().cloned().map(Some));
        }
        if let Some(residual) = &self.residual {
            let mut candidates = frame.take(&lefts);
            candidates.inputs.push(rights.clone());
            let passing = lefts.into_iter().zip(rights).zip(mode(residual).test(&candidates)?);
            (lefts, rights) = passing.filter_map(|(pair, passes)| passes.then_some(pair)).unzip();
        }
        if self.kind == JoinKind::Left {
            let unmatched = (0..frame.len).filter(|left| lefts.binary_search(left).is_err()).collect_vec();
            let padded = unmatched.into_iter().map(|left| (left, None));
            (lefts, rights) = lefts.into_iter().zip(rights).merge_by(padded, |a, b| a.0 <= b.0).unzip();
        }
        Ok((lefts, rights))
    }
}
