//! `SNAPSHOT_FROM`: a table is first copied from its database, and then follows its topic.
//!
//! The database's own source makes the copy, as it would for `--once`, so that it ends as of one place in the
//! database's log. The topic is then read less the changes before that place, which would only pass through old states.

use std::collections::VecDeque;

use afterimage_model::{
    BoxError, Edit, Micros, Outcome, Position, Probe, Record, Reject, Relation, SnapshotState, Target,
};
use afterimage_sql::{Origin, SourceSpec};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::source::resume;
use crate::{Flow, IngestError, Mode, Shared, Source, mysql, open, resnapshot};

/// Whether a copy already has the change with this position and time.
pub(crate) type Includes = Box<dyn Fn(Option<Position>, Micros) -> bool + Send + Sync>;

const PROGRESS: &str = "snapshot_from";
/// A tombstone comes right after its delete, so few are awaited at once. Some topics have none.
const MOST_AWAITED: usize = 256;

pub(crate) struct SnapshotFirst {
    relation: Relation,
    /// The topic's.
    spec: SourceSpec,
    database: Origin,
    mode: Mode,
    /// The database's source, and then the topic's.
    source: Box<dyn Source>,
    /// From the end of the copy.
    includes: Option<Includes>,
    own: Progress,
    has_read: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    /// The database source's.
    copy: Option<Value>,
    is_copied: bool,
    /// The keys, in hex, whose deletes were left out, so that their tombstones must be too.
    awaited: VecDeque<String>,
    /// The copy takes the place of messages that were not read, and that is yet to be recorded.
    skips_messages: bool,
}

/// Reads the progress of a database's source that has finished.
fn includes(database: &Origin, copy: Option<&Value>) -> Result<Includes, IngestError> {
    match database {
        Origin::MySql { .. } => mysql::includes(copy),
        Origin::Mongo(_) => crate::mongodb::includes(copy),
        _ => Err(IngestError::Setup("SNAPSHOT_FROM cannot copy from there".into())),
    }
}

impl SnapshotFirst {
    pub fn open(
        relation: &Relation,
        spec: &SourceSpec,
        database: &Origin,
        progress: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let mut own: Progress = resume(progress, PROGRESS)?;
        if resnapshot::is_asked(progress) || !own.is_copied {
            let has_read_topic = progress.is_some_and(|progress| progress.get("topics").is_some());
            let copy = own.copy.filter(|_| !resnapshot::is_asked(progress));
            own = Progress { copy, skips_messages: own.skips_messages || has_read_topic, ..Progress::default() };
        }
        let spec = SourceSpec { snapshot_from: None, ..spec.clone() };
        let (source, includes) = if own.is_copied {
            let source = open(relation, &spec, progress, mode, &mut Shared::default())?;
            (source, Some(includes(database, own.copy.as_ref())?))
        } else {
            let copy = SourceSpec { origin: database.clone(), ..spec.clone() };
            (open(relation, &copy, own.copy.as_ref(), Mode::Once, &mut Shared::default())?, None)
        };
        Ok(Self {
            relation: relation.clone(),
            spec,
            database: database.clone(),
            mode,
            source,
            includes,
            own,
            has_read: false,
        })
    }
}

impl Source for SnapshotFirst {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        let is_first = !std::mem::replace(&mut self.has_read, true);
        if is_first && self.own.is_copied && table.snapshot_state() == SnapshotState::Forgotten {
            let again = resnapshot::marked(self.progress(), true);
            *self = Self::open(&self.relation, &self.spec, &self.database, Some(&again), self.mode)?;
        }
        if let Some(includes) = &self.includes {
            return self.source.read(&mut Later { table, includes, awaited: &mut self.own.awaited }, bytes);
        }
        if std::mem::take(&mut self.own.skips_messages) {
            let gap = "the topic's messages since the last one read, if it had any, are left out";
            table.reject(resnapshot::note("gap".to_owned(), resnapshot::healed(gap)));
        }
        let flow = self.source.read(table, bytes)?;
        if flow != Flow::Finished {
            return Ok(flow);
        }
        let copy = self.source.progress();
        let includes = includes(&self.database, Some(&copy))?;
        self.source = open(&self.relation, &self.spec, None, self.mode, &mut Shared::default())?;
        (self.own.copy, self.own.is_copied, self.includes) = (Some(copy), true, Some(includes));
        Ok(Flow::Read)
    }

    fn progress(&self) -> Value {
        let (mut progress, own) = match self.includes {
            Some(_) => (self.source.progress(), self.own.clone()),
            None => (serde_json::json!({}), Progress { copy: Some(self.source.progress()), ..self.own.clone() }),
        };
        progress[PROGRESS] = serde_json::json!(own);
        progress
    }

    fn backlog(&self) -> Option<u64> {
        self.source.backlog()
    }

    fn committed(&mut self, progress: &Value) {
        if self.includes.is_some() {
            self.source.committed(progress);
        }
    }
}

/// Passes on what came after the copy.
struct Later<'a> {
    table: &'a mut dyn Target,
    includes: &'a Includes,
    awaited: &'a mut VecDeque<String>,
}

impl Probe for Later<'_> {
    fn holds(&self, key: &[u8], hash: Option<u128>) -> bool {
        self.table.holds(key, hash)
    }
}

impl Target for Later<'_> {
    fn apply(&mut self, record: Record) -> Result<Outcome, BoxError> {
        let mut is_old = (self.includes)(record.position, record.time);
        if !self.awaited.is_empty() {
            let (key, before) = (hex::encode(&record.key), self.awaited.len());
            self.awaited.retain(|awaited| *awaited != key);
            is_old |= self.awaited.len() < before && matches!(record.edit, Edit::Tombstone);
        }
        if is_old && matches!(record.edit, Edit::Delete) {
            self.awaited.push_front(hex::encode(&record.key));
            self.awaited.truncate(MOST_AWAITED);
        }
        if is_old { Ok(Outcome::Taken) } else { self.table.apply(record) }
    }

    fn reject(&mut self, reject: Reject) {
        self.table.reject(reject);
    }

    fn enter_partition(&mut self, partition: Option<i32>) {
        self.table.enter_partition(partition);
    }

    fn truncate(&mut self, time: Micros, position: Option<Position>) {
        if !(self.includes)(position, time) {
            self.table.truncate(time, position);
        }
    }

    fn begin_snapshot(&mut self, time: Micros) {
        if !(self.includes)(None, time) {
            self.table.begin_snapshot(time);
        }
    }

    fn snapshot_state(&self) -> SnapshotState {
        self.table.snapshot_state()
    }

    fn end_snapshot(&mut self, max_share: f64) {
        self.table.end_snapshot(max_share);
    }
}
