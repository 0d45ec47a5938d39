//! Reads a pipeline from its file.

use std::path::Path;

use afterimage_model::{Schema, with_causes};
use afterimage_sql::{Origin, Pipeline, SourceSpec, inherit_columns};
use anyhow::Context;

use crate::globals::Globals;
use crate::sql_text;

pub fn load(path: &Path, globals: &Globals) -> anyhow::Result<Pipeline> {
    let text = sql_text::read(std::fs::File::open(path), &path.display().to_string())?;
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let lookup = |table: &str, spec: &SourceSpec, declared: Option<&_>| {
        let infer = || afterimage_ingest::infer_columns(spec, declared).map_err(|error| with_causes(&error));
        let stored = match (&spec.origin, declared) {
            (Origin::Mongo(_) | Origin::MySql(_), None) => stored_columns(table, globals),
            _ => Ok(None),
        };
        match (stored.map_err(|error| format!("{error:#}"))?, &spec.origin) {
            (None, _) => infer(),
            // A sample is taken once: the next would give other columns, and the store would refuse those.
            (Some(stored), Origin::Mongo(_)) => Ok(Some(stored)),
            // What keeps the server from answering is for the source to wait out, or to report.
            (Some(stored), _) => Ok(Some(inherit_columns(stored, infer().ok().flatten().unwrap_or_default()))),
        }
    };
    Pipeline::parse_with(&text, &folder, &|name| std::env::var(name).ok(), &lookup)
        .with_context(|| path.display().to_string())
}

fn stored_columns(table: &str, globals: &Globals) -> anyhow::Result<Option<Schema>> {
    let Some(snapshot) = globals.store()?.snapshot()? else { return Ok(None) };
    Ok(snapshot.catalog().find(table).filter(|stored| stored.is_source()).map(|stored| stored.schema.clone()))
}
