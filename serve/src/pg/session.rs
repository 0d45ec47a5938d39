//! The conversation with one client: simple and extended queries.
//!
//! Nothing is written, so a transaction only decides how long portals last. Each statement sees the newest commit.

use std::collections::HashMap;
use std::sync::Arc;

use afterimage_sql::split_statements;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    BindComplete, CloseComplete, ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Message};

use super::command::Command;
use super::encode::{self, Column};
use super::login::Client;
use super::portal::{Context, Portal, Prepared};
use super::settings::Settings;
use super::wire::{Output, PgError, Result};
use crate::queries::Queries;

const MAX_STATEMENTS: usize = 4096;
const MAX_STATEMENT_BYTES: usize = 16 << 20;
const MAX_PORTALS: usize = 64;

/// `None` is the unnamed statement or portal.
type Name = Option<String>;

struct Session<'a> {
    queries: &'a Queries,
    output: Output,
    settings: Settings,
    status: TransactionStatus,
    statements: HashMap<Name, Arc<Prepared>>,
    portals: HashMap<Name, Portal>,
}

pub async fn converse(Client { mut input, output, settings, cancels }: Client, queries: &Queries) -> Result<()> {
    let (statements, portals) = (HashMap::new(), HashMap::new());
    let mut session = Session { queries, output, settings, status: TransactionStatus::Idle, statements, portals };
    // Both last until the client is told that the server is ready again.
    let (mut cancel, mut has_failed) = (None, false);
    loop {
        let message = match input.receive().await {
            Ok(Some(message)) => message,
            Ok(None) => return Ok(()),
            Err(error) => {
                session.output.send_error("FATAL", error)?;
                return session.output.flush().await;
            }
        };
        let ends_cycle = matches!(message, Message::Sync(_) | Message::Query(_));
        if !has_failed {
            let cancelled = match &mut cancel {
                Some(cancelled) => cancelled,
                None => cancel.insert(cancels.0.start_query().await),
            };
            let handled = tokio::select! {
                biased;
                _ = cancelled => Err(PgError::new("57014", "the query was cancelled")),
                handled = session.handle(message) => handled,
                // A busy query uses up the task's budget, and the socket would never be looked at.
                () = tokio::task::unconstrained(input.hang_up()) => return Ok(()),
            };
            if let Err(error) = handled {
                has_failed = true;
                session.fail(error).await?;
            }
        }
        if ends_cycle {
            (cancel, has_failed) = (None, false);
            session.ready().await?;
        } else if session.output.is_full() {
            session.output.flush().await?;
        }
    }
}

impl Session<'_> {
    async fn handle(&mut self, message: Message) -> Result<()> {
        let context = Context { queries: self.queries, settings: &self.settings };
        match message {
            Message::Query(query) => self.simple(&query.query).await,
            Message::Parse(parse) => {
                self.statements.remove(&parse.name);
                let held: usize = self.statements.values().map(|prepared| prepared.bytes).sum();
                if self.statements.len() >= MAX_STATEMENTS || held > MAX_STATEMENT_BYTES {
                    return Err(PgError::new("54000", "this connection has too many prepared statements"));
                }
                self.statements.insert(parse.name, Prepared::new(&parse.query, &parse.type_oids)?);
                self.output.send(Reply::ParseComplete(ParseComplete::new()))
            }
            Message::Bind(bind) => {
                self.portals.remove(&bind.portal_name);
                if self.portals.len() >= MAX_PORTALS {
                    return Err(PgError::new("54000", "this connection has too many open portals"));
                }
                let portal = Portal::bind(self.statement(&bind.statement_name)?, &bind, context).await?;
                self.portals.insert(bind.portal_name, portal);
                self.output.send(Reply::BindComplete(BindComplete::new()))
            }
            Message::Describe(describe) if describe.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.statement(&describe.name)?;
                let oids = prepared.parameter_types(context).await?.iter().map(|ty| ty.oid()).collect();
                let columns = prepared.columns(context).await?;
                self.output.send(Reply::ParameterDescription(ParameterDescription::new(oids)))?;
                self.output.send(description(columns.as_deref()))
            }
            Message::Describe(describe) => {
                let running = self.portals.get_mut(&describe.name).ok_or_else(no_portal)?.running(context).await?;
                self.output.send(description(running.map(|running| &*running.columns)))
            }
            Message::Execute(execute) => {
                let mut portal = self.portals.remove(&execute.name).ok_or_else(no_portal)?;
                let most = usize::try_from(execute.max_rows).ok().filter(|&most| most > 0).unwrap_or(usize::MAX);
                self.execute(&mut portal, most, false).await?;
                self.portals.insert(execute.name, portal);
                Ok(())
            }
            Message::Close(close) => {
                if close.target_type == TARGET_TYPE_BYTE_STATEMENT {
                    self.statements.remove(&close.name);
                } else {
                    self.portals.remove(&close.name);
                }
                self.output.send(Reply::CloseComplete(CloseComplete::new()))
            }
            Message::Flush(_) => self.output.flush().await,
            Message::Sync(_) => Ok(()),
            _ => Err(PgError::protocol("this message has no place here")),
        }
    }

    async fn simple(&mut self, text: &str) -> Result<()> {
        let (mut statements, rest) = split_statements(text);
        statements.extend(rest.or(statements.is_empty().then_some("")));
        for sql in statements {
            self.execute(&mut Portal::without_parameters(Prepared::new(sql, &[])?), usize::MAX, true).await?;
        }
        Ok(())
    }

    async fn execute(&mut self, portal: &mut Portal, most: usize, describes: bool) -> Result<()> {
        let command = &portal.prepared.command;
        let recovers = matches!(command, Command::Commit | Command::Rollback | Command::RollbackToSavepoint);
        if self.status == TransactionStatus::Error && !recovers {
            return Err(PgError::new("25P02", "the transaction has failed; end it with ROLLBACK"));
        }
        let reply = match portal.running(Context { queries: self.queries, settings: &self.settings }).await? {
            None => self.apply(&portal.prepared.command)?,
            Some(running) => {
                if describes {
                    self.output.send(description(Some(&running.columns)))?;
                }
                match running.send(&mut self.output, most).await? {
                    sent if sent == most => Reply::PortalSuspended(PortalSuspended::new()),
                    sent => Reply::CommandComplete(CommandComplete::new(format!("SELECT {sent}"))),
                }
            }
        };
        self.output.send(reply)
    }

    /// Carries out a command that has no rows.
    fn apply(&mut self, command: &Command) -> Result<Reply> {
        let tag = match command {
            Command::Empty | Command::Query(_) => return Ok(Reply::EmptyQueryResponse(EmptyQueryResponse::new())),
            Command::Idle(tag) => tag,
            Command::Begin => {
                self.status = TransactionStatus::Transaction;
                "BEGIN"
            }
            Command::Commit | Command::Rollback => {
                let commits = matches!(command, Command::Commit) && self.status != TransactionStatus::Error;
                self.end_transaction();
                if commits { "COMMIT" } else { "ROLLBACK" }
            }
            Command::RollbackToSavepoint => {
                if self.status == TransactionStatus::Error {
                    self.status = TransactionStatus::Transaction;
                }
                "ROLLBACK"
            }
            Command::Set { name, value, is_local } => {
                self.settings.set(name, value.as_deref(), *is_local)?;
                "SET"
            }
            Command::ResetAll => {
                self.settings.reset();
                "RESET"
            }
            Command::Deallocate(name) => {
                self.statements.retain(|held, _| name.is_some() && held != name);
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            Command::DiscardAll => {
                self.settings.reset();
                self.statements.clear();
                "DISCARD ALL"
            }
        };
        Ok(Reply::CommandComplete(CommandComplete::new(tag.to_owned())))
    }

    fn statement(&self, name: &Name) -> Result<Arc<Prepared>> {
        self.statements.get(name).cloned().ok_or_else(|| PgError::new("26000", "there is no such prepared statement"))
    }

    fn end_transaction(&mut self) {
        self.status = TransactionStatus::Idle;
        self.portals.clear();
        self.settings.end_transaction();
    }

    async fn fail(&mut self, error: PgError) -> Result<()> {
        self.portals.clear();
        self.status = self.status.to_error_state();
        self.output.send_error("ERROR", error)?;
        self.output.flush().await
    }

    async fn ready(&mut self) -> Result<()> {
        if self.status == TransactionStatus::Idle {
            self.end_transaction();
        }
        self.output.send(Reply::ReadyForQuery(ReadyForQuery::new(self.status)))?;
        self.output.flush().await
    }
}

fn description(columns: Option<&[Column]>) -> Reply {
    columns.map_or(Reply::NoData(NoData::new()), |columns| Reply::RowDescription(encode::describe(columns)))
}

fn no_portal() -> PgError {
    PgError::new("34000", "there is no such portal")
}
