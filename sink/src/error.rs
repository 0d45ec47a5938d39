use afterimage_history::HistoryError;
use afterimage_ingest::IngestError;
use afterimage_model::with_causes;

/// Why a sink is not sending. A document that the target refuses is set aside, and is no error.
#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    /// May pass: try again.
    #[error("{0}")]
    Unreachable(String),
    /// A setting, a name or a right is wrong.
    #[error("{0}")]
    Setup(String),
    #[error("stopped before all was sent; a new run goes on")]
    Stopped,
    #[error(transparent)]
    History(#[from] HistoryError),
}

pub(crate) type Result<T, E = SinkError> = std::result::Result<T, E>;

impl From<IngestError> for SinkError {
    fn from(error: IngestError) -> Self {
        Self::Setup(with_causes(&error))
    }
}
