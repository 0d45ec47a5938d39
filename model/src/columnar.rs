//! Between canonical cells and Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray,
    StringArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, UInt64Type,
};
use arrow::error::ArrowError;

use crate::cell::{self, Cell, Cells};
use crate::{Row, RowBuilder, Type};

/// Builds an array of type `ty.to_arrow()`. Fails only when its text or items pass 2 GiB.
pub fn to_array(cells: &[Cell<'_>], ty: &Type) -> Result<ArrayRef, ArrowError> {
    use cell::{float, integer, small_integer};
    let nulls = nulls_of(cells);
    Ok(match ty {
        Type::Boolean => {
            let values =
                BooleanBuffer::collect_bool(cells.len(), |at| cells[at].is_some_and(|bytes| !bytes.is_empty()));
            Arc::new(BooleanArray::new(values, nulls))
        }
        Type::SmallInt => primitive::<Int16Type>(cells, ty, nulls, |bytes| small_integer(bytes) as i16),
        Type::Int => primitive::<Int32Type>(cells, ty, nulls, |bytes| small_integer(bytes) as i32),
        Type::BigInt => primitive::<Int64Type>(cells, ty, nulls, small_integer),
        Type::BigIntUnsigned => primitive::<UInt64Type>(cells, ty, nulls, |bytes| small_integer(bytes) as u64),
        Type::Float => primitive::<Float32Type>(cells, ty, nulls, |bytes| float(bytes) as f32),
        Type::Double => primitive::<Float64Type>(cells, ty, nulls, float),
        Type::Decimal { .. } => primitive::<Decimal128Type>(cells, ty, nulls, integer),
        Type::Date => primitive::<Date32Type>(cells, ty, nulls, |bytes| small_integer(bytes) as i32),
        Type::Time => primitive::<Time64MicrosecondType>(cells, ty, nulls, small_integer),
        Type::Timestamp { .. } => primitive::<TimestampMicrosecondType>(cells, ty, nulls, small_integer),
        Type::Bytes => Arc::new(binary(cells, nulls)?),
        Type::String | Type::Json => Arc::new(StringArray::try_from_binary(binary(cells, nulls)?)?),
        Type::Array(item) => {
            let DataType::List(field) = ty.to_arrow() else { unreachable!("an array is an Arrow list") };
            let items: Vec<_> = cells.iter().flat_map(|cell| members(*cell)).collect();
            let offsets = offsets(cells.iter().map(|cell| members(*cell).count()))?;
            Arc::new(ListArray::try_new(field, offsets, to_array(&items, item)?, nulls)?)
        }
        Type::Struct(fields) => {
            let mut cursors: Vec<_> = cells.iter().map(|cell| members(*cell)).collect();
            let arrays = fields.iter().map(|field| to_array(&next_column(&mut cursors), &field.ty));
            let arrays = arrays.collect::<Result<_, _>>()?;
            let fields = fields.iter().map(|field| field.to_arrow()).collect();
            Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, cells.len())?)
        }
        Type::Map(value) => {
            let DataType::Map(field, _) = ty.to_arrow() else { unreachable!("a map is an Arrow map") };
            let DataType::Struct(entry) = field.data_type().clone() else { unreachable!("entries are structs") };
            let (keys, values): (Vec<_>, Vec<_>) = cells
                .iter()
                .flatten()
                .flat_map(|map| cell::entries(map))
                .map(|(key, value)| (Some(key), value))
                .unzip();
            let entries =
                StructArray::try_new(entry, vec![to_array(&keys, &Type::String)?, to_array(&values, value)?], None)?;
            let offsets = offsets(cells.iter().map(|cell| members(*cell).count() / 2))?;
            Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
        }
    })
}

/// Takes the next cell of each row: one column. A row that has run out gives NULL.
pub fn next_column<'a>(rows: &mut [Cells<'a>]) -> Vec<Cell<'a>> {
    rows.iter_mut().map(|row| row.next().flatten()).collect()
}

/// Casts to `ty.to_arrow()`. A value that does not fit is an error, never a NULL.
pub fn conform(array: &ArrayRef, ty: &Type) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, &ty.to_arrow(), &CastOptions { safe: false, ..CastOptions::default() })
}

/// Appends the value at `index` of an array whose type is `ty.to_arrow()`.
pub fn push_value(out: &mut RowBuilder, array: &dyn Array, index: usize, ty: &Type) {
    fn at<T: ArrowPrimitiveType>(array: &dyn Array, index: usize) -> T::Native {
        array.as_primitive::<T>().value(index)
    }
    if array.is_null(index) {
        return out.null();
    }
    let span = |offsets: &[i32]| offsets[index] as usize..offsets[index + 1] as usize;
    match ty {
        Type::Boolean => out.integer(array.as_boolean().value(index).into()),
        Type::SmallInt => out.integer(at::<Int16Type>(array, index).into()),
        Type::Int => out.integer(at::<Int32Type>(array, index).into()),
        Type::BigInt => out.integer(at::<Int64Type>(array, index).into()),
        Type::BigIntUnsigned => out.integer(at::<UInt64Type>(array, index).into()),
        Type::Float => out.float(at::<Float32Type>(array, index).into()),
        Type::Double => out.float(at::<Float64Type>(array, index)),
        Type::Decimal { .. } => out.integer(at::<Decimal128Type>(array, index)),
        Type::Date => out.integer(at::<Date32Type>(array, index).into()),
        Type::Time => out.integer(at::<Time64MicrosecondType>(array, index).into()),
        Type::Timestamp { .. } => out.integer(at::<TimestampMicrosecondType>(array, index).into()),
        Type::Bytes => out.bytes(array.as_binary::<i32>().value(index)),
        Type::String | Type::Json => out.bytes(array.as_string::<i32>().value(index).as_bytes()),
        Type::Array(item) => out.nested(|out| {
            let list = array.as_list::<i32>();
            span(list.offsets()).for_each(|at| push_value(out, list.values(), at, item));
        }),
        Type::Struct(fields) => out.nested(|out| {
            for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                push_value(out, values, index, &field.ty);
            }
        }),
        Type::Map(value) => out.map(|out| {
            let map = array.as_map();
            for at in span(map.offsets()) {
                push_value(out, map.keys(), at, &Type::String);
                push_value(out, map.values(), at, value);
            }
        }),
    }
}

/// Makes `count` rows of arrays, each of which is cast to its type first.
pub fn to_rows<'a>(
    columns: impl IntoIterator<Item = (&'a ArrayRef, &'a Type)>,
    count: usize,
) -> Result<Vec<Row>, ArrowError> {
    let columns = columns.into_iter().map(|(array, ty)| Ok((conform(array, ty)?, ty)));
    let columns = columns.collect::<Result<Vec<_>, ArrowError>>()?;
    let mut row = RowBuilder::default();
    let rows = (0..count).map(|index| {
        columns.iter().for_each(|(array, ty)| push_value(&mut row, array, index, ty));
        row.finish()
    });
    Ok(rows.collect())
}

fn members(cell: Cell<'_>) -> Cells<'_> {
    cell::sequence(cell.unwrap_or_default())
}

fn nulls_of(cells: &[Cell<'_>]) -> Option<NullBuffer> {
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(cells.len(), |at| cells[at].is_some()));
    (valid.null_count() > 0).then_some(valid)
}

fn primitive<T: ArrowPrimitiveType>(
    cells: &[Cell<'_>],
    ty: &Type,
    nulls: Option<NullBuffer>,
    read: impl Fn(&[u8]) -> T::Native,
) -> ArrayRef {
    let values: Vec<_> = cells.iter().map(|cell| cell.map(&read).unwrap_or_default()).collect();
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.to_arrow()))
}

fn binary(cells: &[Cell<'_>], nulls: Option<NullBuffer>) -> Result<BinaryArray, ArrowError> {
    let offsets = offsets(cells.iter().map(|cell| cell.map_or(0, <[u8]>::len)))?;
    let mut values = Vec::with_capacity(offsets[cells.len()] as usize);
    cells.iter().flatten().for_each(|bytes| values.extend_from_slice(bytes));
    BinaryArray::try_new(offsets, values.into(), nulls)
}

fn offsets(lengths: impl Iterator<Item = usize> + Clone) -> Result<OffsetBuffer<i32>, ArrowError> {
    let total = lengths.clone().sum::<usize>();
    i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;
    Ok(OffsetBuffer::from_lengths(lengths))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    #[test]
    fn nested_values_round_trip() {
        let fields = vec![
            Column::new("flags", Type::Map(Box::new(Type::Boolean))),
            Column::new("big", Type::BigIntUnsigned),
            Column::new("name", Type::String),
        ];
        let ty = Type::Array(Box::new(Type::Struct(fields)));
        let mut builder = RowBuilder::default();
        builder.nested(|list| {
            list.null();
            list.nested(|item| {
                item.map(|flags| {
                    flags.bytes(b"new");
                    flags.integer(1);
                });
                item.integer(u64::MAX.into());
                item.bytes("抹茶".as_bytes());
            });
        });
        let full = builder.finish();
        builder.null();
        let rows = [builder.finish(), full];
        let array = to_array(&[rows[0].cell(0), rows[1].cell(0)], &ty).unwrap();
        assert_eq!(array.data_type(), &ty.to_arrow());
        assert_eq!(to_rows([(&array, &ty)], 2).unwrap(), rows);
    }
}
