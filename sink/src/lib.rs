//! Keeps Elasticsearch, Kafka and MongoDB in step with the store.
//!
//! A sink reads only what is committed, and moves its cursor only past what its target has acknowledged. So
//! delivery is at least once, a table's target converges, and a dead target holds up nothing but its own sink.
//! Nothing here talks to the engine: [`Sinks`] may run in the writer's process or in another.
//!
//! `worker` decides what to send next, `feed` reads it, `delivery` sends it, and `target` is the contract with
//! each outside system.
//!
//! ```
//! use afterimage_history::Store;
//! use afterimage_sink::Sinks;
//!
//! let store = Store::open("no-store-yet")?;
//! let reports = Sinks::open(&[], "pipeline.sql".as_ref(), &store)?.drain(&Default::default());
//! assert!(reports.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod delivery;
mod elasticsearch;
mod error;
mod feed;
mod json;
mod kafka;
mod mongodb;
mod service;
mod shape;
mod strays;
mod target;
mod verify;
mod worker;

pub use error::SinkError;
pub use service::{Plan, Report, Sinks, check};
pub use verify::{Verified, verify};
