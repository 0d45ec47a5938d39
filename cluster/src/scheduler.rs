//! Ballista's scheduler, with our codec and functions. It keeps nothing that outlives a query.

use std::net::SocketAddr;
use std::sync::Arc;

use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::TcpListener;

use crate::codec::Codec;
use crate::{ClusterError, HEARTBEAT_SECONDS, LEFTOVER_SECONDS, MESSAGE_BYTES, host, session};

/// An executor that is silent for this long is lost, and its parts run again elsewhere.
const SILENT_SECONDS: u64 = 6 * HEARTBEAT_SECONDS;

/// Serves until it is dropped. The address is logged.
pub async fn schedule(address: SocketAddr) -> Result<(), ClusterError> {
    let unusable = |cause| ClusterError::Listen { address, cause };
    let listener = TcpListener::bind(address).await.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    let config = SchedulerConfig {
        external_host: host(address.ip()),
        bind_port: address.port(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: SILENT_SECONDS,
        no_executors_grace_period_seconds: SILENT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        finished_job_data_clean_up_interval_seconds: LEFTOVER_SECONDS,
        finished_job_state_clean_up_interval_seconds: 60,
        grpc_server_max_decoding_message_size: MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MESSAGE_BYTES,
        grpc_client_max_message_size: MESSAGE_BYTES,
        override_physical_codec: Some(Arc::new(Codec::new(None))),
        override_session_builder: Some(Arc::new(|config| {
            Ok(session::builder().with_config(config).with_runtime_env(session::runtime()?).build())
        })),
        ..SchedulerConfig::default()
    };
    let cluster = BallistaCluster::new_from_config(&config).await?;
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    tracing::info!("listening on cluster://{address}");
    Ok(start_grpc_service_with_listener(listener, scheduler).await?)
}
