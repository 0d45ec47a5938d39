//! The loop: read, settle, commit, save.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afterimage_history::{Commit, RejectId, Request, Snapshot, Store, Writer};
use afterimage_ingest::Mode;
use afterimage_join::{Dataflow, Settled};
use afterimage_model::{Catalog, Checkpoint, Relation, Status};
use afterimage_sql::Pipeline;

use crate::committer::Committer;
use crate::error::Result;
use crate::policy::{Budget, Situation};
use crate::requests;
use crate::sources::Sources;
use crate::state::{self, Label};

const IDLE_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub struct Options {
    /// The folder of the local state.
    pub state: PathBuf,
    pub mode: Mode,
    pub budget: Budget,
}

/// Dropping it without [`Engine::close`] is as safe as a crash.
pub struct Engine {
    pub(crate) pipeline: Pipeline,
    catalog: Arc<Catalog>,
    /// That of the last commit that was started.
    checkpoint: Checkpoint,
    /// The counts that the store had when this run began.
    at_start: Vec<Status>,
    pub(crate) dataflow: Dataflow,
    /// To leave with the next commit.
    pub(crate) dropped_rejects: Vec<RejectId>,
    pub(crate) sources: Sources,
    committer: Committer,
    options: Options,
    budget: Budget,
    progressed: bool,
    committed_at: Instant,
    /// `None` while what was loaded from history has yet to be saved.
    saved_at: Option<Instant>,
    /// The last save that was started mirrors the last commit.
    is_saved: bool,
    _lock: File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Working,
    /// Another command waits for [`Engine::serve_requests`].
    Asked,
    /// Every source has reached its end or has stopped, and no work is left but [`Engine::close`].
    Ended,
}

/// One table's part of a run.
pub struct Progress {
    pub relation: Relation,
    /// Its counts are of this run alone.
    pub status: Status,
}

impl Engine {
    /// Becomes the store's writer, commits any edit of the pipeline, and brings the local state up to date.
    pub fn open(mut pipeline: Pipeline, store: &Store, options: &Options) -> Result<Self> {
        // A pipeline that is refused must not displace the writer that is running.
        pipeline.bind(&store.snapshot()?.map(|snapshot| Arc::clone(snapshot.catalog())).unwrap_or_default())?;
        let lock = state::lock(&options.state)?;
        Self::start(pipeline, Committer::new(Writer::open(store)?), options, lock)
    }

    /// Follows [`Step::Asked`]. Capture pauses until the local state has been built again.
    pub fn serve_requests(mut self) -> Result<Self> {
        self.commit()?;
        self.await_commit()?;
        let Engine { pipeline, committer, options, at_start, sources, dataflow, _lock, .. } = self;
        drop((sources, dataflow));
        Ok(Self { at_start, ..Self::start(pipeline, committer, &options, _lock)? })
    }

    fn start(mut pipeline: Pipeline, committer: Committer, options: &Options, _lock: File) -> Result<Self> {
        committer.writer.set_behind(true);
        let left = requests::serve(&committer.writer, Some(&options.state), &options.budget)?;
        let mut snapshot = committer.writer.snapshot();
        let binding = pipeline.bind(snapshot.catalog())?;
        let catalog = Arc::new(binding.catalog);
        let is_new = snapshot.catalog().relations.is_empty();

        let mut checkpoint = state::checkpoint_under(&catalog, &snapshot);
        let budget = options.budget;
        let store = snapshot.store().clone();
        let limits = budget.limits(store.shard());
        let rebuilt = if is_new { &[][..] } else { &binding.rebuilt };
        let mut saved = None;
        let mut dataflow = Dataflow::open(&pipeline, &checkpoint, rebuilt, &options.state, limits, |label| {
            saved = Label::if_usable(label, &snapshot, &catalog);
            saved.is_some()
        })?;
        let is_saved = saved.as_ref().is_some_and(|label| label.mirrors(&snapshot));
        let sources = Sources::open(&pipeline, &store, &checkpoint, options.mode, &mut dataflow)?;

        if catalog != *snapshot.catalog() {
            binding.changes.iter().filter(|_| !is_new).for_each(|change| tracing::info!("pipeline edit: {change}"));
            dataflow.note_in(&mut checkpoint)?;
            let edit = Commit { catalog: Arc::clone(&catalog), checkpoint: checkpoint.clone(), ..Commit::default() };
            snapshot = committer.writer.commit(edit)?;
        }
        if !is_saved && !is_new {
            state::recover(&mut dataflow, &pipeline, &snapshot, saved.as_ref(), &budget)?;
        }
        let at_start = (0..pipeline.tables.len()).map(|table| dataflow.status(table).clone()).collect();
        let now = Instant::now();
        let mut engine = Self {
            pipeline,
            catalog,
            checkpoint,
            at_start,
            dataflow,
            dropped_rejects: Vec::new(),
            sources,
            committer,
            options: options.clone(),
            budget,
            progressed: true,
            committed_at: now,
            saved_at: (is_saved || is_new).then_some(now),
            is_saved,
            _lock,
        };
        engine.replay()?;
        if !store.shard().is_alone() {
            // The other shards must not take the last run's end for this one's.
            engine.commit()?;
            engine.await_commit()?;
        }
        for ticket in left {
            match ticket.request {
                Request::Retry => ticket.reply(Ok(engine.retry()?.to_string()))?,
                Request::Delete { .. } | Request::CatchUp => engine.take_erasure_step(&ticket)?,
                _ => engine.resnapshot(&ticket, options.mode)?,
            }
        }
        Ok(engine)
    }

    /// Has each new or edited operator read its inputs' history. A crash resumes it.
    pub(crate) fn replay(&mut self) -> Result<()> {
        while let Some(replay) = self.dataflow.next_replay() {
            self.finish_backlog()?;
            self.await_commit()?;
            state::replay(&mut self.dataflow, &replay, &self.committer.writer.snapshot())?;
            self.commit()?;
            self.save_if_due()?;
            if self.dataflow.next_replay().is_none() {
                self.finish_backlog()?;
            }
        }
        Ok(())
    }

    /// Does a little work, or waits a moment for some. After an error the engine must be dropped.
    pub fn step(&mut self) -> Result<Step> {
        if self.committer.writer.has_requests() {
            return Ok(Step::Asked);
        }
        if !self.committer.is_busy() {
            self.await_commit()?;
        }
        self.replay()?;
        let backlog = self.dataflow.backlog();
        let has_read = self.budget.may_read(backlog) && self.sources.read(&mut self.dataflow, self.budget.read)?;
        self.progressed |= has_read | self.sources.note_paces(&mut self.dataflow);
        self.progressed |= self.sources.note_expiries(&mut self.dataflow);
        self.committer.writer.set_behind(self.sources.are_behind());
        let has_news = self.sources.take_news();
        let situation = Situation {
            pending_bytes: self.dataflow.pending_bytes(),
            state_bytes: self.dataflow.memory_bytes(),
            progressed: self.progressed,
            backlog: self.dataflow.backlog(),
            sources_idle: !has_read,
            commit_under_way: self.committer.is_busy(),
            since_commit: self.committed_at.elapsed(),
        };
        let has_ended = self.sources.have_ended();
        if has_ended || has_news || self.is_save_due() || self.budget.should_commit(situation) {
            self.commit()?;
            self.save_if_due()?;
        } else {
            self.make_room()?;
            if !has_read {
                std::thread::sleep(IDLE_PAUSE);
            }
        }
        // The last commit leaves its fan-outs, if any, to the steps that follow.
        let is_done = has_ended && self.dataflow.backlog() == 0 && self.dataflow.next_replay().is_none();
        Ok(if is_done { Step::Ended } else { Step::Working })
    }

    /// For a process whose shards come and go. The cache of the state on disk keeps its size.
    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    /// Starts a commit of all that has been read, unless it would change nothing.
    pub fn commit(&mut self) -> Result<()> {
        self.sources.note_backlogs(&mut self.dataflow);
        let Settled { versions, copies, rejects } = self.dataflow.settle()?;
        let mut checkpoint = self.checkpoint.clone();
        self.dataflow.note_in(&mut checkpoint)?;
        self.sources.note_progress(&mut checkpoint);
        (self.progressed, self.committed_at) = (false, Instant::now());
        if checkpoint != self.checkpoint {
            self.await_commit()?;
            self.checkpoint.clone_from(&checkpoint);
            self.is_saved = false;
            let (catalog, dropped_rejects) = (Arc::clone(&self.catalog), std::mem::take(&mut self.dropped_rejects));
            self.committer.start(Commit { catalog, versions, copies, rejects, dropped_rejects, checkpoint });
        }
        Ok(())
    }

    pub(crate) fn commit_and_save(&mut self) -> Result<()> {
        self.commit()?;
        self.save()
    }

    /// Commits until no fan-out, rebuild or truncate is left, without reading the sources.
    pub fn finish_backlog(&mut self) -> Result<()> {
        while self.dataflow.backlog() > 0 {
            self.commit()?;
            self.save_if_due()?;
        }
        Ok(())
    }

    /// Commits what has been read and saves the state. Unfinished fan-outs are left to the next run.
    pub fn close(mut self) -> Result<Vec<Progress>> {
        if self.progressed {
            self.commit()?;
        }
        self.save()?;
        let progress = self.progress();
        let Engine { committer, sources, dataflow, _lock, .. } = self;
        drop(sources);
        committer.close()?;
        dataflow.close();
        Ok(progress)
    }

    /// Each table's counts, with what has been read but not yet committed.
    pub fn progress(&mut self) -> Vec<Progress> {
        self.sources.note_backlogs(&mut self.dataflow);
        let tables = self.pipeline.tables.iter().zip(&self.at_start).enumerate();
        let progress = tables.map(|(at, (table, start))| {
            let now = self.dataflow.status(at).clone();
            let status = Status {
                read: now.read - start.read,
                unchanged: now.unchanged - start.unchanged,
                changed: now.changed - start.changed,
                rejected: now.rejected - start.rejected,
                ..now
            };
            Progress { relation: table.relation.clone(), status }
        });
        progress.filter(|table| !table.relation.is_internal() || table.status.rejected > 0).collect()
    }

    /// What counts against [`Budget::state`].
    pub fn state_bytes(&self) -> usize {
        self.dataflow.memory_bytes()
    }

    /// The newest durable commit.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.committer.writer.snapshot()
    }

    pub(crate) fn await_commit(&mut self) -> Result<()> {
        self.committer.wait()?.inspect(|snapshot| self.sources.committed(snapshot.checkpoint()));
        Ok(())
    }

    fn is_save_due(&self) -> bool {
        let (unsaved, is_under_way) = (self.dataflow.unsaved_bytes(), self.dataflow.is_saving());
        self.saved_at.is_none_or(|at| self.budget.should_save(unsaved, at.elapsed(), is_under_way))
    }

    /// Follows [`Engine::commit`], as each save does.
    fn save_if_due(&mut self) -> Result<()> {
        if self.is_save_due() {
            self.begin_save()?;
        }
        self.make_room()
    }

    fn save(&mut self) -> Result<()> {
        self.begin_save()?;
        self.await_commit()?;
        Ok(self.dataflow.await_save()?)
    }

    /// The state is written while its commit is, and counts only once that does.
    fn begin_save(&mut self) -> Result<()> {
        if !self.is_saved {
            let commit = self.committer.last();
            self.dataflow.begin_save(move || Ok(Some(Label::of(&*commit().ok_or("its commit has failed")?))))?;
        }
        (self.is_saved, self.saved_at) = (true, Some(Instant::now()));
        Ok(())
    }

    /// A save fails with its commit, whose error says why.
    fn make_room(&mut self) -> Result<()> {
        self.dataflow.make_room(self.budget.state).or_else(|error| self.await_commit().and(Err(error.into())))
    }
}
