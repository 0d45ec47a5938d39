//! Rows as `DataRow` messages, in Postgres's text and binary formats.

use afterimage_model::time::DAY;
use afterimage_model::{Cell, RowBuilder, Type, cell, columnar, text};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use pgwire::messages::data::{FieldDescription, RowDescription};
use postgres_types::Type as Pg;

use super::types::{self, EPOCH_DAYS};
use super::wire::{PgError, Result};
use crate::failure::Failure;

/// Digits in one of a numeric's words.
pub const WORD_DIGITS: usize = 4;
pub const NEGATIVE: u16 = 0x4000;

/// A column of a result.
#[derive(Clone)]
pub struct Column {
    name: String,
    ty: Type,
    pub pg: Pg,
    is_binary: bool,
}

/// Reads a list of format codes: none means text, and one holds for all.
pub fn is_binary(formats: &[i16], at: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { at }) == Some(&1)
}

/// A column of a type that the dialect lacks, such as an interval, becomes text.
pub fn columns(schema: &Schema, formats: &[i16]) -> Result<Vec<Column>> {
    if formats.len() > 1 && formats.len() != schema.fields().len() {
        return Err(PgError::protocol("the number of result formats is not that of the columns"));
    }
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let ty = Type::from_arrow(field.data_type()).unwrap_or(Type::String);
        Column { name: field.name().replace('\0', ""), pg: types::of(&ty), ty, is_binary: is_binary(formats, at) }
    });
    Ok(columns.collect())
}

pub fn describe(columns: &[Column]) -> RowDescription {
    let fields = columns.iter().map(|Column { name, ty, pg, is_binary }| {
        FieldDescription::new(name.clone(), 0, 0, pg.oid(), types::length(pg), types::modifier(ty), (*is_binary).into())
    });
    RowDescription::new(fields.collect())
}

/// A batch, and how far it has been sent.
#[derive(Default)]
pub struct Rows {
    arrays: Vec<ArrayRef>,
    left: std::ops::Range<usize>,
    scratch: RowBuilder,
}

impl Rows {
    pub fn new(batch: &RecordBatch, columns: &[Column]) -> Result<Self> {
        let arrays = batch.columns().iter().zip(columns).map(|(array, column)| columnar::conform(array, &column.ty));
        let arrays = arrays.collect::<Result<_, _>>().map_err(Failure::from)?;
        Ok(Self { arrays, left: 0..batch.num_rows(), scratch: RowBuilder::default() })
    }

    /// False if no row was left.
    pub fn write_next(&mut self, out: &mut Vec<u8>, columns: &[Column]) -> bool {
        let Some(row) = self.left.next() else { return false };
        out.push(b'D');
        counted(out, size_of::<i32>(), |out| {
            out.extend((columns.len() as u16).to_be_bytes());
            for (array, column) in self.arrays.iter().zip(columns) {
                self.scratch.clear();
                columnar::push_value(&mut self.scratch, array, row, &column.ty);
                let cell = cell::sequence(self.scratch.as_bytes()).next().flatten();
                write_cell(out, cell, &column.ty, if column.is_binary { write_binary } else { write_text });
            }
        });
        true
    }
}

/// Puts the length, plus `extra`, before what `write` adds.
fn counted(out: &mut Vec<u8>, extra: usize, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([0; 4]);
    let start = out.len();
    write(out);
    let length = (out.len() - start + extra) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

fn write_cell(out: &mut Vec<u8>, cell: Cell<'_>, ty: &Type, write: fn(&mut Vec<u8>, &[u8], &Type)) {
    match cell {
        Some(bytes) => counted(out, 0, |out| write(out, bytes, ty)),
        None => out.extend((-1_i32).to_be_bytes()),
    }
}

fn write_text(out: &mut Vec<u8>, bytes: &[u8], ty: &Type) {
    match ty {
        Type::Boolean => out.push(if cell::small_integer(bytes) == 0 { b'f' } else { b't' }),
        Type::Bytes => {
            out.extend(br"\x");
            text::write_text(out, bytes, ty);
        }
        Type::Timestamp { .. } => {
            let iso = text::to_string(bytes, ty).replace('T', " ");
            let time = iso.trim_end_matches('Z');
            out.extend(if time.contains('.') { time.trim_end_matches('0') } else { time }.bytes().chain(*b"+00"));
        }
        Type::Array(item) if !item.is_nested() => {
            text::write_list(out, *b"{}", cell::sequence(bytes), |out, cell| write_item(out, cell, item));
        }
        _ => text::write_text(out, bytes, ty),
    }
}

fn write_item(out: &mut Vec<u8>, cell: Cell<'_>, ty: &Type) {
    let Some(bytes) = cell else { return out.extend(b"NULL") };
    let start = out.len();
    write_text(out, bytes, ty);
    let item = &out[start..];
    if item.is_empty()
        || item.eq_ignore_ascii_case(b"null")
        || item.iter().any(|&byte| byte <= b' ' || br#"{},"\"#.contains(&byte))
    {
        let item = out.split_off(start);
        out.push(b'"');
        out.extend(
            item.into_iter().flat_map(|byte| matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte])),
        );
        out.push(b'"');
    }
}

fn write_binary(out: &mut Vec<u8>, bytes: &[u8], ty: &Type) {
    let small = || cell::small_integer(bytes);
    match ty {
        Type::Boolean => out.push(small() as u8),
        Type::SmallInt => out.extend((small() as i16).to_be_bytes()),
        Type::Int => out.extend((small() as i32).to_be_bytes()),
        Type::BigInt | Type::Time => out.extend(small().to_be_bytes()),
        Type::Date => out.extend((small() as i32).saturating_sub(EPOCH_DAYS).to_be_bytes()),
        Type::Timestamp { .. } => out.extend(small().saturating_sub(i64::from(EPOCH_DAYS) * DAY).to_be_bytes()),
        Type::Float => out.extend((cell::float(bytes) as f32).to_be_bytes()),
        Type::Double => out.extend(cell::float(bytes).to_be_bytes()),
        Type::BigIntUnsigned => write_numeric(out, cell::integer(bytes), 0),
        Type::Decimal { scale, .. } => write_numeric(out, cell::integer(bytes), (*scale).into()),
        Type::Bytes => out.extend_from_slice(bytes),
        Type::Array(item) if !item.is_nested() => {
            let items = cell::sequence(bytes);
            let (count, has_nulls) = (items.clone().count() as u32, items.clone().any(|item| item.is_none()));
            let dimension = (count > 0).then_some([count, 1]).into_iter().flatten();
            let header = [u32::from(count > 0), has_nulls.into(), types::of(item).oid()].into_iter().chain(dimension);
            out.extend(header.flat_map(u32::to_be_bytes));
            items.for_each(|cell| write_cell(out, cell, item, write_binary));
        }
        _ => text::write_text(out, bytes, ty),
    }
}

/// The count of words, the power of the first, the sign and the scale; then words in base 10,000 around the point.
fn write_numeric(out: &mut Vec<u8>, unscaled: i128, scale: usize) {
    let padded = unscaled.unsigned_abs().to_string() + &"0".repeat(scale.next_multiple_of(WORD_DIGITS) - scale);
    let word = |digits: &[u8]| digits.iter().fold(0, |word, digit| word * 10 + u16::from(digit - b'0'));
    let mut words: Vec<_> =
        padded.as_bytes().rchunks(WORD_DIGITS).rev().map(word).skip_while(|&word| word == 0).collect();
    let weight = if words.is_empty() { 0 } else { words.len() as i16 - 1 - scale.div_ceil(WORD_DIGITS) as i16 };
    while words.pop_if(|word| *word == 0).is_some() {}
    let header = [words.len() as u16, weight.cast_unsigned(), if unscaled < 0 { NEGATIVE } else { 0 }, scale as u16];
    out.extend(header.into_iter().chain(words).flat_map(u16::to_be_bytes));
}
