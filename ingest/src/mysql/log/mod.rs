//! The binary log: its events, and the statements and rows in them.

#[cfg(test)]
mod fuzz;
mod layout;
mod rows;
mod statement;
mod table_map;
mod tokens;
mod transactions;

pub(super) use layout::{Layout, LayoutColumn};
pub(super) use rows::changes;
pub(super) use statement::{Body, Statement, labels};
pub(super) use table_map::Shape;
pub(super) use tokens::{Tokens, tokenize};
pub(super) use transactions::{Broken, Transactions};
