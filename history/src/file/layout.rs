//! The columns and the footer of a file. Part of the stored format.

use std::sync::LazyLock;

use afterimage_model::{Column, Op, Schema, Type};
use serde::{Deserialize, Serialize};

use crate::manifest::as_hex;

/// The key under which Parquet's footer holds a [`Footer`].
pub const FOOTER_KEY: &str = "afterimage";
/// Each stretch of this many bytes has a checksum, so a small read checks little more than it needs.
pub const EXTENT_BYTES: usize = 4096;

const BLOCK_ROWS: u64 = 1024;
const BLOCK_BYTES: u64 = 2 << 20;

/// The columns that come before a table's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meta {
    Key,
    At,
    /// NULL where it equals `At`.
    SourceAt,
    /// NULL where it equals `At`.
    CommittedAt,
    Commit,
    Seq,
    Op,
    Actor,
    Position,
    /// The ids of the columns that an update set to NULL, with commas between.
    Cleared,
    Partition,
}

impl Meta {
    pub(crate) const ALL: [Meta; 11] = [
        Meta::Key,
        Meta::At,
        Meta::SourceAt,
        Meta::CommittedAt,
        Meta::Commit,
        Meta::Seq,
        Meta::Op,
        Meta::Actor,
        Meta::Position,
        Meta::Cleared,
        Meta::Partition,
    ];

    pub(crate) fn column(self) -> &'static Column {
        static COLUMNS: LazyLock<[Column; 11]> = LazyLock::new(|| {
            Meta::ALL.map(|meta| {
                let (name, ty) = match meta {
                    Meta::Key => ("_key", Type::Bytes),
                    Meta::At => ("_at", Type::TIMESTAMP),
                    Meta::SourceAt => ("_source_at", Type::TIMESTAMP),
                    Meta::CommittedAt => ("_committed_at", Type::TIMESTAMP),
                    Meta::Commit => ("_commit", Type::BigInt),
                    Meta::Seq => ("_seq", Type::BigInt),
                    Meta::Op => ("_op", Type::Int),
                    Meta::Actor => ("_actor", Type::String),
                    Meta::Position => ("_position", Type::Bytes),
                    Meta::Cleared => ("_cleared", Type::String),
                    Meta::Partition => ("_partition", Type::Int),
                };
                Column { id: u32::MAX - meta as u32, ..Column::new(name, ty) }
            })
        });
        &COLUMNS[self as usize]
    }
}

pub fn stored_columns(schema: &Schema) -> Vec<Column> {
    Meta::ALL.iter().map(|meta| meta.column()).chain(&schema.columns).cloned().collect()
}

pub fn op_code(op: Op) -> i32 {
    match op {
        Op::Insert => 0,
        Op::Update => 1,
        Op::Delete => 2,
    }
}

pub fn op_of(code: i32) -> Op {
    match code {
        0 => Op::Insert,
        1 => Op::Update,
        _ => Op::Delete,
    }
}

/// Fewer rows to a block where they are large.
pub fn block_rows(rows: u64, bytes: u64) -> usize {
    (BLOCK_BYTES * rows / bytes.max(1)).clamp(1, BLOCK_ROWS) as usize
}

#[derive(Default, Serialize, Deserialize)]
pub struct Footer {
    /// In the file's order, as they were when it was written.
    pub columns: Vec<Column>,
    /// The rows of each block but the last of a row group.
    pub block_rows: usize,
    pub blocks: Vec<BlockKeys>,
    /// The low 32 bits of each extent's XXH3, big-endian.
    #[serde(with = "as_hex")]
    pub extents: Vec<u8>,
}

/// A block's first and last key.
#[derive(Clone, Serialize, Deserialize)]
pub struct BlockKeys(#[serde(with = "as_hex")] pub Vec<u8>, #[serde(with = "as_hex")] pub Vec<u8>);

pub fn extent_checksums(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.chunks(EXTENT_BYTES).flat_map(|extent| (xxhash_rust::xxh3::xxh3_64(extent) as u32).to_be_bytes())
}
