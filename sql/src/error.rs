//! Errors that point at their place in the text.

use std::fmt;
use std::sync::LazyLock;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, TokenizerError};
use itertools::Itertools;
use regex::Regex;

use crate::split_statements;

/// Wrong SQL: its author must change it.
#[derive(Debug, thiserror::Error)]
pub struct SqlError {
    message: String,
    location: Option<Location>,
    /// The line at `location`.
    line: Option<String>,
}

impl SqlError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), location: None, line: None }
    }

    /// Sets the place, unless a closer one is known.
    pub(crate) fn at(mut self, location: Location) -> Self {
        self.location = self.location.or((location.line > 0).then_some(location));
        self
    }

    pub(crate) fn within(mut self, text: &str) -> Self {
        self.line = self.location.and_then(|at| without_secrets(text, at.line as usize - 1));
        self
    }
}

/// The line, up to the value of a setting or a variable, which may be a password.
fn without_secrets(text: &str, number: usize) -> Option<String> {
    static BEFORE_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\b(SET\s*('[^'=\s]*'?|$)|DEFINE(\s+\w+|\s*$))").expect("the pattern is valid")
    });
    let (earlier, line) = (text.lines().take(number).join("\n"), text.lines().nth(number)?);
    let is_within_one = split_statements(&earlier).1.is_some_and(|begun| BEFORE_VALUE.is_match(begun));
    let shown = BEFORE_VALUE.find(line).map_or_else(|| line.to_owned(), |name| format!("{} ...", &line[..name.end()]));
    (!is_within_one).then_some(shown)
}

/// The words to add when `wrong` is close to a known name.
pub(crate) fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    let best = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(at) = self.location else { return f.write_str(&self.message) };
        write!(f, "line {}, column {}: {}", at.line, at.column, self.message)?;
        match &self.line {
            Some(line) => write!(f, "\n  | {}\n  | {:>2$}", line.replace('\t', " "), "^", at.column.min(999) as usize),
            None => Ok(()),
        }
    }
}

impl From<TokenizerError> for SqlError {
    fn from(error: TokenizerError) -> Self {
        Self::new(error.message.to_lowercase()).at(error.location)
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new("the statement is nested too deeply");
        };
        // The parser gives the place only as the end of its message.
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, location) = placed.unwrap_or((&text, Location::empty()));
        Self::new(message.replace("Expected:", "expected").replace("found:", "found")).at(location)
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        let location = error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start);
        let error = Self::new(error.find_root().message());
        error.at(location.map_or(Location::empty(), |at| Location::new(at.line, at.column)))
    }
}
