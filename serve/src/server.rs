//! The listeners, on threads of their own.

use std::sync::Arc;

use afterimage_history::Store;
use tokio::runtime::{Builder, Runtime};

use crate::listener::Listener;
use crate::queries::Queries;
use crate::{Config, ServeError, http, pg};

const HTTP_PORT: u16 = 7480;
const PG_PORT: u16 = 7432;
/// Room for the deepest statement that the parser lets in. Only what is touched takes memory.
const STACK_BYTES: usize = 128 << 20;

/// Serves until it is dropped.
pub struct Server {
    runtime: Option<Runtime>,
    page: Option<String>,
}

impl Server {
    /// The store need not exist yet. The addresses are logged.
    pub fn start(store: Store, config: &Config) -> Result<Self, ServeError> {
        config.check()?;
        let queries = Arc::new(Queries::new(store, config)?);
        let mut builder = Builder::new_multi_thread();
        if config.beside_ingest {
            builder.on_thread_start(lower_priority());
        }
        let runtime = builder.enable_all().thread_name("serve").thread_stack_size(STACK_BYTES).build()?;

        let mut page = None;
        if let Some(listener) = runtime.block_on(Listener::open(config.http, HTTP_PORT))? {
            let url = format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, listener.address);
            runtime.spawn(http::serve(listener, &queries, config)?);
            tracing::info!("listening on {url}");
            page = Some(url);
        }
        if let Some(listener) = runtime.block_on(Listener::open(config.pg, PG_PORT))? {
            let address = listener.address;
            runtime.spawn(pg::serve(listener, &queries, config)?);
            tracing::info!("listening on postgres://{address}");
        }
        Ok(Self { runtime: Some(runtime), page })
    }

    /// The address of the web page.
    pub fn page(&self) -> Option<&str> {
        self.page.as_deref()
    }
}

impl Drop for Server {
    /// Queries change nothing, so none is waited for.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Makes the thread that calls the result give way to the present one, ten to one. Only Linux has a priority for
/// each thread.
fn lower_priority() -> impl Fn() + Send + Sync {
    use rustix::process::{getpriority_process, setpriority_process};
    let niceness = getpriority_process(None).unwrap_or(0) + 10;
    move || {
        if cfg!(target_os = "linux") {
            _ = setpriority_process(None, niceness);
        }
    }
}
