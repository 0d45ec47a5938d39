//! What ksqlDB's dialect adds to SQL: its clauses, its names for columns, and its functions.

mod clauses;
mod functions;
mod lambdas;
mod macros;
pub(crate) mod markers;
mod meanings;
mod naming;
mod variables;

pub(crate) use clauses::Clauses;
pub(crate) use functions::{namesake, scalar_functions};
pub(crate) use lambdas::{higher_order_functions, takes_lambdas};
pub(crate) use macros::{expand_for_query, expand_shared, fill, read_time_bounds};
pub(crate) use meanings::with_ksql_meanings;
pub(crate) use naming::{PARTITION_ITEM, is_ksql, name_columns};
pub(crate) use variables::{parse_definition, with_variables};
