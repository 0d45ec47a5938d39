//! The plan of a relation that is kept up change by change: a stream, an aggregate or a union.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::Type;
use datafusion::common::Result;
use datafusion::logical_expr::{AggregateUDF, Expr};

use crate::{Input, JoinPlan};

/// Each change of its inputs goes through `flow`, and `end` makes the relation's rows of what comes out.
#[derive(Clone, Debug)]
pub struct Operator {
    pub flow: Flow,
    pub end: End,
}

#[derive(Clone, Debug)]
pub enum End {
    /// Each row is a record of a stream. `time` is the output that gives its `ROWTIME`, where that changes; it may
    /// follow the stream's own columns.
    Append {
        time: Option<usize>,
    },
    /// Each row is one of a table.
    Upsert,
    Aggregate(Box<Aggregate>),
}

/// Makes rows of rows. What a table retracts goes the same way as when it was added.
#[derive(Clone, Debug)]
pub struct Flow {
    pub root: Root,
    /// The columns of the root's rows, then those that each step adds.
    pub inputs: Vec<Input>,
    pub steps: Vec<FlowStep>,
    pub outputs: Vec<Expr>,
    /// Its records come from several streams, so a partition's number says nothing of their order in time.
    pub is_mixed: bool,
}

#[derive(Clone, Debug)]
pub enum Root {
    /// The changes of the relation that the first input names.
    Relation,
    /// The rows of several flows.
    Merge(Vec<Flow>),
    /// The outputs of both sides, end to end, for records that are close in time.
    Pair(Box<Pair>),
    /// Rows that the operator hands in.
    Given,
}

#[derive(Clone, Debug)]
pub enum FlowStep {
    Filter(Expr),
    /// Adds a column for each array, and makes a row for each place in the longest.
    Explode(Vec<Expr>),
    /// Adds TRUE and the value from `offset` records earlier with this partition, if there was one.
    Lag {
        partition: Vec<Expr>,
        value: Expr,
        offset: usize,
    },
    /// Adds the outputs of `table` for the row that had this key at the record's time, if there was one.
    Lookup {
        table: Flow,
        key: Vec<Expr>,
    },
}

/// A join of two streams. Lengths of time are milliseconds.
#[derive(Clone, Debug)]
pub struct Pair {
    /// The first `keys` outputs of both must be equal.
    pub sides: [Flow; 2],
    pub keys: usize,
    /// Whether a side's record is kept, padded, when it finds no match.
    pub outer: [bool; 2],
    /// A right record matches from `before` a left one until `after` it.
    pub before: i64,
    pub after: i64,
    pub grace: i64,
    /// Pads a record at once, as ksqlDB does with no `GRACE PERIOD`, though a match may follow.
    pub pads_early: bool,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    /// The flow's first outputs are the group.
    pub keys: usize,
    pub calls: Vec<Call>,
    pub window: Option<Window>,
    /// From a group, its results and its window's bounds to the table's row.
    pub finish: Flow,
}

/// One aggregate function. Its places are those of the flow's outputs.
#[derive(Clone, Debug)]
pub struct Call {
    pub function: Function,
    pub arguments: Range<usize>,
    /// Each with whether it descends, and whether NULL comes first.
    pub order: Vec<(usize, bool, bool)>,
    pub filter: Option<usize>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Count,
    CountDistinct,
    Sum,
    Average,
    Min,
    Max,
    /// The greatest values, greatest first.
    Top {
        count: usize,
        distinct: bool,
    },
    /// The values in the order of arrival.
    Collect {
        distinct: bool,
    },
    /// The first or last values to arrive: one by itself, or a list of `count`.
    ByOffset {
        latest: bool,
        count: Option<usize>,
        keeps_nulls: bool,
    },
    Histogram,
    /// DataFusion works it out again from all of the group's values.
    Other {
        function: Arc<AggregateUDF>,
        distinct: bool,
        ignores_nulls: bool,
    },
}

/// Lengths of time are milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub shape: Shape,
    pub grace: i64,
    /// How long queries show a window, by stream time.
    pub retention: Option<i64>,
    /// A window's row appears only once it has closed.
    pub emits_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A tumbling window advances by its size.
    Hopping {
        size: i64,
        advance: i64,
    },
    Session {
        gap: i64,
    },
}

impl Operator {
    /// Its flow and all those within it.
    pub fn flows(&self) -> Vec<&Flow> {
        self.flow.with_nested()
    }

    /// Each use of a relation.
    pub fn reads(&self) -> impl Iterator<Item = &Input> {
        self.flows().into_iter().filter_map(Flow::relation)
    }

    /// Each use of a table that a stream looks rows up in.
    pub fn looks_up(&self) -> impl Iterator<Item = &Input> {
        self.flows().into_iter().flat_map(|flow| &flow.steps).filter_map(|step| match step {
            FlowStep::Lookup { table, .. } => table.relation(),
            _ => None,
        })
    }

    /// Whether it holds earlier records of a stream, apart from aggregating them.
    pub fn remembers_records(&self) -> bool {
        let lags = |flow: &Flow| flow.steps.iter().any(|step| matches!(step, FlowStep::Lag { .. }));
        self.flows().into_iter().any(|flow| matches!(flow.root, Root::Pair(_)) || lags(flow))
    }

    pub fn aggregate(&self) -> Option<&Aggregate> {
        match &self.end {
            End::Aggregate(aggregate) => Some(aggregate),
            End::Append { .. } | End::Upsert => None,
        }
    }
}

impl Flow {
    pub(crate) fn over(root: Root, input: Input) -> Self {
        Self { root, outputs: input.columns(), inputs: vec![input], steps: Vec::new(), is_mixed: false }
    }

    /// What its expressions may read.
    pub fn scope(&self) -> JoinPlan {
        JoinPlan { outputs: self.outputs.clone(), ..JoinPlan::scope(self.inputs.clone()) }
    }

    pub fn types(&self) -> Result<Vec<Type>> {
        self.scope().types_of(&self.outputs)
    }

    pub fn relation(&self) -> Option<&Input> {
        matches!(self.root, Root::Relation).then(|| &self.inputs[0])
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let of_steps = self.steps.iter().flat_map(|step| match step {
            FlowStep::Filter(condition) => vec![condition],
            FlowStep::Explode(exprs) | FlowStep::Lookup { key: exprs, .. } => exprs.iter().collect(),
            FlowStep::Lag { partition, value, .. } => partition.iter().chain([value]).collect(),
        });
        of_steps.chain(&self.outputs)
    }

    /// Sets `is_mixed` here and in its branches, given the names of the relations that are.
    pub(crate) fn note_mixing(&mut self, mixed: &[String]) {
        let branches = match &mut self.root {
            Root::Merge(flows) => flows.as_mut_slice(),
            Root::Pair(pair) => &mut pair.sides,
            Root::Relation | Root::Given => &mut [],
        };
        branches.iter_mut().for_each(|branch| branch.note_mixing(mixed));
        self.is_mixed = match self.branches() {
            [] => self.relation().is_some_and(|input| mixed.contains(&input.table)),
            [only] => only.is_mixed,
            _ => true,
        };
    }

    /// The flows whose rows are its root's.
    pub(crate) fn branches(&self) -> &[Flow] {
        match &self.root {
            Root::Merge(flows) => flows,
            Root::Pair(pair) => &pair.sides,
            Root::Relation | Root::Given => &[],
        }
    }

    fn with_nested(&self) -> Vec<&Flow> {
        let in_steps = self.steps.iter().filter_map(|step| match step {
            FlowStep::Lookup { table, .. } => Some(table),
            _ => None,
        });
        std::iter::once(self).chain(self.branches().iter().chain(in_steps).flat_map(Flow::with_nested)).collect()
    }
}
