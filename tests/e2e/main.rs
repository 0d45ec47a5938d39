//! Tests of the whole product. They are one binary, since each binary links DataFusion.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test")]

mod avro;
mod cases;
mod command;
mod debezium_mysql;
mod edits;
mod feeds;
mod harness;
mod kafka;
mod kafka_capture;
mod model;
mod mongodb_source;
mod mysql;
mod registry;
mod servers;
mod serving;
mod sinks;
mod topic;
