//! Runs the databases' drivers, which are asynchronous.

use crate::IngestError;

/// Runs `work` to its end on the calling thread.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, IngestError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| IngestError::Setup(format!("could not start a database client: {error}")))?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}
