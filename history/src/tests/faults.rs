use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;

use super::fixture::*;
use super::reading::assert_history;
use crate::{Backend, Folder, HistoryError, Store, Writer};

enum Fault {
    /// This many more writes succeed, and then none.
    Crash(AtomicI64),
    LoseReplies,
    IgnoreConditions,
}

struct Faulty(Folder, Fault);

fn faulty(folder: &TempDir, fault: Fault) -> Store {
    Store::with_backend(Arc::new(Faulty(Folder::new(folder.path()), fault)))
}

impl Faulty {
    fn before_write(&self) -> io::Result<()> {
        match &self.1 {
            Fault::Crash(left) if left.fetch_sub(1, Ordering::SeqCst) <= 0 => Err(io::Error::other("crashed")),
            _ => Ok(()),
        }
    }
}

impl Backend for Faulty {
    fn location(&self) -> &str {
        self.0.location()
    }

    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        match self.1 {
            Fault::Crash(_) => self.before_write().and_then(|()| self.0.create(path, bytes)),
            Fault::LoseReplies => self.0.create(path, bytes).and(Err(ErrorKind::TimedOut.into())),
            Fault::IgnoreConditions => self.0.replace(path, bytes),
        }
    }

    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.before_write().and_then(|()| self.0.replace(path, bytes))
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.0.read(path)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.0.read_range(path, range)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.0.list(folder)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.before_write().and_then(|()| self.0.remove(path))
    }

    fn sync_removals(&self, folder: &str) -> io::Result<()> {
        self.0.sync_removals(folder)
    }

    fn local_path(&self) -> Option<&Path> {
        self.0.local_path().filter(|_| matches!(self.1, Fault::Crash(_)))
    }
}

#[test]
fn a_crash_at_any_write_keeps_whole_commits_and_leaves_no_litter() {
    for writes in 0.. {
        let folder = tempfile::tempdir().unwrap();
        let mut committed = Feed::new(every_type(), 10, 5);
        let mut run = || {
            let writer = Writer::open_with_grace(&faulty(&folder, Fault::Crash(writes.into())), Duration::ZERO)?;
            for _ in 0..8 {
                let mut next = committed.clone();
                writer.commit(next.commit(3))?;
                committed = next;
            }
            writer.close()
        };
        let finished = run().is_ok();

        let writer = Writer::open_with_grace(&reopen(&folder), Duration::ZERO).unwrap();
        writer.commit(committed.commit(3)).unwrap();
        writer.close().unwrap();
        let snapshot = reopen(&folder).snapshot().unwrap().unwrap();
        assert_history(&snapshot, &committed);
        assert_eq!(snapshot.store.list("data").unwrap().len(), snapshot.manifest.files().count());
        if finished {
            return assert!(writes > 25, "compaction and clean-up were not reached");
        }
    }
}

#[test]
fn a_commit_whose_reply_is_lost_is_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut feed = Feed::new(every_type(), 10, 6);
    let writer = Writer::open(&faulty(&folder, Fault::LoseReplies)).unwrap();
    assert_history(&writer.commit(feed.commit(30)).unwrap(), &feed);
}

#[test]
fn a_store_that_ignores_conditional_writes_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let error = Writer::open(&faulty(&folder, Fault::IgnoreConditions)).err().unwrap();
    assert!(error.to_string().contains("ignores conditional writes"));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_paused_writer_is_fenced_however_far_the_new_one_has_gone() {
    for commits in [0, 1, 40] {
        let (folder, store) = new_store();
        let mut feed = Feed::new(every_type(), 10, 7);
        let paused = Writer::open(&store).unwrap();
        paused.commit(feed.commit(3)).unwrap();
        let mut stale = feed.clone();

        let new = Writer::open(&reopen(&folder)).unwrap();
        (0..commits).for_each(|_| drop(new.commit(feed.commit(2)).unwrap()));
        new.close().unwrap();
        for _ in 0..2 {
            assert!(matches!(paused.commit(stale.commit(5)), Err(HistoryError::Fenced { .. })));
        }
        assert_history(&store.snapshot().unwrap().unwrap(), &feed);
    }
}

#[test]
fn state_of_a_lost_future_does_not_continue() {
    let (folder, store) = new_store();
    let mut feed = Feed::new(every_type(), 10, 8);
    let writer = Writer::open(&store).unwrap();
    let [shared, lost] = [(); 2].map(|()| writer.commit(feed.commit(3)).unwrap().stamp());
    drop(writer);
    std::fs::remove_file(folder.path().join(format!("commits/{:020}.json", lost.number))).unwrap();
    store.remove("reached").unwrap();

    let restored = Writer::open(&store).unwrap().commit(feed.commit(3)).unwrap();
    assert!(restored.number() > lost.number && restored.continues(&shared) && !restored.continues(&lost));
}
