//! Expressions as operators run them. As in ksqlDB, one that fails on a row gives NULL; the row is also noted among
//! the rejects.

use afterimage_model::{Column, Key, Row, RowBuilder, Type, key};
use afterimage_sql::JoinPlan;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::program::{Frame, Program, isolate_failures};

pub(super) struct Terms {
    together: Program,
    apart: Vec<Program>,
    pub types: Vec<Type>,
}

/// A row of a frame, and why an expression failed on it.
pub(super) type Failure = (usize, String);

impl Terms {
    pub fn new<'a>(scope: &JoinPlan, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Self> {
        let exprs = exprs.into_iter().collect_vec();
        Ok(Self {
            together: Program::new(scope, &exprs)?,
            apart: exprs.iter().map(|expr| Program::new(scope, &[expr])).try_collect()?,
            types: scope.types_of(exprs.iter().copied())?,
        })
    }

    pub fn rows(&self, frame: &Frame, failures: &mut Vec<Failure>) -> Vec<Row> {
        self.together.rows(frame).unwrap_or_else(|_| self.rows_apart(frame, failures))
    }

    /// Whether the one term is true, for each row.
    pub fn test(&self, frame: &Frame, failures: &mut Vec<Failure>) -> Vec<bool> {
        let is_true = |row: &Row| row.cell(0).is_some_and(|bytes| !bytes.is_empty());
        self.together.test(frame).unwrap_or_else(|_| self.rows_apart(frame, failures).iter().map(is_true).collect())
    }

    fn rows_apart(&self, frame: &Frame, failures: &mut Vec<Failure>) -> Vec<Row> {
        let (places, failures) = ((0..frame.len).collect_vec(), Mutex::new(failures));
        let null = |&at: &usize, error: datafusion::error::DataFusionError| {
            failures.lock().push((at, error.find_root().message().into_owned()));
            let mut row = RowBuilder::default();
            row.null();
            Ok(vec![row.finish()])
        };
        let mut rows = vec![RowBuilder::default(); frame.len];
        for program in &self.apart {
            let cells = isolate_failures(&places, &|places| program.rows(&frame.take(places)), &null);
            rows.iter_mut().zip(cells.unwrap_or_default()).for_each(|(row, cell)| row.sequence(cell.bytes()));
        }
        rows.iter_mut().map(RowBuilder::finish).collect()
    }

    /// Its values as the columns of a row, for messages.
    pub fn columns(&self) -> Vec<Column> {
        self.types.iter().zip(1..).map(|(ty, number)| Column::new(format!("{number}"), ty.clone())).collect()
    }
}

/// The first cells of a row, which are of these types, as a key.
pub(super) fn key_of(row: &Row, types: &[Type]) -> Key {
    let mut key = Key::new();
    row.cells().zip(types).for_each(|(cell, ty)| key::push(&mut key, cell, ty));
    key
}

/// For a join, in which NULL equals nothing.
pub(super) fn join_key_of(row: &Row, types: &[Type]) -> Option<Key> {
    row.cells().take(types.len()).all(|cell| cell.is_some()).then(|| key_of(row, types))
}
