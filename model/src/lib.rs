//! The vocabulary that every other crate shares: types, rows, keys, positions and changes. It does no I/O.
//!
//! Values have one canonical spelling as bytes (see [`cell`]), so two values are equal exactly when their bytes
//! are. Start with [`Row`], then [`Record`] (what a source reads) and [`Version`] (what history keeps).
//!
//! ```
//! use afterimage_model::{RowBuilder, cell};
//!
//! let mut row = RowBuilder::default();
//! row.integer(7);
//! row.null();
//! let row = row.finish();
//! assert_eq!(row.cell(0).map(cell::integer), Some(7));
//! assert_eq!(row.cell(1), None);
//! ```

mod catalog;
pub mod cell;
mod checkpoint;
mod column_set;
pub mod columnar;
mod error;
pub mod json;
pub mod key;
mod position;
mod record;
mod row;
mod shard;
pub mod stream;
pub mod text;
pub mod time;
mod time_pattern;
mod types;
mod version;

pub use catalog::{Catalog, Definition, Relation, RelationId};
pub use cell::Cell;
pub use checkpoint::{Checkpoint, Erased, Status};
pub use column_set::ColumnSet;
pub use error::{BoxError, with_causes};
pub use key::Key;
pub use position::{Gtid, Position};
pub use record::{Edit, Outcome, Patch, Probe, Record, SnapshotState, Target};
pub use row::{Row, RowBuilder};
pub use shard::Shard;
pub use time::Micros;
pub use time_pattern::TimePattern;
pub use types::{Column, Role, Schema, Type, find_name};
pub use version::{ChangeId, Copies, Latest, Op, Reject, Version};
