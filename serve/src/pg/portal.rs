//! A prepared statement, and one run of it.

use std::sync::{Arc, OnceLock};

use afterimage_query::time_stand_in;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pgwire::messages::extendedquery::Bind;
use postgres_types::Type as Pg;
use tokio::sync::OnceCell;

use super::command::{self, Command, Query};
use super::encode::{self, Column, Rows};
use super::settings::Settings;
use super::wire::{Output, PgError, Result};
use super::{catalog, decode, types};
use crate::failure::Failure;
use crate::queries::{Items, Queries, Source, planning};

/// What a query needs of its session.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub queries: &'a Queries,
    pub settings: &'a Settings,
}

pub struct Prepared {
    pub command: Command,
    pub bytes: usize,
    /// One for each parameter.
    declared: Vec<Option<Pg>>,
    inferred: OnceCell<Vec<Option<DataType>>>,
    /// The types of the result, once the client has been told them. It goes on decoding by them.
    described: OnceLock<Vec<Pg>>,
}

pub struct Portal {
    pub prepared: Arc<Prepared>,
    parameters: Vec<ScalarValue>,
    formats: Vec<i16>,
    running: Option<Running>,
}

pub struct Running {
    pub columns: Vec<Column>,
    batches: BoxStream<'static, Result<RecordBatch, Failure>>,
    rows: Rows,
}

impl Prepared {
    pub fn new(sql: &str, oids: &[u32]) -> Result<Arc<Self>> {
        let (command, count) = command::parse(sql)?;
        let declared =
            (0..count.max(oids.len())).map(|at| Pg::from_oid(*oids.get(at)?).filter(|ty| *ty != Pg::UNKNOWN));
        let (declared, bytes) = (declared.collect(), sql.len());
        Ok(Arc::new(Self { command, bytes, declared, inferred: OnceCell::new(), described: OnceLock::new() }))
    }

    pub async fn parameter_types(&self, context: Context<'_>) -> Result<Vec<Pg>> {
        if let Some(declared) = self.declared.iter().cloned().collect() {
            return Ok(declared);
        }
        let inferred = self.inferred(context).await?;
        let types = self.declared.iter().zip(inferred);
        Ok(types.map(|(declared, ty)| declared.clone().unwrap_or_else(|| types::inferred(ty.as_ref()))).collect())
    }

    async fn inferred(&self, context: Context<'_>) -> Result<&Vec<Option<DataType>>> {
        let (queries, count) = (context.queries, self.declared.len());
        let declared: Vec<_> = self.declared.iter().map(|ty| ty.as_ref().map(decode::arrow_type)).collect();
        let infer = async {
            Ok(match &self.command {
                Command::Query(Query::Store(sql)) if count > 0 => {
                    queries.service.parameter_types(sql, &declared).await?
                }
                Command::Query(Query::Catalog(query)) => catalog::parameter_types(query, count, context).await?,
                _ => vec![None; count],
            })
        };
        self.inferred.get_or_try_init(|| context.within_limits(planning(self.bytes, infer))).await
    }

    /// Plans the query with stand-ins for its parameters: NULL, or the present for what may be the time of an `AS OF`.
    pub async fn columns(&self, context: Context<'_>) -> Result<Option<Vec<Column>>> {
        let Command::Query(query) = &self.command else { return Ok(None) };
        let (types, inferred) = (self.parameter_types(context).await?, self.inferred(context).await?);
        let stand_ins = types.iter().zip(inferred).map(|(ty, inferred)| match inferred {
            Some(DataType::Timestamp(..)) => Ok(time_stand_in(Some(&decode::arrow_type(ty)))),
            _ => decode::parameter(None, ty, false).map_err(PgError::protocol),
        });
        let stand_ins = stand_ins.collect::<Result<Vec<_>>>()?;
        let schema = context.within_limits(async { Ok(context.start(query, &stand_ins).await?.0) }).await?;
        let columns = encode::columns(&schema, &[])?;
        self.check_described(&columns)?;
        self.described.get_or_init(|| columns.iter().map(|column| column.pg.clone()).collect());
        Ok(Some(columns))
    }

    fn check_described(&self, columns: &[Column]) -> Result<()> {
        if self.described.get().is_some_and(|types| !types.iter().eq(columns.iter().map(|column| &column.pg))) {
            return Err(PgError::unsupported("cached plan must not change result type"));
        }
        Ok(())
    }
}

impl Portal {
    pub fn without_parameters(prepared: Arc<Prepared>) -> Self {
        Self { prepared, parameters: Vec::new(), formats: Vec::new(), running: None }
    }

    pub async fn bind(prepared: Arc<Prepared>, bind: &Bind, context: Context<'_>) -> Result<Self> {
        let types = prepared.parameter_types(context).await?;
        if types.len() != bind.parameters.len() {
            return Err(PgError::protocol(format!(
                "{} parameters are needed, not {}",
                types.len(),
                bind.parameters.len()
            )));
        }
        let parameters = bind.parameters.iter().zip(&types).enumerate().map(|(at, (bytes, ty))| {
            decode::parameter(bytes.as_deref(), ty, encode::is_binary(&bind.parameter_format_codes, at))
                .map_err(|error| PgError::new("22P02", format!("parameter ${}: {error}", at + 1)))
        });
        let (parameters, formats) = (parameters.collect::<Result<_>>()?, bind.result_column_format_codes.clone());
        Ok(Self { prepared, parameters, formats, running: None })
    }

    /// Starts the query unless it has been started. `None` for another command.
    pub async fn running(&mut self, context: Context<'_>) -> Result<Option<&mut Running>> {
        if let (Command::Query(query), None) = (&self.prepared.command, &self.running) {
            let (schema, Items { first, rest }) = context.run(context.start(query, &self.parameters)).await?;
            let columns = encode::columns(&schema, &self.formats)?;
            self.prepared.check_described(&columns)?;
            let batches = stream::iter(first).map(Ok).chain(stream::iter(rest).flatten()).fuse().boxed();
            self.running = Some(Running { columns, batches, rows: Rows::default() });
        }
        Ok(self.running.as_mut())
    }
}

impl Running {
    /// Sends at most so many rows, and says how many there were.
    pub async fn send(&mut self, output: &mut Output, most: usize) -> Result<usize> {
        let mut sent = 0;
        while sent < most {
            if self.rows.write_next(&mut output.buffer, &self.columns) {
                sent += 1;
            } else {
                let Some(batch) = self.batches.try_next().await? else { break };
                self.rows = Rows::new(&batch, &self.columns)?;
            }
            if output.is_full() {
                output.flush().await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(sent)
    }
}

impl Context<'_> {
    async fn start(
        self,
        query: &Query,
        parameters: &[ScalarValue],
    ) -> Result<(SchemaRef, Source<RecordBatch>), Failure> {
        match query {
            Query::Catalog(query) => catalog::start(query, parameters, self).await,
            Query::Store(sql) => {
                let answer = planning(sql.len(), self.queries.service.query(sql, parameters)).await?;
                Ok((answer.schema(), answer.batches()))
            }
        }
    }

    async fn run<Head>(
        self,
        start: impl Future<Output = Result<(Head, Source<RecordBatch>), Failure>>,
    ) -> Result<(Head, Items<RecordBatch>)> {
        Ok(self.queries.run(self.settings.timeout(self.queries.timeout), start).await?)
    }

    async fn within_limits<T>(self, work: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        Ok(self.run(async { Ok((work.await?, stream::empty().boxed())) }).await?.0)
    }
}
