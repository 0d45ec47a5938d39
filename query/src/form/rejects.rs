//! `system.rejects`: the stored rejects, as people read them.

use std::sync::Arc;

use afterimage_history::rejects_relation;
use afterimage_model::{RelationId, Type};
use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::{BATCH_ROWS, Emit, timestamps};
use crate::error::Result;
use crate::timeline::{Span, Timeline};
use crate::view::View;

pub const COLUMNS: [(&str, Type); 5] = [
    ("relation", Type::String),
    ("position", Type::String),
    ("reason", Type::String),
    ("record", Type::String),
    ("rejected_at", Type::TIMESTAMP),
];

pub struct Rejects {
    view: View,
    projection: Vec<usize>,
}

impl Rejects {
    pub fn new(view: &View, projection: Vec<usize>) -> Self {
        Self { view: view.clone(), projection }
    }

    pub fn cut(&self, timeline: &Timeline, emit: Emit) -> Result<()> {
        timeline.spans.chunks(BATCH_ROWS).try_for_each(|spans| {
            // A note that a key has been overtaken gives no reason, and is no reject.
            let reasons = self.column("reason", timeline, spans)?;
            let real = spans.iter().zip(reasons.as_string::<i32>()).filter(|(_, reason)| *reason != Some(""));
            let spans = &real.map(|(span, _)| *span).collect_vec();
            let columns = self.projection.iter().map(|&column| self.column(COLUMNS[column].0, timeline, spans));
            emit(columns.try_collect()?, spans.len())
        })
    }

    fn column(&self, name: &str, timeline: &Timeline, spans: &[Span]) -> Result<ArrayRef> {
        let Some(stored) = rejects_relation().schema.find(name) else {
            return Ok(timestamps(spans.iter().map(|span| Some(span.from))));
        };
        let values = timeline.gather(&[stored], spans)?.remove(0);
        Ok(match name {
            "relation" => {
                let catalog = self.view.snapshot.catalog();
                let name = |id: Option<i64>| Some(&catalog.get(RelationId(id? as u32))?.name);
                Arc::new(StringArray::from_iter(values.as_primitive::<Int64Type>().iter().map(name)))
            }
            "record" => {
                Arc::new(StringArray::from_iter(values.as_binary::<i32>().iter().map(|bytes| bytes.map(escaped))))
            }
            _ => values,
        })
    }
}

/// Bytes that are not UTF-8 are written as `\xff`.
fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
