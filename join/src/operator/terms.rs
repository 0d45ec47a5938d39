//! Expressions as operators run them: a row on which one fails is noted among the rejects.

use afterimage_model::{Column, Key, Row, RowBuilder, Type, key};
use afterimage_sql::JoinPlan;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::program::{Frame, Program, isolate_failures};

pub(super) struct Terms {
    program: Program,
    pub types: Vec<Type>,
}

/// A row of a frame, and why an expression failed on it.
pub(super) type Failure = (usize, String);

impl Terms {
    pub fn new<'a>(scope: &JoinPlan, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Self> {
        let exprs = exprs.into_iter().collect_vec();
        Ok(Self { program: Program::new(scope, &exprs)?, types: scope.types_of(exprs.iter().copied())? })
    }

    pub fn rows(&self, frame: &Frame, failures: &mut Vec<Failure>) -> Vec<Row> {
        self.program.rows(frame).unwrap_or_else(|_| self.rows_with_failures(frame, failures))
    }

    /// Whether the one term is true, for each row.
    pub fn test(&self, frame: &Frame, failures: &mut Vec<Failure>) -> Vec<bool> {
        let is_true = |row: &Row| row.cell(0).is_some_and(|bytes| !bytes.is_empty());
        self.program
            .test(frame)
            .unwrap_or_else(|_| self.rows_with_failures(frame, failures).iter().map(is_true).collect())
    }

    fn rows_with_failures(&self, frame: &Frame, failures: &mut Vec<Failure>) -> Vec<Row> {
        let (places, failures) = ((0..frame.len).collect_vec(), Mutex::new(failures));
        let failed = |&at: &usize, error: datafusion::error::DataFusionError| {
            failures.lock().push((at, error.find_root().message().into_owned()));
            self.program.or_null().rows(&frame.take(&[at])).or_else(|_| {
                let mut nulls = RowBuilder::default();
                self.types.iter().for_each(|_| nulls.null());
                Ok(vec![nulls.finish()])
            })
        };
        isolate_failures(&places, &|places| self.program.rows(&frame.take(places)), &failed).unwrap_or_default()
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
