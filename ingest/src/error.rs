use afterimage_model::BoxError;

/// Why a source has stopped. An outage is waited out, and a bad record is set aside: neither is an error.
#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    /// Carrying on would leave a silent gap in history.
    #[error("there is a gap: {0}")]
    Gap(String),
    /// A setting, a name or a right is wrong.
    #[error("{0}")]
    Setup(String),
    #[error("could not read {path}")]
    File {
        path: String,
        #[source]
        cause: std::io::Error,
    },
    #[error("the source's stored progress cannot be read")]
    Progress(#[from] serde_json::Error),
    /// The table could not take a record. This ends the run, not just the source.
    #[error(transparent)]
    Table(BoxError),
}
