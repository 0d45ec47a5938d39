//! Avro, read straight into cells. Each record is read by its writer's schema.
//!
//! The table's columns are what is wanted of it. Where the writer lacks one, the newest schema of the topic says
//! what Avro's reader schema would: under which former name to look, or what its default is.

mod columns;
mod json;
mod plan;
mod row;
mod schemas;
mod value;

pub(crate) use columns::infer_columns;
pub(crate) use json::write_json;
pub(crate) use row::{AvroRows, RowFields, RowPlan};
pub(crate) use schemas::{BySchema, Catalog, Side, Writer};
