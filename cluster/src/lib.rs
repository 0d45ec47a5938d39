//! Distributed SQL on Apache DataFusion Ballista.
//!
//! A [`Client`] plans a query on one commit, and sends the physical plan with that commit's manifest. The scheduler
//! cuts the plan into stages and never opens the store. Each [`Executor`] reads its part of every scan from its own
//! `--data`, so a plan holds neither a location nor a credential. Ballista has no authentication: the caller decides
//! where these may listen.
//!
//! Start at `client.rs`, then `scan.rs`.

mod client;
mod codec;
mod executor;
mod job;
mod scan;
mod scheduler;
mod session;
mod stages;

use std::io;
use std::net::{IpAddr, SocketAddr};

use ballista_core::error::BallistaError;

pub use client::Client;
pub use executor::Executor;
pub use scheduler::schedule;

/// A plan holds a manifest for each scan, which can pass gRPC's usual limit.
const MESSAGE_BYTES: u32 = 1 << 30;
const HEARTBEAT_SECONDS: u64 = 5;
/// What a query leaves on the executors is removed when it ends, or after this long if its client has died.
const LEFTOVER_SECONDS: u64 = 3600;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("could not listen on {address}")]
    Listen {
        address: SocketAddr,
        #[source]
        cause: io::Error,
    },
    #[error("could not make a temporary folder")]
    Folder(#[source] io::Error),
    #[error(transparent)]
    Ballista(#[from] BallistaError),
}

/// As it is written before `:port`.
fn host(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}
