//! The store's promises, each checked against a plain list of what was committed.

mod damage;
mod faults;
mod fixture;
mod golden;
mod reading;
mod upkeep;
