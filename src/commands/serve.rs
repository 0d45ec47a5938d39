//! `afterimage serve`: the read-only query service alone.

use std::net::SocketAddr;

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::globals::Globals;
use crate::http;
use crate::outcome::{Outcome, WrongCall};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen for HTTP: a loopback address
    #[arg(long, env = "AFTERIMAGE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7480")]
    http: SocketAddr,
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    if !args.http.ip().is_loopback() {
        return Err(WrongCall::new("the service asks for no credentials, so --http must be a loopback address").into());
    }
    let routes = http::routes(globals.query_service()?);
    Runtime::new()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let listener =
            TcpListener::bind(args.http).await.with_context(|| format!("could not listen on {}", args.http))?;
        tracing::info!("listening on http://{}", listener.local_addr()?);
        // Or the end of a streamed answer waits for an acknowledgement.
        let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
        tokio::select! {
            served = axum::serve(listener, routes) => served?,
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        Ok(Outcome::Done)
    })
}
