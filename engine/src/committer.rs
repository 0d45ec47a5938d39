//! Writes one commit behind the engine, while that reads on.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;

use afterimage_history::{Commit, Snapshot, Writer};

use crate::error::Result;

pub(crate) struct Committer {
    pub writer: Arc<Writer>,
    under_way: Option<JoinHandle<afterimage_history::Result<Arc<Snapshot>>>>,
    /// Tells another thread of the commit under way, once that is durable.
    durable: Option<Receiver<Arc<Snapshot>>>,
}

impl Committer {
    pub fn new(writer: Writer) -> Self {
        Self { writer: Arc::new(writer), under_way: None, durable: None }
    }

    /// The one before must have been waited for.
    pub fn start(&mut self, commit: Commit) {
        let (writer, (tell, durable)) = (Arc::clone(&self.writer), mpsc::channel());
        let work = move || writer.commit(commit).inspect(|snapshot| _ = tell.send(Arc::clone(snapshot)));
        (self.under_way, self.durable) = (Some(std::thread::spawn(work)), Some(durable));
    }

    /// What waits, on any thread, for the last commit that was started, and gives it unless it has failed. There is
    /// one for each commit.
    pub fn last(&mut self) -> impl FnOnce() -> Option<Arc<Snapshot>> + use<> {
        let (under_way, newest) = (self.durable.take(), self.writer.snapshot());
        move || under_way.map_or(Some(newest), |durable| durable.recv().ok())
    }

    pub fn is_busy(&self) -> bool {
        self.under_way.as_ref().is_some_and(|commit| !commit.is_finished())
    }

    /// Waits until the last commit is durable, and gives it if it has not been given before.
    pub fn wait(&mut self) -> Result<Option<Arc<Snapshot>>> {
        self.durable = None;
        let joined = self.under_way.take().map(JoinHandle::join);
        Ok(joined.map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).transpose()?)
    }

    pub fn close(mut self) -> Result<()> {
        self.wait()?;
        let writer = Arc::clone(&self.writer);
        drop(self);
        Ok(Arc::into_inner(writer).map_or(Ok(()), Writer::close)?)
    }
}

impl Drop for Committer {
    /// No thread of a run that has ended may still write.
    fn drop(&mut self) {
        _ = self.under_way.take().map(JoinHandle::join);
    }
}
