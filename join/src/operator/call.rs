//! One aggregate function: how it takes a row, gives one back, merges with another session's, and ends.

use std::cmp::Ordering;
use std::sync::Arc;

use afterimage_model::cell::{self, Cells};
use afterimage_model::{BoxError, Cell, Key, RowBuilder, Type, columnar};
use afterimage_sql::{self as sql, Function};
use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use itertools::Itertools;

use super::bag::{Bag, counted};
use super::store::{Kind, Shelves, Store, next_integer};
use super::sum::ExactSum;
use crate::error::Result;

pub(super) struct Call {
    plan: sql::Call,
    /// Of all the values that the aggregate's rows have.
    types: Vec<Type>,
    retracts: bool,
    /// Where the result cannot be had from less than all the values.
    bag: Option<Bag>,
    other: Option<AggregateFunctionExpr>,
}

/// What one group holds for one call.
#[derive(Clone, Default)]
pub(super) struct Accumulator {
    /// Of the values that are not NULL; with a bag, of the distinct ones.
    count: i64,
    held: Held,
}

#[derive(Clone, Default)]
enum Held {
    #[default]
    Nothing,
    Whole(i128),
    /// On a stream, added in the order of arrival as ksqlDB does.
    Float(f64),
    Exact(Box<ExactSum>),
    /// Each after the number of its record, where the order of arrival must survive a merge.
    Values(Vec<(i64, Option<Key>)>),
}

/// One row, on its way into or out of a group.
pub(super) struct Entry<'a> {
    pub cells: &'a [Cell<'a>],
    /// 1, or -1 for a retraction.
    pub sign: i64,
    pub number: i64,
}

impl Call {
    pub fn new(
        plan: &sql::Call,
        flow: &sql::Flow,
        (retracts, is_windowed): (bool, bool),
        shelves: &mut Shelves,
    ) -> Result<Self, BoxError> {
        let (types, value) = (flow.types()?, plan.arguments.start);
        let order = match plan.function {
            Function::CountDistinct | Function::Histogram | Function::Other { .. } => Some(plan.order.clone()),
            Function::Min | Function::Collect { distinct: true } if retracts => Some(vec![(value, false, true)]),
            Function::Max | Function::Top { .. } if retracts => Some(vec![(value, true, false)]),
            _ => None,
        };
        let kind = if plan.function == Function::CountDistinct && !is_windowed { Kind::Plain } else { Kind::Ordered };
        let bag = order.map(|order| Bag { shelf: shelves.next(kind), order, arguments: plan.arguments.clone() });
        let mut other = None;
        if let Function::Other { function, ignores_nulls, .. } = &plan.function {
            let argument = |(column, at): (usize, usize)| -> Arc<dyn PhysicalExpr> {
                // Some functions want a literal, as for a percentile.
                let constant = sql::compile(&flow.outputs[at], &DFSchema::empty()).ok().filter(|it| it.is::<Literal>());
                constant.unwrap_or_else(|| Arc::new(Column::new("value", column)))
            };
            let fields = plan.arguments.clone().map(|at| Field::new("value", types[at].to_arrow(), true)).collect_vec();
            let arguments = plan.arguments.clone().enumerate().map(argument).collect();
            // The others get their rows in order, but a percentile sorts its values itself.
            let order = plan.order.iter().filter(|_| function.supports_within_group_clause());
            let order = order.map(|&(_, descending, nulls_first)| {
                PhysicalSortExpr::new(Arc::new(Column::new("value", 0)), SortOptions { descending, nulls_first })
            });
            let builder = AggregateExprBuilder::new(Arc::clone(function), arguments).alias(function.name());
            let builder = builder.order_by(order.collect());
            let built = builder.schema(Arc::new(Schema::new(fields))).with_ignore_nulls(*ignores_nulls).build()?;
            built.create_accumulator()?;
            other = Some(built);
        }
        Ok(Self { plan: plan.clone(), types, retracts, bag, other })
    }

    pub fn start(&self) -> Accumulator {
        let held = match self.plan.function {
            Function::Count => Held::Nothing,
            _ if self.bag.is_some() => Held::Nothing,
            Function::Sum | Function::Average if self.ty().integer_range().is_some() => Held::Whole(0),
            Function::Sum | Function::Average if self.retracts => Held::Exact(Box::default()),
            Function::Sum | Function::Average => Held::Float(0.0),
            _ => Held::Values(Vec::new()),
        };
        Accumulator { count: 0, held }
    }

    pub fn add(&self, own: &mut Accumulator, group: i64, entry: &Entry<'_>, store: &mut Store<'_>) -> Result<()> {
        let Entry { cells, sign, number } = *entry;
        let value = cells[self.plan.arguments.start];
        let keeps_nulls = matches!(
            self.plan.function,
            Function::Collect { .. } | Function::Other { .. } | Function::ByOffset { keeps_nulls: true, .. }
        );
        let is_filtered = self.plan.filter.is_some_and(|at| cells[at].is_none_or(<[u8]>::is_empty));
        if is_filtered || (value.is_none() && !keeps_nulls) {
            return Ok(());
        }
        let bytes = value.unwrap_or_default();
        own.count += match &self.bag {
            Some(bag) => bag.add(group, (cells, &self.types), sign, store)?,
            None => sign,
        };
        match &mut own.held {
            Held::Nothing => {}
            Held::Whole(sum) => *sum = sum.wrapping_add(cell::integer(bytes) * i128::from(sign)),
            Held::Float(sum) => *sum += cell::float(bytes),
            Held::Exact(sum) => sum.add(cell::float(bytes), sign),
            Held::Values(values) if sign < 0 => {
                values.iter().rposition(|(_, held)| held.as_deref() == value).map(|at| values.remove(at));
            }
            Held::Values(values) => self.keep(values, number, value),
        }
        Ok(())
    }

    fn keep(&self, values: &mut Vec<(i64, Option<Key>)>, number: i64, value: Cell<'_>) {
        let is_known = || values.iter().any(|(_, held)| held.as_deref() == value);
        let place_among = |order| values.partition_point(|(_, held)| self.compare(value, held.as_deref()) != order);
        let (place, most, number) = match self.plan.function {
            Function::Collect { distinct: true } | Function::Top { distinct: true, .. } if is_known() => return,
            Function::Min => (place_among(Ordering::Less), 1, 0),
            Function::Max => (place_among(Ordering::Greater), 1, 0),
            Function::Top { count, .. } => (place_among(Ordering::Greater), count, 0),
            Function::ByOffset { latest, count, .. } => {
                // The latest are held newest first, so that it is always the last value that falls out.
                (values.partition_point(|(held, _)| (*held < number) != latest), count.unwrap_or(1), number)
            }
            _ => (values.len(), usize::MAX, 0),
        };
        if place < most {
            values.truncate(most - 1);
            values.insert(place, (number, value.map(Key::from_slice)));
        }
    }

    fn compare(&self, a: Cell<'_>, b: Cell<'_>) -> Ordering {
        let (a, b) = (a.unwrap_or_default(), b.unwrap_or_default());
        match self.ty() {
            Type::Float | Type::Double => cell::float(a).total_cmp(&cell::float(b)),
            Type::String | Type::Bytes | Type::Json => a.cmp(b),
            _ => cell::integer(a).cmp(&cell::integer(b)),
        }
    }

    /// Takes in what a later session of the group holds. The numbers are those of the two groups.
    pub fn merge(
        &self,
        own: &mut Accumulator,
        later: Accumulator,
        (to, from): (i64, i64),
        store: &mut Store<'_>,
    ) -> Result<()> {
        own.count += self.bag.as_ref().map_or(Ok(later.count), |bag| bag.pour(from, to, store))?;
        match (&mut own.held, later.held) {
            (Held::Whole(sum), Held::Whole(more)) => *sum = sum.wrapping_add(more),
            (Held::Float(sum), Held::Float(more)) => *sum += more,
            (Held::Values(values), Held::Values(more)) => {
                more.iter().for_each(|(number, value)| self.keep(values, *number, value.as_deref()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Frees what the store holds for a window that has closed.
    pub fn close(&self, group: i64, store: &mut Store<'_>) -> Result<()> {
        self.bag.as_ref().map_or(Ok(()), |bag| bag.clear(group, store).map(drop))
    }

    /// Appends the result, or else says why there is none.
    pub fn finish(
        &self,
        own: &Accumulator,
        group: i64,
        store: &Store<'_>,
        out: &mut RowBuilder,
    ) -> Result<Result<(), String>> {
        let divisor = if self.plan.function == Function::Average { own.count } else { 1 };
        match (&self.plan.function, &own.held, &self.bag) {
            (Function::Count | Function::CountDistinct, ..) => out.integer(own.count.into()),
            (Function::Sum | Function::Average, ..) if own.count == 0 => out.null(),
            (_, Held::Whole(sum), _) => return Ok(self.whole(*sum, divisor).map(|result| out.integer(result))),
            (_, Held::Float(sum), _) => out.float(sum / divisor as f64),
            (_, Held::Exact(sum), _) => out.float(sum.total() / divisor as f64),
            (Function::ByOffset { latest: true, .. }, Held::Values(values), _) => {
                self.list(values.iter().rev().map(|(_, value)| value.as_deref()), out);
            }
            (_, Held::Values(values), _) => self.list(values.iter().map(|(_, value)| value.as_deref()), out),
            (_, Held::Nothing, Some(bag)) => return self.finish_bag(bag, group, store, out),
            (_, Held::Nothing, None) => out.null(),
        }
        Ok(Ok(()))
    }

    fn whole(&self, sum: i128, divisor: i64) -> Result<i128, String> {
        let scale = |ty: &Type| if let Type::Decimal { scale, .. } = ty { u32::from(*scale) } else { 0 };
        let scaled = sum.checked_mul(10_i128.pow(scale(&self.plan.ty).saturating_sub(scale(self.ty()))));
        let fits =
            |result: &i128| self.plan.ty.integer_range().is_some_and(|(least, most)| (least..=most).contains(result));
        scaled
            .map(|sum| sum / i128::from(divisor))
            .filter(fits)
            .ok_or_else(|| format!("a sum does not fit {}", self.plan.ty))
    }

    /// The values as an array, or the first by itself, as the function has it.
    fn list<'a>(&self, mut values: impl Iterator<Item = Cell<'a>>, out: &mut RowBuilder) {
        match self.plan.function {
            Function::Min | Function::Max | Function::ByOffset { count: None, .. } => out.cell(values.next().flatten()),
            _ => out.nested(|out| values.for_each(|value| out.cell(value))),
        }
    }

    fn finish_bag(&self, bag: &Bag, group: i64, store: &Store<'_>, out: &mut RowBuilder) -> Result<Result<(), String>> {
        let (limit, distinct) = match self.plan.function {
            Function::Min | Function::Max => (1, true),
            Function::Top { count, distinct } => (count, distinct),
            Function::Other { distinct, .. } => (usize::MAX, distinct),
            _ => (usize::MAX, true),
        };
        let entries = bag.entries(group, limit, store)?;
        let repeated = entries.iter().map(counted).flat_map(|(count, arguments)| {
            std::iter::repeat_n(cell::sequence(arguments), if distinct { 1 } else { count as usize })
        });
        if let Some(other) = &self.other {
            return Ok(self.recompute(other, repeated.collect(), out).map_err(|error| error.to_string()));
        } else if self.plan.function == Function::Histogram {
            out.map(|out| {
                for (count, value) in entries.iter().map(counted) {
                    out.sequence(value);
                    out.integer(count.into());
                }
            });
        } else {
            self.list(repeated.take(limit).map(|mut cells| cells.next().flatten()), out);
        }
        Ok(Ok(()))
    }

    fn recompute(
        &self,
        function: &AggregateFunctionExpr,
        mut rows: Vec<Cells<'_>>,
        out: &mut RowBuilder,
    ) -> Result<(), BoxError> {
        let arrays = self.types[self.plan.arguments.clone()]
            .iter()
            .map(|ty| columnar::to_array(&columnar::next_column(&mut rows), ty));
        let (arrays, mut accumulator): (Vec<_>, _) = (arrays.try_collect()?, function.create_accumulator()?);
        if !rows.is_empty() {
            accumulator.update_batch(&arrays)?;
        }
        let result = columnar::conform(&accumulator.evaluate()?.to_array()?, &self.plan.ty)?;
        columnar::push_value(out, &result, 0, &self.plan.ty);
        Ok(())
    }

    pub fn read(&self, cells: &mut Cells<'_>) -> Accumulator {
        let Accumulator { mut held, .. } = self.start();
        let count = next_integer(cells);
        match &mut held {
            Held::Nothing => {}
            Held::Whole(sum) => *sum = cells.next().flatten().map_or(0, cell::integer),
            Held::Float(sum) => *sum = cells.next().flatten().map_or(0.0, cell::float),
            Held::Exact(sum) => **sum = ExactSum::read(cells),
            Held::Values(values) => {
                let pairs = cell::sequence(cells.next().flatten().unwrap_or_default()).tuples();
                values.extend(
                    pairs.map(|(number, value)| (number.map_or(0, cell::small_integer), value.map(Key::from_slice))),
                );
            }
        }
        Accumulator { count, held }
    }

    /// Of the first argument.
    fn ty(&self) -> &Type {
        &self.types[self.plan.arguments.start]
    }
}

impl Accumulator {
    pub fn write(&self, out: &mut RowBuilder) {
        out.integer(self.count.into());
        match &self.held {
            Held::Nothing => {}
            Held::Whole(sum) => out.integer(*sum),
            Held::Float(sum) => out.float(*sum),
            Held::Exact(sum) => sum.write(out),
            Held::Values(values) => out.nested(|out| {
                for (number, value) in values {
                    out.integer((*number).into());
                    out.cell(value.as_deref());
                }
            }),
        }
    }
}
