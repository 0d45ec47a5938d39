//! One table in one form, as a DataFusion table and as its leaf of the physical plan.

use std::fmt;
use std::sync::Arc;

use afterimage_history::{KeyRange, REJECTS, Snapshot, rejects_relation};
use afterimage_model::{Relation, RelationId};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use serde::{Deserialize, Serialize};

use crate::form::{Cut, Form};
use crate::view::View;
use crate::{QueryError, pushdown};

/// Up to this many keys, or versions, are read by one thread.
const FEW_KEYS: usize = 16;
const FEW_VERSIONS: u64 = 1 << 15;

#[derive(Debug)]
pub struct Provider {
    view: View,
    relation: Relation,
    form: Form,
    schema: SchemaRef,
}

impl Provider {
    pub fn new(view: &View, relation: &Relation, form: Form) -> Self {
        Self { view: view.clone(), relation: relation.clone(), form, schema: form.schema(&relation.schema) }
    }

    fn select(
        &self,
        projection: Vec<usize>,
        filters: &[Expr],
        partitions: usize,
        runtime: &RuntimeEnv,
    ) -> Result<Scan> {
        let schema = Arc::new(self.schema.project(&projection)?);
        let cut = Cut::new(&self.view, &self.relation, self.form, projection.clone(), filters, runtime)?;
        let key: Vec<_> = self.relation.schema.key_columns().take(cut.reader.seekable_columns()).collect();
        let ranges = pushdown::key_ranges(filters, &key);

        let lists_keys =
            ranges.iter().all(|range| !range.start.is_empty() && *range == KeyRange::with_prefix(&range.start));
        let is_lookup = lists_keys && ranges.len() <= FEW_KEYS;
        let versions = cut.reader.base().version_count();
        let partitions = if is_lookup || versions <= FEW_VERSIONS { 1 } else { partitions };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Scan {
            title: format!("{} {}", self.relation.name, self.form),
            rows: if lists_keys { ranges.len() } else { versions as usize },
            is_lookup,
            cut: Arc::new(cut),
            ranges,
            properties: Arc::new(properties),
            snapshot: Arc::clone(&self.view.snapshot),
            selection: Selection { relation: self.relation.id, form: self.form, projection, partitions },
            filters: filters.to_vec(),
        })
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let partitions = session.config().target_partitions();
        Ok(Arc::new(self.select(projection, filters, partitions, session.runtime_env())?))
    }
}

/// With a commit and the filters, all that another process needs to make the same [`Scan`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    relation: RelationId,
    form: Form,
    projection: Vec<usize>,
    partitions: usize,
}

pub struct Scan {
    title: String,
    /// A guess, for the order of joins.
    rows: usize,
    is_lookup: bool,
    cut: Arc<Cut>,
    ranges: Vec<KeyRange>,
    properties: Arc<PlanProperties>,
    pub snapshot: Arc<Snapshot>,
    pub selection: Selection,
    pub filters: Vec<Expr>,
}

impl Scan {
    pub(crate) fn again(view: &View, selection: Selection, filters: &[Expr], runtime: &RuntimeEnv) -> Result<Self> {
        let Selection { relation, form, projection, partitions } = selection;
        let relation =
            if relation == REJECTS { Some(rejects_relation()) } else { view.snapshot.catalog().get(relation) };
        let relation = relation.ok_or_else(|| QueryError::Failed("the commit lacks the scanned table".to_owned()))?;
        Provider::new(view, relation, form).select(projection, filters, partitions, runtime)
    }

    /// Whether the plan reads more of some table than a few keys.
    pub(crate) fn any_is_wide(plan: &Arc<dyn ExecutionPlan>) -> bool {
        plan.downcast_ref::<Self>().is_some_and(|scan| !scan.is_lookup)
            || plan.children().into_iter().any(Self::any_is_wide)
    }

    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn guessed_rows(&self) -> usize {
        self.rows
    }
}

impl ExecutionPlan for Scan {
    fn name(&self) -> &str {
        "HistoryScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.rows))))
    }

    /// The partitions take the portions in turn.
    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (cut, schema) = (Arc::clone(&self.cut), self.schema());
        let portions = cut.reader.base().portions(self.ranges.clone());
        let partitions = self.properties.partitioning.partition_count();
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 1);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            for (turn, portion) in portions.enumerate().take_while(|_| !sender.is_closed()) {
                let portion = portion.map_err(QueryError::from)?;
                if turn % partitions != partition {
                    continue;
                }
                cut.read(&portion, &mut |columns, rows| {
                    let options = RecordBatchOptions::new().with_row_count(Some(rows));
                    let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
                    sender.blocking_send(Ok(batch)).map_err(|_| QueryError::Failed("cancelled".to_owned()))
                })?;
            }
            Ok(())
        });
        Ok(stream.build())
    }
}

impl DisplayAs for Scan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "HistoryScan: {self:?}")
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, reads={}, key_ranges=", self.title, self.cut.reader)?;
        if self.ranges == [KeyRange::default()] { f.write_str("all") } else { write!(f, "{}", self.ranges.len()) }
    }
}
