//! Keeps the present of every table, and turns records into versions.
//!
//! A source's records go through the hash-diff of its table ([`Dataflow::target`]). Before each commit,
//! [`Dataflow::settle`] works out the derived rows that those changes affect and compares them with the held ones,
//! so only real changes come out. Derived rows are always worked out from the inputs' current rows, which is why
//! retractions and late changes need no special case.
//!
//! All that is held here is a cache of history. It reaches the disk only through [`Dataflow::begin_save`],
//! after the commit that it mirrors, and [`Dataflow::load`] builds it again.

mod capture;
mod cold;
mod dataflow;
mod delta;
mod derive;
mod disk;
mod error;
mod evaluate;
mod fan_out;
mod groups;
mod head;
mod index;
mod layout;
mod load;
mod operator;
mod operators;
mod program;
mod purge;
mod rows;
mod save;
mod set_aside;
mod sorted;

pub use dataflow::{Dataflow, Limits, Settled};
pub use error::JoinError;
pub use operator::Pace;
pub use operators::Replay;
