//! Arrays and maps, and the one function of numbers.

use std::collections::BTreeMap;

use afterimage_model::{Column, RowBuilder, Type, cell};
use itertools::Itertools;

use super::Takes::{Any, Boolean, Double, Integer, Text};
use super::{Arguments, Definition, Outcome, define};

const MOST_DIMENSIONS: usize = 16;
const EARTH_RADIUS_KM: f64 = 6371.0;
const EARTH_RADIUS_MILES: f64 = 3959.0;

pub(super) const ALL: &[Definition] = &[
    define("entries", (&[Any, Boolean], 1), entries_type, |call, out| {
        out.nested(|out| {
            for (key, value) in cell::entries(call.bytes(0)) {
                out.nested(|entry| [Some(key), value].into_iter().for_each(|cell| entry.cell(cell)));
            }
        });
        Ok(())
    }),
    define("map_value", (&[Any, Text], 2), value_type, |call, out| {
        out.cell(cell::entries(call.bytes(0)).find(|(key, _)| *key == call.bytes(1)).and_then(|(_, value)| value));
        Ok(())
    }),
    define("as_map", (&[Any, Any], 2), as_map_type, |call, out| {
        let entries = cell::sequence(call.bytes(0)).zip(cell::sequence(call.bytes(1))).filter(|(key, _)| key.is_some());
        out.map(|out| entries.flat_map(<[_; 2]>::from).for_each(|cell| out.cell(cell)));
        Ok(())
    }),
    define("map_union", (&[Any, Any], 0), union_type, |call, out| {
        if call.cells.iter().any(Option::is_some) {
            out.map(|out| call.cells.iter().flatten().for_each(|map| out.sequence(map)));
        }
        Ok(())
    }),
    define(
        "count_items",
        (&[Any], 1),
        |_| Some(Type::Map(Box::new(Type::BigInt))),
        |call, out| {
            let mut counts = BTreeMap::<_, i128>::new();
            cell::sequence(call.bytes(0)).flatten().for_each(|item| *counts.entry(item).or_default() += 1);
            out.map(|out| {
                for (item, count) in counts {
                    out.bytes(item);
                    out.integer(count);
                }
            });
            Ok(())
        },
    ),
    define("slice", (&[Any, Integer, Integer], 1), array_type, slice),
    define("cube_of", (&[Any], 1), |types| Some(Type::Array(Box::new(array_type(types)?))), cube),
    define("by_offset", (&[Any, Boolean, Any, Boolean], 3), by_offset_type, by_offset),
    define("geo_distance", (&[Double, Double, Double, Double, Text], 4), |_| Some(Type::Double), geo_distance),
];

/// With `BIGINT`, which a literal has, for each narrower integer. Their cells are the same.
pub(super) fn widened(ty: &Type) -> Type {
    match ty {
        Type::SmallInt | Type::Int => Type::BigInt,
        Type::Array(item) => Type::Array(Box::new(widened(item))),
        Type::Map(value) => Type::Map(Box::new(widened(value))),
        Type::Struct(fields) => {
            Type::Struct(fields.iter().map(|field| Column::new(field.name.clone(), widened(&field.ty))).collect())
        }
        other => other.clone(),
    }
}

fn union_type(types: &[Type]) -> Option<Type> {
    let [first @ Type::Map(_), second] = types else { return None };
    (widened(first) == widened(second)).then(|| if first == second { first.clone() } else { widened(first) })
}

fn array_type(types: &[Type]) -> Option<Type> {
    matches!(types[0], Type::Array(_)).then(|| types[0].clone())
}

/// A NULL bound is that end of the array. One that lies outside it gives NULL.
fn slice(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let items: Vec<_> = cell::sequence(call.bytes(0)).collect();
    let bound = |at, usual| call.cell(at).map_or(Some(usual), |_| usize::try_from(call.integer(at)).ok());
    if let Some(part) =
        bound(1, 1).zip(bound(2, items.len())).and_then(|(from, to)| items.get(from.checked_sub(1)?..to))
    {
        out.nested(|out| part.iter().for_each(|item| out.cell(*item)));
    }
    Ok(())
}

/// Each way of keeping some items and making the others NULL.
fn cube(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let items: Vec<_> = cell::sequence(call.bytes(0)).collect();
    if items.len() > MOST_DIMENSIONS {
        return Err(format!("it takes at most {MOST_DIMENSIONS} items"));
    }
    let choices = items.into_iter().map(|item| [None, item].into_iter().dedup().collect_vec());
    out.nested(|out| {
        for way in choices.multi_cartesian_product() {
            out.nested(|out| way.into_iter().for_each(|item| out.cell(item)));
        }
    });
    Ok(())
}

fn value_type(types: &[Type]) -> Option<Type> {
    if let Type::Map(value) = &types[0] { Some(*value.clone()) } else { None }
}

fn entries_type(types: &[Type]) -> Option<Type> {
    let entry = vec![Column::new("K", Type::String), Column::new("V", value_type(types)?)];
    Some(Type::Array(Box::new(Type::Struct(entry))))
}

fn as_map_type(types: &[Type]) -> Option<Type> {
    match types {
        [Type::Array(key), Type::Array(value)] if **key == Type::String => Some(Type::Map(value.clone())),
        _ => None,
    }
}

fn by_offset_type(types: &[Type]) -> Option<Type> {
    match types {
        [Type::Array(item), _, Type::Boolean] => Some(*item.clone()),
        [array @ Type::Array(_), _, count, ..] if count.is_integer() => Some(array.clone()),
        _ => None,
    }
}

/// An end of an array: whether it is the last, then the arguments of `LATEST_BY_OFFSET` after its first.
fn by_offset(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let (is_last, is_one) = (call.integer(1) != 0, call.types[2] == Type::Boolean);
    let keeps_nulls = call.cell(if is_one { 2 } else { 3 }).is_some_and(<[u8]>::is_empty);
    let items: Vec<_> = cell::sequence(call.bytes(0)).filter(|item| keeps_nulls || item.is_some()).collect();
    let count = if is_one { 1 } else { usize::try_from(call.integer(2)).unwrap_or(0) }.min(items.len());
    let kept = if is_last { &items[items.len() - count..] } else { &items[..count] };
    let write = |out: &mut RowBuilder| kept.iter().for_each(|item| out.cell(*item));
    if is_one {
        write(out)
    } else {
        out.nested(write)
    }
    Ok(())
}

fn geo_distance(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let [from_lat, from_lon, to_lat, to_lon] = [0, 1, 2, 3].map(|at| cell::float(call.bytes(at)));
    if from_lat.abs().max(to_lat.abs()) > 90.0 || from_lon.abs().max(to_lon.abs()) > 180.0 {
        return Err("a latitude is within 90 degrees of 0, and a longitude within 180".into());
    }
    let radius = match call.text(4).to_lowercase().as_str() {
        "" | "km" | "kilometer" | "kilometers" | "kilometre" | "kilometres" => EARTH_RADIUS_KM,
        "mi" | "mile" | "miles" => EARTH_RADIUS_MILES,
        _ => return Err("the unit is 'KM' or 'MILES'".into()),
    };
    let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
    let share = haversine(to_lat - from_lat)
        + haversine(to_lon - from_lon) * from_lat.to_radians().cos() * to_lat.to_radians().cos();
    out.float(2.0 * share.sqrt().asin() * radius);
    Ok(())
}
