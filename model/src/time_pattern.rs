//! The patterns of Java's `DateTimeFormatter`, as ksqlDB takes them.

use std::fmt::Write;

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, TimeZone, Utc};

use crate::Micros;

const MOST_OPTIONAL_PARTS: usize = 6;

#[derive(Clone, Debug)]
pub struct TimePattern {
    /// One for each choice of the parts in square brackets, the fullest first.
    readings: Vec<Vec<Item<'static>>>,
    writing: Vec<Piece>,
}

#[derive(Clone, Debug)]
struct Piece {
    items: Vec<Item<'static>>,
    /// The pattern's letter, and how often it stands. Literal text has none.
    run: Option<(char, usize)>,
}

impl TimePattern {
    pub fn new(java: &str) -> Result<Self, String> {
        let items =
            |format: &str| StrftimeItems::new(format).parse_to_owned().map_err(|error| format!("{java}: {error}"));
        let (mut readings, mut writing) = (vec![String::new()], Vec::new());
        // For each open bracket, the readings that leave its part out.
        let mut skipping = Vec::new();
        for (text, is_quoted) in runs(java) {
            let (letter, literal) = (text.chars().next().filter(|_| !is_quoted), text.replace('%', "%%"));
            let (reads, writes) = match letter {
                Some('[') if java.matches('[').count() > MOST_OPTIONAL_PARTS => {
                    return Err(format!("a time's pattern has at most {MOST_OPTIONAL_PARTS} optional parts"));
                }
                Some('[') => {
                    text.chars().for_each(|_| skipping.push(readings.clone()));
                    continue;
                }
                Some(']') => {
                    readings.extend(text.chars().filter_map(|_| skipping.pop()).flatten());
                    continue;
                }
                Some(letter) if letter.is_ascii_alphabetic() => directives(letter, text.len())
                    .ok_or_else(|| format!("a time's pattern cannot hold {text}; put literal text in quotes"))?,
                _ => (literal.as_str(), literal.as_str()),
            };
            for reading in &mut readings {
                // After a point, any number of digits is read.
                let is_fraction = letter == Some('S') && reading.ends_with('.');
                reading.truncate(reading.len() - usize::from(is_fraction));
                *reading += if is_fraction { "%.f" } else { reads };
            }
            writing.push(Piece { items: items(writes)?, run: letter.map(|letter| (letter, text.len())) });
        }
        let readings = readings.iter().chain(skipping.iter().flatten()).map(|reading| items(reading));
        Ok(Self { readings: readings.collect::<Result<_, _>>()?, writing })
    }

    /// With no offset the time is UTC, and with no time of day it is midnight.
    pub fn parse(&self, text: &str) -> Option<Micros> {
        self.parse_in(text, &Utc)
    }

    /// `zone` holds where the text has no offset. What the pattern lacks is that of the start of 1970.
    pub fn parse_in(&self, text: &str, zone: &impl TimeZone) -> Option<Micros> {
        let mut parsed = self.readings.iter().find_map(|reading| {
            let mut parsed = Parsed::new();
            chrono::format::parse(&mut parsed, text, reading.iter()).ok().map(|()| parsed)
        })?;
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
        for Piece { items, run } in &self.writing {
            let start = text.len();
            write!(text, "{}", time.format_with_items(items.iter())).ok()?;
            match (run, &text[start..]) {
                (Some(('S', digits)), _) => text.truncate(start + digits),
                (Some(('X', _)), "+0000" | "+00:00") => text.replace_range(start.., "Z"),
                (Some(('X' | 'x', 1)), offset) if offset.ends_with("00") => text.truncate(text.len() - 2),
                _ => {}
            }
        }
        Some(text)
    }
}

/// Each run of one letter, and each text between single quotes, with whether it is that.
fn runs(java: &str) -> Vec<(String, bool)> {
    let (mut runs, mut is_quoted) = (Vec::<(String, bool)>::new(), false);
    let mut letters = java.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter == '\'' && letters.next_if_eq(&'\'').is_none() {
            is_quoted = !is_quoted;
        } else if let Some((run, _)) = runs.last_mut().filter(|run| run.1 == is_quoted && run.0.ends_with(letter)) {
            run.push(letter);
        } else {
            runs.push((letter.into(), is_quoted));
        }
    }
    runs
}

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
        ('S', 1..=3) => ("%3f", "%9f"),
        ('S', 4..=6) => ("%6f", "%9f"),
        ('S', _) => ("%9f", "%9f"),
        ('X' | 'x', 3..) => ("%#z", "%:z"),
        ('X' | 'x' | 'Z', _) => ("%#z", "%z"),
        _ => return None,
    })
}
