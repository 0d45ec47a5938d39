use std::io;

use afterimage_history::HistoryError;
use afterimage_sql::SqlError;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

pub(crate) type Result<T, E = QueryError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The query must be changed.
    #[error(transparent)]
    Sql(#[from] SqlError),
    #[error("there is no store at {0}; name one with --data, or make it with `afterimage run`")]
    NoStore(String),
    #[error(transparent)]
    History(#[from] HistoryError),
    /// It was planned, but could not be finished.
    #[error("{0}")]
    Failed(String),
    #[error("could not write the answer")]
    Output(#[from] io::Error),
}

impl From<DataFusionError> for QueryError {
    fn from(error: DataFusionError) -> Self {
        match error {
            DataFusionError::External(cause) if cause.is::<Self>() => *cause.downcast().expect("it is of this type"),
            DataFusionError::Context(_, cause) => (*cause).into(),
            // An error that several partitions share cannot be taken apart, so only its words go on.
            other => {
                let mut causes = std::iter::successors(Some(&other as &dyn std::error::Error), |error| error.source());
                let ours = causes.find(|error| error.is::<Self>()).map(afterimage_model::with_causes);
                Self::Failed(ours.unwrap_or_else(|| other.find_root().message().into_owned()))
            }
        }
    }
}

impl From<ArrowError> for QueryError {
    fn from(error: ArrowError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<QueryError> for DataFusionError {
    fn from(error: QueryError) -> Self {
        Self::External(Box::new(error))
    }
}

impl QueryError {
    pub(crate) fn wrong(message: impl Into<String>) -> Self {
        Self::Sql(SqlError::new(message))
    }

    /// What DataFusion finds while planning is the query's fault, unless it came from the store.
    pub(crate) fn in_planning(error: DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::External(cause) => match cause.downcast_ref() {
                Some(Self::Sql(wrong)) => Self::wrong(wrong.to_string()),
                _ => error.into(),
            },
            _ => Self::Sql(error.into()),
        }
    }
}
