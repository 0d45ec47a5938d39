//! The store's promises, each checked against a plain list of what was committed.

mod fixture;
mod reading;
