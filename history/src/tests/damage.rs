use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use tempfile::TempDir;

use super::fixture::*;
use crate::manifest::Manifest;
use crate::{HistoryError, Writer};

/// One file is large enough to be read in parts, and one is read whole.
fn filled() -> (TempDir, Feed) {
    let (folder, store) = new_store();
    let mut feed = Feed::new(every_type(), 4_000, 4);
    let writer = Writer::open(&store).unwrap();
    writer.commit(feed.commit(6_000)).unwrap();
    writer.commit(feed.commit(20)).unwrap();
    writer.close().unwrap();
    (folder, feed)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

#[test]
fn a_damaged_file_is_named_and_never_gives_other_rows() {
    let (folder, feed) = filled();
    let read = || latest(&reopen(&folder).snapshot()?.unwrap());
    let mut targets = files(&folder.path().join("data"));
    targets.extend(files(&folder.path().join("commits")).pop());
    for path in targets {
        let is_named = |error: &HistoryError| error.to_string().contains(path.to_str().unwrap());
        let whole = fs::read(&path).unwrap();
        for length in [0, whole.len() / 2, whole.len() - 1] {
            fs::write(&path, &whole[..length]).unwrap();
            assert!(read().is_err_and(|error| is_named(&error)), "{path:?} cut to {length}");
        }
        let mut noticed = 0;
        for at in (1..=12).map(|part| whole.len() * part / 12 - 1) {
            let mut torn = whole.clone();
            torn[at] ^= 1;
            fs::write(&path, torn).unwrap();
            match read() {
                // This read has no use for some columns.
                Ok(rows) => assert!(rows == feed.expected(), "{path:?} at {at}"),
                Err(error) => noticed += usize::from(is_named(&error)),
            }
        }
        assert!(noticed >= 9, "{path:?}: {noticed}");
        fs::remove_file(&path).unwrap();
        assert!(read().is_err_and(|error| is_named(&error)), "{path:?} removed");
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn a_manifest_that_puts_a_footer_past_its_file_is_damaged() {
    let (folder, _) = filled();
    let store = reopen(&folder);
    let mut manifest = Manifest::clone(&store.snapshot().unwrap().unwrap().manifest);
    let run = Arc::make_mut(&mut manifest.tables.get_mut(&ITEMS).unwrap().runs[0]);
    run.files[0].tail = run.files[0].bytes + 1;
    assert!(matches!(store.snapshot_from(&manifest.encode().unwrap()), Err(HistoryError::Damaged { .. })));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    for (old, new) in [("\"format\":1", "\"format\":2"), ("\"features\":[]", "\"features\":[\"holograms\"]")] {
        let (folder, store) = new_store();
        Writer::open(&store).unwrap().close().unwrap();
        let commits = files(&folder.path().join("commits"));
        fs::write(&commits[0], fs::read_to_string(&commits[0]).unwrap().replace(old, new)).unwrap();
        assert!(matches!(reopen(&folder).snapshot(), Err(HistoryError::NewerFormat { .. })));
        assert!(matches!(Writer::open(&store), Err(HistoryError::NewerFormat { .. })));
        assert_eq!(files(&folder.path().join("commits")), commits);
    }
}
