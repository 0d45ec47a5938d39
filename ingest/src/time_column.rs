//! `TIMESTAMP` and `TIMESTAMP_FORMAT`: the column that gives a record its time.

use afterimage_model::time::{self, DAY, MILLISECOND};
use afterimage_model::{Column, Micros, TimePattern, Type, cell};
use afterimage_sql::SourceSpec;

use crate::IngestError;

/// The time that a cell of the `TIMESTAMP` column gives its record.
pub(crate) fn time_in_cell(bytes: &[u8], column: &Column, pattern: Option<&TimePattern>) -> Result<Micros, String> {
    let time = match (&column.ty, pattern) {
        (Type::String, Some(pattern)) => pattern.parse(cell::string(bytes)),
        (Type::String, None) => time::parse(cell::string(bytes)),
        (Type::BigInt, _) => cell::small_integer(bytes).checked_mul(MILLISECOND),
        (Type::Date, _) => Some(cell::small_integer(bytes) * DAY),
        _ => Some(cell::small_integer(bytes)),
    };
    time.ok_or_else(|| format!("{}: it is not a time; does TIMESTAMP_FORMAT match it?", column.name))
}

/// The `TIMESTAMP` column, with its pattern.
pub(crate) fn time_column(spec: &SourceSpec) -> Result<Option<(usize, Option<TimePattern>)>, IngestError> {
    let Some(time) = &spec.time_column else { return Ok(None) };
    Ok(Some((time.column, time.pattern.as_deref().map(TimePattern::new).transpose().map_err(IngestError::Setup)?)))
}
