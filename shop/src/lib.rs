//! A seeded generator of marketplace change events.
//!
//! Products, sellers and categories come out as Debezium 3 JSON without schemas. The same [`Config`] always gives
//! the same bytes. Events come in rounds, one a day from 1 January 2025: round 0 loads every table, and the
//! [`Workload`] says what the later ones do.
//!
//! Start at `tables.rs` for the columns and at `events.rs` for the order of events.
//!
//! ```
//! use afterimage_shop::{Config, Table, Workload};
//!
//! let shop = Config { products: 100, workload: Workload::Nightly { nights: 3 }, ..Config::default() };
//! assert_eq!(shop.events().filter(|event| event.table == Table::Products).count(), 300);
//! ```

mod config;
mod debezium;
mod events;
mod files;
mod pageviews;
mod pipeline;
mod rows;
mod tables;
mod values;
mod words;

pub use config::{Config, Shape, Workload};
pub use events::{Event, Events, round_start_ms};
pub use pageviews::{PAGEVIEW_COLUMNS, PageView, pageviews};
pub use tables::Table;
