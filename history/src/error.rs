use std::io;

use afterimage_model::BoxError;
use arrow::error::ArrowError;
use parquet::errors::ParquetError;

pub type Result<T, E = HistoryError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    /// May pass: try again.
    #[error("could not {action} {path}")]
    Io {
        action: &'static str,
        path: String,
        #[source]
        cause: io::Error,
    },
    #[error("{path} is damaged ({reason}); restore it from a backup")]
    Damaged { path: String, reason: String },
    #[error("{path} is missing; restore it from a backup")]
    Missing { path: String },
    #[error("{location} needs a newer afterimage: it uses {needs}")]
    NewerFormat { location: String, needs: String },
    #[error("cannot use {location}: {reason}")]
    Unusable { location: String, reason: String },
    /// Stop, and do not open the store again unless the other writer should yield.
    #[error("another writer has taken over {location}")]
    Fenced { location: String },
    /// Open the store again, and go on from what it holds.
    #[error("an earlier commit to {location} failed, and may or may not have landed")]
    InDoubt { location: String },
    /// The caller broke a rule of this crate. Nothing was written.
    #[error("{0}")]
    Invalid(String),
    /// From Arrow, Parquet or the caller's own callback.
    #[error(transparent)]
    Other(#[from] BoxError),
}

impl From<ArrowError> for HistoryError {
    fn from(error: ArrowError) -> Self {
        Self::Other(error.into())
    }
}

impl From<ParquetError> for HistoryError {
    fn from(error: ParquetError) -> Self {
        Self::Other(error.into())
    }
}

impl From<serde_json::Error> for HistoryError {
    fn from(error: serde_json::Error) -> Self {
        Self::Other(error.into())
    }
}
