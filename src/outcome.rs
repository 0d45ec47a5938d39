//! How a command ends, and the exit status that says so.

use std::process::ExitCode;

use afterimage_engine::EngineError;
use afterimage_query::QueryError;
use afterimage_serve::ServeError;
use afterimage_sql::SqlError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done = 0,
    /// The reason has already been printed.
    Failed = 1,
    /// All was committed, but records were set aside.
    SetAside = 3,
}

/// The caller must change the call or its SQL.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(String);

impl WrongCall {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

pub fn exit_code(result: anyhow::Result<Outcome>) -> ExitCode {
    let error = match result {
        Ok(outcome) => return ExitCode::from(outcome as u8),
        Err(error) => error,
    };
    let is_closed_pipe = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    // The reader has what it wanted, as with `| head`.
    if error.downcast_ref().is_some_and(is_closed_pipe)
        || matches!(error.downcast_ref(), Some(QueryError::Output(cause)) if is_closed_pipe(cause))
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    let is_wrong_call = error.chain().any(|cause| {
        cause.is::<WrongCall>()
            || cause.is::<SqlError>()
            || matches!(cause.downcast_ref(), Some(ServeError::Refused(_)))
            || matches!(cause.downcast_ref(), Some(QueryError::Sql(_)))
            || matches!(cause.downcast_ref(), Some(EngineError::Pipeline(_)))
    });
    ExitCode::from(if is_wrong_call { 2 } else { 1 })
}
