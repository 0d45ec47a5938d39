//! Reads values that were written under an earlier schema.

use std::sync::Arc;

use afterimage_model::{Type, columnar};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Fields are matched by id, new ones are NULL, and scalars are widened.
pub fn evolve(array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef, ArrowError> {
    let arrow_type = to.to_arrow();
    if from == to && *array.data_type() == arrow_type {
        return Ok(Arc::clone(array));
    }
    let nulls = array.nulls().cloned();
    Ok(match (from, to, arrow_type) {
        (Type::Array(from), Type::Array(to), DataType::List(field)) => {
            let list = array.as_list::<i32>();
            Arc::new(ListArray::try_new(field, list.offsets().clone(), evolve(list.values(), from, to)?, nulls)?)
        }
        (Type::Map(from), Type::Map(to), DataType::Map(field, ordered)) => {
            let DataType::Struct(entry) = field.data_type().clone() else { unreachable!("entries are structs") };
            let map = array.as_map();
            let parts = vec![Arc::clone(map.keys()), evolve(map.values(), from, to)?];
            let entries = StructArray::try_new(entry, parts, None)?;
            Arc::new(MapArray::try_new(field, map.offsets().clone(), entries, nulls, ordered)?)
        }
        (Type::Struct(from), Type::Struct(to), DataType::Struct(fields)) => {
            let children = to.iter().map(|field| {
                // A field that the catalog gave no id goes by its name.
                match from.iter().position(|old| old.id == field.id && (old.id != 0 || old.name == field.name)) {
                    Some(at) => evolve(array.as_struct().column(at), &from[at].ty, &field.ty),
                    None => Ok(new_null_array(&field.ty.to_arrow(), array.len())),
                }
            });
            let children = children.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields, children, nulls, array.len())?)
        }
        _ => columnar::conform(array, to)?,
    })
}
