//! The source of a mirror: it follows a relation's commits in every shard, and keeps what belongs to its own.
//!
//! Its place in each shard's chain is committed with the rows, so it takes each change once, as any source does.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use afterimage_history::{Bookmark, Revision, Snapshot, Store};
use afterimage_ingest::{Flow, IngestError, Mode, Source};
use afterimage_model::{
    Column, Edit, Micros, Op, Outcome, Record, Reject, Relation, RelationId, RowBuilder, Shard, Status, Target, key,
    time, with_causes,
};
use afterimage_sql::{Home, Mirror, Pipeline};
use serde::Deserialize;
use serde_json::Value;

const QUEUED_PAGES: usize = 2;
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// In [`Mode::Once`], a store that fails this often in a row is given up.
const ATTEMPTS: u32 = 5;

pub(crate) struct MirrorSource {
    news: Receiver<News>,
    /// By shard.
    bookmarks: Vec<Bookmark>,
    pub upstream: Upstream,
    /// It has been [`Upstream::is_ready`] since it was opened.
    pub has_caught_up: bool,
    mode: Mode,
    /// It starts with the first read, by when the other shards of a batch have said that they run.
    follower: Option<Follower>,
    /// Dropping it stops the follower.
    running: Arc<()>,
}

/// How things stand with the original, once all that came before has been taken.
#[derive(Clone, PartialEq)]
pub(crate) struct Upstream {
    /// What its sources have left to read, and one for each shard whose commits are unread.
    backlog: Option<u64>,
    /// No shard is building it, and all that they have committed has been read.
    is_ready: bool,
    pub complete_through: Option<Micros>,
}

enum News {
    Page { shard: usize, records: Vec<Record>, next: Bookmark },
    Upstream(Upstream),
    Failed(String),
}

struct Follower {
    shards: Vec<Store>,
    own: Shard,
    /// The columns that are not kept have an id that no file has.
    original: Relation,
    lineage: Vec<RelationId>,
    home: Home,
    needs_every_version: bool,
    bookmarks: Vec<Bookmark>,
    news: SyncSender<News>,
}

impl MirrorSource {
    pub fn open(
        (pipeline, table, mirror): (&Pipeline, usize, &Mirror),
        store: &Store,
        progress: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let own = store.shard();
        let bookmarks = progress.map(Vec::deserialize).transpose()?;
        let bookmarks = bookmarks.unwrap_or_else(|| vec![Bookmark::default(); own.count as usize]);
        let lineage = pipeline.lineage(table).into_iter().filter(|&other| other != table);
        let lineage: Vec<_> = lineage.map(|at| &pipeline.tables[at].relation).collect();
        let original = lineage.iter().find(|relation| relation.name == mirror.of.table);
        let mut original = Relation::clone(original.expect("a mirror follows its original"));
        let columns = original.schema.columns.iter_mut().enumerate();
        columns.filter(|(at, _)| !mirror.columns.contains(*at)).for_each(|(_, column)| column.id = 0);

        let (sender, news) = sync_channel(QUEUED_PAGES);
        let follower = Follower {
            shards: Shard::all(own.count).map(|shard| store.part(shard)).collect(),
            own,
            needs_every_version: mirror.needs_every_version || original.schema.is_stream(),
            original,
            lineage: lineage.iter().map(|relation| relation.id).collect(),
            home: pipeline.home(&pipeline.tables[table].relation.name).clone(),
            bookmarks: bookmarks.clone(),
            news: sender,
        };
        let upstream = Upstream { backlog: Some(1), is_ready: false, complete_through: None };
        Ok(Self {
            news,
            bookmarks,
            upstream,
            has_caught_up: false,
            mode,
            follower: Some(follower),
            running: Arc::default(),
        })
    }
}

impl Source for MirrorSource {
    fn read(&mut self, table: &mut dyn Target, _: usize) -> Result<Flow, IngestError> {
        if let Some(follower) = self.follower.take() {
            let (running, mode) = (Arc::downgrade(&self.running), self.mode);
            std::thread::spawn(move || follower.run(&running, mode));
        }
        loop {
            match self.news.try_recv() {
                Ok(News::Page { shard, records, next }) => {
                    for record in records {
                        if let Outcome::Refused(reason) = table.apply(record).map_err(IngestError::Table)? {
                            table.reject(Reject { position: format!("shard {shard}"), reason, ..Reject::default() });
                        }
                    }
                    self.bookmarks[shard] = next;
                    self.upstream.backlog = self.upstream.backlog.max(Some(1));
                    return Ok(Flow::Read);
                }
                Ok(News::Upstream(upstream)) => {
                    self.has_caught_up |= upstream.is_ready;
                    self.upstream = upstream;
                }
                Ok(News::Failed(reason)) => return Err(IngestError::Setup(reason)),
                Err(TryRecvError::Disconnected) => return Err(IngestError::Setup("its follower has failed".into())),
                Err(TryRecvError::Empty) if self.mode == Mode::Once && self.backlog() == Some(0) => {
                    return Ok(Flow::Finished);
                }
                Err(TryRecvError::Empty) => return Ok(Flow::Idle),
            }
        }
    }

    fn progress(&self) -> Value {
        serde_json::json!(self.bookmarks)
    }

    fn backlog(&self) -> Option<u64> {
        self.upstream.backlog
    }
}

/// Whether the shards' commits hold something that a mirror with this progress has not taken.
pub(crate) fn is_behind(progress: &Value, original: &Relation, shards: &[Arc<Snapshot>]) -> bool {
    let bookmarks = Vec::<Bookmark>::deserialize(progress).unwrap_or_default();
    bookmarks.iter().zip(shards).any(|(bookmark, shard)| bookmark.is_behind(&shard.table_as(original)))
}

impl Follower {
    fn run(mut self, running: &Weak<()>, mode: Mode) {
        let (mut told, mut failures, mut since) = (None, 0, Instant::now());
        while running.strong_count() > 0 {
            let (started, before) = (Instant::now(), self.bookmarks.clone());
            let pause = match self.round(since) {
                Ok(upstream) => {
                    failures = 0;
                    let has_read = self.bookmarks != before;
                    if told.replace(upstream.clone()).as_ref() != Some(&upstream) || has_read {
                        _ = self.news.send(News::Upstream(upstream));
                    }
                    if has_read { Duration::ZERO } else { self.shards[0].poll_interval() }
                }
                Err(error) if mode == Mode::Once && failures == ATTEMPTS => {
                    _ = self.news.send(News::Failed(with_causes(&error)));
                    return;
                }
                Err(error) => {
                    tracing::warn!(
                        "could not follow {} in the other shards: {}",
                        self.original.name,
                        with_causes(&error)
                    );
                    (failures, told) = (failures + 1, None);
                    AFTER_FAILURE
                }
            };
            since = started + pause / 2;
            std::thread::sleep(pause);
        }
    }

    /// Takes a page from each shard that has one.
    fn round(&mut self, since: Instant) -> afterimage_history::Result<Upstream> {
        let (mut backlog, mut is_ready, mut statuses) = (Some(0), true, Vec::new());
        for shard in 0..self.shards.len() {
            let Some(snapshot) = self.shards[shard].snapshot_since(since)? else {
                backlog = backlog.map(|left| left + 1);
                continue;
            };
            let (table, is_same) = (snapshot.table_as(&self.original).uncached(), self.is_same_in(&snapshot));
            if is_same && self.bookmarks[shard].is_behind(&table) {
                let (revisions, next) =
                    table.page(&self.bookmarks[shard], snapshot.number(), self.needs_every_version)?;
                self.bookmarks[shard] = next.clone();
                let records = revisions.into_iter().filter_map(|revision| self.record(revision)).collect();
                _ = self.news.send(News::Page { shard, records, next });
            }
            let (bookmark, checkpoint) = (&self.bookmarks[shard], snapshot.checkpoint());
            let is_built = is_same && self.lineage.iter().all(|id| !checkpoint.unready.contains(id));
            // Keys that have changed during a long read come with the commits after it.
            is_ready &= is_built && !bookmark.is_behind(&table);
            let own = Some(u64::from(!is_built || bookmark.is_behind(&table)));
            let left = |id| checkpoint.status.get(id).and_then(|it| it.error.as_ref().map_or(it.backlog, |_| Some(0)));
            backlog = self.lineage.iter().map(left).chain([own, backlog]).sum();
            statuses.extend(checkpoint.status.get(&self.original.id).cloned());
        }
        let complete_through = Status::of_shards(statuses.iter()).and_then(|status| status.complete_through);
        Ok(Upstream { backlog: backlog.or((!is_ready).then_some(1)), is_ready, complete_through })
    }

    /// During an edit, a shard may still, or already, mean something else by a derived relation.
    fn is_same_in(&self, snapshot: &Snapshot) -> bool {
        let mut kept = self.original.schema.columns.iter().filter(|column| column.id != 0);
        let has = |theirs: &Relation, column: &Column| theirs.schema.columns.iter().any(|its| its.id == column.id);
        self.original.is_source()
            || snapshot.catalog().get(self.original.id).is_some_and(|theirs| {
                theirs.definition == self.original.definition && kept.all(|column| has(theirs, column))
            })
    }

    /// A row that belongs to another shard now may have belonged to this one, so it is deleted.
    fn record(&self, Revision { key, op, row, time, .. }: Revision) -> Option<Record> {
        let schema = &self.original.schema;
        let is_ours = match &self.home {
            Home::Hash(columns) => self.own.owns(key::routing_hash(&key::of_columns(&row, schema, columns))),
            _ => true,
        };
        let image = |row| Edit::Image { hash: None, row: Some(row), created: false };
        let edit = match (schema.is_stream(), is_ours && op != Op::Delete) {
            (true, false) => return None,
            // It gets a number of its own here.
            (true, true) => {
                let mut unnumbered = RowBuilder::default();
                row.cells().take(schema.columns.len() - 1).for_each(|cell| unnumbered.cell(cell));
                image(unnumbered.finish())
            }
            (false, true) => image(row),
            (false, false) => Edit::Delete,
        };
        // History has only the time at which a derived table's row was committed.
        let time = if self.original.has_source_time() { time } else { time::EARLIEST };
        Some(Record { key, time, position: None, partition: None, snapshot: false, edit })
    }
}
