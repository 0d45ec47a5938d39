//! The Postgres protocol.
//!
//! pgwire negotiates TLS, checks passwords and codes the messages. The conversation after the login is ours, in
//! `session`, so that a message's size is bounded and a client that hangs up ends its query. A statement is in
//! afterimage's dialect, unless it is about the session (`command`) or reads only Postgres's own tables (`catalog`).

mod catalog;
mod command;
mod decode;
mod encode;
mod login;
mod portal;
mod session;
mod settings;
mod types;
mod wire;

use std::sync::Arc;

use tokio::time::timeout;

use self::login::Login;
use crate::listener::{GREETING_TIME, Listener};
use crate::queries::Queries;
use crate::{Config, ServeError};

pub fn serve(
    listener: Listener,
    queries: &Arc<Queries>,
    config: &Config,
) -> Result<impl Future<Output = ()> + use<>, ServeError> {
    let shared = Arc::new((Login::new(config)?, Arc::clone(queries)));
    Ok(listener.accept(move |connection| {
        let shared = Arc::clone(&shared);
        async move {
            let (login, queries) = &*shared;
            let client = timeout(GREETING_TIME, login.greet(connection)).await.ok()??;
            session::converse(client, queries).await.ok()
        }
    }))
}
