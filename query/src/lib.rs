//! Read-only SQL over a store: the present, any past instant, and every change.
//!
//! A source table's past is read from its stored versions. A derived table's past is worked out from its inputs'
//! versions by an interval join, so it is right however late a change arrived. Both come as a timeline of rows, from
//! which `AS OF`, `versions`, `changes` and `diff` are cut. DataFusion runs the rest of the query. A query sees one
//! commit, and reaches no file or URL outside the store.
//!
//! Start at [`Service::query`], then `timeline/mod.rs`.
//!
//! ```
//! use afterimage_history::{Store, Writer};
//! use afterimage_query::{Format, Service};
//!
//! let folder = tempfile::tempdir()?;
//! let store = Store::open(&folder.path().to_string_lossy())?;
//! Writer::open(&store)?.close()?;
//! let service = Service::new(store, 1 << 30)?;
//! let mut out = Vec::new();
//! tokio::runtime::Runtime::new()?.block_on(async {
//!     let answer = service.query("SELECT count(*) AS n FROM system.rejects", &[]).await?;
//!     answer.write(Format::Json, &mut out).await
//! })?;
//! assert_eq!(out, b"{\"n\":0}\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bounded;
mod erase;
mod error;
mod export;
mod form;
mod lean;
mod output;
mod parameters;
mod planner;
mod push;
mod pushdown;
mod refusals;
mod scan;
mod schemas;
mod service;
mod sums;
mod system;
mod threads;
mod timeline;
mod view;

pub use bounded::bound_functions;
pub use erase::{erase, erase_past, parse_key, survey_erasure};
pub use error::QueryError;
pub use export::{Exported, Rows};
pub use output::Format;
pub use parameters::time_stand_in;
pub use scan::{Scan, Selection};
pub use service::{Answer, Cluster, Service};
