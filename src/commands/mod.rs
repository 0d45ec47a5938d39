//! One module for each subcommand.

pub mod check;
pub mod cluster;
pub mod demo;
pub mod export;
pub mod operations;
pub mod reshard;
pub mod resnapshot;
pub mod retry;
pub mod run;
pub mod serve;
pub mod sql;
pub mod status;
pub mod verify;
