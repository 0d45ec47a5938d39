//! Guards the functions that make a value as large as a number tells them to. No memory pool counts such a value, so
//! one `range(1e12)` would end the process.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// For one batch of rows.
const MOST_MIB: usize = 64;
const GROWING: [&str; 7] = ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series"];

pub fn bound_functions(builder: &mut SessionStateBuilder) {
    let functions = builder.scalar_functions().iter_mut().flatten();
    for function in functions.filter(|function| GROWING.contains(&function.name())) {
        *function = Arc::new(Bounded(Arc::clone(function)).into());
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments: Vec<_> =
            call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<_>>()?;
        if result_bytes(self.name(), &arguments)? > (MOST_MIB << 20) as f64 {
            return exec_err!("{} would make more than {MOST_MIB} MiB at once", self.name());
        }
        self.0.invoke_with_args(call)
    }
}

/// A rough figure.
fn result_bytes(function: &str, arguments: &[ArrayRef]) -> Result<f64> {
    let total =
        |counts| Ok::<f64, datafusion::error::DataFusionError>(numbers(counts)?.iter().map(|n| n.max(0.0)).sum());
    let each = |values: &ArrayRef| {
        values.to_data().get_slice_memory_size().map(|bytes| (bytes as f64 / values.len().max(1) as f64).max(1.0))
    };
    Ok(match (function, arguments) {
        ("range" | "generate_series", [stop]) => 8.0 * total(stop)?,
        ("range" | "generate_series", [start, stop, step @ ..]) => {
            let (starts, stops) = (numbers(start)?, numbers(stop)?);
            let steps = step.first().map_or_else(|| Ok(vec![1.0; starts.len()]), numbers)?;
            let counts = itertools::izip!(starts, stops, steps).map(|(start, stop, step)| (stop - start) / step);
            8.0 * counts.filter(|count| count.is_finite() && *count > 0.0).sum::<f64>()
        }
        ("lpad" | "rpad", [_, length, ..]) => total(length)?,
        ("array_resize", [_, count]) => 8.0 * total(count)?,
        ("array_resize", [_, count, value]) | (_, [value, count]) => each(value)? * total(count)?,
        _ => 0.0,
    })
}

/// Times and intervals count in seconds. NULL is not a number.
fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let seconds = intervals.values().iter().map(|interval| {
            (f64::from(interval.months) * 30.0 + f64::from(interval.days)) * 86_400.0
                + interval.nanoseconds as f64 / 1e9
        });
        return Ok(seconds.collect());
    }
    let (values, per_second) = match values.data_type().is_temporal() {
        true => (cast(&cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?, &DataType::Int64)?, 1e6),
        false => (Arc::clone(values), 1.0),
    };
    let floats = cast(&values, &DataType::Float64)?;
    Ok(floats.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN) / per_second).collect())
}
