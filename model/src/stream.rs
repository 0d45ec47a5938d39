//! A stream is a relation that only grows. Its last four columns are hidden: a [`Stamp`], and the record's number,
//! which is its key. Part of the stored format.

use crate::time::MILLISECOND;
use crate::{Column, Micros, Role, Row, RowBuilder, Schema, Type, cell};

pub const ROWTIME: &str = "ROWTIME";
/// The text of the message's key, in a source stream that declares no `KEY` column.
pub const ROWKEY: &str = "ROWKEY";
/// Counts a stream's records in the order of their arrival.
pub const NUMBER: &str = "_row";
pub const WINDOW_BOUNDS: [&str; 2] = ["WINDOWSTART", "WINDOWEND"];
pub const STAMP: [(&str, Type); 3] =
    [(ROWTIME, Type::BigInt), ("ROWPARTITION", Type::Int), ("ROWOFFSET", Type::BigInt)];

/// When and where the record was read that a change comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub time: Micros,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
}

impl Stamp {
    pub fn millis(&self) -> i64 {
        self.time.div_euclid(MILLISECOND)
    }

    pub fn write(&self, row: &mut RowBuilder) {
        for value in [Some(self.millis()), self.partition.map(i64::from), self.offset] {
            match value {
                Some(value) => row.integer(value.into()),
                None => row.null(),
            }
        }
    }

    /// That of a row of the stream `schema`, with the time that history keeps for the row.
    pub fn read(row: &Row, schema: &Schema, time: Micros) -> Self {
        let mut cells = row.cells().skip(schema.columns.len() - STAMP.len());
        let mut next = || cells.next().flatten().map(cell::small_integer);
        Self { time, partition: next().map(|partition| partition as i32), offset: next() }
    }
}

impl Schema {
    /// A stream of these columns. One of them may take the name of a part of the stamp.
    pub fn stream(mut columns: Vec<Column>) -> Self {
        for (name, ty) in STAMP {
            let is_taken = Column::find(&columns, name).is_some();
            columns.push(Column::hidden(if is_taken { format!("_{name}") } else { name.to_owned() }, ty));
        }
        columns.push(Column::hidden(NUMBER, Type::BigInt));
        Self { key: vec![columns.len() - 1], columns }
    }

    pub fn is_stream(&self) -> bool {
        self.columns.last().is_some_and(|last| last.role == Role::Hidden && last.name == NUMBER)
    }

    pub fn is_windowed(&self) -> bool {
        self.columns.iter().any(|column| column.role == Role::Window)
    }

    /// The columns that make up the key of a message: a stream's `KEY` columns, or a table's key.
    pub fn message_key(&self) -> Vec<usize> {
        if !self.is_stream() {
            return self.key.clone();
        }
        (0..self.columns.len()).filter(|&at| self.columns[at].role == Role::MessageKey).collect()
    }
}
