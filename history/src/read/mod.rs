//! Reading a relation: its keys are cut into portions, and each portion's blocks are merged into a [`Slice`].

mod cells;
mod follow;
mod latest;
mod ranges;
mod revisions;
mod slice;
mod table;
mod updates;

pub use cells::Cells;
pub use follow::Bookmark;
pub use ranges::KeyRange;
pub use revisions::{Pick, Revision};
pub use slice::Slice;
pub use table::{Portions, Table};
pub use updates::Updates;
