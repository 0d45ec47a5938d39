//! Stores that releases wrote, in `tests/stores`. Every later version must read them whole and go on from them.
//!
//! Each has read the inputs in `1/` and `2/`, and has yet to read `3/`. With `KEEP_STORE=1`, this version's is written
//! again first.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::harness::{Ran, Scratch};
use crate::market::files_under;
use crate::sinks::stand_in::StandIn;

struct Site<'a> {
    kept: &'a Path,
    scratch: Scratch,
    index: StandIn,
}

impl<'a> Site<'a> {
    fn new(kept: &'a Path) -> Self {
        let scratch = Scratch::new(&fs::read_to_string(kept.join("pipeline.sql")).unwrap());
        Self { kept, scratch, index: StandIn::start() }
    }

    /// With the same history as the kept store, written by this version. Some of its runs are compacted.
    fn afresh(kept: &'a Path) -> Self {
        let site = Self::new(kept);
        site.add("1");
        site.call(&["run", "pipeline.sql", "--once"], 3);
        site.call(&["erase", "sellers", "c"], 0);
        site.call(&["compact"], 0);
        site.add("2");
        site.call(&["run", "pipeline.sql", "--once"], 0);
        site
    }

    fn add(&self, inputs: &str) {
        for file in files_under(&self.kept.join(inputs)) {
            self.scratch.append(file.file_name().unwrap().to_str().unwrap(), fs::read(&file).unwrap());
        }
    }

    #[track_caller]
    fn call(&self, args: &[&str], status: i32) -> Ran {
        let ran = Ran::of(self.scratch.command(args).env("INDEX_URL", self.index.url()));
        assert_eq!(ran.status, status, "{}", ran.stderr);
        ran
    }

    fn answers(&self) -> String {
        self.call(&["sql", "--format", "json", &fs::read_to_string(self.kept.join("queries.sql")).unwrap()], 0).stdout
    }

    /// Reads the last inputs, and gives what the sink sends for them.
    fn go_on(&self) -> Vec<String> {
        let before = self.index.received().len();
        self.add("3");
        let said = self.call(&["run", "pipeline.sql", "--once"], 0).stderr;
        assert!(!said.contains("pipeline edit"), "{said}");
        self.index.received()[before..]
            .iter()
            .map(|write| format!("{} {:?}", write.id, write.document))
            .sorted()
            .collect()
    }
}

/// Without its local state and its older commits.
fn copy_store(from: &Path, to: &Path) {
    let mut left_out = files_under(&from.join("commits")).into_iter().sorted().collect_vec();
    left_out.pop();
    left_out.extend(files_under(&from.join("state")));
    for file in files_under(from).iter().filter(|file| !left_out.contains(file)) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

#[test]
fn kept_stores_read_whole_and_go_on() {
    let stores = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores");
    if std::env::var_os("KEEP_STORE").is_some() {
        let own = stores.join(env!("CARGO_PKG_VERSION"));
        let site = Site::afresh(&own);
        _ = fs::remove_dir_all(own.join("store"));
        copy_store(&site.scratch.path("data"), &own.join("store"));
        fs::write(own.join("answers.jsonl"), site.answers()).unwrap();
    }
    let all: Vec<PathBuf> = glob::glob(&stores.join("*/").to_string_lossy()).unwrap().map(Result::unwrap).collect();
    assert!(!all.is_empty());
    for kept in &all {
        let (old, new) = (Site::new(kept), Site::afresh(kept));
        ["1", "2"].iter().for_each(|inputs| old.add(inputs));
        copy_store(&kept.join("store"), &old.scratch.path("data"));
        assert_eq!(old.answers(), fs::read_to_string(kept.join("answers.jsonl")).unwrap());

        let sent = old.go_on();
        assert!(!sent.is_empty());
        assert_eq!(sent, new.go_on());
        old.call(&["compact"], 0);
        assert_eq!(old.answers(), new.answers());
    }
}
