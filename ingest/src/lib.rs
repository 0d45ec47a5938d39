//! Reads sources, and decodes their messages into records for a table.
//!
//! A [`Source`] keeps the order of its log, sets aside what it cannot decode, and stops at a gap. It makes
//! nothing durable itself: the engine commits [`Source::progress`] together with the rows, and hands it back to
//! [`open`] after a restart. Start reading at `feed`, which all message sources share.

mod avro;
mod csv;
mod debezium;
mod decoder;
mod error;
mod expiry;
mod feed;
mod fields;
mod file;
mod generated;
mod held;
mod infer;
mod json;
mod kafka;
mod keyed;
mod listed;
mod mongodb;
mod mysql;
mod number;
mod patch;
mod plain_json;
mod primitive;
mod resnapshot;
mod runtime;
mod sample;
mod scalar;
mod snapshot_from;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod time_column;

pub use error::IngestError;
pub use expiry::Expiry;
pub use feed::{Feed, MAX_RECORD_BYTES, have_same_truncates};
pub use infer::infer_columns;
pub use kafka::{
    Group, KafkaContext, MARK_HEADER, Release, kafka_client, partition_count, partition_of, share_progress,
};
pub use resnapshot::ask_for_snapshot;
pub use sample::{Sample, sample};
pub use source::{Flow, Mode, Shared, Source, open};
