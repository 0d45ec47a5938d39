//! `pg_catalog` and `information_schema`, in which clients look up tables, columns and types.
//!
//! Such a query is in Postgres's dialect and reads none of the store's rows, so it has a DataFusion session of its
//! own. `tables` describes the store, `views.sql` gives that Postgres's shape, and `rewrite` respells the query.

mod functions;
mod rewrite;
mod tables;
mod vacant;

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use afterimage_query::{QueryError, bound_functions};
use afterimage_sql::{check_tokens, check_tree, session_builder};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::execution::context::{SQLOptions, SessionContext};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{ObjectName, Query, Statement, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::{StreamExt, TryStreamExt};

use super::portal::Context;
use crate::failure::{Failure, Kind, Result};
use crate::queries::Source;

const MEMORY_BYTES: usize = 32 << 20;

static RUNTIME: LazyLock<Arc<RuntimeEnv>> = LazyLock::new(|| {
    RuntimeEnvBuilder::new().with_memory_limit(MEMORY_BYTES, 1.0).build_arc().expect("the settings are constant")
});

/// Whether a statement with this word may be meant for this module.
pub fn is_its_word(word: &str) -> bool {
    word.starts_with("pg_") || word == "information_schema" || functions::is_one(word)
}

/// `None` unless it is a query that reads only Postgres's own tables.
pub fn parse(tokens: Vec<TokenWithSpan>) -> Option<Box<Query>> {
    check_tokens(&tokens).ok()?;
    let statements = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens).parse_statements().ok()?;
    let [Statement::Query(query)] = <[_; 1]>::try_from(statements).ok()? else { return None };
    check_tree(&query).ok()?;
    query.visit(&mut OnlyOurs(Vec::new())).is_continue().then_some(query)
}

pub async fn parameter_types(query: &Query, count: usize, context: Context<'_>) -> Result<Vec<Option<DataType>>> {
    let mut types = plan(query, context).await?.1.get_parameter_types().map_err(wrong)?;
    Ok((1..=count).map(|number| types.remove(&format!("${number}")).flatten()).collect())
}

pub async fn start(
    query: &Query,
    parameters: &[ScalarValue],
    context: Context<'_>,
) -> Result<(SchemaRef, Source<RecordBatch>)> {
    let (session, plan) = plan(query, context).await?;
    let plan = plan.with_param_values(parameters.to_vec()).map_err(wrong)?;
    let batches = DataFrame::new(session.state(), plan).execute_stream().await.map_err(wrong)?;
    Ok((batches.schema(), batches.map_err(QueryError::from).boxed()))
}

async fn plan(query: &Query, context: Context<'_>) -> Result<(SessionContext, LogicalPlan)> {
    let snapshot = match context.queries.inspect(Ok).await {
        Err(failure) if failure.kind == Kind::NotReady => None,
        found => Some(found?),
    };
    let catalog = snapshot.as_ref().map(|snapshot| Arc::clone(snapshot.catalog())).unwrap_or_default();
    let mut builder = session_builder().with_runtime_env(Arc::clone(&RUNTIME));
    bound_functions(&mut builder);
    builder.scalar_functions().get_or_insert_default().extend(functions::all(snapshot, &catalog, context.settings));
    let options = builder.config().get_or_insert_default().options_mut();
    options.sql_parser.enable_ident_normalization = true;
    options.execution.target_partitions = 1;
    let session = SessionContext::new_with_state(builder.build());
    for (name, rows) in tables::all(&catalog, context.settings)? {
        let table = MemTable::try_new(rows.schema(), vec![vec![rows]]).map_err(wrong)?;
        session.register_table(name, Arc::new(table)).map_err(wrong)?;
    }
    let statement = Statement::Query(Box::new(rewrite::for_datafusion(query.clone())));
    let plan = session.state().statement_to_plan(parser::Statement::Statement(Box::new(statement))).await;
    let plan = plan.map_err(wrong)?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(&plan).map_err(wrong)?;
    Ok((session, plan))
}

fn wrong(error: DataFusionError) -> Failure {
    Kind::Wrong.because(format!("only a part of pg_catalog is here: {}", error.find_root().message()))
}

/// The name in lower case, without the schema `pg_catalog`, which is always searched.
fn plain(name: &ObjectName) -> String {
    let name = name.to_string().to_lowercase().replace('"', "");
    name.strip_prefix("pg_catalog.").unwrap_or(&name).to_owned()
}

/// Breaks at a table of the store. It holds the names that `WITH` has declared.
struct OnlyOurs(Vec<String>);

impl Visitor for OnlyOurs {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let declared = query.with.iter().flat_map(|with| &with.cte_tables);
        self.0.extend(declared.map(|table| table.alias.name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name: written, args, .. } = factor else { return ControlFlow::Continue(()) };
        let name = plain(written);
        let is_ours = match args {
            Some(_) => !matches!(name.as_str(), "versions" | "changes" | "diff" | "published"),
            None => {
                let is_known = rewrite::view(&name).is_some() || vacant::is_table(&name) || self.0.contains(&name);
                is_known || written.to_string().starts_with("pg_catalog.")
            }
        };
        if is_ours { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
