//! Runs a pipeline: reads its sources, and commits their changes together with how far they were read.
//!
//! After any crash each change is in history exactly once, since rows and progress are one commit and local state
//! is saved only after the commit that it mirrors. Start at [`Engine::step`]; `policy` says when to commit.

mod committer;
mod engine;
mod erasure;
mod error;
mod mirror;
mod peers;
mod policy;
mod rebuild;
mod requests;
mod reshard;
mod resnapshot;
mod retry;
mod shards;
mod sources;
mod state;

pub use afterimage_ingest::Mode;
pub use engine::{Engine, Options, Progress, Step};
pub use error::EngineError;
pub use policy::Budget;
pub use requests::ask;
pub use reshard::reshard;
pub use shards::{agree, is_unsettled, spread};
pub use state::lock as lock_state;
