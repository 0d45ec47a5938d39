//! Text to tokens to statements: ksqlDB's spelling on top of the generic SQL parser.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, SnowflakeDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::ksql::takes_lambdas;
use crate::{SqlError, check_tokens, check_tree};

/// The field that `s->*` asks for.
pub(crate) const ALL_FIELDS: &str = "->*";

/// The parser asks which stock dialect it has in many places, so this one passes for `poses_as`.
#[derive(Debug)]
struct Afterimage {
    poses_as: fn() -> TypeId,
}

/// Only Snowflake's tokenizer reads `//` comments.
static TOKENIZING: Afterimage = Afterimage { poses_as: TypeId::of::<SnowflakeDialect> };
static PARSING: Afterimage = Afterimage { poses_as: TypeId::of::<GenericDialect> };

macro_rules! enable {
    ($($feature:ident),* $(,)?) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Afterimage {
    fn dialect(&self) -> TypeId {
        (self.poses_as)()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        matches!(character, '"' | '`')
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || matches!(character, '_' | '$')
    }

    enable!(
        supports_table_versioning,
        supports_lambda_functions,
        supports_group_by_expr,
        supports_left_associative_joins_without_parens,
        supports_window_function_null_treatment_arg,
        supports_window_clause_named_window_reference,
        supports_dictionary_syntax,
        support_map_literal_syntax,
        supports_struct_literal,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_filter_during_aggregation,
        supports_named_fn_args_with_assignment_operator,
        supports_explain_with_utility_options,
        supports_parens_around_table_factor,
        supports_string_escape_constant,
        supports_unicode_string_literal,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_nested_comments,
        supports_start_transaction_modifier,
        allow_extract_custom,
        allow_extract_single_quotes,
    );
}

/// Parses one query or other statement. Names are as written: see [`crate::resolve_names`].
pub fn parse_statement(text: &str) -> Result<Statement, SqlError> {
    let parse = || {
        let tokens = tokenize(text)?;
        check_tokens(&tokens)?;
        let mut parser = parser(tokens);
        let statement = parser.parse_statement()?;
        while parser.consume_token(&Token::SemiColon) {}
        match parser.peek_token_ref() {
            TokenWithSpan { token: Token::EOF, .. } => check_tree(&statement).map(|()| statement),
            extra => {
                Err(SqlError::new(format!("expected the end of the statement, found {extra}")).at(extra.span.start))
            }
        }
    };
    parse().map_err(|error: SqlError| error.within(text))
}

/// The statements that end with a semicolon, and what is left after them unless that is only blanks and comments.
pub fn split_statements(text: &str) -> (Vec<&str>, Option<&str>) {
    let mut tokens = Vec::new();
    let is_cut_off = Tokenizer::new(&TOKENIZING, text).tokenize_with_location_into_buf(&mut tokens).is_err();
    let lines: Vec<_> = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let (mut statements, mut start, mut has_words) = (Vec::new(), 0, false);
    for TokenWithSpan { token, span } in tokens {
        if token == Token::SemiColon {
            let line = lines[span.start.line as usize - 1];
            let end = line + text[line..].chars().take(span.start.column as usize).map(char::len_utf8).sum::<usize>();
            statements.extend(has_words.then(|| &text[start..end]));
            (start, has_words) = (end, false);
        } else {
            has_words |= !matches!(token, Token::Whitespace(_));
        }
    }
    (statements, (has_words || is_cut_off).then(|| &text[start..]))
}

pub(crate) fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&PARSING).with_tokens_with_locations(tokens)
}

/// The tokens without white space, and with what the parser would misread spelled its way.
pub(crate) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, SqlError> {
    let written = Tokenizer::new(&TOKENIZING, text).tokenize_with_location()?;
    let mut written = written.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).peekable();
    let mut tokens = Vec::new();
    while let Some(TokenWithSpan { token, span }) = written.next() {
        let (spelling, span) = match (token, written.peek()) {
            // The parser's `->` binds looser than `=`; a subscript binds as a field access should.
            (Token::Arrow, Some(TokenWithSpan { token: Token::Word(field), span })) => {
                let subscript =
                    (vec![Token::LBracket, Token::SingleQuotedString(field.value.clone()), Token::RBracket], *span);
                written.next();
                subscript
            }
            (Token::Arrow, Some(TokenWithSpan { token: Token::Mul, .. })) => {
                written.next();
                (vec![Token::LBracket, Token::SingleQuotedString(ALL_FIELDS.into()), Token::RBracket], span)
            }
            // Other numbers with a point are exact decimals.
            (Token::Number(number, _), _) if number.contains(['e', 'E']) => {
                (vec![Token::make_keyword("DOUBLE"), Token::SingleQuotedString(number)], span)
            }
            // After a table's name most would start Snowflake's time travel, but here they are plain names.
            (Token::Word(mut word), next) if is_plain_name(word.keyword, next) => {
                word.keyword = Keyword::NoKeyword;
                (vec![Token::Word(word)], span)
            }
            (token, _) => (vec![token], span),
        };
        tokens.extend(spelling.into_iter().map(|token| TokenWithSpan::new(token, span)));
    }
    Ok(respell_constructors(tokens))
}

/// `STRUCT(a := 1)` becomes `named_struct('a', 1)`, `MAP('a' := 1)` becomes `make_map('a', 1)`, and a lambda's `=>`
/// becomes `->`.
fn respell_constructors(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    // For each open bracket, the place of the token before it and the keyword that this was.
    let mut calls = Vec::new();
    for at in 1..tokens.len() {
        let (function, before) = match (&tokens[at].token, calls.last(), &tokens[at - 1].token) {
            (Token::LParen, _, before) => {
                calls.push((at - 1, if let Token::Word(word) = before { word.keyword } else { Keyword::NoKeyword }));
                continue;
            }
            (Token::RParen, ..) => {
                calls.pop();
                continue;
            }
            (Token::RArrow, Some(&(call, _)), _) if takes_lambdas(&tokens[call].token.to_string()) => {
                tokens[at].token = Token::Arrow;
                continue;
            }
            (Token::Assignment, Some(&(call, Keyword::STRUCT)), Token::Word(field)) => {
                ((call, "named_struct"), Token::SingleQuotedString(field.value.clone()))
            }
            (Token::Assignment, Some(&(call, Keyword::MAP)), before) => ((call, "make_map"), before.clone()),
            _ => continue,
        };
        tokens[function.0].token = Token::make_word(function.1, None);
        (tokens[at - 1].token, tokens[at].token) = (before, Token::Comma);
    }
    tokens
}

fn is_plain_name(keyword: Keyword, next: Option<&TokenWithSpan>) -> bool {
    let before_time =
        matches!(next, Some(TokenWithSpan { token: Token::Word(word), .. }) if word.keyword == Keyword::TIME);
    matches!(keyword, Keyword::CHANGES | Keyword::BEFORE | Keyword::USER | Keyword::LAMBDA | Keyword::TOP)
        || (keyword == Keyword::AT && !before_time)
}

/// Takes the next token if it is this unquoted word, keyword or not.
pub(crate) fn take_word(parser: &mut Parser<'_>, wanted: &str) -> bool {
    let found = matches!(&parser.peek_token_ref().token,
        Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
    if found {
        parser.advance_token();
    }
    found
}

/// Takes the next tokens if they are all these words.
pub(crate) fn take_words(parser: &mut Parser<'_>, wanted: &[&str]) -> bool {
    let taken = wanted.iter().take_while(|word| take_word(parser, word)).count();
    (0..taken).filter(|_| taken < wanted.len()).for_each(|_| parser.prev_token());
    taken == wanted.len()
}

/// An error at the next token.
pub(crate) fn error_here(parser: &Parser<'_>, message: impl Into<String>) -> SqlError {
    SqlError::new(message).at(parser.peek_token_ref().span.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_in_a_string_or_a_comment_ends_nothing() {
        assert_eq!(
            split_statements("SELECT '한;';; -- a;\nSELECT 2; -- b"),
            (vec!["SELECT '한;';", " -- a;\nSELECT 2;"], None)
        );
        assert_eq!(split_statements("SELECT 1; 'open;"), (vec!["SELECT 1;"], Some(" 'open;")));
    }

    #[test]
    fn a_field_access_binds_tighter_than_a_comparison() {
        let statement = parse_statement("SELECT 1 FROM t before // it's a comment\nWHERE a->`b c`[1]->d = 1;").unwrap();
        assert_eq!(statement.to_string(), "SELECT 1 FROM t before WHERE a['b c'][1]['d'] = 1");
    }
}
