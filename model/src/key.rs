//! Keys as bytes that sort as their values do. Part of the stored format.
//!
//! Integers are encoded by value, not by width, so a widened column keeps its keys and `INT` joins `BIGINT`.
//! No key of a schema is a prefix of another, so keys can be joined end to end.

use smallvec::SmallVec;

use crate::cell::{self, Cell};
use crate::{Row, RowBuilder, Schema, Type};

/// An ObjectId in hex fits without an allocation.
pub type Key = SmallVec<[u8; 32]>;

const NULL: u8 = 0x00;
const PRESENT: u8 = 0x01;
const ZERO: u8 = 0x80;

/// Appends one column's value.
pub fn push(key: &mut Key, cell: Cell<'_>, ty: &Type) {
    let Some(bytes) = cell else { return key.push(NULL) };
    match ty {
        Type::Float | Type::Double => {
            let bits = cell::float(bytes).to_bits();
            key.push(PRESENT);
            key.extend_from_slice(&(if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }).to_be_bytes());
        }
        Type::String | Type::Bytes | Type::Json | Type::Array(_) | Type::Struct(_) | Type::Map(_) => {
            key.push(PRESENT);
            if bytes.contains(&0) {
                for part in bytes.split_inclusive(|&byte| byte == 0) {
                    key.extend_from_slice(part);
                    key.extend(part.ends_with(&[0]).then_some(0xff));
                }
            } else {
                key.extend_from_slice(bytes);
            }
            key.extend_from_slice(&[0, 0]);
        }
        _ => {
            let negative = bytes.last().is_some_and(|&top| top >= 0x80);
            let length = bytes.len() as u8;
            key.push(if negative { ZERO - length } else { ZERO + length });
            key.extend(bytes.iter().rev().copied());
        }
    }
}

pub fn push_integer(key: &mut Key, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let length = if value == 0 { 0 } else { (72 - magnitude.leading_zeros() as usize) / 8 };
    push(key, Some(&value.to_le_bytes()[..length]), &Type::BigInt);
}

pub fn of_row(row: &Row, schema: &Schema) -> Key {
    of_columns(row, schema, &schema.key)
}

pub fn of_columns(row: &Row, schema: &Schema, columns: &[usize]) -> Key {
    let mut key = Key::new();
    for &index in columns {
        push(&mut key, row.cell(index), &schema.columns[index].ty);
    }
    key
}

/// The length of the first values of `key`, which are of these types.
pub fn prefix_len<'a>(key: &[u8], types: impl Iterator<Item = &'a Type>) -> usize {
    types.fold(0, |start, ty| match (key[start], ty) {
        (NULL, _) => start + 1,
        (PRESENT, Type::Float | Type::Double) => start + 9,
        (PRESENT, _) => key[start..].windows(2).position(|pair| pair == [0, 0]).map_or(key.len(), |at| start + at + 2),
        (tag, _) => start + 1 + usize::from(tag.abs_diff(ZERO)),
    })
}

/// A row that has only its key columns: the reverse of [`of_row`].
pub fn to_row(mut key: &[u8], schema: &Schema) -> Row {
    let mut cells = vec![None; schema.columns.len()];
    for (&index, column) in schema.key.iter().zip(schema.key_columns()) {
        let value;
        (value, key) = key.split_at(prefix_len(key, std::iter::once(&column.ty)));
        cells[index] = match (value[0], &column.ty) {
            (NULL, _) => None,
            (PRESENT, Type::Float | Type::Double) => {
                let bits = value[1..].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Some((if bits >> 63 == 0 { !bits } else { bits ^ 1 << 63 }).to_le_bytes().to_vec())
            }
            (PRESENT, _) => {
                let is_escape = |at: usize| value[at - 1] == 0;
                Some((1..value.len() - 2).filter(|&at| !is_escape(at)).map(|at| value[at]).collect())
            }
            _ => Some(value[1..].iter().rev().copied().collect()),
        };
    }
    let mut row = RowBuilder::default();
    cells.iter().for_each(|cell| row.cell(cell.as_deref()));
    row.finish()
}

/// Decides which shard owns a key.
pub fn routing_hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    fn encode(ty: &Type, fill: impl FnOnce(&mut RowBuilder)) -> Key {
        let mut row = RowBuilder::default();
        fill(&mut row);
        let mut key = Key::new();
        push(&mut key, row.finish().cell(0), ty);
        key
    }

    #[test]
    fn keys_sort_as_their_values() {
        let integers = [i128::MIN, -65_536, -129, -128, -1, 0, 1, 127, 128, 255, 256, i128::MAX];
        assert!(integers.map(|value| encode(&Type::BigInt, |row| row.integer(value))).is_sorted_by(|a, b| a < b));
        for value in [i64::MIN, -129, -128, -1, 0, 127, 128, i64::MAX] {
            let mut key = Key::new();
            push_integer(&mut key, value);
            assert_eq!(key, encode(&Type::BigInt, |row| row.integer(value.into())));
        }
        let floats = [f64::NEG_INFINITY, -2.5, 0.0, 1e-300, 3.0, f64::INFINITY, f64::NAN];
        assert!(floats.map(|value| encode(&Type::Double, |row| row.float(value))).is_sorted_by(|a, b| a < b));
        let strings = ["", "\0", "a", "a\0", "a\0\0", "a\x01", "ab", "한"];
        assert!(strings.map(|text| encode(&Type::String, |row| row.bytes(text.as_bytes()))).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_key_gives_back_its_columns() {
        let types = [Type::Double, Type::Int, Type::Bytes, Type::String, Type::BigInt, Type::Double];
        let schema = Schema { columns: types.map(|ty| Column::new("c", ty)).into(), key: vec![2, 4, 3, 0, 5] };
        let mut row = RowBuilder::default();
        row.float(-2.5);
        row.null();
        row.bytes(b"\0\xff\0\0a\0");
        row.null();
        row.integer(-300);
        row.float(7.0);
        let row = row.finish();
        assert_eq!(to_row(&of_row(&row, &schema), &schema), row);
    }

    #[test]
    fn stored_bytes_never_change() {
        assert_eq!(hex::encode(encode(&Type::Int, |row| row.integer(300))), "82012c");
        assert_eq!(hex::encode(encode(&Type::BigInt, |row| row.integer(-2))), "7ffe");
        assert_eq!(hex::encode(encode(&Type::String, |row| row.bytes(b"a\0b"))), "016100ff620000");
        assert_eq!(hex::encode(encode(&Type::Double, |row| row.float(1.0))), "01bff0000000000000");
        assert_eq!(hex::encode(encode(&Type::String, RowBuilder::null)), "00");
        assert_eq!(routing_hash(b""), 0x2d06_8005_38d3_94c2);
    }
}
