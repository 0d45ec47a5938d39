//! A request to copy a table again. It is part of the source's progress, so a crash does not lose it.
//!
//! A source that finds it there copies the table, and deletes the rows that the copy lacks. If its log has a gap, it
//! goes on from the present instead of stopping, and records the gap among the table's rejects.

use afterimage_model::Reject;
use afterimage_sql::{Origin, SourceSpec};
use serde_json::Value;

use crate::IngestError;

const MEMBER: &str = "resnapshot";

/// The progress with which to open the source so that it takes a new snapshot.
pub fn ask_for_snapshot(spec: &SourceSpec, progress: Option<&Value>) -> Result<Value, IngestError> {
    if matches!(spec.origin, Origin::Kafka { .. } | Origin::File { .. } | Origin::Generated(_) | Origin::Listed(_))
        && spec.snapshot_from.is_none()
    {
        let remedy = "it has no database to be copied from; for a topic, name one with SNAPSHOT_FROM = 'db.name'";
        return Err(IngestError::Setup(remedy.into()));
    }
    Ok(marked(progress.cloned().unwrap_or(serde_json::json!({})), true))
}

pub(crate) fn is_asked(progress: Option<&Value>) -> bool {
    progress.is_some_and(|progress| progress[MEMBER] == true)
}

/// `progress` is an object.
pub(crate) fn marked(mut progress: Value, is_asked: bool) -> Value {
    if let Some(members) = progress.as_object_mut() {
        members.shift_remove(MEMBER);
        members.extend(is_asked.then(|| (MEMBER.to_owned(), true.into())));
    }
    progress
}

pub(crate) fn healed(gap: &str) -> String {
    format!("a gap was healed by a new snapshot, so history has only its net changes: {gap}")
}

/// A reject that stands for changes of which there is no record.
pub(crate) fn note(position: String, reason: String) -> Reject {
    Reject { position, reason, ..Reject::default() }
}
