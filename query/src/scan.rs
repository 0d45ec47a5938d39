//! One table in one form, as a DataFusion table and as its leaf of the physical plan.

use std::fmt;
use std::sync::Arc;

use afterimage_history::KeyRange;
use afterimage_model::Relation;
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};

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
        let schema = Arc::new(self.schema.project(&projection)?);
        let cut = Cut::new(&self.view, &self.relation, self.form, projection, filters, session.runtime_env())?;
        let key: Vec<_> = self.relation.schema.key_columns().take(cut.reader.seekable_columns()).collect();
        let ranges = pushdown::key_ranges(filters, &key);

        let is_lookup =
            ranges.iter().all(|range| !range.start.is_empty() && *range == KeyRange::with_prefix(&range.start));
        let versions = cut.reader.base().version_count();
        let is_small = (is_lookup && ranges.len() <= FEW_KEYS) || versions <= FEW_VERSIONS;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(if is_small { 1 } else { session.config().target_partitions() }),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(Scan {
            title: format!("{} {}", self.relation.name, self.form),
            rows: if is_lookup { ranges.len() } else { versions as usize },
            cut: Arc::new(cut),
            ranges,
            properties: Arc::new(properties),
        }))
    }
}

struct Scan {
    title: String,
    /// A guess, for the order of joins.
    rows: usize,
    cut: Arc<Cut>,
    ranges: Vec<KeyRange>,
    properties: Arc<PlanProperties>,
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
