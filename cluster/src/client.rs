//! Plans a query for the cluster, if the cluster would give the same rows.

use std::sync::Arc;

use afterimage_query::{Cluster, Scan};
use async_trait::async_trait;
use ballista_core::config::BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE;
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
use ballista_core::optimizer::with_ballista_optimizer_rules;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, not_impl_datafusion_err, not_impl_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{StreamExt, TryStreamExt, stream};

use crate::codec::Codec;
use crate::scan::SharedScan;
use crate::{MESSAGE_BYTES, job};

#[derive(Debug)]
pub struct Client {
    scheduler: String,
    partitions: usize,
}

impl Client {
    /// Nothing is reached until a query runs. Each step of a query is cut into `partitions`.
    pub fn new(host: &str, port: u16, partitions: usize) -> Self {
        Self { scheduler: format!("{host}:{port}"), partitions }
    }

    fn session(&self, local: &SessionState) -> SessionState {
        let config = local.config().clone().upgrade_for_ballista().with_target_partitions(self.partitions);
        let config = config.set_usize(BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, MESSAGE_BYTES as usize);
        let rules = with_ballista_optimizer_rules(local.optimizers());
        SessionStateBuilder::new_from_existing(local.clone()).with_config(config).with_optimizer_rules(rules).build()
    }
}

#[async_trait]
impl Cluster for Client {
    async fn run(&self, session: &SessionState, logical: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        logical.apply_with_subqueries(check_logical)?;
        let session = self.session(session);
        let planned = session.create_physical_plan(logical).await?;
        let shared = Arc::clone(&planned).transform_up(share).data()?;
        let unsendable = |_| not_impl_datafusion_err!("one of its steps cannot be sent");
        let plan = physical_plan_to_bytes_with_extension_codec(shared, &Codec::new(None)).map_err(unsendable)?;
        // Protocol Buffers limit how deep a message is only when they read it.
        PhysicalPlanNode::try_decode(&plan).map_err(|_| not_impl_datafusion_err!("it is nested too deeply"))?;

        let (schema, settings) = (planned.schema(), session.config().to_key_value_pairs());
        let batches = stream::once(job::run(self.scheduler.clone(), plan.into(), settings)).try_flatten();
        // Its snapshot tells `compact` that the files are being read.
        let batches = batches.inspect(move |_| _ = &planned);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

fn check_logical(plan: &LogicalPlan) -> Result<TreeNodeRecursion> {
    if matches!(plan, LogicalPlan::Analyze(_)) {
        return not_impl_err!("EXPLAIN ANALYZE measures this process");
    }
    // Ballista makes a join of it, which would repeat rows where the query should fail.
    plan.apply_expressions(|expr| {
        expr.apply(|expr| match expr {
            Expr::ScalarSubquery(scalar)
                if scalar.outer_ref_columns.is_empty() && scalar.subquery.max_rows().is_none_or(|rows| rows > 1) =>
            {
                not_impl_err!("a subquery that stands for one value might give several rows")
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })
    })
}

fn share(step: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if let Some(scan) = step.downcast_ref::<Scan>() {
        return Ok(Transformed::yes(Arc::new(SharedScan::of(scan)?)));
    }
    // Its encoding forgets which of its columns are read.
    if step.is::<LazyMemoryExec>() {
        return not_impl_err!("it reads a generated series");
    }
    if needs_one_process(&step) {
        return not_impl_err!("one of its joins must see all rows in one process");
    }
    Ok(Transformed::no(step))
}

/// These joins note in memory which rows have matched, so each task would give those that only it had not matched.
/// With Ballista's settings, a hash join is left only for `NOT IN`.
fn needs_one_process(step: &Arc<dyn ExecutionPlan>) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    step.is::<HashJoinExec>()
        || step.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| {
            !matches!(join.join_type(), Inner | Right | RightAnti | RightMark | RightSemi)
                && join.right().output_partitioning().partition_count() > 1
        })
}
