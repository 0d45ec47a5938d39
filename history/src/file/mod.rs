//! The Parquet files of a run.
//!
//! A file is row groups of equal blocks of rows. Each column has one page a block, and the footer holds each block's
//! first and last key, so reading one key decodes one small page a column.

mod builder;
mod dense;
mod drafts;
mod encoder;
mod evolve;
mod fresh;
mod layout;
mod pages;
mod plain;
mod reader;

pub use dense::{DenseWriter, Effort};
pub use drafts::{DATA, DraftRun, Drafts, epoch_of};
pub use fresh::{Occasion, write_fresh};
pub use layout::{Meta, op_code, op_of, stored_columns};
pub use reader::DataFile;

use crate::Result;

/// Gives each item a thread, for work that waits on the disk or the network and so must stay off the shared pool.
pub fn side_by_side<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let mut items = items.into_iter();
    let Some(first) = items.next() else { return Ok(Vec::new()) };
    std::thread::scope(|scope| {
        let others: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let others = others.into_iter().map(|other| other.join().unwrap_or_else(|p| std::panic::resume_unwind(p)));
        std::iter::once(work(first)).chain(others).collect()
    })
}
