//! DataFusion as the scheduler and the executors have it.

use std::sync::Arc;

use afterimage_query::bound_functions;
use afterimage_sql::session_builder;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

/// Has the functions that queries are planned with, since a plan names them.
pub fn builder() -> SessionStateBuilder {
    let mut builder = session_builder();
    bound_functions(&mut builder);
    builder
}

/// Has no object store, so that no plan, whoever sent it, reads or writes files through DataFusion.
pub fn runtime() -> Result<Arc<RuntimeEnv>> {
    let runtime = RuntimeEnvBuilder::new().build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    Ok(runtime)
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn plans_reach_no_file() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (old, new) = (folder.path().join("old.csv"), folder.path().join("new.csv"));
        std::fs::write(&old, "a\n1\n")?;
        let context = SessionContext::new_with_state(builder().with_runtime_env(runtime()?).build());
        let read = context.read_csv(old.to_string_lossy().as_ref(), Default::default()).await;
        assert!(read.is_err_and(|error| error.to_string().contains("object store")));
        let write = async { context.sql(&format!("COPY (SELECT 1) TO '{}'", new.display())).await?.collect().await };
        assert!(write.await.is_err_and(|error| error.to_string().contains("object store")));
        assert!(!new.exists());
        Ok(())
    }
}
