//! From a new connection to one that may query: TLS, SCRAM, and requests to cancel.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{self, AuthSource, LoginInfo, Password, ServerParameterProvider, StartupHandler};
use pgwire::api::{ClientInfo, ConnectionGuard, ConnectionHandle, ConnectionManager, PgWireConnectionState};
use pgwire::api::{PidSecretKeyGenerator, RandomPidSecretKeyGenerator};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::startup::MESSAGE_TYPE_BYTE_PASSWORD_MESSAGE_FAMILY;
use pgwire::tokio::server::{negotiate_tls, process_error};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::settings::Settings;
use super::wire::{self, Input, Output};
use crate::{Config, ServeError};

pub struct Login {
    tls: Option<TlsAcceptor>,
    scram: Option<SASLAuthStartupHandler<Reported>>,
    keys: RandomPidSecretKeyGenerator,
    connections: Arc<ConnectionManager>,
}

/// A connection that has logged in.
pub struct Client {
    pub input: Input,
    pub output: Output,
    pub settings: Settings,
    pub cancels: (Arc<ConnectionHandle>, ConnectionGuard),
}

impl Login {
    pub fn new(config: &Config) -> Result<Self, ServeError> {
        let scram = config.password.as_ref().map(|password| {
            let salt = uuid::Uuid::new_v4().into_bytes();
            let salted = gen_salted_password(password.expose(), &salt, SCRAM_ITERATIONS)
                .map_err(|_| ServeError::Refused("the password cannot be used with SCRAM".to_owned()))?;
            let mut scram = ScramAuth::new(Arc::new(Salted(Password::new(Some(salt.into()), salted))));
            if let Some(tls) = &config.tls {
                // Channel binding is offered where it is defined for the certificate's kind of signature.
                _ = scram.configure_certificate(&std::fs::read(&tls.certificates).unwrap_or_default());
            }
            Ok::<_, ServeError>(SASLAuthStartupHandler::new(Arc::new(Reported)).with_scram(scram))
        });
        Ok(Self {
            tls: config.tls.as_ref().map(|tls| tls.acceptor("postgresql")).transpose()?,
            scram: scram.transpose()?,
            keys: RandomPidSecretKeyGenerator::default(),
            connections: Arc::default(),
        })
    }

    pub async fn greet(&self, connection: TcpStream) -> Option<Client> {
        let mut socket = negotiate_tls::<()>(connection, self.tls.clone()).await.ok()??;
        while !matches!(socket.state(), PgWireConnectionState::ReadyForQuery) {
            // pgwire keeps the messages of a login short, but would read 1 GiB of any other kind before it gave it to us.
            if matches!(socket.state(), PgWireConnectionState::AuthenticationInProgress) {
                if socket.read_buffer().is_empty() {
                    let kind = socket.get_mut().read_u8().await.ok()?;
                    socket.read_buffer_mut().extend([kind]);
                }
                if socket.read_buffer()[0] != MESSAGE_TYPE_BYTE_PASSWORD_MESSAGE_FAMILY {
                    return None;
                }
            }
            let step = match (socket.next().await?.ok()?, &self.scram) {
                (Message::CancelRequest(request), _) => {
                    self.connections.cancel(request.pid, &request.secret_key).await;
                    return None;
                }
                _ if self.tls.is_some() && !socket.is_secure() => {
                    let message = "this server speaks only TLS; connect with sslmode=require";
                    Err(PgWireError::UserError(ErrorInfo::new("FATAL".into(), "28000".into(), message.into()).into()))
                }
                (message @ (Message::Startup(_) | Message::PasswordMessageFamily(_)), Some(scram)) => {
                    scram.on_startup(&mut socket, message).await
                }
                (Message::Startup(startup), None) => {
                    auth::protocol_negotiation(&mut socket, &startup).await.ok()?;
                    auth::save_startup_parameters_to_metadata(&mut socket, &startup);
                    let (pid, key) = self.keys.generate(&socket);
                    socket.set_pid_and_secret_key(pid, key);
                    auth::finish_authentication(&mut socket, &Reported).await
                }
                _ => return None,
            };
            if let Err(error) = step {
                _ = process_error(&mut socket, error, true).await;
                return None;
            }
        }
        let (pid, key) = socket.pid_and_secret_key();
        let (settings, parts) = (Settings::at_login(socket.metadata()), socket.into_parts());
        let (input, output) = wire::halves(parts.io, parts.codec, parts.read_buf);
        Some(Client { input, output, settings, cancels: self.connections.register(pid, key) })
    }
}

struct Salted(Password);

impl std::fmt::Debug for Salted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Salted")
    }
}

#[async_trait]
impl AuthSource for Salted {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(self.0.clone())
    }
}

struct Reported;

impl ServerParameterProvider for Reported {
    fn server_parameters<C: ClientInfo>(&self, client: &C) -> Option<HashMap<String, String>> {
        Some(Settings::at_login(client.metadata()).all().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
