//! Crashes between each pair of durable steps, and at each step after it has landed unanswered.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use afterimage_engine::{EngineError, Step};
use afterimage_history::{Backend, Folder, Store};
use bytes::Bytes;
use fastrand::Rng;

use super::logs::Logs;
use super::rig::Rig;
use super::{check, naive};

/// A folder that stops taking writes, as if its process had died.
struct Dying {
    folder: Folder,
    /// A write takes two: one to land, and one to say so.
    steps_left: Arc<AtomicI64>,
}

impl Dying {
    fn write(&self, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let step =
            || if self.steps_left.fetch_sub(1, Ordering::SeqCst) > 0 { Ok(()) } else { Err(io::Error::other("crash")) };
        step().and_then(|()| write()).and_then(|()| step())
    }
}

impl Backend for Dying {
    fn location(&self) -> &str {
        self.folder.location()
    }

    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.write(|| self.folder.create(path, bytes))
    }

    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.write(|| self.folder.replace(path, bytes))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.write(|| self.folder.remove(path))
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.folder.read(path)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.folder.read_range(path, range)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.folder.list(folder)
    }

    fn local_path(&self) -> Option<&Path> {
        self.folder.local_path()
    }
}

#[test]
fn a_crash_at_any_durable_step_loses_and_repeats_nothing() {
    let pipeline = naive::pipeline(false);
    for steps in 0.. {
        // The same seeds give the same run each time, which so dies one step later.
        let (mut logs, mut rig) = (Logs::new(Rng::with_seed(1)), Rig::new(Rng::with_seed(2)));
        logs.deliver(&rig.scratch, 15);
        let steps_left = Arc::new(AtomicI64::new(steps));
        let dying = Dying { folder: Folder::new(rig.scratch.path("data")), steps_left: Arc::clone(&steps_left) };
        let outcome = || -> Result<(), EngineError> {
            let mut engine = rig.open(&pipeline, &Store::with_backend(Arc::new(dying)))?;
            while engine.step()? == Step::Working {}
            engine.close().map(drop)
        }();
        rig.run_with_upsets(&pipeline);
        check::present(&rig, &logs, false);
        check::versions(&rig, &logs, false);
        if steps_left.load(Ordering::SeqCst) >= 0 {
            outcome.unwrap();
            assert!(steps > 20, "the run has only {steps} steps");
            return;
        }
    }
}
