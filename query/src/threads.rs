//! The threads on which queries decode columns.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

/// Not Rayon's global pool, where the pipeline's work would queue behind a query's. The first query starts these
/// threads, so they inherit its priority.
pub static THREADS: LazyLock<ThreadPool> =
    LazyLock::new(|| ThreadPoolBuilder::new().thread_name(|_| "query".to_owned()).build().expect("threads can start"));
