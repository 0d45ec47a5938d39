//! The store: every version of every table as sparse, key-sorted Parquet, behind atomic commits.
//!
//! A commit's files become durable first and its numbered manifest last. The manifest also holds the catalog and
//! the sources' positions, so rows and progress appear together. One [`Writer`] owns a store at a time and compacts
//! it behind itself; any number of readers take a [`Snapshot`]. Every byte read is checked against a checksum.
//! The crate is synchronous, and leaves SQL to `afterimage-query`. `docs/format.md` describes the files.
//!
//! Start at [`Writer::commit`], then [`Table`].
//!
//! ```
//! use afterimage_history::{Commit, Store, Writer};
//!
//! let folder = tempfile::tempdir()?;
//! let store = Store::open(&folder.path().to_string_lossy())?;
//! let writer = Writer::open(&store)?;
//! let committed = writer.commit(Commit::default())?;
//! writer.close()?;
//! assert!(store.snapshot()?.is_some_and(|newest| newest.continues(&committed.stamp())));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod cache;
mod chain;
mod error;
mod file;
mod manifest;
mod read;
mod recent;
mod rejects;
mod requests;
mod shards;
mod sinks;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

pub use backend::{Backend, Folder, S3, open_backend};
pub use error::{HistoryError, Result};
pub use file::Meta;
pub use read::{Bookmark, Cells, KeyRange, Pick, Portions, Revision, Slice, Table, Updates};
pub use recent::{Fresh, Subscription};
pub use rejects::{REJECTS, RejectId, StoredReject, relation as rejects_relation};
pub use requests::{Reply, Request, Ticket};
pub use shards::{Homes, NewShard, Router, Written};
pub use sinks::{Cursor, Refusal, SinkLog, SinkState, SinkStatus, Span};
pub use snapshot::{Snapshot, Stamp};
pub use store::Store;
pub use upkeep::Purge;
pub use writer::{Commit, Writer};

pub(crate) use backend::Hold;
