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
mod server;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use afterimage_model::{Outcome, Probe, Record, Relation, SnapshotState, Target};
use afterimage_sql::{MongoCollection, SourceSpec};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tokio::sync::mpsc::error::TryRecvError;

use self::change::{Change, Changes};
use self::document::DocumentReader;
use self::fetch::{Delivery, Fetched, Fetcher};
pub(crate) use self::infer::infer;
use self::moves::Moves;
use self::progress::{Copy, Progress};
use crate::patch::NOT_HELD;
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source};

const QUEUED_REPLIES: usize = 4;
/// What one thread decodes at a time.
const CHANGES_PER_TASK: usize = 128;

pub(crate) struct MongoSource {
    /// Until the first read, which tells whether the table still knows of a copy that was under way.
    unstarted: Option<Fetcher>,
    fetched: Receiver<Fetched>,
    progress: Progress,
    moves: Moves,
    reader: DocumentReader,
    idle_readers: Mutex<Vec<DocumentReader>>,
    snapshot_deletes: bool,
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
        // Updates would never fill a new column in.
        if std::mem::replace(&mut progress.columns, columns) != columns {
            progress.copy_again();
        }
        let (output, fetched) = tokio::sync::mpsc::channel(QUEUED_REPLIES);
        let (collection, settings) = (collection.clone(), spec.settings.clone());
        Ok(Self {
            unstarted: Some(Fetcher {
                collection,
                settings,
                mode,
                progress: progress.clone(),
                output,
                warned_at: None,
            }),
            fetched,
            progress,
            moves: resume(stored, "moves")?,
            reader: DocumentReader::new(Arc::new(relation.schema.clone()), spec.rest, spec.ignored.clone()),
            idle_readers: Mutex::default(),
            snapshot_deletes: spec.snapshot_deletes,
        })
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
    ) -> Result<(), afterimage_model::BoxError> {
        let outcome = match record {
            Ok(record) if self.moves.is_departure(change, &record.key, table)? => Outcome::Taken,
            Ok(record) => table.apply(record)?,
            Err(reason) => Outcome::Refused(reason),
        };
        match outcome {
            Outcome::Taken => {}
            Outcome::NeedsRow => {
                let record = change.record(&mut self.reader, None);
                return self.apply(change, record, table);
            }
            Outcome::Refused(reason) if reason == NOT_HELD && self.progress.copy.is_some() => {}
            Outcome::Refused(reason) => {
                table.reject(change.reject(&self.progress.namespace, reason, self.reader.key(change.key).ok()));
            }
        }
        Ok(())
    }
}

impl Source for MongoSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        if let Some(mut fetcher) = self.unstarted.take() {
            if fetcher.progress.copy.is_some() && table.snapshot_state() == SnapshotState::Forgotten {
                fetcher.progress.copy_again();
            }
            std::thread::spawn(move || fetcher.run());
        }
        let (mut flow, mut taken) = (Flow::Idle, 0);
        while flow != Flow::Finished && taken < bytes {
            let (delivery, progress) = match self.fetched.try_recv() {
                Ok(fetched) => fetched?,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Err(IngestError::Setup("its reader has failed".into())),
            };
            flow = Flow::Read;
            match delivery {
                Delivery::Changes(changes) => {
                    taken += changes.size();
                    for (change, record) in changes.iter().zip(self.decode(&changes, table).into_iter().flatten()) {
                        self.apply(&change, record, table).map_err(IngestError::Table)?;
                    }
                }
                Delivery::CopyBegins => table.begin_snapshot(progress.time),
                Delivery::CopyEnds => table.end_snapshot(if self.snapshot_deletes { 1.0 } else { 0.0 }),
                Delivery::Emptied(time, position) => table.truncate(time, Some(position)),
                Delivery::Finished => flow = Flow::Finished,
            }
            self.progress = progress;
        }
        Ok(flow)
    }

    fn progress(&self) -> Value {
        serde_json::json!({ "mongodb": self.progress, "moves": self.moves })
    }

    fn backlog(&self) -> Option<u64> {
        match self.progress.copy {
            Some(Copy::Running { documents, .. }) => Some(documents),
            _ => None,
        }
    }
}
