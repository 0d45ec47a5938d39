//! The clauses that the SQL parser does not know, taken out of a `SELECT`'s tokens before it sees them.

use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::markers::WITHIN;
use crate::columns::parse_type;
use crate::dialect::{error_here, parser, take_word, take_words};
use crate::session::DESCRIBED_TYPE;
use crate::{Shape, SqlError, Window};

const DAY: i64 = 86_400_000;
const UNITS: [(&str, i64); 5] =
    [("MILLISECOND", 1), ("SECOND", 1_000), ("MINUTE", 60_000), ("HOUR", 3_600_000), ("DAY", DAY)];
/// Keeps sums of times far from overflow.
const LONGEST: i64 = 3_650_000 * DAY;
const MOST_WINDOWS_A_RECORD: i64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Emit {
    Changes,
    Final,
}

#[derive(Default)]
pub(crate) struct Clauses {
    pub window: Option<Window>,
    pub emit: Option<Emit>,
    pub partition_by: Option<Vec<Expr>>,
}

impl Clauses {
    /// Reads a `SELECT` up to the end of its statement.
    pub fn parse(source: &mut Parser<'_>) -> Result<(Box<Query>, Clauses), SqlError> {
        let (mut clauses, mut tokens, mut window) = (Clauses::default(), Vec::new(), None);
        let mut depth = 0_usize;
        let ahead = (source.index()..).map(|at| source.token_at(at));
        crate::check_tokens(ahead.take_while(|next| !matches!(next.token, Token::SemiColon | Token::EOF)))?;
        while !matches!(source.peek_token_ref().token, Token::SemiColon | Token::EOF) {
            let span = source.peek_token_ref().span;
            if depth == 0 && is_next(source, "EMIT", &["CHANGES", "FINAL"]) {
                source.advance_token();
                clauses.emit = Some(if take_word(source, "FINAL") { Emit::Final } else { Emit::Changes });
                take_word(source, "CHANGES");
            } else if depth == 0 && is_next(source, "PARTITION", &["BY"]) {
                (0..2).for_each(|_| source.advance_token());
                clauses.partition_by = Some(source.parse_comma_separated(Parser::parse_expr)?);
            } else if depth == 0 && starts_window(source) {
                window = Some(parse_window(source)?);
            } else if word(source, 0) == "WITHIN" && word(source, 1) != "GROUP" && starts_length(source) {
                tokens.extend(parse_within(source)?.into_iter().map(|token| TokenWithSpan::new(token, span)));
            } else if is_next(source, "AS", &["ARRAY", "MAP", "STRUCT"])
                && source.peek_nth_token_ref(2).token == Token::Lt
            {
                tokens.push(source.next_token());
                let described = serde_json::to_string(&parse_type(source, &[])?).unwrap_or_default();
                let ty = [
                    Token::make_word(DESCRIBED_TYPE, None),
                    Token::LParen,
                    Token::SingleQuotedString(described),
                    Token::RParen,
                ];
                tokens.extend(ty.map(|token| TokenWithSpan::new(token, span)));
            } else {
                let token = source.next_token();
                depth = (depth + usize::from(token.token == Token::LParen))
                    .saturating_sub(usize::from(token.token == Token::RParen));
                tokens.push(token);
            }
        }
        let emits_final = clauses.emit == Some(Emit::Final);
        if emits_final && window.is_none() {
            return Err(SqlError::new("EMIT FINAL needs a WINDOW, since only a window ends; write EMIT CHANGES"));
        }
        clauses.window = window.map(|(shape, grace, retention)| {
            let (Shape::Hopping { size: length, .. } | Shape::Session { gap: length }) = shape;
            Window {
                shape,
                grace: grace.unwrap_or(if emits_final { 0 } else { default_grace(length) }),
                retention,
                emits_final,
            }
        });
        let mut rest = parser(tokens);
        let query = rest.parse_query()?;
        crate::check_tree(&query)?;
        if rest.peek_token_ref().token != Token::EOF {
            return Err(error_here(&rest, "expected the end of the statement; is a ; missing before this?"));
        }
        Ok((query, clauses))
    }
}

fn default_grace(length: i64) -> i64 {
    (DAY - length).max(0)
}

/// An unquoted word ahead, in upper case; otherwise nothing.
fn word(source: &Parser<'_>, ahead: usize) -> String {
    match &source.peek_nth_token_ref(ahead).token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_uppercase(),
        _ => String::new(),
    }
}

fn is_next(source: &Parser<'_>, first: &str, seconds: &[&str]) -> bool {
    word(source, 0) == first && seconds.contains(&word(source, 1).as_str())
}

fn starts_length(source: &Parser<'_>) -> bool {
    matches!(source.peek_nth_token_ref(1).token, Token::Number(..) | Token::LParen)
}

/// The window may have a name, which nothing can refer to.
fn starts_window(source: &Parser<'_>) -> bool {
    let has_shape = |at| {
        matches!(word(source, at).as_str(), "TUMBLING" | "HOPPING" | "SESSION")
            && source.peek_nth_token_ref(at + 1).token == Token::LParen
    };
    word(source, 0) == "WINDOW" && (has_shape(1) || has_shape(2))
}

/// The shape, the grace period and the retention.
fn parse_window(source: &mut Parser<'_>) -> Result<(Shape, Option<i64>, Option<i64>), SqlError> {
    let at = source.peek_token_ref().span.start;
    while source.peek_nth_token_ref(1).token != Token::LParen {
        source.advance_token();
    }
    let kind = word(source, 0);
    (0..2).for_each(|_| source.advance_token());
    if kind != "SESSION" {
        expect_words(source, &["SIZE"])?;
    }
    let size = parse_length(source)?;
    let shape = match kind.as_str() {
        "SESSION" => Shape::Session { gap: size },
        "TUMBLING" => Shape::Hopping { size, advance: size },
        _ => {
            source.expect_token(&Token::Comma)?;
            expect_words(source, &["ADVANCE", "BY"])?;
            Shape::Hopping { size, advance: parse_length(source)? }
        }
    };
    let (mut grace, mut retention) = (None, None);
    while source.consume_token(&Token::Comma) {
        if take_word(source, "RETENTION") {
            retention = Some(parse_length(source)?);
        } else {
            expect_words(source, &["GRACE", "PERIOD"])?;
            grace = Some(parse_length(source)?);
        }
    }
    source.expect_token(&Token::RParen)?;
    let problem = match shape {
        _ if size == 0 => "a window's length must be above 0",
        Shape::Hopping { advance, .. } if advance == 0 || advance > size => {
            "ADVANCE BY must be above 0, and at most SIZE"
        }
        Shape::Hopping { advance, .. } if size / advance > MOST_WINDOWS_A_RECORD => {
            "each record would be in over 100,000 windows; raise ADVANCE BY"
        }
        _ if retention.is_some_and(|kept| kept < size + grace.unwrap_or(0)) => {
            "RETENTION must be at least the window's length and its GRACE PERIOD together"
        }
        _ => return Ok((shape, grace, retention)),
    };
    Err(SqlError::new(problem).at(at))
}

/// Reads `WITHIN ... ON`, and gives the tokens that start the join's condition in its place.
fn parse_within(source: &mut Parser<'_>) -> Result<Vec<Token>, SqlError> {
    source.advance_token();
    let is_pair = source.consume_token(&Token::LParen);
    let before = parse_length(source)?;
    let mut after = before;
    if is_pair {
        source.expect_token(&Token::Comma)?;
        after = parse_length(source)?;
        source.expect_token(&Token::RParen)?;
    }
    let has_grace = take_word(source, "GRACE");
    let grace = match has_grace {
        true => expect_words(source, &["PERIOD"]).and_then(|()| parse_length(source))?,
        false => default_grace(before + after),
    };
    expect_words(source, &["ON"])?;
    let mut tokens = vec![Token::make_keyword("ON"), Token::make_word(WITHIN, None), Token::LParen];
    for number in [before, after, grace, has_grace.into()] {
        tokens.extend([Token::Number(number.to_string(), false), Token::Comma]);
    }
    tokens.pop();
    tokens.extend([Token::RParen, Token::make_keyword("AND")]);
    Ok(tokens)
}

/// In milliseconds.
fn parse_length(source: &mut Parser<'_>) -> Result<i64, SqlError> {
    let wrong = error_here(source, "write a whole number of MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS");
    let count = source.parse_literal_uint().ok().and_then(|count| i64::try_from(count).ok());
    let unit = unit_millis(&word(source, 0));
    source.advance_token();
    count.zip(unit).and_then(|(count, unit)| count.checked_mul(unit)).filter(|&all| all <= LONGEST).ok_or(wrong)
}

pub(super) fn unit_millis(unit: &str) -> Option<i64> {
    let singular = unit.strip_suffix(['s', 'S']).unwrap_or(unit);
    UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(singular)).map(|(_, millis)| *millis)
}

fn expect_words(source: &mut Parser<'_>, words: &[&str]) -> Result<(), SqlError> {
    match take_words(source, words) {
        true => Ok(()),
        false => Err(error_here(source, format!("expected {}", words.join(" ")))),
    }
}
