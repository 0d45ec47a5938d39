//! `TRANSFORM`, `FILTER` and `REDUCE`, over arrays and maps.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options, interleave, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaArgument, LambdaParametersProgress, ValueOrLambda, Volatility,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Transform,
    Filter,
    Reduce,
}

/// Each with its name and how it is called.
const KINDS: [(Kind, &str, &str); 3] = [
    (Kind::Transform, "transform", "TRANSFORM(array, x => value) or TRANSFORM(map, (k, v) => text, (k, v) => value)"),
    (Kind::Filter, "filter", "FILTER(array, x => condition) or FILTER(map, (k, v) => condition)"),
    (Kind::Reduce, "reduce", "REDUCE(array, state, (s, x) => state) or REDUCE(map, state, (s, k, v) => state)"),
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Invocation {
    kind: Kind,
    name: &'static str,
    usage: &'static str,
    signature: HigherOrderSignature,
}

/// The members of each row's array or map.
struct Members {
    /// An array's items, or a map's keys and values.
    columns: Vec<ArrayRef>,
    /// Each row's places in `columns`.
    places: Vec<Range<u32>>,
    nulls: Option<NullBuffer>,
}

pub(crate) fn takes_lambdas(function: &str) -> bool {
    KINDS.iter().any(|(_, name, _)| name.eq_ignore_ascii_case(function))
}

pub(crate) fn higher_order_functions() -> impl Iterator<Item = Arc<HigherOrderUDF>> {
    KINDS.into_iter().map(|(kind, name, usage)| {
        let signature = HigherOrderSignature::user_defined(Volatility::Immutable);
        Arc::new(HigherOrderUDF::new_from_impl(Invocation { kind, name, usage, signature }))
    })
}

impl Invocation {
    fn misused(&self) -> DataFusionError {
        plan_datafusion_err!("write {}", self.usage)
    }

    fn member_types(&self, collection: &DataType) -> Result<Vec<DataType>> {
        match collection {
            DataType::List(item) => Ok(vec![item.data_type().clone()]),
            DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
                Ok(parts.iter().map(|part| part.data_type().clone()).collect())
            }
            _ => Err(self.misused()),
        }
    }
}

impl HigherOrderUDFImpl for Invocation {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    /// A decimal state has room to grow.
    fn coerce_value_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let widened = given.iter().map(|ty| match ty {
            DataType::Decimal128(_, scale) => DataType::Decimal128(38, *scale),
            other => other.clone(),
        });
        Ok(widened.collect())
    }

    fn lambda_parameters(
        &self,
        _: usize,
        fields: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        use ValueOrLambda::{Lambda, Value};
        let [Value(collection), rest @ ..] = fields else { return Err(self.misused()) };
        let mut types = self.member_types(collection.data_type())?;
        let lambdas = match (self.kind, rest, types.len()) {
            (Kind::Filter, [Lambda(_)], _) | (Kind::Transform, [Lambda(_)], 1) => 1,
            (Kind::Transform, [Lambda(_), Lambda(_)], 2) => 2,
            (Kind::Reduce, [Value(state), Lambda(_)], _) => {
                types.insert(0, state.data_type().clone());
                1
            }
            _ => return Err(self.misused()),
        };
        Ok(LambdaParametersProgress::Complete(vec![types.into_iter().map(field).collect(); lambdas]))
    }

    fn return_field_from_args(&self, call: HigherOrderReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types = call.arg_fields.iter().map(|(ValueOrLambda::Value(field) | ValueOrLambda::Lambda(field))| field);
        let types: Vec<_> = types.map(|field| field.data_type().clone()).collect();
        Ok(field(match (self.kind, types.as_slice()) {
            (Kind::Filter, [collection, DataType::Boolean]) => collection.clone(),
            (Kind::Transform, [_, item]) => DataType::new_list(item.clone(), true),
            (Kind::Transform, [_, key, value]) if key.is_string() => {
                let entry = vec![Field::new("key", DataType::Utf8, false), Field::new("value", value.clone(), true)];
                DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
            }
            (Kind::Reduce, [_, state, next]) if fraction_digits(next) <= fraction_digits(state) => state.clone(),
            (Kind::Reduce, [_, _, next]) => {
                return Err(plan_datafusion_err!("REDUCE gives a {next}; CAST its first state to that"));
            }
            _ => return Err(self.misused()),
        }))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let (mut values, mut lambdas) = (Vec::new(), Vec::new());
        for argument in &call.args {
            match argument {
                ValueOrLambda::Value(value) => values.push(value.to_array(call.number_rows)?),
                ValueOrLambda::Lambda(lambda) => lambdas.push(lambda),
            }
        }
        let (members, ty) = (Members::of(&values[0]), call.return_type());
        Ok(ColumnarValue::Array(match self.kind {
            Kind::Transform => members.transform(&lambdas, ty)?,
            Kind::Filter => members.filter(lambdas[0], ty)?,
            Kind::Reduce => members.reduce(&values[1], lambdas[0], ty)?,
        }))
    }
}

impl Members {
    fn of(collections: &ArrayRef) -> Self {
        let (columns, offsets) = match collections.as_map_opt() {
            Some(maps) => (maps.entries().columns().to_vec(), maps.offsets()),
            None => (vec![Arc::clone(collections.as_list::<i32>().values())], collections.as_list::<i32>().offsets()),
        };
        let places = offsets.windows(2).enumerate();
        let places =
            places.map(|(row, ends)| if collections.is_null(row) { 0..0 } else { ends[0] as u32..ends[1] as u32 });
        Self { columns, places: places.collect(), nulls: collections.nulls().cloned() }
    }

    /// The lambda's value for each member of each row.
    fn apply(&self, lambda: &LambdaArgument) -> Result<ArrayRef> {
        let members = self.places.iter().zip(0..).flat_map(|(places, row)| places.clone().map(move |at| (row, at)));
        let (rows, places): (Vec<u32>, Vec<u32>) = members.unzip();
        evaluate(lambda, &take_arrays(&self.columns, &UInt32Array::from(places), None)?, rows)
    }

    fn transform(self, lambdas: &[&LambdaArgument], ty: &DataType) -> Result<ArrayRef> {
        let columns = lambdas.iter().map(|lambda| self.apply(lambda)).collect::<Result<_>>()?;
        collect(columns, self.places.iter().map(ExactSizeIterator::len).collect(), self.nulls, ty)
    }

    fn filter(self, lambda: &LambdaArgument, ty: &DataType) -> Result<ArrayRef> {
        let verdicts = self.apply(lambda)?;
        let (mut verdicts, mut kept, mut lengths) = (verdicts.as_boolean().iter(), Vec::new(), Vec::new());
        for places in self.places {
            let before = kept.len();
            kept.extend(places.filter(|_| verdicts.next() == Some(Some(true))));
            lengths.push(kept.len() - before);
        }
        collect(take_arrays(&self.columns, &UInt32Array::from(kept), None)?, lengths, self.nulls, ty)
    }

    /// Each round takes one more member of every row that has one. A state that starts as NULL stays so.
    fn reduce(self, first: &ArrayRef, lambda: &LambdaArgument, ty: &DataType) -> Result<ArrayRef> {
        let mut rounds = vec![Arc::clone(first)];
        // Each row's latest state: its round, and its place there.
        let mut states: Vec<_> = (0..first.len()).map(|row| (0, row)).collect();
        let mut rows: Vec<_> = (0..first.len() as u32).filter(|&row| first.is_valid(row as usize)).collect();
        for round in 0.. {
            rows.retain(|&row| round < self.places[row as usize].len());
            if rows.is_empty() {
                break;
            }
            let of_rows = |place: &dyn Fn(usize) -> u32| {
                UInt32Array::from_iter_values(rows.iter().map(|&row| place(row as usize)))
            };
            let mut parameters = vec![take(&rounds[round], &of_rows(&|row| states[row].1 as u32), None)?];
            parameters.extend(take_arrays(
                &self.columns,
                &of_rows(&|row| self.places[row].start + round as u32),
                None,
            )?);
            rounds.push(conform(&evaluate(lambda, &parameters, rows.clone())?, ty)?);
            rows.iter().enumerate().for_each(|(place, &row)| states[row as usize] = (round + 1, place));
        }
        Ok(interleave(&rounds.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &states)?)
    }
}

/// `rows` tells which row each set of parameters belongs to, for the columns that the lambda reads.
fn evaluate(lambda: &LambdaArgument, parameters: &[ArrayRef], rows: Vec<u32>) -> Result<ArrayRef> {
    let getters: Vec<_> = parameters.iter().map(|values| || Ok(Arc::clone(values))).collect();
    let getters: Vec<_> = getters.iter().map(|getter| getter as &dyn Fn() -> Result<ArrayRef>).collect();
    let rows = UInt32Array::from(rows);
    lambda.evaluate(&getters, |columns| Ok(take_arrays(columns, &rows, None)?))?.into_array(rows.len())
}

fn collect(columns: Vec<ArrayRef>, lengths: Vec<usize>, nulls: Option<NullBuffer>, ty: &DataType) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(lengths);
    match ty {
        DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
            let columns = columns.iter().zip(parts).map(|(column, part)| conform(column, part.data_type()));
            let entries = StructArray::try_new(parts.clone(), columns.collect::<Result<_>>()?, None)?;
            Ok(Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, false)?))
        }
        DataType::List(item) => {
            Ok(Arc::new(ListArray::try_new(Arc::clone(item), offsets, conform(&columns[0], item.data_type())?, nulls)?))
        }
        other => Err(plan_datafusion_err!("{other} is no array and no map")),
    }
}

fn conform(values: &ArrayRef, ty: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, ty, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn field(ty: DataType) -> FieldRef {
    Arc::new(Field::new("", ty, true))
}

/// A cast to a type with fewer would round.
fn fraction_digits(ty: &DataType) -> i8 {
    match ty {
        DataType::Decimal128(_, scale) => *scale,
        _ if ty.is_floating() => i8::MAX,
        _ => 0,
    }
}
