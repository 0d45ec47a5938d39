//! A derived table's definition, compiled for timelines.
//!
//! The columns of all inputs are numbered in one sequence, in join order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use afterimage_model::{Catalog, Relation, Schema, columnar};
use afterimage_sql::{Derivation, JoinKind, plan_derived};
use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use super::program::Program;
use super::{Timeline, Values};
use crate::error::Result;

pub struct Derived {
    pub inputs: Vec<Input>,
    /// `steps[i]` joins `inputs[i + 1]`.
    pub steps: Vec<Step>,
    filter: Option<Program>,
    outputs: Vec<Output>,
    schema: Schema,
    logical: LogicalPlan,
}

pub struct Input {
    pub table: String,
    pub columns: Range<usize>,
}

pub struct Step {
    pub keeps_unmatched: bool,
    pub to_one: bool,
    /// The values that must be equal. `right` numbers the joined input's columns from 0.
    pub left: Vec<Program>,
    pub right: Vec<Program>,
    /// For each of the first columns of the joined input's key, the pair that gives it.
    pub key_pairs: Vec<usize>,
    pub residual: Option<Program>,
}

enum Output {
    Copied(usize),
    Computed(Program),
}

impl Derived {
    pub fn compile(catalog: &Catalog, relation: &Relation) -> Result<Self> {
        let Derivation { logical, join, .. } = plan_derived(catalog, relation)?;
        let all = join.schema()?;
        let program = |expr: &Expr| Program::compile(expr, &all);
        let mut inputs = Vec::<Input>::new();
        for input in &join.inputs {
            let first = inputs.last().map_or(0, |earlier| earlier.columns.end);
            inputs.push(Input { table: input.table.clone(), columns: first..first + input.schema.columns.len() });
        }
        let mut steps = Vec::new();
        for (step, at) in join.steps.iter().zip(1..) {
            let input = &join.inputs[at];
            let own = DFSchema::try_from_qualified_schema(input.qualifier.clone(), &input.schema.to_arrow())?;
            let pair_of =
                |&column: &usize| step.pairs.iter().position(|(_, own)| join.key_source_of(own) == Some((at, column)));
            steps.push(Step {
                keeps_unmatched: step.kind == JoinKind::Left,
                to_one: step.to_one,
                left: step.pairs.iter().map(|(left, _)| program(left)).try_collect()?,
                right: step.pairs.iter().map(|(_, right)| Program::compile(right, &own)).try_collect()?,
                key_pairs: input.schema.key.iter().map_while(pair_of).collect(),
                residual: step.residual.as_ref().map(program).transpose()?,
            });
        }
        let outputs = join.outputs.iter().map(|output| match join.source_of(output) {
            Some((input, column)) => Ok(Output::Copied(inputs[input].columns.start + column)),
            None => program(output).map(Output::Computed),
        });
        let (outputs, filter) = (outputs.try_collect()?, join.filter.as_ref().map(program).transpose()?);
        Ok(Self { inputs, steps, filter, outputs, schema: relation.schema.clone(), logical })
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(|input| input.table.as_str())
    }

    /// The query as written, where DataFusion runs it better for one instant: it pushes filters into every side of a
    /// join that multiplies rows.
    pub fn for_datafusion(&self) -> Option<&LogicalPlan> {
        self.multiplies().then_some(&self.logical)
    }

    fn multiplies(&self) -> bool {
        self.steps.iter().any(|step| !step.to_one)
    }

    /// For each input, the columns to read for these outputs; `None` for a left join that changes nothing of them.
    pub fn needs(&self, outputs: &[usize]) -> Vec<Option<Vec<usize>>> {
        let key = self.schema.key.iter().filter(|_| self.multiplies());
        let mut read = BTreeSet::new();
        for &output in outputs.iter().chain(key) {
            match &self.outputs[output] {
                Output::Copied(column) => read.extend([column]),
                Output::Computed(program) => read.extend(&program.reads),
            }
        }
        read.extend(self.filter.iter().flat_map(|program| &program.reads));
        let own = |read: &BTreeSet<usize>, input: &Input| {
            read.range(input.columns.clone()).map(|column| column - input.columns.start).collect_vec()
        };
        let mut needs = Vec::new();
        for (step, input) in self.steps.iter().zip(&self.inputs[1..]).rev() {
            let harmless = step.keeps_unmatched && step.to_one;
            if harmless && own(&read, input).is_empty() {
                needs.push(None);
                continue;
            }
            read.extend(step.programs().flat_map(|program| &program.reads));
            read.extend(step.right.iter().flat_map(|program| &program.reads).map(|own| input.columns.start + own));
            needs.push(Some(own(&read, input)));
        }
        needs.push(Some(own(&read, &self.inputs[0])));
        needs.reverse();
        needs
    }

    /// Turns the joined inputs into the table.
    pub fn finish(self: &Arc<Self>, mut joined: Timeline) -> Result<Timeline> {
        self.filter.iter().try_for_each(|filter| filter.filter(&mut joined))?;
        let mut table = Timeline { values: Arc::new(Projected(Arc::clone(self), joined.values)), ..joined };
        if self.multiplies() {
            self.regroup(&mut table)?;
        }
        Ok(table)
    }

    /// Brings each key's spans together. All come from one root key, so none is in another timeline.
    fn regroup(&self, table: &mut Timeline) -> Result<()> {
        let columns = table.gather(&self.schema.key, &table.spans)?;
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let keys = RowConverter::new(fields)?.convert_columns(&columns)?;
        let mut keyed = keys.iter().zip(table.spans.drain(..)).collect_vec();
        keyed.sort_by_key(|(key, span)| (*key, span.from));
        for (spans, key) in keyed.chunk_by(|a, b| a.0 == b.0).zip(0..) {
            table.spans.extend(spans.iter().map(|(_, span)| super::Span { key, ..*span }));
        }
        Ok(())
    }
}

impl Step {
    /// Those that read the earlier inputs.
    fn programs(&self) -> impl Iterator<Item = &Program> {
        self.left.iter().chain(&self.residual)
    }
}

struct Projected(Arc<Derived>, Arc<dyn Values>);

impl Values for Projected {
    fn gather(&self, columns: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let Self(derived, joined) = self;
        let copied = columns.iter().filter_map(|&column| match derived.outputs[column] {
            Output::Copied(from) => Some(from),
            Output::Computed(_) => None,
        });
        let mut copied = joined.gather(&copied.collect_vec(), rows)?.into_iter();
        let arrays = columns.iter().map(|&column| match &derived.outputs[column] {
            Output::Copied(_) => Ok(copied.next().expect("one array for each column")),
            Output::Computed(program) => {
                Ok(columnar::conform(&program.run(&**joined, rows)?, &derived.schema.columns[column].ty)?)
            }
        });
        arrays.collect()
    }
}
