//! A connection to a server, what the server must allow, and which of its errors pass.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use afterimage_sql::{Secret, TableName};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Opts, OptsBuilder, Row};

use super::gtids::GtidSet;
use super::value::Charset;
use crate::IngestError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const KEEPALIVE: Duration = Duration::from_secs(20);
const HEARTBEAT: Duration = Duration::from_millis(250);
/// The most that a server sends in one piece.
const MAX_PACKET_BYTES: usize = 1 << 30;

/// Values come as they are stored, and each statement sees the newest commits.
const SESSION: &str = "SET SESSION time_zone = '+00:00', sql_mode = '', character_set_results = NULL,
    transaction_isolation = 'READ-COMMITTED', lock_wait_timeout = 10, innodb_lock_wait_timeout = 1,
    max_execution_time = 0, wait_timeout = 2000000, net_write_timeout = 3600";

/// Too many connections, a shutdown, a lock, a killed session, or a broken network.
const PASSING_ERRORS: [u16; 18] =
    [1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1226, 1317, 1412, 1615, 3024, 3032, 3169, 4031];
const DENIED_ERRORS: [u16; 4] = [1044, 1142, 1143, 1227];
pub(super) const LOCK_WAIT_ERROR: u16 = 1205;
const LOG_ERROR: u16 = 1236;

pub(super) enum Fault {
    /// Worth another try.
    Outage(String),
    /// The server could not send its log from where it was asked to.
    Log(String),
    Lasting(String),
}

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// A place in one server's binary log: the file's number, and the offset.
pub(super) type Place = (u64, u64);

pub(super) struct Server {
    pub conn: Conn,
    pub folds_names: bool,
    uuid: String,
    url: Secret,
    /// By collation id.
    charset_names: HashMap<u64, String>,
    charsets: HashMap<String, Arc<Charset>>,
}

impl Server {
    pub async fn connect(url: &Secret) -> Result<Self> {
        let mut conn = connect(url).await?;
        let version: String = one(&mut conn, "SELECT @@version").await?;
        if version.contains("MariaDB") || conn.server_version() < (8, 0, 0) {
            return Err(Fault::Lasting(format!("the server is {version}; MYSQL_TABLE reads MySQL 8.0 and later")));
        }
        conn.query_drop(SESSION).await?;
        let (uuid, folding): (_, u8) = one(&mut conn, "SELECT @@server_uuid, @@lower_case_table_names").await?;
        let collations = conn.query("SELECT ID, CHARACTER_SET_NAME FROM information_schema.COLLATIONS").await?;
        let charset_names = collations.into_iter().collect();
        Ok(Self { conn, folds_names: folding != 0, uuid, url: url.clone(), charset_names, charsets: HashMap::new() })
    }

    /// Fails with what must be changed before `table` can be followed, each with the statement that does it.
    pub async fn require(&mut self, table: &TableName) -> Result<()> {
        let mut found = Vec::new();
        let (logs, format, gtid_mode): (bool, String, String) =
            one(&mut self.conn, "SELECT @@log_bin, @@GLOBAL.binlog_format, @@GLOBAL.gtid_mode").await?;
        if !logs {
            found.push("the binary log is off: start the server with log_bin, and without skip-log-bin".to_owned());
        }
        if format != "ROW" {
            found.push(format!("binlog_format is {format}: SET PERSIST binlog_format = ROW;"));
        }
        let steps = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];
        let steps = steps.iter().skip_while(|step| **step != gtid_mode).skip(1);
        let steps: String = steps.map(|step| format!(" SET PERSIST gtid_mode = {step};")).collect();
        if !steps.is_empty() {
            found.push(format!("gtid_mode is {gtid_mode}: SET PERSIST enforce_gtid_consistency = ON;{steps}"));
        }

        let account: String = one(&mut self.conn, "SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let grant = |what: &str| format!("a right is missing: GRANT {what} TO {}@{};", quoted(user), quoted(host));
        match self.if_allowed(self.status_query()).await? {
            None => found.push(grant("REPLICATION CLIENT ON *.*")),
            Some(status) => {
                found.extend(status.first().and_then(|status| filtered_out(status, &table.database)));
                found.extend(self.silent_replica().await?);
            }
        }
        let replicas = if self.conn.server_version() < (8, 0, 22) { "SHOW SLAVE HOSTS" } else { "SHOW REPLICAS" };
        if self.if_allowed(replicas).await?.is_none() {
            found.push(grant("REPLICATION SLAVE ON *.*"));
        }
        // A table that is missing now may be there at the place in the log where reading goes on.
        if let Ok(None) = self.if_allowed(&format!("SELECT * FROM {} LIMIT 0", qualified(table))).await {
            found.push(grant(&format!("SELECT ON {}", qualified(table))));
        }
        if found.is_empty() { Ok(()) } else { Err(Fault::Lasting(found.join("\n    and "))) }
    }

    pub async fn is_replica(&mut self) -> Result<bool> {
        let status = if self.conn.server_version() < (8, 0, 22) { "SHOW SLAVE STATUS" } else { "SHOW REPLICA STATUS" };
        Ok(self.if_allowed(status).await?.is_some_and(|channels| !channels.is_empty()))
    }

    async fn silent_replica(&mut self) -> Result<Option<String>> {
        let setting = if self.conn.server_version() < (8, 0, 26) { "log_slave_updates" } else { "log_replica_updates" };
        let logs: bool = one(&mut self.conn, &format!("SELECT @@{setting}")).await?;
        let is_silent = !logs && self.is_replica().await?;
        Ok(is_silent.then(|| format!("this replica logs no changes: start it with {setting} = ON")))
    }

    async fn if_allowed(&mut self, query: &str) -> Result<Option<Vec<Row>>> {
        match self.conn.query(query).await {
            Err(mysql_async::Error::Server(error)) if DENIED_ERRORS.contains(&error.code) => Ok(None),
            rows => Ok(Some(rows?)),
        }
    }

    fn status_query(&self) -> &'static str {
        if self.conn.server_version() < (8, 2, 0) { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" }
    }

    /// Every change that a query has seen stands before it, since the log is written before a commit shows.
    pub async fn log_end(&mut self) -> Result<Place> {
        let query = self.status_query();
        let status: Row = one(&mut self.conn, query).await?;
        let place = status.get::<Vec<u8>, _>(0).and_then(|file| file_number(&file)).zip(status.get(1));
        place.ok_or_else(|| Fault::Lasting("the server does not tell where its binary log ends".into()))
    }

    /// The next query sees all of these, since a commit shows before it is counted.
    pub async fn executed(&mut self) -> Result<GtidSet> {
        self.gtids("SELECT @@GLOBAL.gtid_executed").await
    }

    pub async fn purged(&mut self) -> Result<GtidSet> {
        self.gtids("SELECT @@GLOBAL.gtid_purged").await
    }

    async fn gtids(&mut self, query: &str) -> Result<GtidSet> {
        one::<String>(&mut self.conn, query).await?.parse().map_err(Fault::Lasting)
    }

    pub async fn charset_of(&mut self, collation: u64) -> Result<Arc<Charset>> {
        let name = self.charset_names.get(&collation).cloned();
        self.charset(&name.ok_or_else(|| Fault::Lasting(format!("the collation {collation} is unknown")))?).await
    }

    pub async fn charset(&mut self, name: &str) -> Result<Arc<Charset>> {
        if !self.charsets.contains_key(name) {
            self.charsets.insert(name.to_owned(), Arc::new(Charset::load(&mut self.conn, name).await?));
        }
        Ok(Arc::clone(&self.charsets[name]))
    }

    /// Opens a second connection, which sends every transaction but those of `known`.
    pub async fn stream(&self, known: &GtidSet) -> Result<BinlogStream> {
        let mut conn = connect(&self.url).await?;
        if one::<String>(&mut conn, "SELECT @@server_uuid").await? != self.uuid {
            return Err(Fault::Outage("mysql.url led to two different servers".into()));
        }
        let period = HEARTBEAT.as_nanos();
        let settings = format!(
            "SET @master_heartbeat_period = {period}, @source_heartbeat_period = {period}, net_write_timeout = 3600"
        );
        conn.query_drop(settings).await?;
        // The server drops an earlier reader that has the same id.
        let id = uuid::Uuid::new_v4().as_fields().0 | 1 << 31;
        Ok(conn.get_binlog_stream(BinlogStreamRequest::new(id).with_gtid().with_gtid_set(known.to_sids())).await?)
    }
}

async fn connect(url: &Secret) -> Result<Conn> {
    // The driver's own message would show parts of the URL.
    let wrong = || Fault::Lasting("mysql.url is not of the form mysql://user:password@host:3306?option=value".into());
    let options = options_of(url.expose())
        .ok_or_else(wrong)?
        .prefer_socket(false)
        .tcp_keepalive(Some(KEEPALIVE))
        .max_allowed_packet(Some(MAX_PACKET_BYTES));
    Ok(tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options)).await??)
}

/// The driver's own options, and `ssl_ca`, the file of an authority to trust.
fn options_of(url: &str) -> Option<OptsBuilder> {
    // The driver takes the process's provider, and panics if several are linked and none is chosen.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut url = url::Url::parse(url).ok()?;
    let (authorities, others): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == "ssl_ca");
    url.query_pairs_mut()
        .clear()
        .extend_pairs(others)
        .extend_pairs(authorities.first().map(|_| ("require_ssl", "true")));
    let options = Opts::from_url(url.as_str()).ok()?;
    let files = authorities.into_iter().map(|(_, file)| PathBuf::from(file).into()).collect();
    let tls = options.ssl_opts().cloned().map(|tls| tls.with_root_certs(files));
    Some(OptsBuilder::from_opts(options).ssl_opts(tls))
}

pub(super) async fn one<T: mysql_async::prelude::FromRow + Send + 'static>(conn: &mut Conn, query: &str) -> Result<T> {
    let row = conn.query_first(query).await?.and_then(|row| mysql_async::from_row_opt(row).ok());
    row.ok_or_else(|| Fault::Lasting(format!("the server gave no usable answer to {query}")))
}

fn filtered_out(status: &Row, database: &str) -> Option<String> {
    let list = |at| status.get::<Option<String>, _>(at).flatten().unwrap_or_default();
    let names = |list: &str| list.split(',').any(|name| name == database);
    let (only, never) = (list(2), list(3));
    let is_left_out = if only.is_empty() { names(&never) } else { !names(&only) };
    is_left_out.then(|| format!("the log leaves out {database}: change binlog-do-db or binlog-ignore-db, and restart"))
}

pub(super) fn file_number(name: &[u8]) -> Option<u64> {
    crate::json::integer::<u64>(name.rsplit(|&byte| byte == b'.').next()?)
}

pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.database), quoted(&table.name))
}

impl From<mysql_async::Error> for Fault {
    fn from(error: mysql_async::Error) -> Self {
        use mysql_async::{DriverError, Error};
        match error {
            Error::Server(error) if error.code == LOG_ERROR => Fault::Log(error.message),
            Error::Server(error) if PASSING_ERRORS.contains(&error.code) => Fault::Outage(error.message),
            Error::Server(error) => Fault::Lasting(format!("MySQL says: {}", error.message)),
            Error::Io(error) => Fault::Outage(error.to_string()),
            Error::Driver(error @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder)) => {
                Fault::Outage(error.to_string())
            }
            other => Fault::Lasting(other.to_string()),
        }
    }
}

impl From<tokio::time::error::Elapsed> for Fault {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Fault::Outage("the server does not answer".into())
    }
}

impl From<Fault> for IngestError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Outage(cause) => IngestError::Setup(format!("could not reach MySQL: {cause}")),
            Fault::Log(cause) | Fault::Lasting(cause) => IngestError::Setup(cause),
        }
    }
}
