//! Reads the start of a source into no table, to see what a run would make of it.

use std::time::{Duration, Instant};

use afterimage_model::{
    BoxError, ColumnSet, Edit, Micros, Outcome, Position, Probe, Record, Reject, Relation, SnapshotState, Target,
};
use afterimage_sql::{Origin, SourceSpec};

use crate::{Flow, IngestError, Mode, Shared, open};

const RECORDS: usize = 1_000;
const READ_BYTES: usize = 256 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Sample {
    pub records: usize,
    pub rejects: Vec<Reject>,
    /// The columns that some record has a value for.
    pub found: ColumnSet,
    pub warnings: Vec<String>,
    pub has_binlog_positions: bool,
}

pub fn sample(relation: &Relation, spec: &SourceSpec) -> Result<Sample, IngestError> {
    let (mut source, mut sample, started) =
        (open(relation, spec, None, Mode::Once, &mut Shared::default())?, Sample::default(), Instant::now());
    if let Origin::MySql(table) = spec.snapshot_from.as_deref().unwrap_or(&spec.origin) {
        sample.warnings = crate::mysql::warnings(table, spec)?;
    }
    while sample.records < RECORDS {
        match source.read(&mut sample, READ_BYTES)? {
            Flow::Read => {}
            Flow::Finished => break,
            Flow::Idle if started.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(10)),
            Flow::Idle if sample.records > 0 => break,
            Flow::Idle => return Err(IngestError::Setup(format!("no answer from its server in {TIMEOUT:?}"))),
        }
    }
    Ok(sample)
}

impl Probe for Sample {
    fn holds(&self, _: &[u8], _: Option<u128>) -> bool {
        false
    }
}

impl Target for Sample {
    fn apply(&mut self, record: Record) -> Result<Outcome, BoxError> {
        self.records += 1;
        self.has_binlog_positions |= matches!(record.position, Some(Position::Binlog { .. }));
        if let Edit::Image { row: Some(row), .. } = record.edit {
            self.found.extend(row.cells().enumerate().filter_map(|(at, cell)| cell.map(|_| at)));
        }
        Ok(Outcome::Taken)
    }

    fn reject(&mut self, reject: Reject) {
        self.records += 1;
        self.rejects.push(reject);
    }

    fn truncate(&mut self, _: Micros, _: Option<Position>) {
        self.records += 1;
    }

    fn begin_snapshot(&mut self, _: Micros) {}

    fn snapshot_state(&self) -> SnapshotState {
        SnapshotState::Running
    }

    fn end_snapshot(&mut self, _: f64) {}
}
