//! ksqlDB's scalar functions that DataFusion lacks. Each is a plain function over one row's cells.

mod bytes;
mod casts;
mod collections;
mod json;
mod namesakes;
mod text;
mod times;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use afterimage_model::{Cell, RowBuilder, Type, cell, columnar};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(crate) use self::casts::{cast_as_java, whole_time};

/// The type that an argument is cast to.
#[derive(Clone, Copy, Debug)]
enum Takes {
    Text,
    /// Text that this must take. A constant is checked when it is planned.
    Checked(fn(&str) -> Outcome),
    Integer,
    Double,
    Boolean,
    Bytes,
    Timestamp,
    Any,
}

type Outcome = std::result::Result<(), String>;

#[derive(Clone, Copy, Debug)]
struct Definition {
    name: &'static str,
    takes: &'static [Takes],
    /// How many arguments a call must have. NULL in any of them makes the result NULL.
    required: usize,
    /// The last argument may be repeated.
    is_variadic: bool,
    /// `None` if the arguments' types will not do.
    returns: fn(&[Type]) -> Option<Type>,
    /// Appends one cell, or nothing for NULL.
    run: fn(&Arguments<'_>, &mut RowBuilder) -> Outcome,
}

struct Arguments<'a> {
    cells: &'a [Cell<'a>],
    types: &'a [Type],
}

#[derive(Debug)]
struct RowFunction {
    definition: Definition,
    signature: Signature,
}

pub(crate) fn scalar_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let all = [bytes::ALL, collections::ALL, json::ALL, text::ALL, times::ALL].into_iter().flatten();
    all.map(function)
}

/// ksqlDB's function of this name, where DataFusion's gives other results.
pub(crate) fn namesake(name: &str) -> Option<Arc<ScalarUDF>> {
    namesakes::ALL.iter().find(|definition| definition.name == name).map(function)
}

fn function(&definition: &Definition) -> Arc<ScalarUDF> {
    let signature = Signature::user_defined(Volatility::Immutable);
    Arc::new(ScalarUDF::new_from_impl(RowFunction { definition, signature }))
}

const fn define(
    name: &'static str,
    (takes, required): (&'static [Takes], usize),
    returns: fn(&[Type]) -> Option<Type>,
    run: fn(&Arguments<'_>, &mut RowBuilder) -> Outcome,
) -> Definition {
    Definition { name, takes, required, is_variadic: false, returns, run }
}

fn gives_text(_: &[Type]) -> Option<Type> {
    Some(Type::String)
}

fn gives_texts(_: &[Type]) -> Option<Type> {
    Some(Type::Array(Box::new(Type::String)))
}

fn gives_int(_: &[Type]) -> Option<Type> {
    Some(Type::Int)
}

fn gives_boolean(_: &[Type]) -> Option<Type> {
    Some(Type::Boolean)
}

fn put_text(out: &mut RowBuilder, text: Option<impl AsRef<str>>) -> Outcome {
    out.cell(text.as_ref().map(|text| text.as_ref().as_bytes()));
    Ok(())
}

fn put_texts(out: &mut RowBuilder, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Outcome {
    out.nested(|out| texts.into_iter().for_each(|text| out.bytes(text.as_ref().as_bytes())));
    Ok(())
}

fn put_integer(out: &mut RowBuilder, value: Option<impl Into<i128>>) -> Outcome {
    value.into_iter().for_each(|value| out.integer(value.into()));
    Ok(())
}

impl<'a> Arguments<'a> {
    fn cell(&self, at: usize) -> Cell<'a> {
        self.cells.get(at).copied().flatten()
    }

    fn bytes(&self, at: usize) -> &'a [u8] {
        self.cell(at).unwrap_or_default()
    }

    fn text(&self, at: usize) -> &'a str {
        cell::string(self.bytes(at))
    }

    fn integer(&self, at: usize) -> i64 {
        cell::small_integer(self.bytes(at))
    }
}

impl RowFunction {
    fn types(&self, arguments: &[DataType]) -> Result<Vec<Type>> {
        let unfit = |ty: &DataType| plan_datafusion_err!("{} cannot take a {ty}", self.name());
        arguments.iter().map(|ty| Type::from_arrow(ty).ok_or_else(|| unfit(ty))).collect()
    }

    fn result_type(&self, types: &[Type]) -> Result<Type> {
        (self.definition.returns)(types).ok_or_else(|| plan_datafusion_err!("{} cannot take these types", self.name()))
    }
}

impl ScalarUDFImpl for RowFunction {
    fn name(&self) -> &str {
        self.definition.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let Definition { name, takes, required, is_variadic, .. } = self.definition;
        if given.len() < required.max(1) || (given.len() > takes.len() && !is_variadic) {
            return plan_err!("{name} takes {required} to {} arguments", takes.len());
        }
        let wanted = takes.iter().chain(takes.last().into_iter().cycle());
        let given = self.types(given)?;
        if given.iter().zip(wanted.clone()).any(|pair| matches!(pair, (Type::Bytes, Takes::Text))) {
            return plan_err!("{name} takes a STRING; make one of BYTES with FROM_BYTES");
        }
        let types = given.into_iter().zip(wanted).map(|(given, takes)| match takes {
            Takes::Text | Takes::Checked(_) => Type::String,
            Takes::Integer => Type::BigInt,
            Takes::Double => Type::Double,
            Takes::Boolean => Type::Boolean,
            Takes::Bytes => Type::Bytes,
            Takes::Timestamp => Type::TIMESTAMP,
            Takes::Any => given,
        });
        Ok(types.map(|ty| ty.to_arrow()).collect())
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(self.result_type(&self.types(arguments)?)?.to_arrow())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        for (takes, constant) in self.definition.takes.iter().zip(call.scalar_arguments) {
            if let (Takes::Checked(check), Some(text)) = (takes, constant.and_then(|value| value.try_as_str()?)) {
                check(text).map_err(|reason| plan_datafusion_err!("{}: {reason}", self.name()))?;
            }
        }
        let types: Vec<_> = call.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let types = self.types(&arrays.iter().map(|array| array.data_type().clone()).collect::<Vec<_>>())?;
        let mut results = RowBuilder::default();
        for row in columnar::to_rows(arrays.iter().zip(&types), call.number_rows)? {
            let (cells, written) = (row.cells().collect::<Vec<_>>(), results.as_bytes().len());
            if cells[..self.definition.required].iter().all(Option::is_some) {
                (self.definition.run)(&Arguments { cells: &cells, types: &types }, &mut results)
                    .map_err(|reason| exec_datafusion_err!("{}: {reason}", self.name()))?;
            }
            if results.as_bytes().len() == written {
                results.null();
            }
        }
        let cells: Vec<_> = cell::sequence(results.as_bytes()).collect();
        Ok(ColumnarValue::Array(columnar::to_array(&cells, &self.result_type(&types)?)?))
    }
}

impl PartialEq for RowFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for RowFunction {}

impl Hash for RowFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// Compiles a pattern, unless it is the one that this thread compiled last: nearly always it is a constant.
fn cached<T: 'static, R>(
    last: &'static std::thread::LocalKey<std::cell::RefCell<Option<(String, T)>>>,
    (pattern, compile): (&str, impl FnOnce(&str) -> std::result::Result<T, String>),
    with: impl FnOnce(&T) -> std::result::Result<R, String>,
) -> std::result::Result<R, String> {
    last.with_borrow_mut(|last| {
        let known = last.take().filter(|(text, _)| text == pattern);
        with(&last.insert(known.map_or_else(|| compile(pattern).map(|made| (pattern.to_owned(), made)), Ok)?).1)
    })
}
