//! Avro as Kafka carries it: schemas, the binary encoding, and a client for Confluent's Schema Registry.
//!
//! No input makes [`Reader`] panic, or do more work than its length warrants. What a value means for a table's
//! column is left to `ingest`; [`Encoder`] goes the other way, for sinks. Start at [`Schema`].
//!
//! ```
//! use afterimage_avro::{Encoder, Reader, Schema};
//! use afterimage_model::{Column, RowBuilder, Type};
//!
//! let encoder = Encoder::record("stock", &[Column::new("n", Type::Int)], |_| true)?;
//! let (mut row, mut bytes) = (RowBuilder::default(), Vec::new());
//! row.integer(7);
//! encoder.write(&row.finish(), &mut bytes);
//!
//! let (schema, mut reader) = (Schema::parse(encoder.schema(), &[])?, Reader::new(&bytes));
//! reader.skip(&schema, schema.root, 0)?;
//! assert!(reader.rest().is_empty());
//! # Ok::<(), String>(())
//! ```

mod binary;
mod encode;
mod registry;
mod schema;
mod walk;

pub use binary::{Malformed, Reader, frame, unframe};
pub use encode::{Encoder, encode_default};
pub use registry::{Registry, RegistryError};
pub use schema::{Field, Kind, Node, NodeId, Schema};
pub use walk::Walker;
