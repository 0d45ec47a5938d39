//! From SQL text to a stream of rows.

use std::fmt::Debug;
use std::io::Write;
use std::sync::Arc;

use afterimage_history::{Snapshot, Store};
use afterimage_sql::{parse_statement, resolve_names, session_builder};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::Statement;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::error::Result;
use crate::planner::Planner;
use crate::sums::SumsDoNotWrap;
use crate::view::{Plans, View};
use crate::{Format, QueryError, Scan, Selection, bound_functions, lean, output, parameters, schemas, system};

/// What one thread of a scan may hold, with the batches that wait to be taken from it.
const PARTITION_BYTES: u64 = 128 << 20;

/// Answers queries on one store. Keep it, for its caches. It needs a Tokio runtime.
#[derive(Clone)]
pub struct Service {
    store: Store,
    pub(crate) session: Arc<SessionState>,
    lean: Arc<SessionState>,
    plans: Arc<Plans>,
    cluster: Option<Arc<dyn Cluster>>,
}

/// Other machines that run queries.
#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// The rows that `session` would give, or why the query has to run in this process. Nothing starts until the
    /// stream is polled, and dropping it cancels the query.
    async fn run(
        &self,
        session: &SessionState,
        plan: &LogicalPlan,
    ) -> datafusion::common::Result<SendableRecordBatchStream>;
}

/// The rows of a query, which are worked out as they are taken.
pub struct Answer {
    batches: SendableRecordBatchStream,
}

impl Service {
    /// Up to a third of `memory_bytes` caches the store. A third is for sorts, joins and aggregates, which then spill.
    pub fn new(store: Store, memory_bytes: u64) -> Result<Self> {
        let third = memory_bytes / 3;
        store.set_cache_bytes(third.saturating_sub(PARTITION_BYTES / 3).max(third / 4));
        let pool = Arc::new(FairSpillPool::new(third as usize));
        let mut builder =
            session_builder().with_runtime_env(RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc()?);
        bound_functions(&mut builder);
        builder.analyzer_rules().get_or_insert_default().insert(0, Arc::new(SumsDoNotWrap));
        let options = builder.config().get_or_insert_default().options_mut();
        options.catalog.information_schema = true;
        options.catalog.default_catalog = schemas::CATALOG.to_owned();
        // Scans already use every core, and one key's rows are not worth spreading.
        options.optimizer.enable_round_robin_repartition = false;
        let threads = &mut options.execution.target_partitions;
        *threads = ((third / PARTITION_BYTES) as usize).clamp(1, *threads);
        let session = Arc::new(builder.build());
        Ok(Self { store, lean: Arc::new(lean::session(&session)), session, plans: Arc::default(), cluster: None })
    }

    /// Sends the queries that read more than a few keys to `cluster`.
    pub fn with_cluster(self, cluster: Option<Arc<dyn Cluster>>) -> Self {
        Self { cluster, ..self }
    }

    /// How many partitions of a scan fit the cores and the memory at once.
    pub fn threads(&self) -> usize {
        self.session.config().target_partitions()
    }

    /// Makes a scan that another process has planned, on the commit that it saw. It may block.
    pub fn scan(&self, commit: &[u8], selection: Selection, filters: &[Expr], runtime: &RuntimeEnv) -> Result<Scan> {
        let view = View::new(self.store.snapshot_from(commit)?, &self.plans);
        Ok(Scan::again(&view, selection, filters, runtime)?)
    }

    /// Runs one statement on the newest commit. `parameters` are `$1`, `$2` and so on.
    pub async fn query(&self, sql: &str, parameters: &[ScalarValue]) -> Result<Answer> {
        let mut statement = parse_statement(sql)?;
        let snapshot = self.newest().await?;
        resolve_names(&mut statement, snapshot.catalog())?;
        if !parameters.is_empty() {
            let types: Vec<_> = parameters.iter().map(|value| Some(value.data_type())).collect();
            parameters::annotate(&mut statement, &types);
        }
        let view = View::new(snapshot, &self.plans);
        let session = self.session(&view, parameters)?;
        let planned = async {
            let logical = plan(&session, &view, statement).await?;
            let logical = match parameters {
                [] => logical,
                _ => logical.with_param_values(parameters.to_vec())?,
            };
            let physical = if lean::suffices(&logical)? {
                let mut lean = SessionState::clone(&self.lean);
                lean.execution_props_mut().clone_from(session.execution_props());
                lean.create_physical_plan(&logical).await?
            } else {
                session.create_physical_plan(&logical).await?
            };
            Ok((logical, physical))
        };
        let (logical, physical) = planned.await.map_err(QueryError::in_planning)?;
        if let Some(cluster) = self.cluster.as_ref().filter(|_| Scan::any_is_wide(&physical)) {
            match cluster.run(&session, &logical).await {
                Ok(batches) => return Ok(Answer { batches }),
                Err(reason) => {
                    tracing::info!("a query runs here, not on the cluster: {}", reason.find_root().message())
                }
            }
        }
        Ok(Answer { batches: execute_stream(physical, session.task_ctx())? })
    }

    pub(crate) async fn newest(&self) -> Result<Arc<Snapshot>> {
        let store = self.store.clone();
        let read = move || store.snapshot()?.ok_or_else(|| QueryError::NoStore(store.location().to_owned()));
        if self.store.local_path().is_some() { read() } else { blocking(read).await }
    }

    /// The type of each parameter, where the statement tells it. `declared` has those that the caller knows.
    pub async fn parameter_types(&self, sql: &str, declared: &[Option<DataType>]) -> Result<Vec<Option<DataType>>> {
        let (mut statement, snapshot) = (parse_statement(sql)?, self.newest().await?);
        resolve_names(&mut statement, snapshot.catalog())?;
        let stand_ins: Vec<_> = declared.iter().map(|ty| parameters::time_stand_in(ty.as_ref())).collect();
        parameters::annotate(&mut statement, declared);
        let view = View::new(snapshot, &self.plans);
        let session = self.session(&view, &stand_ins)?;
        let logical = plan(&session, &view, statement).await.map_err(QueryError::in_planning)?;
        let mut types = parameters::types(&logical).map_err(QueryError::in_planning)?;
        // Those that are not in the plan were taken as times by the planner.
        let time = || Some(afterimage_model::Type::TIMESTAMP.to_arrow());
        Ok((1..=declared.len()).map(|number| types.remove(&format!("${number}")).unwrap_or_else(time)).collect())
    }

    fn session(&self, view: &View, parameters: &[ScalarValue]) -> Result<SessionState> {
        let mut session = SessionState::clone(&self.session);
        session.mark_start_execution();
        session.register_catalog_list(schemas::catalogs(view)?);
        session.register_relation_planner(Arc::new(Planner::new(view, &session, parameters)))?;
        Ok(session)
    }
}

async fn plan(session: &SessionState, view: &View, statement: Statement) -> datafusion::common::Result<LogicalPlan> {
    match &statement {
        Statement::ShowTables { .. } => return Ok(system::show_tables(view)?),
        Statement::ExplainTable { table_name, .. } => {
            if let Some(described) = system::describe(view, table_name)? {
                return Ok(described);
            }
        }
        Statement::Query(_) | Statement::ShowColumns { .. } | Statement::ShowFunctions { .. } => {}
        Statement::Explain { statement, .. } if matches!(**statement, Statement::Query(_)) => {}
        _ => {
            return Err(QueryError::wrong("queries are read-only: use SELECT, EXPLAIN, SHOW TABLES or DESCRIBE").into());
        }
    }
    let logical = session.statement_to_plan(parser::Statement::Statement(Box::new(statement))).await?;
    // SELECT INTO, for one, is a query that makes a table.
    SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false).verify_plan(&logical)?;
    Ok(logical)
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| QueryError::Failed(error.to_string()))?
}

impl Answer {
    pub fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }

    /// Dropping the stream cancels the query.
    pub fn batches(self) -> BoxStream<'static, Result<RecordBatch>> {
        self.batches.err_into().boxed()
    }

    /// The answer as text, in pieces that end with whole rows.
    pub fn encode(self, format: Format) -> BoxStream<'static, Result<Bytes>> {
        output::encode(self.schema(), self.batches(), format)
    }

    pub async fn write(self, format: Format, mut out: impl Write) -> Result<()> {
        let mut pieces = self.encode(format);
        while let Some(piece) = pieces.try_next().await? {
            out.write_all(&piece)?;
        }
        Ok(out.flush()?)
    }
}
