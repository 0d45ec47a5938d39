//! Finds a table's rows by a join value.

use afterimage_model::{ColumnSet, Key};
use afterimage_sql::JoinPlan;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Expr;
use parking_lot::RwLock;
use rayon::prelude::*;

use crate::delta::Delta;
use crate::disk::{Content, Disk, Space};
use crate::error::Result;
use crate::program::Program;
use crate::sorted::SortedSet;

/// A longer join value is indexed by its hash.
const MAX_VALUE_BYTES: usize = 256;
const CHUNK_ROWS: usize = 2048;

/// How to get from a join value to the keys of one input's rows.
pub(crate) enum Access {
    /// The value is the key.
    Key,
    Index(usize),
}

/// Holds `value ++ key` for each row of `table`.
pub(crate) struct Index {
    pub table: usize,
    /// Tells equal indexes apart from others, so that tables share them.
    exprs: Vec<Expr>,
    program: Program,
    input: usize,
    columns: ColumnSet,
    /// A lookup has them catch up first.
    pub entries: RwLock<SortedSet>,
}

#[derive(Default)]
pub(crate) struct Indexes(pub Vec<Index>);

impl Indexes {
    /// Chooses the way to find rows of `plan`'s `input`, which is `table`, by the values of `exprs`. Also gives
    /// which of `exprs` make up the value, in order.
    pub fn access(
        &mut self,
        disk: &Disk,
        plan: &JoinPlan,
        (input, table): (usize, usize),
        exprs: &[&Expr],
    ) -> Result<(Access, Vec<usize>), afterimage_model::BoxError> {
        let supplying =
            |column: &usize| exprs.iter().position(|expr| plan.key_source_of(expr) == Some((input, *column)));
        if let Some(key) = plan.inputs[input].schema.key.iter().map(supplying).collect() {
            return Ok((Access::Key, key));
        }
        let unqualified: Vec<_> = exprs.iter().map(|expr| unqualify(expr)).collect::<Result<_, _>>()?;
        let known = self.0.iter().position(|index| index.table == table && index.exprs == unqualified);
        if known.is_none() {
            let program = Program::for_keys(plan, exprs.iter().copied())?;
            let entries = RwLock::new(SortedSet::open(disk, Space(Content::Index, self.0.len() as u32))?);
            let columns = program.columns_read(input);
            self.0.push(Index { table, exprs: unqualified, program, input, columns, entries });
        }
        Ok((Access::Index(known.unwrap_or(self.0.len() - 1)), (0..exprs.len()).collect()))
    }

    pub fn has_any_on(&self, table: usize) -> bool {
        self.0.iter().any(|index| index.table == table)
    }

    pub fn update(&mut self, table: usize, deltas: &[Delta]) {
        self.0.par_iter_mut().filter(|index| index.table == table).for_each(|index| index.update(deltas));
    }

    /// Up to `limit` keys with this value that sort after `after`. With [`Access::Key`] the row may not exist.
    pub fn find(&self, access: &Access, value: &Key, after: Option<&Key>, limit: usize) -> Result<Vec<Key>> {
        let Access::Index(index) = access else {
            return Ok(after.is_none().then(|| value.clone()).into_iter().collect());
        };
        let prefix = entry(value, &[]);
        let after = after.map(|after| entry(value, after));
        let entries = &self.0[*index].entries;
        if entries.read().has_deferred() {
            entries.write().catch_up();
        }
        let entries = entries.read();
        let found = entries.scan(&prefix, after.as_deref()).take(limit);
        found.map(|entry| Ok(Key::from_slice(&entry?[prefix.len()..]))).collect()
    }
}

impl Index {
    fn update(&mut self, deltas: &[Delta]) {
        let touched: Vec<_> = deltas.iter().filter(|delta| delta.touches(&self.columns)).collect();
        for chunk in touched.chunks(CHUNK_ROWS) {
            for (delta, (before, after)) in chunk.iter().zip(values_around(&self.program, self.input, chunk)) {
                for (value, present) in [(before, false), (after, true)] {
                    value.inspect(|value| self.entries.get_mut().defer(entry(value, &delta.key), present));
                }
            }
        }
    }
}

/// Each delta's value before and after.
pub(crate) fn values_around(
    program: &Program,
    input: usize,
    deltas: &[&Delta],
) -> impl Iterator<Item = (Option<Key>, Option<Key>)> + use<> {
    let (before, after): (Vec<_>, Vec<_>) =
        deltas.iter().map(|delta| (delta.before.clone(), delta.after.clone())).unzip();
    program.keys_where_defined(input, &before).into_iter().zip(program.keys_where_defined(input, &after))
}

fn entry(value: &Key, key: &[u8]) -> Key {
    let mut entry = value.clone();
    if value.len() > MAX_VALUE_BYTES {
        // No key starts with this byte.
        entry = Key::from_slice(&[0xff]);
        entry.extend_from_slice(&xxhash_rust::xxh3::xxh3_128(value).to_be_bytes());
    }
    entry.extend_from_slice(key);
    entry
}

fn unqualify(expr: &Expr) -> datafusion::common::Result<Expr> {
    let rewritten = expr.clone().transform(|expr| {
        Ok(match expr {
            Expr::Column(column) => Transformed::yes(datafusion::logical_expr::ident(column.name)),
            other => Transformed::no(other),
        })
    });
    rewritten.data()
}
