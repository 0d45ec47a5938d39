//! The flags of the commands that listen.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use afterimage_query::Cluster;
use afterimage_serve::{Config, Listen, Server, Tls};
use afterimage_sql::Secret;

use crate::globals::Globals;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct Serving {
    /// Where to listen for HTTP, or `off` [default: 127.0.0.1:7480]
    #[arg(long, env = "AFTERIMAGE_HTTP", value_name = "ADDR")]
    http: Option<Listen>,
    /// Where to listen for the Postgres protocol, or `off` [default: 127.0.0.1:7432]
    #[arg(long, env = "AFTERIMAGE_PG", value_name = "ADDR")]
    pg: Option<Listen>,
    /// The bearer token that HTTP asks for; needed off loopback
    #[arg(long, env = "AFTERIMAGE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The password that the Postgres protocol asks for; needed off loopback
    #[arg(long, env = "AFTERIMAGE_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// A PEM certificate chain; both listeners then speak only TLS
    #[arg(long, env = "AFTERIMAGE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, env = "AFTERIMAGE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a query may take, until its last row is read
    #[arg(long, env = "AFTERIMAGE_QUERY_TIMEOUT", value_name = "TIME")]
    #[arg(default_value_t = Config::default().query_timeout.into())]
    query_timeout: humantime::Duration,
    /// How many queries run at once; others wait
    #[arg(long, env = "AFTERIMAGE_MAX_QUERIES", value_name = "N", default_value_t = Config::default().max_queries)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_queries: u32,
}

impl Serving {
    pub fn alone(&self, globals: &Globals, cluster: Option<Arc<dyn Cluster>>) -> anyhow::Result<Server> {
        Ok(Server::start(globals.store()?, &Config { cluster, ..self.config(globals.memory_bytes()) })?)
    }

    /// Queries get the third of the memory that the engine's budget leaves.
    pub fn beside_ingest(&self, globals: &Globals) -> anyhow::Result<Server> {
        Ok(Server::start(globals.store()?, &Config { beside_ingest: true, ..self.config(globals.memory_bytes() / 3) })?)
    }

    fn config(&self, memory_bytes: usize) -> Config {
        Config {
            http: self.http.unwrap_or_default(),
            pg: self.pg.unwrap_or_default(),
            token: self.token.as_ref().map(Secret::new),
            password: self.password.as_ref().map(Secret::new),
            tls: self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificates, key)| Tls { certificates, key }),
            query_timeout: LONGEST_TIMEOUT.min(self.query_timeout.into()),
            max_queries: self.max_queries,
            memory_bytes: memory_bytes as u64,
            ..Config::default()
        }
    }
}
