//! `DEFINE name = 'value'`, which puts the value in place of each later `${name}`.

use std::collections::HashMap;

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::dialect::{error_here, parser, take_word, tokenize};
use crate::{SqlError, split_statements};

/// A variable's name in lower case, and its value unless `UNDEFINE` ends it.
type Definition = (String, Option<String>);

/// Reads a `DEFINE` or an `UNDEFINE`, if one is next.
pub(crate) fn parse_definition(parser: &mut Parser<'_>) -> Result<Option<Definition>, SqlError> {
    let defines = take_word(parser, "DEFINE");
    if !defines && !take_word(parser, "UNDEFINE") {
        return Ok(None);
    }
    let (name, wrong) = (parser.parse_identifier()?.value.to_lowercase(), error_here(parser, "write = 'value'"));
    match defines.then(|| [parser.next_token().token, parser.next_token().token]) {
        None => Ok(Some((name, None))),
        Some([Token::Eq, Token::SingleQuotedString(value)]) => Ok(Some((name, Some(value)))),
        Some(_) => Err(wrong),
    }
}

/// The text with its variables filled in. The definitions stay, and so do the names that none of them has.
pub(crate) fn with_variables(text: &str) -> String {
    let (mut values, mut filled, mut rest) = (HashMap::new(), String::new(), text);
    for statement in split_statements(text).0 {
        let part;
        (part, rest) = rest.split_at(rest.find(statement).map_or(0, |at| at + statement.len()));
        match tokenize(statement).and_then(|tokens| parse_definition(&mut parser(tokens))) {
            Ok(Some((name, value))) => {
                values.insert(name, value);
                filled += part;
            }
            _ => filled += &fill(part, &values),
        }
    }
    filled + &fill(rest, &values)
}

fn fill(text: &str, values: &HashMap<String, Option<String>>) -> String {
    let mut parts = text.split("${");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |filled, part| {
        let known =
            part.split_once('}').and_then(|(name, rest)| Some((values.get(&name.to_lowercase())?.as_deref()?, rest)));
        let (value, rest) = known.unwrap_or(("${", part));
        filled + value + rest
    })
}
