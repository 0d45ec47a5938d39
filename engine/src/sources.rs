//! Chooses which source to read next, and stops one that cannot go on without stopping the others.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use afterimage_history::{Snapshot, Store};
use afterimage_ingest::{Expiry, Flow, IngestError, Mode, Shared, Source};
use afterimage_join::{Dataflow, Pace};
use afterimage_model::{Checkpoint, RelationId, with_causes};
use afterimage_sql::{Body, Home, Pipeline};

use crate::error::{EngineError, Result};
use crate::mirror::MirrorSource;
use crate::peers;
use crate::shards::share_of;

/// A live source waits no longer than this behind one that has a backlog.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Streams wait no longer than this for a table whose source has yet to say how much it holds.
const FIRST_WORD: Duration = Duration::from_secs(10);

const BEHIND_AFTER: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Sources {
    all: Vec<Running>,
    mode: Mode,
    /// When a turn of all sources last brought nothing.
    idle_at: Option<Instant>,
    expiries_noted_at: Instant,
    /// Only where the store has other shards.
    peers: Option<Receiver<Vec<Arc<Snapshot>>>>,
    /// Something has happened that other shards wait to see committed.
    has_news: bool,
}

enum Reader {
    Outside(Box<dyn Source>),
    Mirror(Box<MirrorSource>),
}

struct Running {
    table: usize,
    id: RelationId,
    name: String,
    reader: Reader,
    expiry: Option<Expiry>,
    is_looked_up: bool,
    last_read: Instant,
    has_ended: bool,
    /// It had nothing more when it was last read.
    is_caught_up: bool,
    /// Others look rows up in it, and wait since it has not caught up since the start.
    loading_since: Option<Instant>,
    waits_for_tables: bool,
}

impl Sources {
    pub fn open(
        pipeline: &Pipeline,
        store: &Store,
        checkpoint: &Checkpoint,
        mode: Mode,
        dataflow: &mut Dataflow,
    ) -> Result<Self> {
        let (mut sources, mut shared) = (Vec::new(), Shared::default());
        let home = |table: usize| pipeline.home(&pipeline.tables[table].relation.name);
        let is_mirror = |&table: &usize| pipeline.tables[table].relation.is_mirror();
        let is_awaited = |&table: &usize| *home(table) == Home::Every || dataflow.is_read_by_time(table);
        let awaited: Vec<_> = (0..pipeline.tables.len()).filter(is_mirror).filter(is_awaited).collect();
        let feeds_awaited: Vec<_> = awaited.iter().flat_map(|&mirror| pipeline.lineage(mirror)).collect();
        for (table, afterimage_sql::Table { relation, body, .. }) in pipeline.tables.iter().enumerate() {
            let (id, name, progress) = (relation.id, relation.name.clone(), checkpoint.sources.get(&relation.id));
            let reader = match (body, share_of(home(table), store.shard())) {
                (Body::Source(spec), Some(share)) => {
                    shared.shard = share;
                    afterimage_ingest::open(relation, spec, progress, mode, &mut shared).map(Reader::Outside)
                }
                (Body::Mirror(mirror), Some(_)) => MirrorSource::open((pipeline, table, mirror), store, progress, mode)
                    .map(Box::new)
                    .map(Reader::Mirror),
                (Body::Source(_) | Body::Mirror(_), None) => {
                    dataflow.status(table).backlog = Some(0);
                    *dataflow.is_loading(table) = false;
                    continue;
                }
                _ => continue,
            };
            dataflow.status(table).error = None;
            let expiry = match body {
                Body::Source(spec) if mode == Mode::Tail => Expiry::watch(spec),
                _ => None,
            };
            dataflow.status(table).log_expires_at.take_if(|_| expiry.is_none());
            // A join would find no rows in a new mirror at first, and then have to go over all of its own again.
            let is_awaited = dataflow.is_read_by_time(table) || (awaited.contains(&table) && progress.is_none());
            let may_wait = relation.schema.is_stream() || matches!(home(table), Home::Partition(_));
            sources.push(Running {
                reader: reader.map_err(|cause| EngineError::Source { table: name.clone(), cause })?,
                table,
                id,
                name,
                expiry,
                is_looked_up: dataflow.is_looked_up(table),
                last_read: Instant::now(),
                has_ended: false,
                is_caught_up: false,
                loading_since: is_awaited.then(Instant::now),
                waits_for_tables: may_wait && !is_awaited && !feeds_awaited.contains(&table),
            });
        }
        let peers = (!store.shard().is_alone()).then(|| peers::watch(store)).transpose()?;
        Ok(Self { all: sources, mode, idle_at: None, expiries_noted_at: Instant::now(), peers, has_news: false })
    }

    /// Reads the source that is furthest behind in time, among those that have something. `false` if none has.
    pub fn read(&mut self, dataflow: &mut Dataflow, bytes: usize) -> Result<bool> {
        let standing = |all: &[Running], dataflow: &mut Dataflow| {
            let of = |running: &Running| (running.id, running.has_ended, *dataflow.is_loading(running.table));
            all.iter().map(of).collect::<std::collections::BTreeSet<_>>()
        };
        let before = self.peers.as_ref().map(|_| standing(&self.all, dataflow));
        let has_read = self.follow_peers(dataflow)? | self.read_next(dataflow, bytes)?;
        self.has_news |= before.is_some_and(|before| before != standing(&self.all, dataflow));
        Ok(has_read)
    }

    /// Reads on in the mirrors that have yet to reach what all shards had committed when they were opened.
    /// `false` once none is left.
    pub fn read_mirrors(&mut self, dataflow: &mut Dataflow) -> Result<bool> {
        let is_behind =
            |it: &&mut Running| !it.has_ended && matches!(&it.reader, Reader::Mirror(it) if !it.has_caught_up);
        let behind: Vec<_> = self.all.iter_mut().filter(is_behind).collect();
        let has_any = !behind.is_empty();
        for mirror in behind {
            if !mirror.read(dataflow, 0)? {
                std::thread::sleep(LONGEST_WAIT / 10);
            }
        }
        Ok(has_any)
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn follow_peers(&mut self, dataflow: &mut Dataflow) -> Result<bool> {
        let Some(peers) = self.peers.as_ref().and_then(|peers| peers.try_recv().ok()) else { return Ok(false) };
        self.all.iter_mut().try_fold(false, |has_read, Running { table, id, name, reader, .. }| {
            let others: Vec<_> = peers.iter().filter_map(|peer| peer.checkpoint().sources.get(id)).collect();
            let followed = dataflow.target(*table).map(|mut table| reader.source_mut().follow(&others, &mut table));
            let followed = followed.transpose().map_err(|cause| EngineError::Source { table: name.clone(), cause })?;
            Ok(has_read || followed == Some(true))
        })
    }

    fn read_next(&mut self, dataflow: &mut Dataflow, bytes: usize) -> Result<bool> {
        // What an edit has to build again would miss the changes that came meanwhile.
        let new_mirrors =
            self.all.iter_mut().filter(|running| *dataflow.is_loading(running.table) && !running.has_ended);
        let new_mirrors: Vec<_> = new_mirrors.collect();
        if !new_mirrors.is_empty() {
            return new_mirrors
                .into_iter()
                .try_fold(false, |has_read, mirror| Ok(mirror.read(dataflow, bytes)? || has_read));
        }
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
        for running in self.all.iter_mut().filter(|running| !running.has_ended && running.reader.source().must_follow())
        {
            has_read |= running.read(dataflow, bytes)?;
        }
        if !has_read {
            self.idle_at = Some(Instant::now());
        }
        Ok(has_read)
    }

    /// Some source has had more to give at each turn of late.
    pub fn are_behind(&self) -> bool {
        self.idle_at.is_none_or(|at| at.elapsed() > BEHIND_AFTER)
    }

    pub fn have_ended(&self) -> bool {
        self.all.iter().all(|running| running.has_ended)
    }

    pub fn note_backlogs(&self, dataflow: &mut Dataflow) {
        for running in &self.all {
            let backlog = running.reader.source().backlog();
            // In a batch, other shards must wait for a source's end, whatever it takes to be left.
            dataflow.status(running.table).backlog = match self.mode == Mode::Once && self.peers.is_some() {
                true if running.has_ended => Some(0),
                true => backlog.max(Some(1)),
                false => backlog,
            };
        }
    }

    /// `true` if any has changed, which may close windows here, or in a shard that mirrors this one.
    pub fn note_paces(&self, dataflow: &mut Dataflow) -> bool {
        self.all.iter().fold(false, |changed, running| {
            let pace = Pace { caught_up: running.is_caught_up, partitions: running.reader.source().partitions() };
            let is_untold =
                self.peers.is_some() && running.is_caught_up && dataflow.status(running.table).backlog != Some(0);
            dataflow.set_pace(running.table, pace) | is_untold | changed
        })
    }

    /// `true` if any has changed.
    pub fn note_expiries(&mut self, dataflow: &mut Dataflow) -> bool {
        if self.expiries_noted_at.elapsed() < EXPIRY_INTERVAL {
            return false;
        }
        self.expiries_noted_at = Instant::now();
        self.all.iter_mut().fold(false, |changed, Running { table, reader, expiry, .. }| {
            let status = dataflow.status(*table);
            let known = status.log_expires_at;
            status.log_expires_at = expiry
                .as_mut()
                .and_then(|expiry| expiry.time(|| reader.source().progress(), known, status.complete_through));
            changed | (status.log_expires_at != known)
        })
    }

    pub fn note_progress(&self, checkpoint: &mut Checkpoint) {
        checkpoint.sources.extend(self.all.iter().map(|running| (running.id, running.reader.source().progress())));
    }

    pub fn committed(&mut self, checkpoint: &Checkpoint) {
        for running in &mut self.all {
            checkpoint.sources.get(&running.id).inspect(|progress| running.reader.source_mut().committed(progress));
        }
    }
}

impl Reader {
    fn source(&self) -> &dyn Source {
        match self {
            Reader::Outside(source) => &**source,
            Reader::Mirror(mirror) => &**mirror,
        }
    }

    fn source_mut(&mut self) -> &mut dyn Source {
        match self {
            Reader::Outside(source) => &mut **source,
            Reader::Mirror(mirror) => &mut **mirror,
        }
    }
}

impl Running {
    /// Whether there was something, or the source has stopped.
    fn read(&mut self, dataflow: &mut Dataflow, bytes: usize) -> Result<bool> {
        let Some(flow) = dataflow.target(self.table).map(|mut table| self.reader.source_mut().read(&mut table, bytes))
        else {
            return Ok(false);
        };
        self.last_read = Instant::now();
        if let Reader::Mirror(mirror) = &self.reader {
            dataflow.status(self.table).complete_through = mirror.upstream.complete_through;
            *dataflow.is_loading(self.table) &= !mirror.has_caught_up;
        }
        match flow {
            Ok(flow) => {
                self.has_ended = flow == Flow::Finished;
                let left = (flow == Flow::Idle).then(|| self.reader.source().backlog());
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
