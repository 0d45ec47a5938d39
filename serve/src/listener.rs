//! Opens a port and takes its connections.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::{Listen, ServeError};

/// For each port. It leaves the pipeline file descriptors under the usual limit of 1,024.
const MAX_CONNECTIONS: usize = 256;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
/// For a TLS handshake or a login.
pub const GREETING_TIME: Duration = Duration::from_secs(30);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn open(listen: Listen, usual_port: u16) -> Result<Option<Self>, ServeError> {
        let address = match listen {
            Listen::Off => return Ok(None),
            Listen::Usual => (Ipv4Addr::LOCALHOST, usual_port).into(),
            Listen::At(address) => address,
        };
        let socket = match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse && listen == Listen::Usual => {
                tracing::warn!("{address} is taken, so another port is used");
                TcpListener::bind((address.ip(), 0)).await
            }
            bound => bound,
        };
        let socket = socket.map_err(|cause| ServeError::Listen { address, cause })?;
        Ok(Some(Self { address: socket.local_addr()?, socket }))
    }

    /// Runs `converse` for each connection, as a task of its own.
    pub async fn accept<F: Future + Send + 'static>(self, converse: impl Fn(TcpStream) -> F) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            match self.socket.accept().await {
                Ok((connection, _)) => {
                    // Or the end of an answer waits for an acknowledgement.
                    _ = connection.set_nodelay(true);
                    let conversation = converse(connection);
                    tokio::spawn(async move {
                        conversation.await;
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!("could not accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }
}
