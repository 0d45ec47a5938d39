//! Times, with the patterns of Java's `DateTimeFormatter`.

use std::cell::RefCell;

use afterimage_model::time::{self, MILLISECOND};
use afterimage_model::{Micros, RowBuilder, TimePattern, Type};
use chrono::{DateTime, TimeZone};
use datafusion::arrow::array::timezone::Tz;

use super::Takes::{self, Checked, Integer, Text, Timestamp};
use super::{Arguments, Definition, Outcome, cached, define, gives_text, put_integer, put_text};
use crate::ksql::clauses::unit_millis;

const A_PATTERN: Takes = Checked(|pattern| TimePattern::new(pattern).map(drop));
const A_ZONE: Takes = Checked(|name| zone_named(name).map(drop));

pub(super) const ALL: &[Definition] = &[
    define("from_unixtime", (&[Integer], 1), gives_time, |call, out| {
        put_time(out, call.integer(0).checked_mul(MILLISECOND))
    }),
    define(
        "unix_timestamp",
        (&[Timestamp], 1),
        |_| Some(Type::BigInt),
        |call, out| put_integer(out, Some(call.integer(0).div_euclid(MILLISECOND))),
    ),
    define("format_timestamp", (&[Timestamp, A_PATTERN, A_ZONE], 2), gives_text, |call, out| {
        with_pattern(call, |pattern| put_text(out, pattern.format(call.integer(0), &zone(call, 2)?)))
    }),
    define("parse_timestamp", (&[Text, A_PATTERN, A_ZONE], 2), gives_time, |call, out| {
        let time = with_pattern(call, |pattern| Ok(pattern.parse_in(call.text(0), &zone(call, 2)?)))?;
        put_time(out, Some(time.ok_or_else(|| format!("'{}' does not match '{}'", call.text(0), call.text(1)))?))
    }),
    define("convert_tz", (&[Timestamp, A_ZONE, A_ZONE], 3), gives_time, |call, out| {
        let (from, to) = (zone(call, 1)?, zone(call, 2)?);
        let local = DateTime::from_timestamp_micros(call.integer(0)).map(|time| time.naive_utc());
        let time = local.and_then(|local| from.from_local_datetime(&local).earliest());
        put_time(out, time.map(|time| time.with_timezone(&to).naive_local().and_utc().timestamp_micros()))
    }),
    define("add_to_time", (&[Text, Integer, Timestamp], 3), gives_time, |call, out| {
        let unit = unit_millis(call.text(0)).ok_or("the unit is MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS")?;
        put_time(
            out,
            call.integer(1).checked_mul(unit * MILLISECOND).and_then(|span| span.checked_add(call.integer(2))),
        )
    }),
];

thread_local!(static PATTERN: RefCell<Option<(String, TimePattern)>> = const { RefCell::new(None) });

fn gives_time(_: &[Type]) -> Option<Type> {
    Some(Type::TIMESTAMP)
}

fn put_time(out: &mut RowBuilder, time: Option<Micros>) -> Outcome {
    let time = time.filter(|time| (time::EARLIEST..=time::LATEST).contains(time));
    put_integer(out, Some(time.ok_or("the result is not a time between the years 0 and 9999")?))
}

fn with_pattern<R>(call: &Arguments<'_>, with: impl FnOnce(&TimePattern) -> Result<R, String>) -> Result<R, String> {
    cached(&PATTERN, (call.text(1), TimePattern::new), with)
}

/// With none given it is UTC.
fn zone(call: &Arguments<'_>, at: usize) -> Result<Tz, String> {
    zone_named(if call.cell(at).is_some() { call.text(at) } else { "Z" })
}

/// Java also writes an offset as `GMT+2`, and none as `Z`.
fn zone_named(name: &str) -> Result<Tz, String> {
    let offset = ["UTC", "GMT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let spelled = match offset.as_bytes() {
        b"Z" => "+00".to_owned(),
        &[sign @ (b'+' | b'-'), hour] => format!("{}0{}", char::from(sign), char::from(hour)),
        [b'+' | b'-', ..] => offset.to_owned(),
        _ => name.to_owned(),
    };
    spelled.parse().map_err(|_| format!("'{name}' is not a time zone; write one such as 'Asia/Seoul' or '+09:00'"))
}
