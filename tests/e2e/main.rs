//! Tests of the whole product. They are one binary, since each binary links DataFusion.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail the test")]

mod avro;
mod cases;
#[cfg(feature = "cluster")]
mod cluster;
mod command;
mod debezium_mysql;
mod deploy;
mod edits;
mod expiry;
mod export;
mod feeds;
mod fuzz;
mod harness;
mod kafka;
mod kafka_capture;
mod kept_stores;
mod ksql;
mod limits;
mod manual;
mod market;
mod model;
mod mongodb_source;
mod mysql;
mod operations;
mod queries;
mod registry;
mod s3;
mod servers;
mod serving;
mod shards;
mod sinks;
mod soak;
mod streams;
mod topic;
