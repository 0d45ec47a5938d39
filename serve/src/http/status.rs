//! The dataflow and its counts, as the web page draws them.

use std::sync::Arc;

use afterimage_history::Snapshot;
use afterimage_model::{Catalog, time};
use afterimage_sql::inputs_of;
use axum::Json;
use axum::extract::State;
use axum::routing::{MethodRouter, get};
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::queries::Queries;

/// The names that each relation of a catalog reads. Finding them takes planning, so they are kept.
type Inputs = Mutex<(Arc<Catalog>, Vec<Vec<String>>)>;

pub fn route() -> MethodRouter<Arc<Queries>> {
    let inputs = Arc::new(Inputs::default());
    get(async move |State(queries): State<Arc<Queries>>| {
        queries.inspect(move |snapshot| status(&snapshot, &inputs)).await.map(Json)
    })
}

fn status(snapshot: &Snapshot, inputs: &Inputs) -> Result<Value> {
    let (catalog, inputs) = &mut *inputs.lock();
    if catalog != snapshot.catalog() {
        *catalog = Arc::clone(snapshot.catalog());
        *inputs = catalog.declared().map(|relation| inputs_of(catalog, relation).unwrap_or_default()).collect();
    }
    let tables = catalog.declared().zip(inputs.iter()).map(|(relation, inputs)| {
        let status = snapshot.checkpoint().status.get(&relation.id).cloned().unwrap_or_default();
        let columns = relation.schema.shown().iter();
        json!({
            "name": relation.name,
            "kind": if relation.is_source() { "source" } else { "derived" },
            "definition": relation.definition.text(),
            "inputs": inputs,
            "columns": columns.map(|column| json!({"name": column.name, "type": column.ty.to_string()})).collect_vec(),
            "key": relation.schema.key_columns().map(|column| &column.name).collect_vec(),
            "rows": status.rows,
            "read": status.read,
            "unchanged": status.unchanged,
            "changed": status.changed,
            "rejected": status.rejected,
            "backlog": status.backlog,
            "complete_through": status.complete_through.map(time::format),
            "error": status.error,
        })
    });
    let sinks = snapshot.sinks()?.into_iter().map(|sink| {
        json!({
            "name": sink.state.name,
            "destination": sink.state.destination,
            "input": catalog.get(sink.state.cursor.relation).map(|relation| &relation.name),
            "sent": sink.state.sent,
            "rejected": sink.state.rejected,
            "lag_seconds": sink.lag().as_secs_f64(),
            "error": sink.state.error,
        })
    });
    Ok(json!({
        "now": time::format(time::now()),
        "commit": snapshot.number(),
        "committed_at": time::format(snapshot.committed_at()),
        "tables": tables.collect_vec(),
        "sinks": sinks.collect_vec(),
    }))
}
