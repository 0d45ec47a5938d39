//! Why a request got no answer, in terms that each protocol has a code for.

use afterimage_history::HistoryError;
use afterimage_model::with_causes;
use afterimage_query::QueryError;
use arrow::error::ArrowError;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The request must be changed.
    Wrong,
    NotFound,
    TooLarge,
    /// It was planned, but could not be worked out: a division by zero, say, or too little memory.
    Failed,
    TimedOut,
    /// There is no store yet.
    NotReady,
    Internal,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into() }
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        let kind = match error {
            QueryError::Sql(_) => Kind::Wrong,
            QueryError::Failed(_) => Kind::Failed,
            QueryError::NoStore(_) => Kind::NotReady,
            _ => Kind::Internal,
        };
        kind.because(with_causes(&error))
    }
}

impl From<HistoryError> for Failure {
    fn from(error: HistoryError) -> Self {
        QueryError::from(error).into()
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        QueryError::from(error).into()
    }
}
