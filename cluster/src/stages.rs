//! Ballista's own way of running a stage, less its metrics.
//!
//! When two tasks of a stage report metrics of different shapes, as a `UNION` with a constant branch makes them do,
//! the scheduler counts the second as done but forgets its rows. Without metrics that cannot happen.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;

pub struct Stages;

#[derive(Debug)]
struct Unmeasured(Arc<dyn QueryStageExecutor>);

impl ExecutionEngine for Stages {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let engine = DefaultExecutionEngine::new();
        Ok(Arc::new(Unmeasured(engine.create_query_stage_exec(job, stage, task, partitions, plan, folder, config)?)))
    }
}

/// The reports that are left out with the metrics serve only the adaptive planner, which physical plans bypass.
#[async_trait]
impl QueryStageExecutor for Unmeasured {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        self.0.execute_query_stage(task, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

impl fmt::Display for Unmeasured {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}
