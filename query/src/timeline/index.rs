//! Finds the rows of a join's right side that have given values.

use std::hash::Hash;
use std::ops::Range;

use afterimage_model::{Key, RowBuilder, Type, cell, columnar, key};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use itertools::Itertools;

use super::Span;
use crate::QueryError;
use crate::error::Result;

/// Says where each value's spans are, once they have been put together.
pub enum Index {
    /// The usual foreign key, which needs no encoding.
    Integers(HashMap<i64, Range<u32>>),
    Keys(HashMap<Key, Range<u32>>),
}

impl Index {
    /// `values` has a row for each span. Leaves the spans of each value together, in order of their beginnings.
    pub fn build(values: &[ArrayRef], spans: &mut Vec<Span>) -> Result<Self> {
        Ok(match integers(values)? {
            Some(integers) => Self::Integers(group(integers.as_primitive::<Int64Type>().iter(), spans)),
            None => Self::Keys(group(keys_of(values)?.into_iter(), spans)),
        })
    }

    /// An empty range where nothing matches.
    pub fn find(&self, values: &[ArrayRef]) -> Result<Vec<Range<u32>>> {
        fn find<K: Hash + Eq>(
            map: &HashMap<K, Range<u32>>,
            values: impl Iterator<Item = Option<K>>,
        ) -> Vec<Range<u32>> {
            values.map(|value| value.and_then(|value| map.get(&value).cloned()).unwrap_or_default()).collect()
        }
        Ok(match self {
            Self::Integers(map) => find(map, cast(&values[0], &DataType::Int64)?.as_primitive::<Int64Type>().iter()),
            Self::Keys(map) => find(map, keys_of(values)?.into_iter()),
        })
    }
}

fn integers(values: &[ArrayRef]) -> Result<Option<ArrayRef>> {
    match values {
        [only] if only.data_type().is_signed_integer() => Ok(Some(cast(only, &DataType::Int64)?)),
        _ => Ok(None),
    }
}

fn group<K: Hash + Ord>(values: impl Iterator<Item = Option<K>>, spans: &mut Vec<Span>) -> HashMap<K, Range<u32>> {
    let mut keyed = values.zip(spans.drain(..)).filter_map(|(value, span)| Some((value?, span))).collect_vec();
    keyed.sort_by(|a, b| (&a.0, a.1.from).cmp(&(&b.0, b.1.from)));
    let mut places = HashMap::with_capacity(keyed.len());
    for ((value, span), at) in keyed.into_iter().zip(0..) {
        places.entry(value).or_insert(at..at).end = at + 1;
        spans.push(span);
    }
    places
}

/// The key bytes of each row of the arrays, or `None` where one of them is NULL.
pub fn keys_of(arrays: &[ArrayRef]) -> Result<Vec<Option<Key>>> {
    let mut keys = vec![Some(Key::new()); arrays.first().map_or(0, |array| array.len())];
    let mut scratch = RowBuilder::default();
    for array in arrays {
        let unfit = || QueryError::Failed(format!("a key cannot be of type {}", array.data_type()));
        let ty = Type::from_arrow(array.data_type()).ok_or_else(unfit)?;
        let array = columnar::conform(array, &ty)?;
        for (row, slot) in keys.iter_mut().enumerate() {
            let Some(key) = slot.as_mut().filter(|_| array.is_valid(row)) else {
                *slot = None;
                continue;
            };
            scratch.clear();
            columnar::push_value(&mut scratch, &array, row, &ty);
            key::push(key, cell::sequence(scratch.as_bytes()).next().flatten(), &ty);
        }
    }
    Ok(keys)
}
