//! Sorts a statement: about the session, about Postgres's own tables, or a query of the store.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use itertools::Itertools;

use super::catalog;
use super::settings::Settings;
use super::wire::{PgError, Result};

#[derive(Debug)]
pub enum Command {
    Empty,
    Query(Query),
    Begin,
    Commit,
    Rollback,
    RollbackToSavepoint,
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    ResetAll,
    /// One prepared statement, or all.
    Deallocate(Option<String>),
    DiscardAll,
    /// It has nothing to do where nothing is written. This is its tag.
    Idle(&'static str),
}

#[derive(Debug)]
pub enum Query {
    Store(String),
    Catalog(Box<ast::Query>),
}

/// The command, and the number of its parameters.
pub fn parse(sql: &str) -> Result<(Command, usize)> {
    let of_store = || Command::Query(Query::Store(sql.to_owned()));
    // Such text may still be afterimage's dialect, whose parser then says what is wrong.
    let Ok(tokens) = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location() else {
        return Ok((of_store(), 0));
    };
    let numbers = tokens.iter().filter_map(|token| match &token.token {
        Token::Placeholder(name) => name.strip_prefix('$')?.parse::<u16>().ok(),
        _ => None,
    });
    let parameters = numbers.max().unwrap_or(0).into();
    let words = tokens.iter().filter_map(|token| word(&token.token)).collect_vec();
    let command = match about_session(&words.iter().map(String::as_str).collect_vec())? {
        Some(command) => command,
        None if words.iter().any(|word| catalog::is_its_word(word)) => {
            catalog::parse(tokens).map_or_else(of_store, |query| Command::Query(Query::Catalog(query)))
        }
        None => of_store(),
    };
    Ok((command, parameters))
}

fn word(token: &Token) -> Option<String> {
    match token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        Token::Word(word) => Some(word.value.clone()),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn about_session(words: &[&str]) -> Result<Option<Command>> {
    let set = |name: &str, value: &[&str]| Command::Set {
        name: name.to_owned(),
        value: (!matches!(value, [] | ["default"]))
            .then(|| value.iter().map(|&word| if word == "," { ", " } else { word }).collect()),
        is_local: words.get(1) == Some(&"local"),
    };
    let show = |name: &str| {
        let (name, _) = Settings::default().get(name)?;
        let sql = format!("SELECT current_setting('{name}') AS \"{name}\"");
        parse(&sql).ok().map(|(command, _)| command)
    };
    Ok(Some(match words {
        [] => Command::Empty,
        ["begin", modes @ ..] | ["start", "transaction", modes @ ..] => check_isolation(modes, Command::Begin)?,
        ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => Command::Commit,
        ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => Command::Rollback,
        ["rollback", "to", ..] | ["rollback", _, "to", ..] => Command::RollbackToSavepoint,
        ["savepoint", _] => Command::Idle("SAVEPOINT"),
        ["release", _] | ["release", "savepoint", _] => Command::Idle("RELEASE"),
        ["unlisten", _] => Command::Idle("UNLISTEN"),
        ["close", "all"] => Command::Idle("CLOSE CURSOR ALL"),
        ["set", "session" | "local", rest @ ..] | ["set", rest @ ..] => match rest {
            ["transaction" | "characteristics", modes @ ..] => check_isolation(modes, Command::Idle("SET"))?,
            ["time", "zone", value @ ..] => set("TimeZone", value),
            ["names", value @ ..] => set("client_encoding", value),
            [name, "=" | "to", value @ ..] => set(name, value),
            _ => return Ok(None),
        },
        ["reset", "all"] => Command::ResetAll,
        ["reset", name] => set(name, &[]),
        ["discard", "all"] => Command::DiscardAll,
        ["deallocate", "prepare", name] | ["deallocate", name] => {
            Command::Deallocate((*name != "all").then(|| (*name).to_owned()))
        }
        ["show", "transaction", "isolation", "level"] => return Ok(show("transaction_isolation")),
        ["show", "time", "zone"] => return Ok(show("TimeZone")),
        ["show", name] => return Ok(show(name)),
        _ => return Ok(None),
    }))
}

fn check_isolation(modes: &[&str], command: Command) -> Result<Command> {
    if modes.iter().any(|mode| matches!(*mode, "repeatable" | "serializable")) {
        return Err(PgError::unsupported("each statement sees the newest commit; to read one instant, use AS OF"));
    }
    Ok(command)
}
