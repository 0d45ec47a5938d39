//! A table of every type, random changes to it, and what a store should then hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use afterimage_model::{
    Catalog, Column, ColumnSet, Definition, Key, Latest, Micros, Op, Position, Relation, RelationId, Row, RowBuilder,
    Schema, Type, Version, key,
};
use fastrand::Rng;
use tempfile::TempDir;

use crate::{Commit, Snapshot, Store};

pub const ITEMS: RelationId = RelationId(1);

pub fn column(id: u32, name: &str, ty: Type) -> Column {
    Column { id, ..Column::new(name, ty) }
}

pub fn catalog_of(columns: Vec<Column>) -> Catalog {
    let actor = Column::find(&columns, "by");
    let relation = Relation {
        id: ITEMS,
        name: "items".to_owned(),
        schema: Schema { columns, key: vec![0] },
        definition: Definition::Source { origin: "a test".to_owned(), actor, mark: None },
        retention_micros: None,
    };
    Catalog { relations: vec![relation], last_id: 100 }
}

pub fn every_type() -> Catalog {
    let size = Type::Struct(vec![column(50, "w", Type::Int), column(51, "unit", Type::String)]);
    let types = [
        ("id", Type::BigInt),
        ("flag", Type::Boolean),
        ("small", Type::SmallInt),
        ("unsigned", Type::BigIntUnsigned),
        ("ratio", Type::Float),
        ("weight", Type::Double),
        ("rate", Type::Decimal { precision: 5, scale: 4 }),
        ("price", Type::Decimal { precision: 12, scale: 2 }),
        ("wide", Type::Decimal { precision: 30, scale: 10 }),
        ("by", Type::String),
        ("blob", Type::Bytes),
        ("day", Type::Date),
        ("hour", Type::Time),
        ("seen", Type::TIMESTAMP),
        ("sizes", Type::Array(Box::new(size))),
        ("counts", Type::Map(Box::new(Type::Int))),
    ];
    catalog_of(types.into_iter().zip(2..).map(|((name, ty), id)| column(id, name, ty)).collect())
}

pub fn new_store() -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = reopen(&folder);
    (folder, store)
}

/// With nothing cached.
pub fn reopen(folder: &TempDir) -> Store {
    Store::open(folder.path().to_str().unwrap()).unwrap()
}

pub fn latest(snapshot: &Snapshot) -> crate::Result<Vec<Latest>> {
    let mut all = Vec::new();
    snapshot.table(ITEMS)?.latest(&mut |batch| {
        all.extend(batch);
        Ok(())
    })?;
    Ok(all)
}

/// Makes changes, and remembers them.
#[derive(Clone)]
pub struct Feed {
    pub catalog: Arc<Catalog>,
    pub time: Micros,
    pub held: BTreeMap<Key, Latest>,
    pub log: Vec<Version>,
    keys: i64,
    rng: Rng,
}

impl Feed {
    pub fn new(catalog: Catalog, keys: i64, seed: u64) -> Self {
        let (catalog, rng) = (Arc::new(catalog), Rng::with_seed(seed));
        Self { catalog, time: 1_000_000, held: BTreeMap::new(), log: Vec::new(), keys, rng }
    }

    pub fn commit(&mut self, changes: u32) -> Commit {
        let versions = vec![(ITEMS, (0..changes).map(|ordinal| self.change(ordinal)).collect())];
        Commit { catalog: Arc::clone(&self.catalog), versions, ..Commit::default() }
    }

    pub fn expected(&self) -> Vec<Latest> {
        self.held.values().cloned().collect()
    }

    fn change(&mut self, ordinal: u32) -> Version {
        let schema = &self.catalog.relations[0].schema;
        let mut row = RowBuilder::default();
        row.integer(self.rng.i64(-self.keys / 2..self.keys - self.keys / 2).into());
        let key = key::of_row(&Row::from_bytes(row.as_bytes()), schema);
        let before = self.held.get(&key).and_then(|held| held.row.clone());
        for (index, column) in schema.columns.iter().enumerate().skip(1) {
            match &before {
                Some(before) if self.rng.u8(..4) > 0 => row.cell(before.cell(index)),
                _ => random_cell(&mut row, &column.ty, &mut self.rng),
            }
        }
        let row = row.finish();
        let (op, changed, row) = match before {
            None => (Op::Insert, ColumnSet::all(schema.columns.len()), row),
            Some(before) if self.rng.u8(..8) == 0 => (Op::Delete, ColumnSet::default(), before),
            Some(before) => (Op::Update, ColumnSet::differing(&before, &row), row),
        };
        self.time += self.rng.i64(0..3);
        let (time, source_time) = (self.time, self.time - self.rng.i64(0..2));
        let position = self.rng.bool().then_some(Position::Oplog { millis: time, ordinal });
        let after = (op != Op::Delete).then(|| row.clone());
        self.held.insert(key.clone(), Latest { key: key.clone(), time, source_time, position, row: after });
        let version = Version { key, time, source_time, ordinal, op, position, partition: None, row, changed };
        self.log.push(version.clone());
        version
    }
}

fn random_cell(row: &mut RowBuilder, ty: &Type, rng: &mut Rng) {
    if rng.u8(..5) == 0 {
        return row.null();
    }
    match (ty, ty.integer_range()) {
        (_, Some((least, greatest))) => row.integer([least, greatest, 0, rng.i128(least..=greatest)][rng.usize(..4)]),
        (Type::Float | Type::Double, _) => row.float(f64::from(rng.i16(..)) / 4.0),
        (Type::Array(item), _) => row.nested(|row| (0..rng.u8(..3)).for_each(|_| random_cell(row, item, rng))),
        (Type::Struct(fields), _) => row.nested(|row| fields.iter().for_each(|field| random_cell(row, &field.ty, rng))),
        (Type::Map(value), _) => row.map(|row| {
            for name in ["a", "b"].iter().take(rng.usize(..3)) {
                row.bytes(name.as_bytes());
                random_cell(row, value, rng);
            }
        }),
        _ => row.bytes(["", "minji", "抹茶", "a\0b"][rng.usize(..4)].repeat(rng.usize(1..3)).as_bytes()),
    }
}
