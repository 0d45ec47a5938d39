//! `SELECT ... EMIT CHANGES` as a query: it goes on as its table or stream changes.

use datafusion::sql::sqlparser::ast::{Expr, LimitClause, Query, SetExpr, TableFactor};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::{parser, take_word, tokenize};
use crate::ksql::Clauses;
use crate::names::last_name;
use crate::options::Setting;
use crate::{Settings, SqlError, Start};

pub struct PushQuery {
    /// Without its `LIMIT`.
    pub query: Box<Query>,
    /// The relation that it follows, as written.
    pub relation: String,
    /// The tables in which a stream's records look rows up.
    pub joined: Vec<String>,
    pub limit: Option<usize>,
    /// It starts with the rows that there are, and not with the next change.
    pub from_start: bool,
}

impl PushQuery {
    /// `None` unless `text` is one push query, which `SET 'auto.offset.reset' = ...;` may precede.
    pub fn parse(text: &str) -> Result<Option<Self>, SqlError> {
        let tokens = tokenize(text).unwrap_or_default();
        let is_word = |token: &Token, wanted: &str| matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
        let words: Vec<_> = tokens.iter().map(|token| &token.token).collect();
        if !words
            .windows(2)
            .any(|pair| is_word(pair[0], "EMIT") && (is_word(pair[1], "CHANGES") || is_word(pair[1], "FINAL")))
        {
            return Ok(None);
        }
        Self::read(tokens).map(Some).map_err(|error| error.within(text))
    }

    fn read(tokens: Vec<TokenWithSpan>) -> Result<Self, SqlError> {
        let (mut parser, mut settings) = (parser(tokens), Settings::default());
        while take_word(&mut parser, "SET") {
            let name = parser.parse_identifier()?;
            settings.set(Setting::parse(&mut parser, name.value, name.span.start, &|_| None)?)?;
            parser.expect_token(&Token::SemiColon)?;
        }
        let (mut query, clauses) = Clauses::parse(&mut parser)?;
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token != Token::EOF {
            return Err(SqlError::new("a push query does not end by itself, so nothing can follow it"));
        }
        let limit = query.limit_clause.take().map(|limit| match limit {
            LimitClause::LimitOffset { limit: Some(Expr::Value(count)), offset: None, .. } => {
                count.to_string().parse().ok()
            }
            _ => None,
        });
        let limit = limit.map(|count| count.ok_or_else(|| SqlError::new("write LIMIT and a number"))).transpose()?;
        let from = match query.body.as_ref() {
            SetExpr::Select(select) if clauses.window.is_none() && query.with.is_none() => select.from.as_slice(),
            _ => &[],
        };
        let name = |factor: &TableFactor| match factor {
            TableFactor::Table { name, args: None, version: None, .. } => Ok(last_name(name)),
            _ => Err(Self::too_much()),
        };
        let ([from], None) = (from, &query.order_by) else { return Err(Self::too_much()) };
        let joined = from.joins.iter().map(|join| name(&join.relation)).collect::<Result<_, _>>()?;
        let from_start = settings.offset_reset() == Some(Start::Earliest);
        Ok(Self { relation: name(&from.relation)?, joined, from_start, limit, query })
    }

    pub fn too_much() -> SqlError {
        SqlError::new(
            "a push query filters and projects a table, or a stream with the tables that it joins; for more, add it \
             to the pipeline with CREATE ... AS SELECT, and follow that",
        )
    }
}
