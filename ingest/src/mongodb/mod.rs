//! A MongoDB collection: a snapshot, and its change stream.
//!
//! The two take turns in one queue. The stream is read up to a cluster time and no further; the snapshot then reads
//! documents as they were at exactly that time. So a copied document is never older or newer than the changes
//! around it. A collection that is copied in one turn is whole from its first instant. In a larger one, an update
//! to a document that has not been copied yet is dropped, since a later turn brings its result.
//!
//! `fetch` runs the turns (`copy`, `stream`) on a thread of its own; this file gives what they bring to the table.

mod bson;
mod cells;
mod change;
mod copy;
mod document;
mod fault;
mod fetch;
mod infer;
mod moves;
mod progress;
mod repairs;
mod server;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use afterimage_model::{BoxError, Outcome, Position, Probe, Record, Relation, SnapshotState, Target};
use afterimage_sql::{MongoCollection, Settings, SourceSpec};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tokio::sync::mpsc::error::TryRecvError;

use self::change::{Change, Changes, Op};
use self::document::DocumentReader;
use self::fetch::{Delivery, Fetched, Fetcher};
pub(crate) use self::infer::infer;
use self::moves::Moves;
use self::progress::{Copy, Place, Progress};
use self::repairs::Repairs;
use crate::expiry::LogEnd;
use crate::patch::{NOT_HELD, Spellings, Table};
use crate::runtime::block_on;
use crate::snapshot_from::Includes;
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source, resnapshot};

const QUEUED_REPLIES: usize = 4;
/// A repair starts the stream anew, so several documents wait for one.
const REPAIR_INTERVAL: Duration = Duration::from_secs(2);
/// What one thread decodes at a time.
const CHANGES_PER_TASK: usize = 128;

pub(crate) struct MongoSource {
    collection: MongoCollection,
    settings: Settings,
    mode: Mode,
    /// From the first read, which tells whether the table has lost track of a copy.
    running: Option<Running>,
    progress: Progress,
    moves: Moves,
    repairs: Repairs,
    reader: DocumentReader,
    idle_readers: Mutex<Vec<DocumentReader>>,
    snapshot_deletes: bool,
}

/// Dropping it stops the fetching thread.
struct Running {
    fetched: Receiver<Fetched>,
    since: Instant,
    is_repairing: bool,
    looks_up: bool,
}

/// Tells which of Debezium's changes a table with this progress already has.
pub(crate) fn includes(stored: Option<&Value>) -> Result<Includes, IngestError> {
    let Progress { place, time: latest, .. } = resume(stored, "mongodb")?;
    let through = place.as_ref().and_then(Place::time).unwrap_or_default();
    // Debezium mixes the two clocks in a position, so both must agree.
    Ok(Box::new(move |position, time| match position {
        Some(Position::Oplog { millis, ordinal }) => time <= latest && through.covers(millis, ordinal),
        _ => time <= latest,
    }))
}

pub(crate) fn log_end(collection: &MongoCollection, settings: &Settings) -> Result<LogEnd, IngestError> {
    let ask = async {
        let server = server::Server::connect(settings, collection).await?;
        Ok((server.cluster_time().await?, server.oplog_span().await))
    };
    let (end, kept) = block_on(ask)?.map_err(fault::Fault::into_error)?;
    let is_read = move |stored: &Value| {
        resume(Some(stored), "mongodb").is_ok_and(|read: Progress| read.place.and_then(|at| at.time()) >= Some(end))
    };
    Ok(LogEnd { kept, is_read: Box::new(is_read) })
}

impl MongoSource {
    pub fn open(
        relation: &Relation,
        spec: &SourceSpec,
        collection: &MongoCollection,
        stored: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let namespace = format!("{}.{}", collection.database, collection.name);
        let columns: String = relation.schema.columns.iter().map(|at| format!("{} {},", at.name, at.ty)).collect();
        let columns = xxhash_rust::xxh3::xxh3_64(columns.as_bytes());
        let mut progress: Progress = resume(stored, "mongodb")?;
        if progress.namespace != namespace {
            progress = Progress { namespace, columns, time: progress.time, ..Progress::default() };
        }
        if resnapshot::is_asked(stored) {
            progress.copy = Some(Copy::Asked);
        }
        // Updates would never fill a new column in.
        if std::mem::replace(&mut progress.columns, columns) != columns {
            progress.copy_again();
        }
        let spellings = Spellings::resume(&relation.schema, stored)?;
        let table = Table { schema: Arc::new(relation.schema.clone()), rest: spec.rest, spellings };
        Ok(Self {
            collection: collection.clone(),
            settings: spec.settings.clone(),
            mode,
            running: None,
            progress,
            moves: resume(stored, "moves")?,
            repairs: resume(stored, "repairs")?,
            reader: DocumentReader::new(table, spec.ignored.clone()),
            idle_readers: Mutex::default(),
            snapshot_deletes: spec.snapshot_deletes,
        })
    }

    /// Starts fetching from what the table has taken.
    fn start(&self) -> Running {
        let (output, fetched) = tokio::sync::mpsc::channel(QUEUED_REPLIES);
        let looks_up = self.needs_documents();
        let fetcher = Fetcher {
            collection: self.collection.clone(),
            settings: self.settings.clone(),
            mode: self.mode,
            progress: self.progress.clone(),
            repairs: self.repairs.due.iter().cloned().collect(),
            looks_up,
            output,
            warned_at: None,
        };
        std::thread::spawn(move || fetcher.run());
        Running { fetched, since: Instant::now(), is_repairing: !self.repairs.due.is_empty(), looks_up }
    }

    /// Where a column has several spellings, only the document tells what an update does to it.
    fn needs_documents(&self) -> bool {
        self.reader.table.spellings.is_any_mixed()
    }

    fn take(&mut self, running: &mut Running, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        let (mut flow, mut taken) = (Flow::Idle, 0);
        while flow != Flow::Finished && taken < bytes {
            let (delivery, progress) = match running.fetched.try_recv() {
                Ok(fetched) => fetched?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Err(IngestError::Setup("its reader has failed".into())),
            };
            flow = Flow::Read;
            match delivery {
                Delivery::Changes(changes) => {
                    taken += changes.size();
                    let records = self.decode(&changes, table);
                    if !running.looks_up && self.needs_documents() {
                        *running = self.start();
                        break;
                    }
                    for (change, record) in changes.iter().zip(records.into_iter().flatten()) {
                        self.apply(&change, record, table).map_err(IngestError::Table)?;
                    }
                }
                Delivery::CopyBegins => table.begin_snapshot(progress.time),
                Delivery::CopyEnds => table.end_snapshot(if self.snapshot_deletes { 1.0 } else { 0.0 }),
                Delivery::Emptied(time, position) => table.truncate(time, Some(position)),
                Delivery::Gap(cause) => {
                    table.reject(resnapshot::note(progress.namespace.clone(), resnapshot::healed(&cause)));
                }
                Delivery::Repaired(ids) => {
                    ids.iter().for_each(|id| _ = self.repairs.due.remove(id));
                    running.is_repairing = false;
                }
                Delivery::Finished => flow = Flow::Finished,
            }
            self.progress = progress;
        }
        Ok(flow)
    }

    fn decode(&self, changes: &Changes, held: &dyn Probe) -> Vec<Vec<Result<Record, String>>> {
        let tasks = (0..changes.len()).into_par_iter().step_by(CHANGES_PER_TASK).map(|first| {
            let idle = self.idle_readers.lock().pop();
            let mut reader = idle.unwrap_or_else(|| self.reader.clone());
            let task = first..changes.len().min(first + CHANGES_PER_TASK);
            let records = task.map(|at| changes.get(at).record(&mut reader, Some(held))).collect();
            self.idle_readers.lock().push(reader);
            records
        });
        tasks.collect()
    }

    fn apply(
        &mut self,
        change: &Change<'_>,
        record: Result<Record, String>,
        table: &mut dyn Target,
    ) -> Result<(), BoxError> {
        let outcome = match record {
            Ok(record) if self.moves.is_departure(change, &record.key, table)? => Outcome::Taken,
            Ok(record) => table.apply(record)?,
            Err(reason) => Outcome::Refused(reason),
        };
        let reason = match &outcome {
            Outcome::Taken => {
                self.repairs.note(change, &outcome);
                return Ok(());
            }
            Outcome::NeedsRow => {
                let record = change.record(&mut self.reader, None);
                return self.apply(change, record, table);
            }
            Outcome::Refused(reason) => reason,
        };
        // The copy has yet to reach this document, and will bring the update's result.
        if reason == NOT_HELD && self.progress.copy.is_some() && !self.repairs.is_behind(change) {
            return Ok(());
        }
        let key = self.reader.key(change.key).ok();
        if key.is_some() {
            self.repairs.note(change, &outcome);
        }
        // What a repair finds wrong has been set aside already.
        if change.header.op != Op::Repair {
            table.reject(change.reject(&self.progress.namespace, reason.clone(), key));
        }
        Ok(())
    }
}

impl Source for MongoSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        if self.running.is_none() && table.snapshot_state() == SnapshotState::Forgotten {
            self.progress.copy_again();
        }
        let mut running = self.running.take().unwrap_or_else(|| self.start());
        let flow = self.take(&mut running, table, bytes)?;
        let may_repair = !self.repairs.due.is_empty() && !running.is_repairing && self.progress.copy.is_none();
        if may_repair && (flow == Flow::Finished || running.since.elapsed() > REPAIR_INTERVAL) {
            self.running = Some(self.start());
            return Ok(Flow::Read);
        }
        self.running = Some(running);
        Ok(flow)
    }

    fn progress(&self) -> Value {
        let progress = serde_json::json!({ "mongodb": self.progress, "moves": self.moves, "repairs": self.repairs });
        self.reader.table.spellings.added_to(progress)
    }

    fn backlog(&self) -> Option<u64> {
        match self.progress.copy {
            Some(Copy::Running { documents, .. }) => Some(documents),
            _ => None,
        }
    }
}
