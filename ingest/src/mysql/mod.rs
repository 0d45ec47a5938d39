//! A MySQL table, read from the server itself.
//!
//! One thread follows a server's binary log by GTID for all its tables. A table is copied in chunks, with no lock,
//! while its log is followed. Each chunk is read between two marks: the transactions that it surely shows, and the
//! end of the log just after it. It is applied when the log reaches that end, less the keys that have changed between
//! the marks, whose rows the log has told. So no row is ever older than a change that came before it.
//!
//! Start at `reader`, which does that; `apply` is the table's end of it.

mod apply;
mod cascade;
mod change;
mod copy;
mod delivery;
mod describe;
mod followed;
mod gtids;
mod hub;
mod log;
mod reader;
mod server;
mod value;

use std::sync::Arc;
use std::time::Duration;

use afterimage_model::{Micros, Position, Relation, Schema, SnapshotState, Target};
use afterimage_sql::{Secret, SourceSpec, TableName};
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::Value;

use self::apply::Applier;
use self::cascade::cascades_to;
use self::change::Declared;
use self::delivery::Progress;
use self::describe::Description;
use self::followed::Followed;
use self::hub::Hub;
use self::server::{Fault, Server};
use crate::expiry::LogEnd;
use crate::runtime::block_on;
use crate::snapshot_from::Includes;
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source, resnapshot};

const PROGRESS: &str = "mysql";

/// The servers that a pipeline's tables share.
#[derive(Default)]
pub(crate) struct Servers(Vec<(Secret, Mode, Arc<Mutex<Hub>>)>);

pub(crate) struct MySqlSource {
    hub: Arc<Mutex<Hub>>,
    /// Its index in the hub.
    at: usize,
    applier: Applier,
    has_read: bool,
}

impl MySqlSource {
    pub fn open(
        relation: &Relation,
        table: &TableName,
        spec: &SourceSpec,
        stored: Option<&Value>,
        mode: Mode,
        servers: &mut Servers,
    ) -> Result<Self, IngestError> {
        let declared =
            Arc::new(Declared { table: table.clone(), schema: relation.schema.clone(), ignored: spec.ignored.clone() });
        let (mut progress, resnapshot): (Progress, _) = (resume(stored, PROGRESS)?, resnapshot::is_asked(stored));
        progress.declare(table, xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&relation.schema)?));
        progress.wants_copy |= resnapshot;

        let url = url(spec)?;
        let known = servers.0.iter().position(|(its_url, its_mode, _)| (its_url, *its_mode) == (url, mode));
        let known = known.unwrap_or_else(|| {
            servers.0.push((url.clone(), mode, Arc::new(Mutex::new(Hub::new(url.clone(), mode)))));
            servers.0.len() - 1
        });
        let hub = Arc::clone(&servers.0[known].2);
        let at = hub.lock().join(Followed::new(Arc::clone(&declared), &progress, resnapshot));
        let applier = Applier::new(declared, progress, resnapshot, spec.snapshot_deletes);
        Ok(Self { hub, at, applier, has_read: false })
    }
}

impl Source for MySqlSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        if !std::mem::replace(&mut self.has_read, true) && table.snapshot_state() == SnapshotState::Forgotten {
            self.applier.ask_for_copy();
        }
        let mut hub = self.hub.lock();
        let deliveries = hub.take(self.at, bytes)?;
        let before = self.applier.progress.gtids.clone();
        let has_items = deliveries.iter().any(|delivery| !delivery.items.is_empty());
        let applied = self.applier.apply(deliveries, table);
        hub.report(self.at, self.applier.is_settled(), self.applier.requests.drain(..));
        applied.inspect_err(|_| hub.leave(self.at))?;
        Ok(if has_items || before != self.applier.progress.gtids {
            Flow::Read
        } else if hub.has_finished() {
            Flow::Finished
        } else {
            Flow::Idle
        })
    }

    fn progress(&self) -> Value {
        resnapshot::marked(serde_json::json!({ PROGRESS: self.applier.progress }), self.applier.resnapshot)
    }

    fn backlog(&self) -> Option<u64> {
        None
    }

    fn must_follow(&self) -> bool {
        self.hub.lock().has_deliveries(self.at)
    }
}

/// Tells which of Debezium's changes a table with this progress already has.
pub(crate) fn includes(stored: Option<&Value>) -> Result<Includes, IngestError> {
    let Progress { gtids, latest, .. } = resume(stored, PROGRESS)?;
    let gtids = gtids.unwrap_or_default();
    Ok(Box::new(move |position: Option<Position>, time: Micros| match position {
        Some(Position::Binlog { gtid: Some(gtid), .. }) => gtids.contains_hashed(gtid),
        _ => time <= latest,
    }))
}

pub(crate) fn log_end(spec: &SourceSpec) -> Result<LogEnd, IngestError> {
    let (seconds, end) = ask(spec, async |server| {
        let seconds: u64 = server::one(&mut server.conn, "SELECT @@binlog_expire_logs_seconds").await?;
        Ok((seconds, server.executed().await?))
    })?;
    let is_read = move |stored: &Value| {
        resume(Some(stored), PROGRESS).is_ok_and(|read: Progress| read.gtids.is_some_and(|read| end.is_within(&read)))
    };
    Ok(LogEnd { kept: (seconds > 0).then(|| Duration::from_secs(seconds)), is_read: Box::new(is_read) })
}

pub(crate) fn columns(table: &TableName, spec: &SourceSpec) -> Result<Schema, IngestError> {
    ask(spec, async |server| {
        let described = Description::read(server, table).await;
        explained(described, table, server).await?.to_schema(table)
    })
}

/// Fails with what keeps the table from being followed, and otherwise gives what its user should know.
pub(crate) fn warnings(table: &TableName, spec: &SourceSpec) -> Result<Vec<String>, IngestError> {
    ask(spec, async |server| {
        server.require(table).await?;
        let parents = cascades_to(table, server).await?.into_iter().map(|cascade| cascade.parent.to_string());
        let warning = |parent| {
            format!(
                "MySQL does not log what a foreign key cascades from {parent} to {table}; it takes a new copy to find"
            )
        };
        Ok(parents.unique().map(warning).collect())
    })
}

/// A missing right says more than the error that it causes.
async fn explained<T>(outcome: Result<T, Fault>, table: &TableName, server: &mut Server) -> Result<T, Fault> {
    if outcome.is_err() {
        server.require(table).await?;
    }
    outcome
}

fn ask<T: Send>(
    spec: &SourceSpec,
    question: impl AsyncFnOnce(&mut Server) -> Result<T, Fault> + Send,
) -> Result<T, IngestError> {
    let url = url(spec)?;
    Ok(block_on(async {
        let mut server = Server::connect(url).await?;
        let answer = question(&mut server).await;
        _ = server.conn.disconnect().await;
        answer
    })??)
}

fn url(spec: &SourceSpec) -> Result<&Secret, IngestError> {
    spec.settings.get("mysql.url").ok_or_else(|| IngestError::Setup("add SET 'mysql.url' = '...';".into()))
}
