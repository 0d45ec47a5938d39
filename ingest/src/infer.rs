//! Column lists that a pipeline leaves to its sources.

use afterimage_model::Schema;
use afterimage_sql::{Origin, SourceSpec};

use crate::IngestError;

/// A source's columns, where it can tell them and `declared` does not already. It may wait for a server.
pub fn infer_columns(spec: &SourceSpec, declared: Option<&Schema>) -> Result<Option<Schema>, IngestError> {
    match (&spec.origin, declared) {
        (Origin::Mongo(collection), None) => crate::mongodb::infer(collection, &spec.settings).map(Some),
        (Origin::Generated(generator), None) => crate::generated::columns(*generator).map(Some),
        (Origin::MySql(table), None) => crate::mysql::columns(table, spec).map(Some),
        (Origin::Kafka { .. } | Origin::File { .. }, _) => crate::avro::infer_columns(spec, declared),
        (Origin::Mongo(_) | Origin::MySql(_) | Origin::Generated(_) | Origin::Listed(_), _) => Ok(None),
    }
}
