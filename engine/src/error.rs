use std::path::PathBuf;

use afterimage_history::HistoryError;
use afterimage_ingest::IngestError;
use afterimage_join::JoinError;
use afterimage_sql::SqlError;

/// Each of these ends the run. What was committed stays, and a new run goes on from there.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Pipeline(#[from] SqlError),
    #[error("another afterimage is running on the local state in {}; stop it first", .0.display())]
    Busy(PathBuf),
    #[error("could not use {} for the local state", folder.display())]
    StateFolder {
        folder: PathBuf,
        #[source]
        cause: std::io::Error,
    },
    #[error("could not read the source of {table}")]
    Source {
        table: String,
        #[source]
        cause: IngestError,
    },
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Join(#[from] JoinError),
}

pub(crate) type Result<T, E = EngineError> = std::result::Result<T, E>;
