//! A `WITH (...)` list, and the `${X}` variables in its values.

use std::num::NonZeroU32;

use afterimage_model::{Micros, Schema};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use crate::SqlError;
use crate::columns::find_column;
use crate::dialect::{error_here, take_word};
use crate::error::nearest;

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Each option is taken by the code that knows it; [`Options::finish`] refuses the rest.
#[derive(Clone)]
pub(crate) struct Options {
    given: Vec<Setting>,
    asked: Vec<&'static str>,
}

/// One `NAME = value`.
#[derive(Clone)]
pub(crate) struct Setting {
    pub name: String,
    /// With its variables filled in. It may hold a secret: messages use `written`.
    pub value: String,
    pub written: String,
    pub at: Location,
}

impl Options {
    /// Reads the list, if one is next.
    pub fn parse(parser: &mut Parser<'_>, environment: Environment<'_>) -> Result<Self, SqlError> {
        let mut given: Vec<Setting> = Vec::new();
        if take_word(parser, "WITH") {
            parser.expect_token(&Token::LParen)?;
            while given.is_empty() || parser.consume_token(&Token::Comma) {
                let name = parser.parse_identifier()?;
                let option = Setting::parse(parser, name.value.to_uppercase(), name.span.start, environment)?;
                if given.iter().any(|other| other.name == option.name) {
                    return Err(option.error("it is given twice; keep one"));
                }
                given.push(option);
            }
            parser.expect_token(&Token::RParen)?;
        }
        Ok(Self { given, asked: Vec::new() })
    }

    pub fn take(&mut self, name: &'static str) -> Option<Setting> {
        self.asked.push(name);
        self.given.iter().position(|option| option.name == name).map(|at| self.given.remove(at))
    }

    /// Drops those that are not among `names`.
    pub fn only(mut self, names: &[&str]) -> Self {
        self.given.retain(|option| names.contains(&option.name.as_str()));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|option| option.name == name)
    }

    /// Gives an option a value, unless it has one.
    pub fn imply(&mut self, name: &str, value: &str) {
        let (name, value, written) = (name.to_owned(), value.to_owned(), value.to_owned());
        self.given.extend((!self.has(&name)).then(|| Setting { name, value, written, at: Location::empty() }));
    }

    /// An option whose value is one of a few words.
    pub fn choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>, SqlError> {
        let Some(option) = self.take(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(option.value.trim()));
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
            option.error(format!("write one of {}", words.join(", ")))
        })
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, SqlError> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    pub fn count(&mut self, name: &'static str) -> Result<Option<NonZeroU32>, SqlError> {
        let Some(option) = self.take(name) else { return Ok(None) };
        let number = option.value.trim().parse().ok().filter(|number: &NonZeroU32| i32::try_from(number.get()).is_ok());
        number.map(Some).ok_or_else(|| option.error("write a whole number above 0"))
    }

    pub fn duration(&mut self, name: &'static str) -> Result<Option<Micros>, SqlError> {
        let Some(option) = self.take(name) else { return Ok(None) };
        let duration = humantime::parse_duration(&option.value.to_lowercase()).ok();
        let micros = duration.and_then(|duration| Micros::try_from(duration.as_micros()).ok());
        micros.map(Some).ok_or_else(|| option.error("write a length of time, such as '90 days'"))
    }

    pub fn finish(&self) -> Result<(), SqlError> {
        let Some(unknown) = self.given.first() else { return Ok(()) };
        let hint = nearest(&unknown.name, self.asked.iter().copied());
        Err(SqlError::new(format!("{} is not an option here{hint}", unknown.name)).at(unknown.at))
    }
}

impl Setting {
    /// Reads `= value`. Its errors never show the value.
    pub fn parse(
        parser: &mut Parser<'_>,
        name: String,
        at: Location,
        environment: Environment<'_>,
    ) -> Result<Self, SqlError> {
        if !parser.consume_token(&Token::Eq) {
            return Err(error_here(parser, format!("write {name} = 'value'")));
        }
        let written = match parser.next_token().token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) if word.quote_style.is_none() => word.value,
            _ => return Err(SqlError::new(format!("write the value of {name} in single quotes")).at(at)),
        };
        let value = expand(&written, environment).map_err(|error| error.at(at))?;
        Ok(Self { name, value, written, at })
    }

    /// The value as one column's name, which may be quoted.
    pub fn column_name(&self) -> &str {
        unquoted(&self.value)
    }

    /// The places of the columns that the value lists.
    pub fn columns(&self, schema: &Schema) -> Result<Vec<usize>, SqlError> {
        let names = self.value.split(',').map(unquoted).filter(|name| !name.is_empty());
        names.map(|name| find_column(schema, name).map_err(|error| error.at(self.at))).collect()
    }

    pub fn column(&self, schema: &Schema) -> Result<usize, SqlError> {
        find_column(schema, self.column_name()).map_err(|error| error.at(self.at))
    }

    pub fn error(&self, remedy: impl std::fmt::Display) -> SqlError {
        SqlError::new(format!("{} = '{}' will not do: {remedy}", self.name, self.written)).at(self.at)
    }
}

fn unquoted(name: &str) -> &str {
    name.trim().trim_matches(['`', '"'])
}

/// Fills in each `${X}`. A variable's value stays text: it is not expanded or parsed again.
fn expand(written: &str, environment: Environment<'_>) -> Result<String, SqlError> {
    let mut parts = written.split("${");
    let mut value = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').ok_or_else(|| SqlError::new("a ${ has no closing }"))?;
        value +=
            &environment(name).ok_or_else(|| SqlError::new(format!("the environment variable {name} is not set")))?;
        value += rest;
    }
    Ok(value)
}
