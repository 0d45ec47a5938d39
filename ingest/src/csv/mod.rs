//! `CSV`, whose fields are named by their file's header, and `DELIMITED`, whose fields go by place.

mod header;
mod syntax;
mod value;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use afterimage_model::{ColumnSet, RowBuilder, Schema, TimePattern};
use afterimage_sql::{SourceSpec, ValueFormat};

pub(crate) use self::header::Header;
use self::syntax::{content, split};
pub(crate) use self::syntax::{is_blank, record_end};
use self::value::Habits;
use crate::IngestError;
use crate::fields::Fields;
use crate::json::{Json, PLAIN, key_of_message, rest_cell};
use crate::time_column::time_column;

#[derive(Clone)]
pub(crate) struct Csv {
    schema: Arc<Schema>,
    ignored: ColumnSet,
    rest: Option<usize>,
    time_column: Option<(usize, Option<TimePattern>)>,
    habits: Habits,
    layout: Layout,
    fields: Vec<Range<usize>>,
    /// The last record could be cut into fields, and is of one line.
    is_well_formed: bool,
}

/// What the fields of a row mean.
#[derive(Clone, Default)]
struct Layout {
    /// The message key that `header` was read from.
    described: Vec<u8>,
    header: Header,
    /// One for each column.
    sources: Vec<Source>,
    undeclared: Vec<usize>,
    holes: Vec<usize>,
    salt: u64,
}

#[derive(Clone, PartialEq)]
enum Source {
    Missing,
    Field(usize),
    Path(String),
}

impl Csv {
    pub fn new(schema: Arc<Schema>, spec: &SourceSpec) -> Result<Self, IngestError> {
        let (is_file, decimal_separator) = (spec.format == ValueFormat::Csv, spec.spelling.decimal_separator);
        let header = Header { delimiter: spec.spelling.value_delimiter.unwrap_or(b','), ..Header::default() };
        Ok(Self {
            schema,
            ignored: spec.ignored.clone(),
            rest: spec.rest,
            time_column: time_column(spec)?,
            habits: Habits { decimal_separator, has_semicolons: false, is_file },
            layout: Layout { header, ..Layout::default() },
            fields: Vec::new(),
            is_well_formed: false,
        })
    }

    #[cold]
    fn lay_out(&mut self, header: Header, described: &[u8]) -> Result<(), String> {
        let mut layout = Layout { sources: vec![Source::Missing; self.schema.columns.len()], ..Layout::default() };
        for (field, column) in header.columns(&self.schema)?.into_iter().enumerate() {
            let column = column.filter(|&at| self.rest != Some(at));
            match column {
                Some(at) => layout.sources[at] = Source::Field(field),
                None => layout.undeclared.push(field),
            }
            layout.holes.extend(column.or(self.rest).is_none_or(|at| self.ignored.contains(at)).then_some(field));
        }
        let mut salted = format!("{} {:?} {}", header.delimiter, header.names, header.is_padded);
        for (at, value) in header.path.iter().filter_map(|(name, value)| Some((self.schema.find(name)?, value))) {
            layout.sources[at] = Source::Path(value.clone());
            salted.extend((!self.ignored.contains(at)).then(|| format!(" {at} {value:?}")));
        }
        self.habits.has_semicolons = self.habits.is_file && header.delimiter == b';';
        let salt = xxhash_rust::xxh3::xxh3_64(salted.as_bytes());
        self.layout = Layout { described: described.to_vec(), header, salt, ..layout };
        Ok(())
    }

    /// A `DELIMITED` value has all columns, or, as ksqlDB writes it, those that are not in the key.
    #[cold]
    fn lay_out_by_place(&mut self) -> Result<(), String> {
        let columns = self.schema.columns.iter().enumerate();
        let has_key = self.fields.len() != columns.len() - self.schema.key.len();
        let names = columns.filter(|(at, _)| has_key || !self.schema.key.contains(at)).map(|(_, it)| it.name.clone());
        self.lay_out(Header { names: names.collect(), ..self.layout.header.clone() }, b"")
    }

    /// A stray delimiter makes a value without its key columns look like one with them.
    fn check_key(&self, value: &[u8], message_key: &[u8]) -> Result<(), String> {
        for &at in self.schema.key.iter().filter(|&&at| self.has(at)) {
            let mut own = RowBuilder::default();
            self.cell(value, at, &mut own)?;
            if own.finish().cell(0) != key_of_message(Some(message_key), &self.schema, PLAIN)?.cell(at) {
                return Err("its key is not its message's; does a field lack quotes?".into());
            }
        }
        Ok(())
    }

    fn field<'a>(&self, value: &'a [u8], field: usize) -> Result<std::borrow::Cow<'a, str>, String> {
        content(&value[self.fields[field].clone()], self.layout.header.is_padded)
    }

    fn rest_of(&self, value: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let mut fields = BTreeMap::new();
        for &field in &self.layout.undeclared {
            let (name, text) = (&self.layout.header.names[field], self.field(value, field)?);
            // A name that is empty or repeated is told apart by its place.
            let is_apt = !name.is_empty() && !self.layout.header.names[..field].contains(name);
            let name = if is_apt { name.clone() } else { format!("{name}#{}", field + 1) };
            fields.extend((!text.is_empty()).then(|| (name, Json::String(text.into_owned()))));
        }
        Ok(rest_cell(fields))
    }
}

impl Fields for Csv {
    fn split(&mut self, value: &[u8], message_key: Option<&[u8]>) -> Result<(), String> {
        self.is_well_formed = false;
        let described = message_key.filter(|key| !key.is_empty());
        if self.habits.is_file && described != Some(&self.layout.described) {
            let described = described.unwrap_or_default();
            self.lay_out(serde_json::from_slice(described).map_err(|_| "it is no row under a header")?, described)?;
        }
        split(value, self.layout.header.delimiter, &mut self.fields)?;
        if !self.habits.is_file && self.fields.len() != self.layout.header.names.len() {
            self.lay_out_by_place()?;
        }
        let (count, width) = (self.fields.len(), self.layout.header.names.len());
        let beyond = self.fields.get(width).map(|field| &value[field.start..]);
        let is_spare = |names: &[String]| names.iter().all(String::is_empty);
        let fits = match beyond {
            Some(beyond) => is_blank(beyond, self.layout.header.delimiter),
            None => is_spare(&self.layout.header.names[count..]),
        };
        if !fits {
            self.is_well_formed = memchr::memchr2(b'\n', b'\r', value).is_none();
            let of = if self.habits.is_file { "its header has" } else { "the table has" };
            return Err(format!(
                "it has {count} fields, but {of} {width}; is it cut short, or does a field lack quotes?"
            ));
        }
        self.fields.resize(width, value.len()..value.len());
        message_key.filter(|_| !self.habits.is_file).map_or(Ok(()), |key| self.check_key(value, key))
    }

    /// A missing or a stray delimiter shifts the fields after it, and a row that is cut short ends in part of one.
    fn key_is_intact(&self) -> bool {
        let is_first = |&at: &usize| !matches!(self.layout.sources[at], Source::Field(1..));
        self.is_well_formed && self.fields.len() > 1 && self.schema.key.iter().all(is_first)
    }

    fn has(&self, column: usize) -> bool {
        self.habits.is_file || self.layout.sources[column] != Source::Missing
    }

    #[inline]
    fn cell(&self, value: &[u8], column: usize, out: &mut RowBuilder) -> Result<(), String> {
        let pattern = self.time_column.as_ref().filter(|(at, _)| *at == column).and_then(|(_, it)| it.as_ref());
        let text = match &self.layout.sources[column] {
            Source::Field(field) => self.field(value, *field)?,
            Source::Path(text) => text.into(),
            Source::Missing if self.rest == Some(column) => {
                return self.rest_of(value).map(|it| out.cell(it.as_deref()));
            }
            Source::Missing => "".into(),
        };
        value::read(&text, &self.schema.columns[column].ty, pattern, self.habits, out)
    }

    fn holes(&self) -> (impl Iterator<Item = Range<usize>>, u64) {
        (self.layout.holes.iter().map(|&field| self.fields[field].clone()), self.layout.salt)
    }
}

/// Appends the cells of a `DELIMITED` key.
pub(crate) fn read_key(key: &[u8], delimiter: u8, schema: &Schema, out: &mut RowBuilder) -> Result<(), String> {
    let mut fields = Vec::new();
    split(key, delimiter, &mut fields)?;
    if fields.len() != schema.key.len() {
        return Err(format!("it has {} fields, but the table's key has {}", fields.len(), schema.key.len()));
    }
    fields.into_iter().zip(schema.key_columns()).try_for_each(|(field, column)| {
        value::read(&content(&key[field], false)?, &column.ty, None, Habits::default(), out)
    })
}

/// Appends the cell that part of a file's path spells, as a row of that file would have it.
pub(crate) fn read_path_value(text: &str, ty: &afterimage_model::Type, out: &mut RowBuilder) -> Result<(), String> {
    value::read(text, ty, None, Habits { is_file: true, ..Habits::default() }, out)
}
