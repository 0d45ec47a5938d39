//! Serves a store to other programs: SQL over HTTP and the Postgres protocol, metrics, and a web page.
//!
//! It only reads, and learns everything from the store, so it is the same beside a writer and without one. Other
//! machines are served only with credentials. Every query passes through `queries`, which bounds their number and
//! time. Start at [`Server::start`], then `http/mod.rs` or `pg/mod.rs`.
//!
//! ```
//! use afterimage_serve::{Config, Listen, Server};
//!
//! let folder = tempfile::tempdir()?;
//! let store = afterimage_history::Store::open(&folder.path().to_string_lossy())?;
//! let config = Config { http: Listen::At("127.0.0.1:0".parse()?), pg: Listen::Off, ..Config::default() };
//! let server = Server::start(store, &config)?;
//! assert!(server.page().is_some_and(|url| url.starts_with("http://127.0.0.1:")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod failure;
mod http;
mod listener;
mod metrics;
mod pg;
mod queries;
mod server;
mod values;

pub use config::{Config, Listen, ServeError, Tls};
pub use server::Server;
