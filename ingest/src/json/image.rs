//! A JSON object as a whole row: its key, its hash and, only where that is not held, its cells.
//!
//! The hash covers the object's raw bytes, less the *holes*: the values of ignored and undeclared members. Most
//! objects are not even walked. The members that were keys and holes in the last one are searched for by name,
//! and if the hash that comes of this guess is the held one, the bytes around the holes are those of an object
//! that was walked and accepted, which proves the guess right. Otherwise the object is walked.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use afterimage_model::{Column, ColumnSet, Edit, Key, Probe, Row, RowBuilder, Schema, Type, cell, key};
use hashbrown::HashMap;
use memchr::memmem::Finder;

use super::{Cursor, Dialect, Hint, Json, Style, members, read_value, rest_cell, text, unquoted};
use crate::patch::Spellings;

/// Documents may use data as names, without end.
const MAX_KNOWN_NAMES: usize = 16_384;

/// Marks a hole in the hashed bytes. No UTF-8 text has it.
const HOLE: u8 = 0xff;

pub(crate) struct Image {
    pub key: Key,
    pub hash: u128,
    /// `None` when the hash is held.
    pub row: Option<Row>,
}

#[derive(Clone)]
pub(crate) struct ImageReader {
    pub schema: Arc<Schema>,
    /// The table's columns, then the other members that the caller wants to see.
    wanted: Vec<Column>,
    ignored: ColumnSet,
    pub rest: Option<usize>,
    pub spellings: Spellings,
    /// Of `wanted`, those that are needed even when nothing has changed.
    always: ColumnSet,
    /// Covers all settings that decide which row the bytes mean.
    salt: u64,
    names: Vec<Name>,
    name_ids: HashMap<Vec<u8>, usize>,
    /// The name that the last object started with.
    first_name: usize,
    /// The names to search for, in the last walked object's order.
    landmarks: Vec<usize>,
    /// Where each of `wanted` is in the current object.
    spans: Vec<Range<usize>>,
    holes: Vec<Range<usize>>,
    hashed: Vec<u8>,
    /// The hash of the last guess that was not held. Asking again could read the disk again.
    missed: Option<u128>,
    row: RowBuilder,
}

#[derive(Clone)]
struct Name {
    /// Finds the name in its quotes.
    finder: Finder<'static>,
    wanted: Option<usize>,
    exact: bool,
    is_hole: bool,
    is_landmark: bool,
    /// The name that followed it last time.
    next: usize,
}

impl Image {
    pub fn into_edit(self, created: bool) -> (Key, Edit) {
        (self.key, Edit::Image { hash: Some(self.hash), row: self.row, created })
    }
}

impl ImageReader {
    /// `extras` are members beside the columns; `ignored` and `always` may name them by their place after those.
    pub fn new(schema: Arc<Schema>, extras: &[&str], ignored: ColumnSet, mut always: ColumnSet, salt: &str) -> Self {
        let extras = extras.iter().map(|name| Column::new(*name, Type::String));
        let wanted: Vec<_> = schema.columns.iter().cloned().chain(extras).collect();
        always.extend(schema.key.iter().copied());
        Self {
            salt: xxhash_rust::xxh3::xxh3_64(format!("{schema:?} {ignored:?} {salt}").as_bytes()),
            spans: vec![0..0; wanted.len()],
            schema,
            wanted,
            ignored,
            rest: None,
            spellings: Spellings::default(),
            always,
            names: Vec::new(),
            name_ids: HashMap::new(),
            first_name: 0,
            landmarks: Vec::new(),
            holes: Vec::new(),
            hashed: Vec::new(),
            missed: None,
            row: RowBuilder::default(),
        }
    }

    /// Has the members that are not wanted go to this column.
    pub fn with_rest(self, rest: Option<usize>) -> Self {
        Self { rest, salt: self.salt.wrapping_add(rest.map_or(0, |at| at as u64 + 1)), ..self }
    }

    /// The object's image, if a guess proves that it is held. [`ImageReader::member`] then has the `always` ones.
    pub fn read_held(&mut self, object: &[u8], hints: (&Hint, u64), style: Style, held: &dyn Probe) -> Option<Image> {
        self.guess(object)?;
        let key = self.key(object, hints.0, style).ok()?;
        let hash = self.hash(object, hints.1, style);
        self.missed = Some(hash).filter(|_| !held.holds(&key, Some(hash)));
        self.missed.is_none().then_some(Image { key, hash, row: None })
    }

    /// Finds all members.
    pub fn walk(&mut self, object: &[u8]) -> Result<(), String> {
        if self.names.len() > MAX_KNOWN_NAMES {
            (self.names, self.name_ids) = Default::default();
        }
        self.spans.fill(0..0);
        self.holes.clear();
        self.landmarks.clear();
        let (mut cursor, mut previous) = (Cursor::new(object), None::<usize>);
        cursor.each(*b"{}", |cursor| -> Result<(), String> {
            let expected = previous.map_or(self.first_name, |previous| self.names[previous].next);
            cursor.peek();
            let id = match self.names.get(expected).map(|name| name.finder.needle()) {
                Some(quoted) if starts_with(cursor.rest(), quoted) => {
                    cursor.at += quoted.len();
                    cursor.expect(b':')?;
                    expected
                }
                _ => {
                    let id = self.name_id(cursor.name()?)?;
                    *previous.map_or(&mut self.first_name, |previous| &mut self.names[previous].next) = id;
                    id
                }
            };
            previous = Some(id);
            let length = cursor.value()?.len();
            self.note(id, cursor.at - length..cursor.at);
            if self.names[id].is_landmark {
                self.landmarks.push(id);
            }
            Ok(())
        })?;
        Ok(cursor.expect_end()?)
    }

    /// The image of the object that has just been walked. Key columns that it lacks come from `key_cells`.
    pub fn read_walked(
        &mut self,
        object: &[u8],
        hints: (&Hint, u64),
        style: Style,
        key_cells: Option<&Row>,
        held: Option<&dyn Probe>,
    ) -> Result<Image, String> {
        let key = match key_cells {
            Some(cells) => key::of_row(cells, &self.schema),
            None => self.key(object, hints.0, style)?,
        };
        let hash = self.hash(object, hints.1, style);
        if self.missed.take() != Some(hash) && held.is_some_and(|held| held.holds(&key, Some(hash))) {
            return Ok(Image { key, hash, row: None });
        }
        self.row.clear();
        for (at, column) in self.schema.columns.iter().enumerate() {
            match (key_cells.filter(|_| self.schema.key.contains(&at)), &object[self.spans[at].clone()]) {
                (Some(cells), _) => self.row.cell(cells.cell(at)),
                (None, []) if self.rest == Some(at) => self.row.cell(self.rest_of(object, style)?.as_deref()),
                (None, []) => self.row.null(),
                (None, raw) => read_column(raw, column, hints.0.field(at), style, &mut self.row)?,
            }
        }
        Ok(Image { key, hash, row: Some(self.row.finish()) })
    }

    /// The raw value of a column or an extra in the current object, unless it is missing or null.
    #[inline]
    pub fn member<'a>(&self, object: &'a [u8], wanted: usize) -> Option<&'a [u8]> {
        Some(&object[self.spans[wanted].clone()]).filter(|raw| !matches!(*raw, b"" | b"null"))
    }

    /// Where the current object's last key member ends.
    pub fn key_end(&self) -> usize {
        self.schema.key.iter().map(|&at| self.spans[at].end).max().unwrap_or(0)
    }

    /// The key of the current object.
    pub fn key(&mut self, object: &[u8], hints: &Hint, style: Style) -> Result<Key, String> {
        let mut key = Key::new();
        for &at in &self.schema.key {
            let (column, raw) = (&self.schema.columns[at], self.member(object, at).unwrap_or(b"null"));
            self.row.clear();
            read_key_column(raw, column, hints.field(at), style, &mut self.row)?;
            key::push(&mut key, cell::sequence(self.row.as_bytes()).next().flatten(), &column.ty);
        }
        Ok(key)
    }

    fn rest_of(&self, object: &[u8], style: Style) -> Result<Option<Vec<u8>>, String> {
        let mut fields = BTreeMap::new();
        members(object, |name, value| -> Result<(), String> {
            if self.name_ids.get(name).is_none_or(|&id| self.names[id].wanted.is_none()) {
                fields.insert(text(name)?.into_owned(), Json::parse(value, style.dialect == Dialect::Mongo)?);
            }
            Ok(())
        })?;
        Ok(rest_cell(fields))
    }

    fn guess(&mut self, object: &[u8]) -> Option<()> {
        self.holes.clear();
        self.always.iter().for_each(|at| self.spans[at] = 0..0);
        let mut cursor = Cursor::new(object);
        for landmark in 0..self.landmarks.len() {
            let id = self.landmarks[landmark];
            let finder = &self.names[id].finder;
            let is_next = cursor.rest().get(1..).is_some_and(|rest| starts_with(rest, finder.needle()));
            cursor.at += if is_next { 1 } else { finder.find(cursor.rest())? } + finder.needle().len();
            cursor.expect(b':').ok()?;
            let length = cursor.value().ok()?.len();
            self.note(id, cursor.at - length..cursor.at);
        }
        Some(())
    }

    #[inline]
    fn note(&mut self, id: usize, value: Range<usize>) {
        let name = &self.names[id];
        if name.is_hole {
            self.holes.push(value.clone());
        }
        if let Some(at) = name.wanted.filter(|&at| name.exact || self.spans[at].is_empty()) {
            self.spans[at] = value;
        }
    }

    fn hash(&mut self, object: &[u8], hints_fingerprint: u64, style: Style) -> u128 {
        self.hashed.clear();
        let mut from = 0;
        for hole in &self.holes {
            self.hashed.extend_from_slice(&object[from..hole.start]);
            self.hashed.push(HOLE);
            from = hole.end;
        }
        self.hashed.extend_from_slice(&object[from..]);
        let context = [self.salt, hints_fingerprint, self.holes.len() as u64, style.dialect as u64];
        self.hashed.extend_from_slice(context.map(u64::to_le_bytes).as_flattened());
        xxhash_rust::xxh3::xxh3_128(&self.hashed)
    }

    #[cold]
    fn name_id(&mut self, raw: &[u8]) -> Result<usize, String> {
        if let Some(&id) = self.name_ids.get(raw) {
            return Ok(id);
        }
        let name = text(raw)?;
        let wanted = Column::find(&self.wanted, &name).filter(|&at| self.rest != Some(at));
        wanted.inspect(|&at| self.spellings.note(at, name.as_bytes()));
        let is_hole = wanted.or(self.rest).is_none_or(|at| self.ignored.contains(at));
        self.names.push(Name {
            finder: Finder::new(&[b"\"", raw, b"\""].concat()).into_owned(),
            wanted,
            exact: wanted.is_some_and(|at| self.wanted[at].name == name),
            is_hole,
            is_landmark: is_hole || wanted.is_some_and(|at| self.always.contains(at)),
            next: 0,
        });
        self.name_ids.insert(raw.to_vec(), self.names.len() - 1);
        Ok(self.names.len() - 1)
    }
}

#[inline(always)]
pub(crate) fn read_column(
    raw: &[u8],
    column: &Column,
    hint: &Hint,
    style: Style,
    out: &mut RowBuilder,
) -> Result<(), String> {
    read_value(raw, &column.ty, hint, style, out).map_err(|reason| format!("{}: {reason}", column.name))
}

pub(crate) fn read_key_column(
    raw: &[u8],
    column: &Column,
    hint: &Hint,
    style: Style,
    out: &mut RowBuilder,
) -> Result<(), String> {
    let name = &column.name;
    if raw == b"null" {
        return Err(format!("the key column {name} is missing or NULL"));
    }
    // To MongoDB 1 and "1" are two keys. Reading both into one column would merge their rows.
    if style.dialect == Dialect::Mongo {
        let is_number = || Json::parse(raw, true).is_ok_and(|json| matches!(json, Json::Literal(_)));
        let clashes = match (&column.ty, unquoted(raw)) {
            (Type::String, None) => !raw.starts_with(b"{\"$oid\"") && is_number(),
            (Type::String | Type::Json, _) => false,
            (_, string) => string.is_some(),
        };
        if clashes {
            let raw = String::from_utf8_lossy(&raw[..raw.len().min(80)]);
            return Err(format!("{name}: {raw} is not a {}; declare a key of mixed types as JSON", column.ty));
        }
    }
    read_column(raw, column, hint, style, out)
}

/// For names, which are too short to be worth a call to `memcmp`.
#[inline(always)]
fn starts_with(bytes: &[u8], prefix: &[u8]) -> bool {
    let Some(start) = bytes.get(..prefix.len()) else { return false };
    match prefix.len() {
        4..8 => start.first_chunk::<4>() == prefix.first_chunk() && start.last_chunk::<4>() == prefix.last_chunk(),
        8..=16 => start.first_chunk::<8>() == prefix.first_chunk() && start.last_chunk::<8>() == prefix.last_chunk(),
        _ => start == prefix,
    }
}
