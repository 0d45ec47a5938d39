//! What to listen on, whom to let in, and how much queries may take.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use afterimage_query::{Cluster, QueryError};
use afterimage_sql::Secret;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

/// The most that one HTTP body or Postgres message may hold.
pub(crate) const REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Config {
    pub http: Listen,
    pub pg: Listen,
    /// What HTTP clients must send as a bearer token.
    pub token: Option<Secret>,
    /// What Postgres clients must know, under any user name.
    pub password: Option<Secret>,
    pub tls: Option<Tls>,
    /// From a query's arrival until its last row has been taken.
    pub query_timeout: Duration,
    /// Further queries wait their turn.
    pub max_queries: u32,
    /// Shared by all queries and the cache.
    pub memory_bytes: u64,
    /// The process also runs a pipeline, which gets the cores first.
    pub beside_ingest: bool,
    pub cluster: Option<Arc<dyn Cluster>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listen {
    /// The usual port on loopback, or a free one while that is taken.
    #[default]
    Usual,
    At(SocketAddr),
    Off,
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    pub certificates: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The settings must be changed.
    #[error("{0}")]
    Refused(String),
    #[error("could not listen on {address}")]
    Listen {
        address: SocketAddr,
        #[source]
        cause: io::Error,
    },
    #[error("could not start serving")]
    Start(#[from] io::Error),
    #[error(transparent)]
    Query(#[from] QueryError),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            http: Listen::Usual,
            pg: Listen::Usual,
            token: None,
            password: None,
            tls: None,
            query_timeout: Duration::from_secs(300),
            max_queries: 16,
            memory_bytes: 1 << 30,
            beside_ingest: false,
            cluster: None,
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), ServeError> {
        let doors = [
            (self.http, &self.token, "--http", "AFTERIMAGE_TOKEN"),
            (self.pg, &self.password, "--pg", "AFTERIMAGE_PASSWORD"),
        ];
        for (listen, secret, flag, variable) in doors {
            if secret.as_ref().is_some_and(|secret| secret.expose().trim().is_empty()) {
                return Err(ServeError::Refused(format!("{variable} is empty")));
            }
            let Listen::At(address) = listen else { continue };
            if address.ip().to_canonical().is_loopback() {
                continue;
            }
            if secret.is_none() {
                let message = format!("other machines could reach {flag} {address}, so set {variable}");
                return Err(ServeError::Refused(message));
            }
            if self.tls.is_none() {
                tracing::warn!("{flag} {address} is not encrypted; give --tls-cert and --tls-key");
            }
        }
        Ok(())
    }
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "off" {
            return Ok(Self::Off);
        }
        let address =
            text.strip_prefix("localhost:").map_or_else(|| text.to_owned(), |port| format!("127.0.0.1:{port}"));
        address.parse().map(Self::At).map_err(|_| "write an address and a port, such as 127.0.0.1:7480, or off")
    }
}

impl Tls {
    pub(crate) fn acceptor(&self, protocol: &str) -> Result<TlsAcceptor, ServeError> {
        let unusable = |path: &Path, reason: &dyn std::fmt::Display| {
            ServeError::Refused(format!("could not use {} for TLS: {reason}", path.display()))
        };
        let chain = CertificateDer::pem_file_iter(&self.certificates).and_then(Iterator::collect);
        let chain = chain.map_err(|error| unusable(&self.certificates, &error))?;
        let key = std::fs::read(&self.key).map_err(|error| unusable(&self.key, &error))?;
        // The parser's own error may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| unusable(&self.key, &"it holds no PEM key"))?;
        let mut config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| unusable(&self.certificates, &error))?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }
}
