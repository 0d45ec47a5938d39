//! Ballista's executor, reading our store.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use afterimage_query::Service;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};

use crate::codec::Codec;
use crate::stages::Stages;
use crate::{ClusterError, HEARTBEAT_SECONDS, LEFTOVER_SECONDS, MESSAGE_BYTES, host, session};

pub struct Executor {
    /// For rows. The next port takes tasks.
    pub listen: SocketAddr,
    pub scheduler: (String, u16),
    pub cores: usize,
    /// For sorts, joins and aggregates, which then spill.
    pub pool_bytes: u64,
    pub service: Service,
}

impl Executor {
    /// Waits for the scheduler, and then works for it until SIGTERM or Ctrl-C.
    pub async fn run(self) -> Result<(), ClusterError> {
        let Self { listen, scheduler: (scheduler_host, scheduler_port), cores, pool_bytes, service } = self;
        let [port, grpc_port] = ports(listen).map_err(|cause| ClusterError::Listen { address: listen, cause })?;
        // Rows pass through it, so only this user may read it.
        let folder =
            tempfile::Builder::new().prefix("afterimage-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
        let folder = folder.map_err(ClusterError::Folder)?;
        tracing::info!("joining the scheduler at {scheduler_host}:{scheduler_port}");
        let config = ExecutorProcessConfig {
            bind_host: host(listen.ip()),
            external_host: Some(host(listen.ip())),
            port,
            grpc_port,
            scheduler_host,
            scheduler_port,
            scheduler_connect_timeout_seconds: u16::MAX,
            vcores: cores,
            work_dir: Some(folder.path().to_string_lossy().into_owned()),
            job_data_ttl_seconds: 24 * LEFTOVER_SECONDS,
            job_data_clean_up_interval_seconds: LEFTOVER_SECONDS,
            grpc_max_decoding_message_size: MESSAGE_BYTES,
            grpc_max_encoding_message_size: MESSAGE_BYTES,
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            memory_pool_size: Some(pool_bytes),
            override_execution_engine: Some(Arc::new(Stages)),
            override_function_registry: Some(Arc::new((&session::builder().build()).into())),
            override_runtime_producer: Some(Arc::new(|_| session::runtime())),
            override_physical_codec: Some(Arc::new(Codec::new(Some(service)))),
            ..ExecutorProcessConfig::default()
        };
        let health = config.health.clone();
        tokio::spawn(async move {
            while !health.is_ready() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            tracing::info!("joined, with {cores} cores, at {}", SocketAddr::new(listen.ip(), port));
        });
        Ok(start_executor_process(Arc::new(config)).await?)
    }
}

/// Ballista tells the scheduler its ports before it binds them, so they are chosen, and tried, here.
fn ports(address: SocketAddr) -> io::Result<[u16; 2]> {
    let next = if address.port() == 0 { 0 } else { address.port().saturating_add(1) };
    let (first, second) = (TcpListener::bind(address)?, TcpListener::bind((address.ip(), next))?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
