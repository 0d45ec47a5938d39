//! Rows as text: a table for people, JSON lines or CSV.

use std::str::FromStr;
use std::sync::Arc;

use afterimage_model::{Cell, RowBuilder, Type, cell, columnar, text};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int32Type, Int64Type, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_schema;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::error::Result;
use crate::service::blocking;
use crate::threads::THREADS;

/// A piece of text is made of about this many cells, on a thread of its own if it is a full one.
const PIECE_CELLS: usize = 1 << 15;
/// A table's widths depend on all its rows, so a long answer is drawn as several tables.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    /// One object a line.
    Json,
    Csv,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "table" => Ok(Self::Table),
            "json" => Ok(Self::Json),
            "csv" => Ok(Self::Csv),
            _ => Err("the formats are table, json and csv"),
        }
    }
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub fn encode(schema: SchemaRef, batches: Batches, format: Format) -> BoxStream<'static, Result<Bytes>> {
    match format {
        Format::Json => in_pieces(batches, json),
        Format::Csv => {
            let mut header = Vec::new();
            for (at, field) in schema.fields().iter().enumerate() {
                header.extend((at > 0).then_some(b','));
                write_csv_field(&mut header, field.name(), true);
            }
            header.push(b'\n');
            stream::iter([Ok(header.into())]).chain(in_pieces(batches, csv)).boxed()
        }
        Format::Table => tables(schema, batches),
    }
}

fn in_pieces(batches: Batches, write: fn(&RecordBatch) -> Result<Vec<u8>>) -> BoxStream<'static, Result<Bytes>> {
    let pieces = batches.map_ok(move |batch| {
        let (rows, step) = (batch.num_rows(), PIECE_CELLS.div_ceil(batch.num_columns().max(1)));
        stream::iter((0..rows).step_by(step).map(move |first| {
            let piece = batch.slice(first, step.min(rows - first));
            Ok(async move { if rows < step { write(&piece) } else { blocking(move || write(&piece)).await } })
        }))
    });
    pieces.try_flatten().try_buffered(2 * THREADS.current_num_threads()).map_ok(Bytes::from).boxed()
}

/// A result's column in one of the dialect's types. One of another type, such as an interval, becomes text.
pub struct Typed {
    values: ArrayRef,
    ty: Type,
}

impl Typed {
    pub fn of(batch: &RecordBatch) -> Result<Vec<Self>> {
        batch.columns().iter().map(Self::new).collect()
    }

    fn new(values: &ArrayRef) -> Result<Self> {
        if let Some(ty) = Type::from_arrow(values.data_type())
            && let Ok(values) = columnar::conform(values, &ty)
        {
            return Ok(Self { values, ty });
        }
        let (formatter, nulls) = (ArrayFormatter::try_new(values, &FormatOptions::new())?, values.logical_nulls());
        let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let texts =
            (0..values.len()).map(|row| is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
        Ok(Self { values: Arc::new(texts.collect::<Result<StringArray, _>>()?), ty: Type::String })
    }

    #[inline]
    fn cell<'a>(&self, row: usize, scratch: &'a mut RowBuilder) -> Cell<'a> {
        scratch.clear();
        columnar::push_value(scratch, &*self.values, row, &self.ty);
        cell::sequence(scratch.as_bytes()).next().flatten()
    }

    pub fn text(&self, row: usize, scratch: &mut RowBuilder) -> Option<String> {
        self.cell(row, scratch).map(|bytes| text::to_string(bytes, &self.ty))
    }
}

/// How a column becomes JSON. The commonest types are read straight from their arrays, not by way of a cell.
enum Spelling<'a> {
    PlainText(&'a StringArray),
    Text(&'a StringArray),
    Boolean(&'a BooleanArray),
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    Decimal(&'a [i128], usize),
    Other(&'a Typed),
}

impl<'a> Spelling<'a> {
    fn of(typed: &'a Typed) -> Self {
        let values = &typed.values;
        match typed.ty {
            Type::String => {
                let texts = values.as_string::<i32>();
                let used = texts.offsets()[0] as usize..texts.offsets()[texts.len()] as usize;
                if text::needs_no_escape(&texts.values()[used]) { Self::PlainText(texts) } else { Self::Text(texts) }
            }
            Type::Boolean => Self::Boolean(values.as_boolean()),
            Type::Int => Self::Int(values.as_primitive::<Int32Type>().values()),
            Type::BigInt => Self::BigInt(values.as_primitive::<Int64Type>().values()),
            Type::Decimal { scale, .. } => {
                Self::Decimal(values.as_primitive::<Decimal128Type>().values(), scale.into())
            }
            _ => Self::Other(typed),
        }
    }
}

fn json(batch: &RecordBatch) -> Result<Vec<u8>> {
    let (schema, columns) = (batch.schema(), Typed::of(batch)?);
    let names = schema.fields().iter().enumerate().map(|(at, field)| {
        let mut name = Vec::from_iter((at > 0).then_some(b','));
        // Two tables of a join may have columns of one name, and an object may not.
        match schema.fields()[..at].iter().filter(|earlier| earlier.name() == field.name()).count() {
            0 => text::write_json_string(&mut name, field.name()),
            earlier => text::write_json_string(&mut name, &format!("{}:{earlier}", field.name())),
        }
        name.push(b':');
        name
    });
    let columns =
        names.zip(&columns).map(|(name, typed)| (name, typed.values.nulls(), Spelling::of(typed))).collect_vec();
    let mut out =
        Vec::with_capacity(batch.num_rows() * columns.iter().map(|(name, ..)| name.len() + 16).sum::<usize>());
    let mut scratch = RowBuilder::default();
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (name, nulls, spelling) in &columns {
            out.extend_from_slice(name);
            match spelling {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => out.extend_from_slice(b"null"),
                Spelling::PlainText(texts) => {
                    out.push(b'"');
                    out.extend_from_slice(texts.value(row).as_bytes());
                    out.push(b'"');
                }
                Spelling::Text(texts) => text::write_json_string(&mut out, texts.value(row)),
                Spelling::Boolean(flags) if flags.value(row) => out.extend_from_slice(b"true"),
                Spelling::Boolean(_) => out.extend_from_slice(b"false"),
                Spelling::Int(values) => text::write_decimal(&mut out, values[row].into(), 0),
                Spelling::BigInt(values) => text::write_decimal(&mut out, values[row].into(), 0),
                Spelling::Decimal(values, scale) => text::write_decimal(&mut out, values[row], *scale),
                Spelling::Other(typed) => text::write_json(&mut out, typed.cell(row, &mut scratch), &typed.ty),
            }
        }
        out.extend_from_slice(b"}\n");
    }
    Ok(out)
}

fn csv(batch: &RecordBatch) -> Result<Vec<u8>> {
    let (columns, mut out, mut scratch) = (Typed::of(batch)?, Vec::new(), RowBuilder::default());
    for row in 0..batch.num_rows() {
        for (at, column) in columns.iter().enumerate() {
            out.extend((at > 0).then_some(b','));
            if let Some(text) = column.text(row, &mut scratch) {
                write_csv_field(&mut out, &text, column.ty == Type::String);
            }
        }
        out.push(b'\n');
    }
    Ok(out)
}

/// Text that a spreadsheet would run as a formula gets an apostrophe first.
fn write_csv_field(out: &mut Vec<u8>, field: &str, is_free_text: bool) {
    let is_formula =
        is_free_text && field.starts_with(['=', '+', '-', '@', '\t', '\r']) && field.parse::<f64>().is_err();
    let field = if is_formula { &format!("'{field}") } else { field };
    text::write_csv_field(out, field.as_bytes(), b',');
}

fn tables(schema: SchemaRef, batches: Batches) -> BoxStream<'static, Result<Bytes>> {
    let fields = schema.fields().iter().map(|field| Field::new(printable(field.name()), DataType::Utf8, false));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let next = move |(mut batches, is_first): (stream::Fuse<Batches>, bool)| {
        let schema = Arc::clone(&schema);
        async move {
            let (mut texts, mut rows) = (Vec::new(), 0);
            while rows < TABLE_ROWS
                && let Some(batch) = batches.try_next().await?
            {
                rows += batch.num_rows();
                texts.push(RecordBatch::try_new(Arc::clone(&schema), as_texts(&batch)?)?);
            }
            let table = format!("{}\n", pretty_format_batches_with_schema(schema, &texts)?);
            Ok((is_first || rows > 0).then(|| (Bytes::from(table), (batches, false))))
        }
    };
    stream::try_unfold((batches.fuse(), true), next).boxed()
}

fn as_texts(batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let mut scratch = RowBuilder::default();
    let texts = Typed::of(batch)?.into_iter().map(|column| {
        let text = |row| column.text(row, &mut scratch).map_or_else(|| "NULL".to_owned(), |text| printable(&text));
        Arc::new(StringArray::from_iter_values((0..batch.num_rows()).map(text))) as ArrayRef
    });
    Ok(texts.collect())
}

/// Stored text must not steer the terminal. Line breaks stay, since the table draws them within the cell.
fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            out.extend(character.escape_debug())
        } else {
            out.push(character)
        }
    }
    out
}
