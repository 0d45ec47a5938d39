use std::time::Duration;

use afterimage_model::{Op, time};

use super::fixture::*;
use super::reading::assert_history;
use crate::{KeyRange, Request, Store, Writer};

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
fn a_dense_run_holds_every_version_and_spares_earlier_readers() {
    let (folder, store) = new_store();
    let mut feed = Feed::new(every_type(), 20_000, 10);
    let writer = Writer::open(&store).unwrap();
    writer.commit(feed.commit(70_000)).unwrap();
    writer.commit(feed.commit(500)).unwrap();

    let of_another_process = reopen(&folder).snapshot().unwrap().unwrap();
    compact(&store);
    assert_eq!(latest(&of_another_process, None).unwrap(), feed.expected());
    drop(of_another_process);
    let own = writer.commit(feed.commit(500)).unwrap();
    compact(&store);
    assert_eq!(latest(&own, None).unwrap(), feed.expected());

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
    assert_eq!(latest(&snapshot, None).unwrap(), feed.expected());
    let slice = snapshot.table(ITEMS).unwrap().read(&[KeyRange::default()]).unwrap();
    assert_eq!(slice.len(), 100 + 60);
    assert!(slice.keys().all(|versions| slice.ops()[versions.start] != Op::Update));
}
