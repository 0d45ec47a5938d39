//! `TIMESTAMP_FORMAT`: the patterns of Java's `DateTimeFormatter`, as ksqlDB takes them.

use afterimage_model::time::{self, DAY, MILLISECOND};
use afterimage_model::{Column, Micros, Type, cell};
use afterimage_sql::SourceSpec;
use chrono::format::{Item, Parsed, StrftimeItems};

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

#[derive(Clone, Debug)]
pub(crate) struct TimePattern(Vec<Item<'static>>);

impl TimePattern {
    /// The `TIMESTAMP` column, with its pattern.
    pub fn of_column(spec: &SourceSpec) -> Result<Option<(usize, Option<Self>)>, IngestError> {
        let Some(time) = &spec.time_column else { return Ok(None) };
        Ok(Some((time.column, time.pattern.as_deref().map(Self::new).transpose().map_err(IngestError::Setup)?)))
    }

    pub fn new(java: &str) -> Result<Self, String> {
        let mut format = String::new();
        // Text between single quotes is literal, and so lies in the odd parts.
        for (index, part) in java.split('\'').enumerate() {
            if index % 2 == 1 {
                format += &if part.is_empty() { "'".to_owned() } else { part.replace('%', "%%") };
                continue;
            }
            for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b) {
                let literal = run.iter().collect::<String>().replace('%', "%%");
                let directive = match (run[0], run.len()) {
                    ('y' | 'u', 2) => "%y",
                    ('y' | 'u', _) => "%Y",
                    ('M', 1 | 2) => "%m",
                    ('M', _) => "%B",
                    ('d', _) => "%d",
                    ('D', _) => "%j",
                    ('E', _) => "%A",
                    ('H', _) => "%H",
                    ('h', _) => "%I",
                    ('a', _) => "%p",
                    ('m', _) => "%M",
                    ('s', _) => "%S",
                    ('S', _) if format.ends_with('.') => {
                        format.pop();
                        "%.f"
                    }
                    ('S', 3) => "%3f",
                    ('S', 6) => "%6f",
                    ('X' | 'x' | 'Z', _) => "%#z",
                    (letter, _) if letter.is_ascii_alphabetic() || letter == '[' => {
                        return Err(format!("TIMESTAMP_FORMAT cannot read {literal}; put literal text in quotes"));
                    }
                    _ => &literal,
                };
                format += directive;
            }
        }
        StrftimeItems::new(&format).parse_to_owned().map(Self).map_err(|error| format!("TIMESTAMP_FORMAT: {error}"))
    }

    /// With no offset the time is UTC, and with no time of day it is midnight.
    pub fn parse(&self, text: &str) -> Option<Micros> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.0.iter()).ok()?;
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
        parsed.set_offset(parsed.offset().unwrap_or(0).into()).ok()?;
        Some(parsed.to_datetime().ok()?.timestamp_micros())
    }
}
