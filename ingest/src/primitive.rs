//! The `KAFKA` format: one value, as Kafka's own Java serializers write it.

use std::ops::Range;
use std::sync::Arc;

use afterimage_model::{RowBuilder, Schema, Type};

use crate::IngestError;
use crate::fields::Fields;
use crate::number::Number;
use crate::scalar;

/// A value that is the table's one column beside the key.
#[derive(Clone)]
pub(crate) struct Primitive {
    schema: Arc<Schema>,
    column: usize,
}

impl Primitive {
    pub fn new(schema: Arc<Schema>) -> Result<Self, IngestError> {
        match (0..schema.columns.len()).filter(|at| !schema.key.contains(at)).collect::<Vec<_>>()[..] {
            [column] => Ok(Self { schema, column }),
            _ => Err(IngestError::Setup("VALUE_FORMAT = 'KAFKA' holds exactly one column beside the key".into())),
        }
    }
}

impl Fields for Primitive {
    fn split(&mut self, _: &[u8], _: Option<&[u8]>) -> Result<(), String> {
        Ok(())
    }

    fn has(&self, column: usize) -> bool {
        column == self.column
    }

    fn cell(&self, value: &[u8], column: usize, out: &mut RowBuilder) -> Result<(), String> {
        read(value, &self.schema.columns[column].ty, out)
    }

    fn holes(&self) -> (impl Iterator<Item = Range<usize>>, u64) {
        (std::iter::empty(), 0)
    }
}

/// Numbers are big-endian. Their length must be the type's own, so that text is not mistaken for one.
pub(crate) fn read(bytes: &[u8], ty: &Type, out: &mut RowBuilder) -> Result<(), String> {
    let read = match (ty, bytes.len()) {
        (Type::Bytes, _) => scalar::bytes(bytes, ty, out).ok(),
        (Type::String, _) => std::str::from_utf8(bytes).ok().map(|text| out.bytes(text.as_bytes())),
        (Type::Float, _) => bytes.try_into().ok().map(|bits| out.float(f32::from_be_bytes(bits).into())),
        (Type::Double, _) => bytes.try_into().ok().map(|bits| out.float(f64::from_be_bytes(bits))),
        (Type::Boolean, 1) | (Type::SmallInt, 2) | (Type::Int, 4) | (Type::BigInt | Type::Timestamp { .. }, 8) => {
            Number::from_unscaled_bytes(bytes, 0).and_then(|number| scalar::number(number, ty, out).ok())
        }
        _ => None,
    };
    read.ok_or_else(|| format!("its {} bytes are no {ty} in the KAFKA format", bytes.len()))
}
