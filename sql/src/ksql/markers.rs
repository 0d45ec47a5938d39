//! Functions that only carry a type through DataFusion's planner. The stages of a query take them out again.

use std::sync::Arc;

use afterimage_model::Type;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

pub(crate) const EXPLODE: &str = "explode";
/// Its arguments are the lengths before and after, the grace, and whether that was written.
pub(crate) const WITHIN: &str = "__within";
pub(crate) const WINDOW_BOUNDS: [&str; 2] = ["__windowstart", "__windowend"];

const AGGREGATES: [&str; 7] =
    ["collect_list", "collect_set", "latest_by_offset", "earliest_by_offset", "topk", "topkdistinct", "histogram"];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker {
    name: &'static str,
    signature: Signature,
}

pub(crate) fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    let name = [EXPLODE, WITHIN].into_iter().chain(WINDOW_BOUNDS).find(|known| *known == name)?;
    Some(Arc::new(ScalarUDF::new_from_impl(Marker::new(name))))
}

pub(crate) fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    let name = AGGREGATES.into_iter().find(|known| *known == name)?;
    Some(Arc::new(AggregateUDF::new_from_impl(Marker::new(name))))
}

/// The arguments of `expr`, if it is a call of `name`.
pub(crate) fn arguments<'a>(expr: &'a Expr, name: &str) -> Option<&'a [Expr]> {
    match expr {
        Expr::Alias(alias) => arguments(&alias.expr, name),
        Expr::ScalarFunction(call) if call.name() == name => Some(&call.args),
        _ => None,
    }
}

impl Marker {
    fn new(name: &'static str) -> Self {
        let signature = match WINDOW_BOUNDS.contains(&name) {
            true => Signature::nullary(Volatility::Immutable),
            false => Signature::variadic_any(Volatility::Immutable),
        };
        Self { name, signature }
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match (self.name, arguments) {
            (EXPLODE, [DataType::List(item)]) => Ok(item.data_type().clone()),
            (EXPLODE, _) => plan_err!("EXPLODE takes one array"),
            (WITHIN, _) => Ok(DataType::Boolean),
            _ => Ok(DataType::Int64),
        }
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!("{} has no value by itself", self.name)
    }
}

impl AggregateUDFImpl for Marker {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let is_one_value = self.name.ends_with("_by_offset") && !arguments.get(1).is_some_and(DataType::is_integer);
        Ok(match arguments.first() {
            None => return plan_err!("{} needs an argument", self.name),
            Some(DataType::Utf8) if self.name == "histogram" => Type::Map(Box::new(Type::BigInt)).to_arrow(),
            Some(_) if self.name == "histogram" => return plan_err!("HISTOGRAM takes a STRING; CAST its argument"),
            Some(value) if is_one_value => value.clone(),
            Some(value) => DataType::new_list(value.clone(), true),
        })
    }

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        not_impl_err!("{} works only in CREATE TABLE", self.name)
    }
}
