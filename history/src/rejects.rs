//! Records set aside. They are one more table, so commits, compaction and erasure need nothing special for them.

use std::sync::LazyLock;

use afterimage_model::{
    ChangeId, Column, ColumnSet, Definition, Key, Micros, Op, Reject, Relation, RelationId, Row, RowBuilder, Schema,
    Type, Version, cell, key,
};

/// The relation that holds the rejects of all the others.
pub const REJECTS: RelationId = RelationId(u32::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RejectId(i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredReject {
    pub id: RejectId,
    pub relation: RelationId,
    /// The commit that set it aside.
    pub commit: u64,
    pub reject: Reject,
}

pub fn relation() -> &'static Relation {
    static RELATION: LazyLock<Relation> = LazyLock::new(|| {
        let columns = [
            ("id", Type::BigInt),
            ("relation", Type::BigInt),
            ("commit", Type::BigInt),
            ("position", Type::String),
            ("reason", Type::String),
            ("record", Type::Bytes),
            ("message_key", Type::Bytes),
            ("message_time", Type::TIMESTAMP),
            ("key", Type::Bytes),
            ("change", Type::Bytes),
        ];
        let columns = columns.into_iter().zip(1..).map(|((name, ty), id)| Column { id, ..Column::new(name, ty) });
        Relation {
            id: REJECTS,
            name: "rejects".to_owned(),
            schema: Schema { columns: columns.collect(), key: vec![0] },
            definition: Definition::Source { origin: String::new(), actor: None, mark: None },
            retention_micros: None,
        }
    });
    &RELATION
}

/// A reject's id is the `_seq` of its insert.
pub fn insert(seq: i64, ordinal: u32, commit: u64, time: Micros, from: RelationId, reject: &Reject) -> Version {
    let mut row = RowBuilder::default();
    row.integer(seq.into());
    row.integer(from.0.into());
    row.integer(commit.into());
    row.bytes(reject.position.as_bytes());
    row.bytes(reject.reason.as_bytes());
    row.bytes(&reject.record);
    row.cell(reject.message_key.as_deref());
    match reject.message_time {
        Some(time) => row.integer(time.into()),
        None => row.null(),
    }
    row.cell(reject.key.as_deref());
    row.cell(reject.change.map(ChangeId::to_bytes).as_deref());
    version(row.finish(), Op::Insert, ordinal, time)
}

pub fn delete(id: RejectId, ordinal: u32, time: Micros) -> Version {
    let mut row = RowBuilder::default();
    row.integer(id.0.into());
    version(row.finish(), Op::Delete, ordinal, time)
}

fn version(row: Row, op: Op, ordinal: u32, time: Micros) -> Version {
    let schema = &relation().schema;
    let changed = ColumnSet::all(if op == Op::Insert { schema.columns.len() } else { 0 });
    Version {
        key: key::of_row(&row, schema),
        time,
        source_time: time,
        ordinal,
        op,
        position: None,
        partition: None,
        row,
        changed,
    }
}

pub fn from_row(row: &Row) -> StoredReject {
    let bytes = |index| row.cell(index).unwrap_or_default();
    StoredReject {
        id: RejectId(cell::small_integer(bytes(0))),
        relation: RelationId(cell::small_integer(bytes(1)) as u32),
        commit: cell::small_integer(bytes(2)) as u64,
        reject: Reject {
            position: cell::string(bytes(3)).to_owned(),
            reason: cell::string(bytes(4)).to_owned(),
            record: bytes(5).to_vec(),
            message_key: row.cell(6).map(<[u8]>::to_vec),
            message_time: row.cell(7).map(cell::small_integer),
            key: row.cell(8).map(Key::from_slice),
            change: row.cell(9).and_then(ChangeId::read),
        },
    }
}
