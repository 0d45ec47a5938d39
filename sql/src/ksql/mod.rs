//! What ksqlDB's dialect adds to SQL: its clauses, its names for columns, and its functions.

mod clauses;
mod functions;
mod macros;
pub(crate) mod markers;
mod naming;

pub(crate) use clauses::Clauses;
pub(crate) use functions::scalar_functions;
pub(crate) use macros::{expand_for_query, expand_shared, read_time_bounds};
pub(crate) use naming::{PARTITION_ITEM, name_columns};
