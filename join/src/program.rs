//! Runs DataFusion expressions on rows. Only the columns that they read become Arrow arrays.

use std::sync::Arc;

use afterimage_model::{Cell, ColumnSet, Key, Row, RowBuilder, Type, columnar, key};
use afterimage_sql::JoinPlan;
pub(crate) use afterimage_sql::isolate_failures;
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, Result, plan_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

/// Joined rows, as one list for each input of a plan. A padded input has `None`; an unread one may be empty.
pub(crate) struct Frame {
    pub inputs: Vec<Vec<Option<Row>>>,
    pub len: usize,
}

impl Frame {
    /// Rows of one input alone.
    pub fn of(input: usize, rows: Vec<Option<Row>>) -> Self {
        let mut inputs = vec![Vec::new(); input];
        let len = rows.len();
        inputs.push(rows);
        Self { inputs, len }
    }

    pub fn take(&self, indexes: &[usize]) -> Frame {
        let inputs = self.inputs.iter().map(|rows| indexes.iter().map(|&at| rows[at].clone()).collect()).collect();
        Frame { inputs, len: indexes.len() }
    }

    fn cell(&self, (input, column): Place, at: usize) -> Cell<'_> {
        self.inputs[input][at].as_ref()?.cell(column)
    }
}

/// An input, and a column of it.
type Place = (usize, usize);

#[derive(Clone)]
pub(crate) struct Program {
    terms: Vec<(Term, Type)>,
    /// The columns of the batch that computed terms run on.
    batch: Vec<(Place, Type)>,
    batch_schema: SchemaRef,
    reads: Vec<Place>,
    /// The same program, in which what fails on a row gives NULL.
    or_null: Option<Box<Program>>,
}

#[derive(Clone)]
enum Term {
    Copy(Place),
    Compute(Arc<dyn PhysicalExpr>),
}

/// A term's values for one frame.
enum Values {
    Copied(Place),
    Computed(ArrayRef),
}

impl Program {
    pub fn new(plan: &JoinPlan, exprs: &[&Expr]) -> Result<Self> {
        let type_at = |(input, column): Place| plan.inputs[input].schema.columns[column].ty.clone();
        let places = |exprs: &mut dyn Iterator<Item = &&Expr>| -> Vec<Place> {
            exprs
                .flat_map(|expr| expr.column_refs())
                .filter_map(|column| plan.locate(column))
                .sorted()
                .dedup()
                .collect()
        };
        let computed_from = places(&mut exprs.iter().filter(|expr| plan.source_of(expr).is_none()));
        let fields = computed_from.iter().map(|&(input, column)| {
            let input = &plan.inputs[input];
            (Some(input.qualifier.clone()), Arc::new(input.schema.columns[column].to_arrow()))
        });
        let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        let terms = exprs.iter().map(|expr| {
            if let Some(place) = plan.source_of(expr) {
                return Ok((Term::Copy(place), type_at(place)));
            }
            let data_type = datafusion::logical_expr::ExprSchemable::get_type(*expr, &schema)?;
            let ty = Type::from_arrow(&data_type).ok_or_else(|| plan_datafusion_err!("cannot hold a {data_type}"))?;
            let held = datafusion::logical_expr::cast(Expr::clone(expr), ty.to_arrow());
            Ok((Term::Compute(afterimage_sql::compile(&held, &schema)?), ty))
        });
        let mut program = Self {
            terms: terms.collect::<Result<_>>()?,
            batch: computed_from.iter().map(|&place| (place, type_at(place))).collect(),
            batch_schema: Arc::clone(schema.inner()),
            reads: places(&mut exprs.iter()),
            or_null: None,
        };
        let mut or_null = program.clone();
        for (term, _) in &mut or_null.terms {
            if let Term::Compute(expr) = term {
                *expr = afterimage_sql::or_null(expr)?;
            }
        }
        program.or_null = Some(Box::new(or_null));
        Ok(program)
    }

    /// Gives the value that a row has once its failure has been noted.
    pub fn or_null(&self) -> &Program {
        self.or_null.as_deref().unwrap_or(self)
    }

    /// For join values. A cast that leaves key bytes as they are is not run.
    pub fn for_keys<'a>(plan: &JoinPlan, exprs: impl Iterator<Item = &'a Expr>) -> Result<Self> {
        let plain = |expr: &Expr| plan.key_source_of(expr).map(|(input, column)| plan.inputs[input].column(column));
        let exprs: Vec<_> = exprs.map(|expr| plain(expr).unwrap_or_else(|| expr.clone())).collect();
        Self::new(plan, &exprs.iter().collect_vec())
    }

    pub fn columns_read(&self, input: usize) -> ColumnSet {
        self.reads.iter().filter(|place| place.0 == input).map(|place| place.1).collect()
    }

    /// Each row's values as a key, or `None` where one is NULL and so equals nothing.
    pub fn keys(&self, frame: &Frame) -> Result<Vec<Option<Key>>> {
        let values = self.run(frame)?;
        let mut scratch = RowBuilder::default();
        let keys = (0..frame.len).map(|at| {
            let mut key = Key::new();
            for (values, (_, ty)) in values.iter().zip(&self.terms) {
                scratch.clear();
                values.push(&mut scratch, frame, at, ty);
                key::push(&mut key, Some(afterimage_model::cell::sequence(scratch.as_bytes()).next()??), ty);
            }
            Some(key)
        });
        Ok(keys.collect())
    }

    /// Like [`Program::keys`] for rows of one input, with no regard to failures.
    pub fn keys_where_defined(&self, input: usize, rows: &[Option<Row>]) -> Vec<Option<Key>> {
        let keys = self.or_null().keys(&Frame::of(input, rows.to_vec())).unwrap_or_else(|_| vec![None; rows.len()]);
        let keys = keys.into_iter().zip(rows);
        keys.map(|(key, row)| key.filter(|_| row.is_some())).collect()
    }

    pub fn rows(&self, frame: &Frame) -> Result<Vec<Row>> {
        let values = self.run(frame)?;
        let mut row = RowBuilder::default();
        let rows = (0..frame.len).map(|at| {
            values.iter().zip(&self.terms).for_each(|(values, (_, ty))| values.push(&mut row, frame, at, ty));
            row.finish()
        });
        Ok(rows.collect())
    }

    /// Whether the program's one term is true, for each row.
    pub fn test(&self, frame: &Frame) -> Result<Vec<bool>> {
        Ok(match &self.run(frame)?[0] {
            Values::Copied(place) => {
                (0..frame.len).map(|at| frame.cell(*place, at).is_some_and(|bytes| !bytes.is_empty())).collect()
            }
            Values::Computed(array) => match array.as_boolean_opt() {
                Some(array) => array.iter().map(|value| value == Some(true)).collect(),
                None => vec![false; frame.len],
            },
        })
    }

    fn run(&self, frame: &Frame) -> Result<Vec<Values>> {
        let arrays = self
            .batch
            .iter()
            .map(|(place, ty)| columnar::to_array(&(0..frame.len).map(|at| frame.cell(*place, at)).collect_vec(), ty));
        let options = RecordBatchOptions::new().with_row_count(Some(frame.len));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.batch_schema), arrays.try_collect()?, &options)?;
        let values = self.terms.iter().map(|(term, ty)| {
            Ok(match term {
                Term::Copy(place) => Values::Copied(*place),
                Term::Compute(expr) => {
                    Values::Computed(columnar::conform(&expr.evaluate(&batch)?.into_array(frame.len)?, ty)?)
                }
            })
        });
        values.collect()
    }
}

impl Values {
    fn push(&self, out: &mut RowBuilder, frame: &Frame, at: usize, ty: &Type) {
        match self {
            Values::Copied(place) => out.cell(frame.cell(*place, at)),
            Values::Computed(array) => columnar::push_value(out, array, at, ty),
        }
    }
}
