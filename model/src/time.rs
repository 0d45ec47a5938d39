//! Instants, as microseconds since 1970 in UTC.

use chrono::{DateTime, SecondsFormat, Utc};

pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const DAY: Micros = 86_400 * SECOND;

/// Dates run from the year 0 to 9999, which every reader of ISO 8601 takes.
pub const FIRST_DAY: i32 = -719_528;
pub const LAST_DAY: i32 = 2_932_896;
pub const EARLIEST: Micros = FIRST_DAY as i64 * DAY;
pub const LATEST: Micros = (LAST_DAY as i64 + 1) * DAY - 1;

pub fn now() -> Micros {
    Utc::now().timestamp_micros()
}

/// ISO 8601 in UTC, with 0, 3 or 6 digits of fraction.
pub fn format(instant: Micros) -> String {
    DateTime::from_timestamp_micros(instant)
        .map_or_else(|| instant.to_string(), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// Reads ISO 8601 and its usual variants; a time with no offset is UTC. Digits below a microsecond must be zero.
pub fn parse(text: &str) -> Option<Micros> {
    let time = arrow::compute::kernels::cast_utils::string_to_datetime(&Utc, text).ok()?;
    time.timestamp_subsec_nanos().is_multiple_of(1_000).then(|| time.timestamp_micros())
}
