//! The patterns of Java's `DateTimeFormatter`, as ksqlDB takes them.

use std::fmt::Write;

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, TimeZone, Utc};

use crate::Micros;

#[derive(Clone, Debug)]
pub struct TimePattern {
    reading: Vec<Item<'static>>,
    writing: Vec<Item<'static>>,
}

impl TimePattern {
    pub fn new(java: &str) -> Result<Self, String> {
        let (mut reading, mut writing) = (String::new(), String::new());
        // Text between single quotes is literal, and so lies in the odd parts.
        for (index, part) in java.split('\'').enumerate() {
            if index % 2 == 1 {
                let literal = if part.is_empty() { "'".to_owned() } else { part.replace('%', "%%") };
                reading += &literal;
                writing += &literal;
                continue;
            }
            for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b) {
                let literal = run.iter().collect::<String>().replace('%', "%%");
                let (reads, writes) = match directives(run[0], run.len()) {
                    Some(directives) => directives,
                    None if run[0].is_ascii_alphabetic() || run[0] == '[' => {
                        return Err(format!("a time's pattern cannot hold {literal}; put literal text in quotes"));
                    }
                    None => (literal.as_str(), literal.as_str()),
                };
                // After a point, any number of digits is read.
                let is_fraction = run[0] == 'S' && reading.ends_with('.');
                reading.truncate(reading.len() - usize::from(is_fraction));
                reading += if is_fraction { "%.f" } else { reads };
                writing += writes;
            }
        }
        let items =
            |format: &str| StrftimeItems::new(format).parse_to_owned().map_err(|error| format!("{java}: {error}"));
        Ok(Self { reading: items(&reading)?, writing: items(&writing)? })
    }

    /// With no offset the time is UTC, and with no time of day it is midnight.
    pub fn parse(&self, text: &str) -> Option<Micros> {
        self.parse_in(text, &Utc)
    }

    /// `zone` holds where the text has no offset. What the pattern lacks is that of the start of 1970.
    pub fn parse_in(&self, text: &str, zone: &impl TimeZone) -> Option<Micros> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.reading.iter()).ok()?;
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
        if parsed.year().or(parsed.year_mod_100()).is_none() {
            parsed.set_year(1970).ok()?;
        }
        if parsed.ordinal().is_none() {
            parsed.set_month(parsed.month().unwrap_or(1).into()).ok()?;
            parsed.set_day(parsed.day().unwrap_or(1).into()).ok()?;
        }
        if parsed.offset().is_some() {
            return Some(parsed.to_datetime().ok()?.timestamp_micros());
        }
        let local = parsed.to_naive_datetime_with_offset(0).ok()?;
        Some(zone.from_local_datetime(&local).earliest()?.timestamp_micros())
    }

    pub fn format<Zone: TimeZone<Offset: std::fmt::Display>>(&self, time: Micros, zone: &Zone) -> Option<String> {
        let (time, mut text) = (DateTime::from_timestamp_micros(time)?.with_timezone(zone), String::new());
        write!(text, "{}", time.format_with_items(self.writing.iter())).ok()?;
        Some(text.replace(&format!("{ZULU}+00:00"), "Z").replace(&format!("{ZULU}+0000"), "Z").replace(ZULU, ""))
    }
}

/// Stands before an offset that is written as `Z` when it is zero.
const ZULU: &str = "\u{1}";

/// How a run of one letter is read, and how it is written.
fn directives(letter: char, count: usize) -> Option<(&'static str, &'static str)> {
    Some(match (letter, count) {
        ('y' | 'u', 2) => ("%y", "%y"),
        ('y' | 'u', _) => ("%Y", "%Y"),
        ('Y', 4) => ("%Y", "%G"),
        ('M', 1) => ("%m", "%-m"),
        ('M', 2) => ("%m", "%m"),
        ('M', 3) => ("%B", "%b"),
        ('M', _) => ("%B", "%B"),
        ('d', 1) => ("%d", "%-d"),
        ('d', _) => ("%d", "%d"),
        ('D', 1) => ("%j", "%-j"),
        ('D', _) => ("%j", "%j"),
        ('E', 1..=3) => ("%A", "%a"),
        ('E', _) => ("%A", "%A"),
        ('H', 1) => ("%H", "%-H"),
        ('H', _) => ("%H", "%H"),
        ('h', 1) => ("%I", "%-I"),
        ('h', _) => ("%I", "%I"),
        ('a', _) => ("%p", "%p"),
        ('m', 1) => ("%M", "%-M"),
        ('m', _) => ("%M", "%M"),
        ('s', 1) => ("%S", "%-S"),
        ('s', _) => ("%S", "%S"),
        ('S', 1..=3) => ("%3f", "%3f"),
        ('S', 4..=6) => ("%6f", "%6f"),
        ('S', _) => ("%9f", "%9f"),
        ('X', 1 | 2) => ("%#z", "\u{1}%z"),
        ('X', _) => ("%#z", "\u{1}%:z"),
        ('x', 3..) => ("%#z", "%:z"),
        ('x' | 'Z', _) => ("%#z", "%z"),
        _ => return None,
    })
}
