use afterimage_model::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("could not use the local state; it is only a cache, and deleting its folder loses nothing")]
    State(#[source] BoxError),
    #[error("could not prepare the table {table}")]
    Plan {
        table: String,
        #[source]
        cause: BoxError,
    },
    #[error("the store's checkpoint cannot be read")]
    Checkpoint(#[from] serde_json::Error),
}

pub(crate) type Result<T, E = JoinError> = std::result::Result<T, E>;

impl From<fjall::Error> for JoinError {
    fn from(error: fjall::Error) -> Self {
        Self::State(error.into())
    }
}

impl From<std::io::Error> for JoinError {
    fn from(error: std::io::Error) -> Self {
        Self::State(error.into())
    }
}
