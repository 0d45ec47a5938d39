//! A scan of the store that several executors share.
//!
//! Ballista gives a task some of a stage's partitions by cutting down the plan's leaves, and it can cut only the kinds
//! that it knows: any other leaf would be read whole by every task. So this scan is no leaf. Its input is a table in
//! memory whose partition `i` holds the number `i`, and it reads whichever of those turns are left to it.

use std::fmt;
use std::sync::Arc;

use afterimage_model::with_causes;
use afterimage_query::{QueryError, Scan, Selection, Service};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, exec_datafusion_err, exec_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties, StatisticsArgs,
    common,
};
use datafusion_proto::bytes::Serializeable;
use datafusion_proto::protobuf;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

/// Another version might cut a table into other portions, and so read some rows twice and others never.
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct SharedScan {
    order: Arc<Order>,
    turns: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    service: Option<Service>,
    /// Shared by a task's partitions, so that they load a join's small side once.
    opened: Arc<OnceCell<Scan>>,
}

#[derive(Serialize, Deserialize)]
struct Order {
    version: String,
    title: String,
    rows: usize,
    selection: Selection,
    /// These two are in DataFusion's own encoding.
    schema: Vec<u8>,
    filters: Vec<Vec<u8>>,
    commit: String,
}

impl SharedScan {
    pub fn of(scan: &Scan) -> Result<Self> {
        let order = Order {
            version: VERSION.to_owned(),
            title: scan.title().to_owned(),
            rows: scan.guessed_rows(),
            selection: scan.selection.clone(),
            schema: protobuf::Schema::try_from(scan.schema().as_ref())?.encode_to_vec(),
            // They only narrow the read; a later step applies them.
            filters: scan.filters.iter().filter_map(|filter| Some(filter.to_bytes().ok()?.to_vec())).collect(),
            commit: String::from_utf8(scan.snapshot.to_bytes().map_err(QueryError::from)?.to_vec()).map_err(failed)?,
        };
        let schema = Arc::new(Schema::new(vec![Field::new("turn", DataType::UInt32, false)]));
        let turns = (0..scan.properties().partitioning.partition_count() as u32).map(|turn| {
            let turn: ArrayRef = Arc::new(UInt32Array::from(vec![turn]));
            Ok(vec![RecordBatch::try_new(Arc::clone(&schema), vec![turn])?])
        });
        let turns = MemorySourceConfig::try_new_exec(&turns.collect::<Result<Vec<_>>>()?, schema, None)?;
        Ok(Self::new(Arc::new(order), scan.schema(), turns, None))
    }

    pub fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(out, &*self.order).map_err(failed)
    }

    pub fn decode(bytes: &[u8], turns: &Arc<dyn ExecutionPlan>, service: Option<Service>) -> Result<Self> {
        let order: Order = serde_json::from_slice(bytes).map_err(failed)?;
        if order.version != VERSION {
            return exec_err!("the query comes from afterimage {}, but the cluster runs {VERSION}", order.version);
        }
        let schema = Schema::try_from(&protobuf::Schema::decode(order.schema.as_slice()).map_err(failed)?)?;
        Ok(Self::new(Arc::new(order), Arc::new(schema), Arc::clone(turns), service))
    }

    fn new(order: Arc<Order>, schema: SchemaRef, turns: Arc<dyn ExecutionPlan>, service: Option<Service>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(turns.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { order, turns, properties: Arc::new(properties), service, opened: Arc::default() }
    }

    async fn open(&self, context: Arc<TaskContext>) -> Result<Scan> {
        let service = self.service.clone().ok_or_else(|| exec_datafusion_err!("only an executor reads the store"))?;
        let order = Arc::clone(&self.order);
        let opened = tokio::task::spawn_blocking(move || {
            let filters = order.filters.iter().map(|filter| Expr::from_bytes_with_ctx(filter, &context));
            let filters = filters.collect::<Result<Vec<_>>>()?;
            Ok(service.scan(order.commit.as_bytes(), order.selection.clone(), &filters, &context.runtime_env())?)
        });
        opened.await.map_err(failed)?
    }

    async fn read(
        self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<impl futures::Stream<Item = Result<RecordBatch>>> {
        let scan = self.opened.get_or_try_init(|| self.open(Arc::clone(&context))).await?;
        let mut parts = Vec::new();
        for turns in common::collect(self.turns.execute(partition, Arc::clone(&context))?).await? {
            for &turn in turns.column(0).as_primitive::<UInt32Type>().values() {
                parts.push(scan.execute(turn as usize, Arc::clone(&context))?);
            }
        }
        let title = self.order.title.clone();
        Ok(stream::iter(parts)
            .flatten()
            .inspect_ok(move |batch| tracing::debug!("read {} rows of {title}", batch.num_rows())))
    }
}

impl ExecutionPlan for SharedScan {
    fn name(&self) -> &str {
        "SharedHistoryScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.turns]
    }

    fn with_new_children(self: Arc<Self>, mut turns: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(Arc::clone(&self.order), self.schema(), turns.remove(0), self.service.clone())))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.order.rows))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // Ballista passes an error on in its debug form, where only plain words stay readable.
        let batches = stream::once(self.clone().read(partition, context)).try_flatten();
        let batches = batches.map_err(|error| failed(with_causes(&QueryError::from(error))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for SharedScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for SharedScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SharedHistoryScan: {}", self.order.title)
    }
}

fn failed(error: impl ToString) -> DataFusionError {
    DataFusionError::Execution(error.to_string())
}
