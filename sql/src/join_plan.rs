//! A derived table's query, flattened to a chain of joins, one filter and one projection.

use afterimage_model::{Schema, Type};
use datafusion::common::{Column, DFSchema, Result, TableReference, plan_datafusion_err};
use datafusion::logical_expr::{Expr, ExprSchemable};

/// Every expression reads the inputs' own columns, as [`Input::column`] names them.
#[derive(Clone, Debug)]
pub struct JoinPlan {
    /// In join order. The first is the root: each output row comes from one of its rows.
    pub inputs: Vec<Input>,
    /// `steps[i]` joins `inputs[i + 1]` to those before it.
    pub steps: Vec<Step>,
    /// Applied after all joins.
    pub filter: Option<Expr>,
    /// One for each column of the table.
    pub outputs: Vec<Expr>,
}

/// One use of a table; a self-join has two.
#[derive(Clone, Debug)]
pub struct Input {
    /// The table's declared name.
    pub table: String,
    /// Unique within the plan.
    pub qualifier: TableReference,
    pub schema: Schema,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kind: JoinKind,
    /// Equalities: an expression over earlier inputs (or a constant), and one of the same type over this input.
    pub pairs: Vec<(Expr, Expr)>,
    /// The rest of a left join's condition.
    pub residual: Option<Expr>,
    /// The pairs cover this input's key, so at most one row matches.
    pub to_one: bool,
    pub link: Link,
}

/// The way back from a changed row of a step's input towards the root rows that it may affect.
#[derive(Clone, Debug)]
pub struct Link {
    /// An earlier input.
    pub input: usize,
    /// The step's pairs whose first expression reads that input alone.
    pub pairs: Vec<usize>,
}

impl Input {
    pub fn column(&self, index: usize) -> Expr {
        Expr::Column(Column::new(Some(self.qualifier.clone()), &self.schema.columns[index].name))
    }

    pub fn columns(&self) -> Vec<Expr> {
        (0..self.schema.columns.len()).map(|index| self.column(index)).collect()
    }

    /// The index of `column`, if it is one of this input's.
    pub fn index_of(&self, column: &Column) -> Option<usize> {
        (column.relation.as_ref() == Some(&self.qualifier))
            .then(|| self.schema.columns.iter().position(|own| own.name == column.name))?
    }
}

impl JoinPlan {
    /// One that joins nothing: it only tells what these inputs' columns are.
    pub(crate) fn scope(inputs: Vec<Input>) -> Self {
        Self { inputs, steps: Vec::new(), filter: None, outputs: Vec::new() }
    }

    /// Those of its joins, and its filter.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Expr> {
        let steps = self.steps.iter();
        let of_steps = steps.flat_map(|step| step.pairs.iter().flat_map(|(a, b)| [a, b]).chain(&step.residual));
        of_steps.chain(&self.filter)
    }

    /// The input and the column within it.
    pub fn locate(&self, column: &Column) -> Option<(usize, usize)> {
        self.inputs.iter().enumerate().find_map(|(at, input)| Some((at, input.index_of(column)?)))
    }

    /// The input and column that `expr` merely copies.
    pub fn source_of(&self, expr: &Expr) -> Option<(usize, usize)> {
        self.locate(expr.try_as_col()?)
    }

    /// Like [`JoinPlan::source_of`], but also through a cast that leaves key bytes as they are.
    pub fn key_source_of(&self, expr: &Expr) -> Option<(usize, usize)> {
        self.source_of(crate::expressions::without_widening(expr, &self.inputs))
    }

    /// A copied column keeps its declared type.
    pub fn types_of<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Type>> {
        let schema = self.schema()?;
        let type_of = |expr: &Expr| {
            if let Some((input, column)) = self.source_of(expr) {
                return Ok(self.inputs[input].schema.columns[column].ty.clone());
            }
            let ty = expr.get_type(&schema)?;
            Type::from_arrow(&ty).ok_or_else(|| plan_datafusion_err!("a value of type {ty} cannot be kept; CAST it"))
        };
        exprs.into_iter().map(type_of).collect()
    }

    /// All columns of all inputs.
    pub fn schema(&self) -> Result<DFSchema> {
        schema_of(&self.inputs)
    }
}

pub(crate) fn schema_of(inputs: &[Input]) -> Result<DFSchema> {
    inputs.iter().try_fold(DFSchema::empty(), |schema, input| {
        schema.join(&DFSchema::try_from_qualified_schema(input.qualifier.clone(), &input.schema.to_arrow())?)
    })
}
