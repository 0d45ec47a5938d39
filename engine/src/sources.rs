//! Chooses which source to read next, and stops one that cannot go on without stopping the others.

use std::time::{Duration, Instant};

use afterimage_ingest::{Flow, IngestError, Mode, Shared, Source};
use afterimage_join::{Dataflow, Pace};
use afterimage_model::{Checkpoint, RelationId, with_causes};
use afterimage_sql::{Body, Pipeline};

use crate::error::{EngineError, Result};

/// A live source waits no longer than this behind one that has a backlog.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Streams wait no longer than this for a table whose source has yet to say how much it holds.
const FIRST_WORD: Duration = Duration::from_secs(10);

pub(crate) struct Sources {
    all: Vec<Running>,
    mode: Mode,
    /// When a turn of all sources last brought nothing.
    idle_at: Option<Instant>,
}

struct Running {
    table: usize,
    id: RelationId,
    name: String,
    source: Box<dyn Source>,
    is_looked_up: bool,
    last_read: Instant,
    has_ended: bool,
    /// It had nothing more when it was last read.
    is_caught_up: bool,
    /// A stream reads it by time, and it has not caught up since the start. Streams wait for it.
    loading_since: Option<Instant>,
    waits_for_tables: bool,
}

impl Sources {
    pub fn open(pipeline: &Pipeline, checkpoint: &Checkpoint, mode: Mode, dataflow: &mut Dataflow) -> Result<Self> {
        let (mut sources, mut shared) = (Vec::new(), Shared::default());
        for (table, afterimage_sql::Table { relation, body, .. }) in pipeline.tables.iter().enumerate() {
            let Body::Source(spec) = body else { continue };
            let (id, name) = (relation.id, relation.name.clone());
            let source = afterimage_ingest::open(relation, spec, checkpoint.sources.get(&id), mode, &mut shared)
                .map_err(|cause| EngineError::Source { table: name.clone(), cause })?;
            dataflow.status(table).error = None;
            let is_looked_up = dataflow.is_looked_up(table);
            sources.push(Running {
                table,
                id,
                name,
                source,
                is_looked_up,
                last_read: Instant::now(),
                has_ended: false,
                is_caught_up: false,
                loading_since: dataflow.is_read_by_time(table).then(Instant::now),
                waits_for_tables: relation.schema.is_stream() && !dataflow.is_read_by_time(table),
            });
        }
        Ok(Self { all: sources, mode, idle_at: None })
    }

    /// Reads the source that is furthest behind in time, among those that have something. `false` if none has.
    pub fn read(&mut self, dataflow: &mut Dataflow, bytes: usize) -> Result<bool> {
        self.all.sort_by_cached_key(|running| {
            let has_waited = running.last_read.elapsed() > LONGEST_WAIT;
            (!has_waited, dataflow.status(running.table).complete_through, !running.is_looked_up)
        });
        let is_loading = self.all.iter().any(|running| running.loading_since.is_some() && !running.has_ended);
        let mut has_read = false;
        for running in
            self.all.iter_mut().filter(|running| !(running.has_ended || is_loading && running.waits_for_tables))
        {
            has_read = has_read || running.read(dataflow, bytes)?;
        }
        for running in self.all.iter_mut().filter(|running| !running.has_ended && running.source.must_follow()) {
            has_read |= running.read(dataflow, bytes)?;
        }
        if !has_read {
            self.idle_at = Some(Instant::now());
        }
        Ok(has_read)
    }

    /// Every source still running has had nothing more to give within the last moment.
    pub fn have_caught_up(&self) -> bool {
        self.mode == Mode::Tail && self.idle_at.is_some_and(|at| at.elapsed() < LONGEST_WAIT)
    }

    pub fn have_ended(&self) -> bool {
        self.all.iter().all(|running| running.has_ended)
    }

    pub fn note_backlogs(&self, dataflow: &mut Dataflow) {
        self.all.iter().for_each(|running| dataflow.status(running.table).backlog = running.source.backlog());
    }

    /// `true` if any has changed, which may close windows.
    pub fn note_paces(&self, dataflow: &mut Dataflow) -> bool {
        self.all.iter().fold(false, |changed, running| {
            let pace = Pace { caught_up: running.is_caught_up, partitions: running.source.partitions() };
            dataflow.set_pace(running.table, pace) | changed
        })
    }

    pub fn note_progress(&self, checkpoint: &mut Checkpoint) {
        checkpoint.sources.extend(self.all.iter().map(|running| (running.id, running.source.progress())));
    }

    pub fn committed(&mut self, checkpoint: &Checkpoint) {
        for running in &mut self.all {
            checkpoint.sources.get(&running.id).inspect(|progress| running.source.committed(progress));
        }
    }
}

impl Running {
    /// Whether there was something, or the source has stopped.
    fn read(&mut self, dataflow: &mut Dataflow, bytes: usize) -> Result<bool> {
        let Some(flow) = dataflow.target(self.table).map(|mut table| self.source.read(&mut table, bytes)) else {
            return Ok(false);
        };
        self.last_read = Instant::now();
        match flow {
            Ok(flow) => {
                self.has_ended = flow == Flow::Finished;
                let left = (flow == Flow::Idle).then(|| self.source.backlog());
                self.is_caught_up = self.has_ended || left == Some(Some(0));
                self.loading_since
                    .take_if(|since| self.is_caught_up || left == Some(None) && since.elapsed() > FIRST_WORD);
                Ok(flow == Flow::Read)
            }
            Err(cause @ IngestError::Table(_)) => Err(EngineError::Source { table: self.name.clone(), cause }),
            Err(error) => {
                tracing::error!("the source of {} has stopped: {}", self.name, with_causes(&error));
                dataflow.status(self.table).error = Some(with_causes(&error));
                self.has_ended = true;
                Ok(true)
            }
        }
    }
}
