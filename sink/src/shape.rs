//! The columns that a sink sends, and one row of them.

use afterimage_history::Revision;
use afterimage_model::{Cell, Column, ColumnSet, Key, Micros, Op, Relation, Row, Schema, Type, key, text};
use afterimage_sql::{Destination, Feed, SinkSpec, TopicValueFormat};
use itertools::Itertools;

use crate::error::{Result, SinkError};

/// A sink, fitted to its relation as the store has it.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub relation: Relation,
    /// What is sent. Its key is what names a row in the target.
    pub sent: Schema,
    pub form: Form,
    /// Tells the `_seq` numbers of this store from those of another.
    pub log_id: u32,
    /// That of the source which reads the same topic.
    pub mark: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Each changed key's present row.
    Present,
    /// The same, with the columns that have changed and the target keys that it has left.
    Net,
    /// Every version, in each key's order.
    Versions,
    /// Every changed cell.
    Cells,
    /// A stream's records, in order.
    Records,
}

/// One write to a target.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub op: Op,
    /// Under [`Shape::sent`]. That of a delete has at least its key.
    pub row: Row,
    /// Only for [`Form::Versions`].
    pub before: Option<Row>,
    /// The columns in which the target may differ.
    pub changed: ColumnSet,
    pub origin: Origin,
}

/// The stored version that an item was made from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub key: Key,
    pub commit: u64,
    pub seq: i64,
    /// The `_seq` of the version that [`Item::changed`] counts from.
    pub base_seq: Option<i64>,
    pub time: Micros,
    /// The id of its column, where a version makes an item of each cell.
    pub column: u32,
}

impl Shape {
    /// `key` holds the names of the spec's key columns, since the store's columns may stand in another order.
    pub fn new(spec: &SinkSpec, key: &[String], relation: &Relation, log_id: u32) -> Result<Self> {
        let own = &relation.schema;
        let columns = match spec.feed {
            Feed::Rows if own.is_stream() => own.shown().to_vec(),
            Feed::Rows => own.columns.clone(),
            Feed::Changes => own.key_columns().cloned().chain(change_columns()).collect(),
        };
        let missing = |name| SinkError::Setup(format!("{} has no column {name} in the store yet", relation.name));
        let key = key.iter().map(|name| Column::find(&columns, name).ok_or_else(|| missing(name))).try_collect()?;
        let mut shape =
            Self { relation: relation.clone(), sent: Schema { columns, key }, form: Form::Present, log_id, mark: None };
        shape.form = match (&spec.destination, spec.feed) {
            (_, Feed::Changes) => Form::Cells,
            _ if own.is_stream() => Form::Records,
            (Destination::Topic(topic), _) if topic.value_format == TopicValueFormat::DebeziumJson => Form::Versions,
            (Destination::Collection { .. }, _) => Form::Net,
            _ if shape.is_rekeyed() => Form::Net,
            _ => Form::Present,
        };
        Ok(shape)
    }

    /// Whether items are only ever added to the target, each under its own [`Origin::id`].
    pub fn is_append_only(&self) -> bool {
        matches!(self.form, Form::Cells | Form::Records)
    }

    /// Whether nothing may be left out or overtaken.
    pub fn is_log(&self) -> bool {
        matches!(self.form, Form::Versions | Form::Cells | Form::Records)
    }

    /// Whether the target names rows by other columns than the table does.
    pub fn is_rekeyed(&self) -> bool {
        !self.sent.key.iter().sorted().eq(self.relation.schema.key.iter().sorted())
    }

    /// Whether several of the table's rows can have one key in the target.
    pub fn shares_keys(&self) -> bool {
        !self.relation.schema.key.iter().all(|column| self.sent.key.contains(column))
    }

    /// Whether a change can move a row to another key in the target, where it must be deleted under the old one.
    pub fn moves_rows(&self) -> bool {
        self.form == Form::Net && !self.sent.key.iter().all(|column| self.relation.schema.key.contains(column))
    }

    /// Where the table's own key columns stand among those sent.
    pub fn own_key(&self) -> Vec<usize> {
        let key = &self.relation.schema.key;
        if self.form == Form::Cells { (0..key.len()).collect() } else { key.clone() }
    }

    /// A row under [`Shape::sent`] that has only the table's own key.
    pub fn row_of_key(&self, key: &[u8]) -> Row {
        key::to_row(key, &Schema { columns: self.sent.columns.clone(), key: self.own_key() })
    }

    pub fn target_key(&self, row: &Row) -> Key {
        key::of_row(row, &self.sent)
    }

    pub fn key_cells<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (&'a Column, Cell<'a>)> {
        self.sent.key.iter().map(|&at| (&self.sent.columns[at], row.cell(at)))
    }

    /// One column's value as it is. Several, or one that is NULL or empty, are a JSON array.
    pub fn id(&self, item: &Item) -> String {
        if self.is_append_only() {
            return item.origin.id();
        }
        if let Ok((column, Some(cell))) = self.key_cells(&item.row).exactly_one() {
            let id = text::to_string(cell, &column.ty);
            if !id.is_empty() {
                return id;
            }
        }
        let mut out = Vec::new();
        text::write_list(&mut out, *b"[]", self.key_cells(&item.row), |out, (column, cell)| {
            text::write_json(out, cell, &column.ty);
        });
        String::from_utf8(out).unwrap_or_default()
    }

    /// The field for a column whose name the target keeps for itself: `_id` becomes `id`, or `id_` if that is taken.
    pub fn free_name(&self, reserved: &str) -> String {
        let mut name = reserved.trim_start_matches('_').to_owned();
        while self.sent.columns.iter().any(|column| column.name == name) {
            name.push('_');
        }
        name
    }
}

fn change_columns() -> impl Iterator<Item = Column> {
    let texts = ["_op", "_actor", "_column", "_old", "_new"].map(|name| Column::new(name, Type::String));
    [Column::new("_at", Type::TIMESTAMP)].into_iter().chain(texts).chain([Column::new("_seq", Type::BigInt)])
}

impl Origin {
    pub fn of(revision: &Revision) -> Self {
        let Revision { commit, seq, time, .. } = *revision;
        Self { key: revision.key.clone(), commit, seq, base_seq: None, time, column: 0 }
    }

    /// The same each time that the item is sent. Its time comes first, which suits a search index.
    pub fn id(&self) -> String {
        let place = [&self.seq.to_be_bytes()[..], &self.column.to_be_bytes(), &self.key].concat();
        format!("{:016x}{:016x}", self.time, xxhash_rust::xxh3::xxh3_64(&place))
    }
}
