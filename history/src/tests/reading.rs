use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use afterimage_model::{Key, Latest, Op, Reject, Row, Type, cell, columnar};
use arrow::array::AsArray;
use itertools::Itertools;

use super::fixture::*;
use crate::{Commit, KeyRange, Meta, Snapshot, StoredReject, Writer};

/// Every stored version, whole, must be the one that was committed.
pub fn assert_history(snapshot: &Snapshot, feed: &Feed) {
    let mut expected: Vec<_> = feed.log.iter().collect();
    expected.sort_by_key(|version| &version.key);
    let mut expected = expected.into_iter();
    let relation = &feed.catalog.relations[0];
    let table = snapshot.table(ITEMS).unwrap();
    for portion in table.portions(vec![KeyRange::default()]) {
        let slice = table.read(&portion.unwrap()).unwrap();
        let all: Vec<_> = (0..slice.len() as u32).collect();
        let columns = &table.schema().columns;
        let arrays: Vec<_> = (0..columns.len()).map(|at| slice.cells(at).unwrap().at(&all).unwrap()).collect();
        let rows = columnar::to_rows(arrays.iter().zip(columns.iter().map(|c| &c.ty)), all.len()).unwrap();
        let actors = slice.meta(Meta::Actor, &all).unwrap();
        for (at, (row, actor)) in rows.iter().zip(actors.as_string::<i32>()).enumerate() {
            let version = expected.next().unwrap();
            assert_eq!((row, slice.ops()[at], slice.times()[at]), (&version.row, version.op, version.time));
            let its_actor = relation.actor().filter(|_| version.op != Op::Delete).and_then(|at| version.row.cell(at));
            assert_eq!(actor, its_actor.map(cell::string));
        }
    }
    assert!(expected.next().is_none());
    assert_eq!(latest(snapshot).unwrap(), feed.expected());
}

#[test]
fn every_version_reads_back_across_blocks_and_merges() {
    let (folder, store) = new_store();
    let mut feed = Feed::new(every_type(), 3_000, 1);
    for changes in [9_000, 1, 2_500, 7, 40, 300, 2, 1_024, 5, 60, 3, 3, 3, 3, 3, 3] {
        let writer = Writer::open(&store).unwrap();
        writer.commit(feed.commit(changes)).unwrap();
        writer.close().unwrap();
    }
    let snapshot = reopen(&folder).snapshot().unwrap().unwrap();
    assert!(snapshot.table(ITEMS).unwrap().run_count() < 16);
    assert_history(&snapshot, &feed);
}

#[test]
fn rolling_forward_gives_only_the_keys_changed_since() {
    let (_folder, store) = new_store();
    let mut feed = Feed::new(every_type(), 4_000, 2);
    let writer = Writer::open(&store).unwrap();
    let (before, held) = (writer.commit(feed.commit(5_000)).unwrap(), feed.held.clone());
    (0..9).for_each(|_| drop(writer.commit(feed.commit(200)).unwrap()));
    writer.close().unwrap();

    let after = store.snapshot().unwrap().unwrap();
    let table = after.table(ITEMS).unwrap();
    let roll = |commit: u64, held: &BTreeMap<Key, Latest>| {
        let held = |key: &Key| Ok(held.get(key).and_then(|held| held.row.clone()));
        let states = table.updates_after(commit).flat_map(|updates| updates.unwrap().onto(&held).unwrap());
        states.sorted_by_key(|state| state.key.clone()).collect_vec()
    };
    let changed: BTreeSet<_> = feed.log[5_000..].iter().map(|version| &version.key).collect();
    let expected = feed.expected().into_iter().filter(|held| changed.contains(&held.key)).collect_vec();
    assert!(after.continues(&before.stamp()) && !before.continues(&after.stamp()));
    for held in [&held, &feed.held, &BTreeMap::new()] {
        assert_eq!(roll(before.number(), held), expected);
    }
    assert_eq!(roll(after.number(), &held), []);
}

#[test]
fn old_files_read_under_a_wider_schema() {
    let size = |fields| Type::Array(Box::new(Type::Struct(fields)));
    let (id, unit) = (column(2, "id", Type::Int), column(6, "unit", Type::String));
    let old =
        vec![id, column(3, "n", Type::Int), column(4, "sizes", size(vec![column(5, "w", Type::Int), unit.clone()]))];
    let new = vec![
        column(2, "id", Type::BigInt),
        column(4, "sizes", size(vec![column(7, "h", Type::Int), unit, column(5, "w", Type::BigInt)])),
        column(8, "added", Type::String),
        column(3, "n", Type::BigInt),
    ];
    let (_folder, store) = new_store();
    let mut feed = Feed::new(catalog_of(old), 50, 3);
    let writer = Writer::open(&store).unwrap();
    writer.commit(feed.commit(200)).unwrap();
    let snapshot = writer.commit(Commit { catalog: Arc::new(catalog_of(new)), ..Commit::default() }).unwrap();

    let widen = |old: Row| {
        let mut row = afterimage_model::RowBuilder::default();
        row.cell(old.cell(0));
        match old.cell(2) {
            None => row.null(),
            Some(sizes) => row.nested(|row| {
                for size in cell::sequence(sizes) {
                    match size.map(Row::from_bytes) {
                        None => row.null(),
                        Some(size) => {
                            row.nested(|row| [None, size.cell(1), size.cell(0)].into_iter().for_each(|c| row.cell(c)))
                        }
                    }
                }
            }),
        }
        row.null();
        row.cell(old.cell(1));
        row.finish()
    };
    let expected: Vec<_> = feed.expected().into_iter().map(|held| held.row.map(widen)).collect();
    assert_eq!(latest(&snapshot).unwrap().into_iter().map(|held| held.row).collect::<Vec<_>>(), expected);
}

#[test]
fn rejects_come_back_whole_until_dropped() {
    let read = |snapshot: &Snapshot| {
        let mut all = Vec::<StoredReject>::new();
        let mut each = |batch| {
            all.extend(batch);
            Ok(())
        };
        snapshot.rejects(&mut each).unwrap();
        all
    };
    let whole = Reject {
        position: "items.jsonl:7".to_owned(),
        reason: "not JSON".to_owned(),
        record: vec![0xff, 0],
        message_key: Some(vec![1]),
        message_time: Some(5),
        key: Some(Key::from_slice(&[2])),
        change: Some(afterimage_model::ChangeId {
            time: 3,
            hash: 4,
            position: afterimage_model::Position::Oplog { millis: 5, ordinal: 6 },
        }),
    };
    let (_folder, store) = new_store();
    let writer = Writer::open(&store).unwrap();
    let rejects = vec![(ITEMS, Reject::default()), (ITEMS, whole.clone())];
    let stored = read(&writer.commit(Commit { rejects, ..Commit::default() }).unwrap());
    assert_eq!(stored.iter().map(|stored| &stored.reject).collect::<Vec<_>>(), [&Reject::default(), &whole]);
    let dropped = Commit { dropped_rejects: vec![stored[0].id], ..Commit::default() };
    assert_eq!(read(&writer.commit(dropped).unwrap()), stored[1..]);
}
