use std::sync::Arc;
use std::time::Duration;

use afterimage_model::{ColumnSet, Op, RowBuilder, Type, Version, key, time};

use super::fixture::*;
use super::reading::assert_history;
use crate::{Commit, KeyRange, Request, Store, Writer};

fn compact(store: &Store) {
    store.ask(Request::Compact).unwrap().wait().unwrap().unwrap().unwrap();
}

#[test]
fn many_small_commits_leave_few_files() {
    let (_folder, store) = new_store();
    let mut feed = Feed::new(catalog_of(every_type().relations[0].schema.columns[..3].to_vec()), 50, 9);
    let writer = Writer::open_with_grace(&store, Duration::ZERO).unwrap();
    (0..300).for_each(|_| drop(writer.commit(feed.commit(2)).unwrap()));
    writer.close().unwrap();
    assert!(store.list("data").unwrap().len() <= 24 && store.list("commits").unwrap().len() <= 17);
    assert_history(&store.snapshot().unwrap().unwrap(), &feed);
}

#[test]
fn the_files_of_a_load_become_one_run_without_being_rewritten() {
    let (_folder, store) = new_store();
    let catalog = Arc::new(catalog_of(vec![column(1, "id", Type::Int), column(2, "text", Type::String)]));
    let (writer, mut rows) = (Writer::open(&store).unwrap(), Vec::new());
    writer.set_behind(true);
    for id in 0..8 {
        let mut row = RowBuilder::default();
        row.integer(id);
        row.bytes(&vec![b'a'; 5 << 20]);
        let row = rows.push_mut(row.finish()).clone();
        let (key, changed) = (key::of_row(&row, &catalog.relations[0].schema), ColumnSet::all(2));
        let (time, source_time, ordinal, position, partition) = Default::default();
        let version = Version { key, time, source_time, ordinal, op: Op::Insert, position, partition, row, changed };
        let (catalog, versions) = (Arc::clone(&catalog), vec![(ITEMS, vec![version])]);
        writer.commit(Commit { catalog, versions, ..Commit::default() }).unwrap();
    }
    while writer.snapshot().table(ITEMS).unwrap().run_count() > 1 {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(store.list("data").unwrap().len(), 8);
    assert!(latest(&writer.snapshot()).unwrap().into_iter().filter_map(|held| held.row).eq(rows));
}

#[test]
fn a_dense_run_holds_every_version_and_spares_earlier_readers() {
    let (folder, store) = new_store();
    let mut feed = Feed::new(every_type(), 20_000, 10);
    let writer = Writer::open(&store).unwrap();
    writer.commit(feed.commit(70_000)).unwrap();
    writer.commit(feed.commit(500)).unwrap();

    let of_another_process = reopen(&folder).snapshot().unwrap().unwrap();
    compact(&store);
    assert_eq!(latest(&of_another_process).unwrap(), feed.expected());
    drop(of_another_process);
    let own = writer.commit(feed.commit(500)).unwrap();
    compact(&store);
    assert_eq!(latest(&own).unwrap(), feed.expected());

    let compacted = reopen(&folder).snapshot().unwrap().unwrap();
    assert_eq!(compacted.table(ITEMS).unwrap().run_count(), 1);
    assert_history(&compacted, &feed);
    for held in feed.expected().into_iter().step_by(499) {
        let mut found = Vec::new();
        let mut each = |batch| {
            found = batch;
            Ok(())
        };
        compacted.table(ITEMS).unwrap().latest_in(vec![KeyRange::with_prefix(&held.key)], &mut each).unwrap();
        assert_eq!(found, [held]);
    }
}

#[test]
fn retention_folds_old_versions_into_whole_rows() {
    let (_folder, store) = new_store();
    let mut catalog = every_type();
    catalog.relations[0].retention_micros = Some(time::DAY);
    let mut feed = Feed::new(catalog, 100, 11);
    let writer = Writer::open(&store).unwrap();
    writer.commit(feed.commit(2_000)).unwrap();
    feed.time = time::now();
    writer.commit(feed.commit(60)).unwrap();
    writer.close().unwrap();

    let snapshot = store.snapshot().unwrap().unwrap();
    assert_eq!(latest(&snapshot).unwrap(), feed.expected());
    let slice = snapshot.table(ITEMS).unwrap().read(&[KeyRange::default()]).unwrap();
    assert_eq!(slice.len(), 100 + 60);
    assert!(slice.keys().all(|versions| slice.ops()[versions.start] != Op::Update));
}
