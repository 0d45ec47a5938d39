//! The two directions of a connection, and errors as the protocol has them.

use std::io;

use bytes::BytesMut;
use pgwire::api::ClientInfo;
use pgwire::error::ErrorInfo;
use pgwire::messages::{DecodeContext, PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use crate::config::REQUEST_BYTES;
use crate::failure::{Failure, Kind};

const HEADER_BYTES: usize = 5;
const FLUSH_BYTES: usize = 64 << 10;
/// pgwire refuses to write a much longer one.
const MESSAGE_CHARS: usize = 4000;

pub type Result<T, E = PgError> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct PgError {
    /// The SQLSTATE.
    code: &'static str,
    message: String,
}

pub struct Input {
    io: ReadHalf<MaybeTls>,
    buffer: BytesMut,
    context: DecodeContext,
}

/// Holds only whole messages, so that a query can be cancelled at any await.
pub struct Output {
    io: WriteHalf<MaybeTls>,
    pub buffer: Vec<u8>,
    written: usize,
}

pub fn halves(io: MaybeTls, codec: PgWireMessageServerCodec<()>, buffer: BytesMut) -> (Input, Output) {
    let (reader, writer) = tokio::io::split(io);
    let mut context = DecodeContext::new(codec.client_info.protocol_version());
    (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
    (Input { io: reader, buffer, context }, Output { io: writer, buffer: Vec::new(), written: 0 })
}

impl Input {
    /// `None` once the client has gone. After an error the connection cannot go on.
    pub async fn receive(&mut self) -> Result<Option<PgWireFrontendMessage>> {
        loop {
            if let Some(&[_, a, b, c, d]) = self.buffer.first_chunk::<HEADER_BYTES>()
                && u32::from_be_bytes([a, b, c, d]) as usize > REQUEST_BYTES
            {
                return Err(Kind::TooLarge.because(format!("a message may have {REQUEST_BYTES} bytes")).into());
            }
            match PgWireFrontendMessage::decode(&mut self.buffer, &self.context).map_err(PgError::protocol)? {
                Some(PgWireFrontendMessage::Terminate(_)) => return Ok(None),
                Some(message) => return Ok(Some(message)),
                None if !self.fill().await => return Ok(None),
                None => {}
            }
        }
    }

    /// Ends when the client has gone. What it sends meanwhile is kept.
    pub async fn hang_up(&mut self) {
        while self.buffer.len() < REQUEST_BYTES {
            if !self.fill().await {
                return;
            }
        }
        std::future::pending().await
    }

    async fn fill(&mut self) -> bool {
        self.buffer.reserve(4096);
        matches!(self.io.read_buf(&mut self.buffer).await, Ok(1..))
    }
}

impl Output {
    pub fn send(&mut self, message: PgWireBackendMessage) -> Result<()> {
        let mut bytes = BytesMut::new();
        message.encode(&mut bytes).map_err(PgError::protocol)?;
        self.buffer.extend_from_slice(&bytes);
        Ok(())
    }

    pub fn send_error(&mut self, severity: &str, PgError { code, message }: PgError) -> Result<()> {
        let message = message.chars().filter(|&character| character != '\0').take(MESSAGE_CHARS).collect();
        self.send(PgWireBackendMessage::ErrorResponse(ErrorInfo::new(severity.into(), code.into(), message).into()))
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= FLUSH_BYTES
    }

    pub async fn flush(&mut self) -> Result<()> {
        while self.written < self.buffer.len() {
            match self.io.write(&self.buffer[self.written..]).await? {
                0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                count => self.written += count,
            }
        }
        self.buffer.clear();
        self.buffer.shrink_to(2 * FLUSH_BYTES);
        self.written = 0;
        Ok(self.io.flush().await?)
    }
}

impl PgError {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn protocol(message: impl ToString) -> Self {
        Self::new("08P01", message)
    }

    pub fn unsupported(message: impl ToString) -> Self {
        Self::new("0A000", message)
    }
}

impl From<io::Error> for PgError {
    fn from(error: io::Error) -> Self {
        Self::new("08006", error)
    }
}

impl From<Failure> for PgError {
    fn from(Failure { kind, message }: Failure) -> Self {
        let code = match kind {
            Kind::Wrong => "42000",
            Kind::NotFound => "42P01",
            Kind::TooLarge => "54000",
            Kind::Failed => "22000",
            Kind::TimedOut => "57014",
            Kind::NotReady => "55000",
            Kind::Internal => "XX000",
        };
        Self { code, message }
    }
}
