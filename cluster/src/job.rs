//! One query on the cluster, from sending its plan to taking its last row.
//!
//! Ballista's own client neither cancels a query that nobody waits for, nor removes its rows from the executors.

use std::time::{Duration, Instant};

use afterimage_model::with_causes;
use ballista_core::client::BallistaClient;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair, PartitionLocation,
    execute_query_result,
};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use ballista_core::version::insert_version_header;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tonic::transport::Channel;

use crate::MESSAGE_BYTES;

const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

struct Job {
    scheduler: SchedulerGrpcClient<Channel>,
    id: String,
    is_running: bool,
    has_files: bool,
}

pub async fn run(
    address: String,
    plan: Vec<u8>,
    settings: Vec<KeyValuePair>,
) -> Result<impl Stream<Item = Result<RecordBatch>>> {
    let mut job = Job::submit(&address, plan, settings).await?;
    let parts = job.await_parts().await?;
    let rows = stream::iter(parts).then(fetch).try_flatten();
    // Removing is waited for, since a command ends with its last row.
    let removal = stream::once(async move { job.remove_files().await }).filter_map(async |()| None);
    Ok(rows.chain(removal))
}

impl Job {
    async fn submit(address: &str, plan: Vec<u8>, settings: Vec<KeyValuePair>) -> Result<Self> {
        let unreachable = |error: &dyn std::error::Error| {
            DataFusionError::Execution(format!("could not reach a scheduler at {address}: {}", with_causes(error)))
        };
        // Without an executor, the scheduler would let the query wait for ever.
        let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(REPLY_TIMEOUT).build();
        let ready = async { http?.get(format!("http://{address}/readyz")).send().await };
        if ready.await.map_err(|error| unreachable(&error.without_url()))?.status().is_server_error() {
            return Err(failed("it has no executor; start one with `afterimage executor`"));
        }
        let endpoint = create_grpc_client_endpoint(format!("http://{address}"), Some(&GrpcClientConfig::default()));
        let channel = async { endpoint?.connect().await }.await.map_err(|error| unreachable(&error))?;
        let mut scheduler = SchedulerGrpcClient::new(channel).max_decoding_message_size(MESSAGE_BYTES as usize);

        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings,
            session_id: "afterimage".to_owned(),
            operation_id: String::new(),
        });
        insert_version_header(request.metadata_mut());
        match scheduler.execute_query(request).await.map_err(refused)?.into_inner().result {
            Some(execute_query_result::Result::Success(job)) => {
                Ok(Self { scheduler, id: job.job_id, is_running: true, has_files: true })
            }
            failure => Err(failed(innermost(&format!("{failure:?}")))),
        }
    }

    /// Where the answer's parts are, in order.
    async fn await_parts(&mut self) -> Result<Vec<PartitionLocation>> {
        let (mut pause, mut known_at) = (FIRST_PAUSE, Instant::now());
        loop {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
            let reply = self.scheduler.get_job_status(GetJobStatusParams { job_id: self.id.clone() }).await;
            let ended = match reply.map_err(refused)?.into_inner().status.map(|job| job.status) {
                Some(Some(Status::Successful(job))) => Ok(job.partition_location),
                Some(Some(Status::Failed(job))) => Err(failed(innermost(&job.error))),
                Some(None | Some(Status::Queued(_) | Status::Running(_))) => {
                    known_at = Instant::now();
                    continue;
                }
                // It also does not know a job for a moment after taking it.
                None if known_at.elapsed() < REPLY_TIMEOUT => continue,
                None => Err(failed("the scheduler no longer knows it; has it restarted?")),
            };
            self.is_running = false;
            return ended;
        }
    }

    async fn remove_files(&mut self) {
        self.has_files = false;
        let whole = CleanJobDataParams { job_id: self.id.clone(), remove_stage_ids: Vec::new() };
        // If this fails, the scheduler removes them later.
        _ = self.scheduler.clean_job_data(whole).await;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| self.has_files) else { return };
        let is_running = self.is_running;
        let mut job = Self { scheduler: self.scheduler.clone(), id: self.id.clone(), is_running, has_files: false };
        runtime.spawn(async move {
            if is_running {
                _ = job.scheduler.cancel_job(CancelJobParams { job_id: job.id.clone() }).await;
            }
            job.remove_files().await;
        });
    }
}

async fn fetch(part: PartitionLocation) -> Result<SendableRecordBatchStream> {
    let layout = part.layout();
    let (executor, partition) =
        part.executor_meta.zip(part.partition_id).ok_or_else(|| failed("a part has no place"))?;
    let fetched = async {
        let (host, port, bytes) = (&executor.host, executor.port as u16, MESSAGE_BYTES as usize);
        let mut client = BallistaClient::try_new(host, port, bytes, false, None, 3, 1000, 0, 0).await?;
        client.fetch_partition(&executor.id, &partition.into(), part.file_id, layout, true).await
    };
    fetched.await.map_err(failed)
}

/// Ballista reports a failure in its debug form, as `...DataFusionError(Execution("the words"))`.
fn innermost(report: &str) -> String {
    let quoted = report.split_once("(\"").and_then(|(_, rest)| rest.rsplit_once("\")"));
    quoted.map_or_else(|| report.trim().to_owned(), |(words, _)| words.replace("\\\"", "\"").replace("\\'", "'"))
}

fn refused(status: tonic::Status) -> DataFusionError {
    failed(status.message())
}

fn failed(reason: impl std::fmt::Display) -> DataFusionError {
    DataFusionError::Execution(format!("the query failed on the cluster: {reason}"))
}
