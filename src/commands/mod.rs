//! One module for each subcommand.

pub mod check;
pub mod run;
pub mod serve;
pub mod sql;
