//! The commands of a build with the feature `cluster`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use afterimage_cluster::{Client, Executor};
use afterimage_query::Cluster;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::globals::Globals;

pub fn client((host, port): &(String, u16), partitions: usize) -> anyhow::Result<Arc<dyn Cluster>> {
    Ok(Arc::new(Client::new(host, *port, partitions)))
}

pub fn scheduler(listen: SocketAddr) -> anyhow::Result<()> {
    Runtime::new()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            ended = afterimage_cluster::schedule(listen) => Ok(ended?),
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    })
}

pub fn executor(
    listen: SocketAddr,
    scheduler: &(String, u16),
    cores: Option<NonZeroUsize>,
    globals: &Globals,
) -> anyhow::Result<()> {
    let service = globals.query_service()?;
    let cores = cores.map_or(service.threads(), usize::from);
    // The service's own share for sorts, joins and aggregates, which it does not use here.
    let pool_bytes = globals.memory_bytes() as u64 / 3;
    let executor = Executor { listen, scheduler: scheduler.clone(), cores, pool_bytes, service };
    Ok(Runtime::new()?.block_on(executor.run())?)
}
