//! `MYSQL_TABLE`, against real servers.

mod ddl;
mod log;
mod recovery;
mod setup;
mod values;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::harness::Scratch;
use crate::servers::{unique, variable};

/// A session in a database that the test has to itself.
pub struct Db {
    pub url: String,
    pub name: String,
    conn: Conn,
    runtime: Runtime,
    is_owner: bool,
}

impl Db {
    pub fn new() -> Self {
        Self::on(&variable("MYSQL_URL"))
    }

    pub fn on(url: &str) -> Self {
        let mut db = Self::connect(url, &unique("db"));
        db.run(&format!("CREATE DATABASE {0}; USE {0}", db.name));
        db.is_owner = true;
        db
    }

    /// Another session in the same database, on this server or on a replica.
    pub fn session(&self, url: &str) -> Self {
        let mut db = Self::connect(url, &self.name);
        db.run(&format!("USE {}", self.name));
        db
    }

    pub fn connect(url: &str, name: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let options = OptsBuilder::from_opts(Opts::from_url(url).unwrap()).prefer_socket(false);
        let conn = runtime.block_on(Conn::new(options)).unwrap();
        Self { url: url.to_owned(), name: name.to_owned(), conn, runtime, is_owner: false }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.try_run(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    pub fn try_run(&mut self, sql: &str) -> mysql_async::Result<()> {
        self.runtime.block_on(async { self.conn.query_iter(sql).await?.drop_result().await })
    }

    #[track_caller]
    pub fn texts(&mut self, query: &str) -> Vec<String> {
        self.runtime.block_on(self.conn.query(query)).unwrap()
    }

    /// As an array of arrays. `rest` follows the columns in a SELECT.
    #[track_caller]
    pub fn rows(&mut self, columns: &str, rest: &str) -> Value {
        let rows = self.texts(&format!("SELECT JSON_ARRAY({columns}) {rest}"));
        rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap()).collect()
    }

    /// The clause that reads a table as of the server's present.
    pub fn as_of_now(&mut self) -> String {
        format!("FOR SYSTEM_TIME AS OF TIMESTAMP '{}'", self.texts("SELECT UTC_TIMESTAMP(6)")[0])
    }

    /// A pipeline in which `@` stands for the database.
    pub fn pipeline(&self, statements: &str) -> String {
        format!("SET 'mysql.url' = '{}'; {}", self.url, statements.replace('@', &self.name))
    }

    /// Follows these tables, with the columns that MySQL gives them.
    pub fn follow(&self, tables: &[&str]) -> Scratch {
        let create = |table| format!("CREATE TABLE {table} WITH (MYSQL_TABLE = '@.{table}');");
        Scratch::new(&self.pipeline(&tables.iter().map(create).collect::<String>()))
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if self.is_owner && !std::thread::panicking() {
            _ = self.try_run(&format!("DROP DATABASE {}", self.name));
        }
    }
}

/// Rows numbered from 1, as a table for a SELECT.
fn numbers(count: usize) -> String {
    format!("JSON_TABLE(CONCAT('[', REPEAT('0,', {count} - 1), '0]'), '$[*]' COLUMNS (n FOR ORDINALITY)) numbers")
}
