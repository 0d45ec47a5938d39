//! How large a statement may be. Planning takes time and stack that grow faster than the text, and cannot be
//! interrupted, so a statement past these limits is refused before it.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::SqlError;

/// Of a pipeline file, or a script of queries.
pub const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_OPERATORS: usize = 10_000;
const MAX_EXPRESSION_DEPTH: usize = 1_024;
const MAX_JOINED: usize = 128;
const MAX_PARTS: usize = 1_000;

/// For before parsing: a chain of operators becomes a tree as deep as it is long, and dropping that uses the stack.
pub fn check_tokens<'a>(tokens: impl IntoIterator<Item = &'a TokenWithSpan>) -> Result<(), SqlError> {
    use Token::{Comma, Number, Period, Placeholder, SingleQuotedString, Whitespace, Word};
    let is_flat = |token: &Token| match token {
        Word(word) => matches!(word.keyword, Keyword::NoKeyword | Keyword::AS),
        other => matches!(other, Comma | Number(..) | Period | Placeholder(_) | SingleQuotedString(_) | Whitespace(_)),
    };
    match tokens.into_iter().filter(|token| !is_flat(&token.token)).nth(MAX_OPERATORS) {
        Some(_) => Err(SqlError::new(format!("a statement may have {MAX_OPERATORS} keywords, operators and brackets"))),
        None => Ok(()),
    }
}

pub fn check_tree(statement: &impl Visit) -> Result<(), SqlError> {
    statement.visit(&mut Size::default()).break_value().map_or(Ok(()), |limit| Err(SqlError::new(limit)))
}

#[derive(Default)]
struct Size {
    depth: usize,
    /// SELECTs and tables so far. A query of a WITH counts wherever it is read, since it is planned there.
    parts: usize,
    /// The queries of the WITHs, with their names and the parts before them.
    definitions: HashMap<*const Query, (String, usize)>,
    parts_of_name: HashMap<String, usize>,
}

fn at_most(count: usize, most: usize, limit: impl FnOnce() -> String) -> ControlFlow<String> {
    if count > most { ControlFlow::Break(limit()) } else { ControlFlow::Continue(()) }
}

impl Size {
    fn add(&mut self, parts: usize) -> ControlFlow<String> {
        self.parts += parts;
        at_most(self.parts, MAX_PARTS, || {
            format!("a statement may have {MAX_PARTS} SELECTs and tables, where those of a WITH count for each use")
        })
    }
}

impl Visitor for Size {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        self.definitions.entry(query).and_modify(|(_, before)| *before = self.parts);
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.definitions.insert(&*named.query, (named.alias.name.value.to_lowercase(), 0));
        }
        at_most(self.definitions.len(), MAX_PARTS, || format!("a WITH may have {MAX_PARTS} queries"))
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        if let Some((name, before)) = self.definitions.remove(&std::ptr::from_ref(query)) {
            self.parts_of_name.insert(name, std::mem::replace(&mut self.parts, before) - before);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        let joined = select.from.iter().map(|from| 1 + from.joins.len()).sum();
        at_most(joined, MAX_JOINED, || format!("a SELECT may join {MAX_JOINED} tables"))?;
        self.add(1)
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<String> {
        let name = name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.add(name.and_then(|name| self.parts_of_name.get(&name)).map_or(1, |&parts| parts.max(1)))
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        at_most(self.depth, MAX_EXPRESSION_DEPTH, || {
            format!("an expression may chain {MAX_EXPRESSION_DEPTH} operators; write a long OR as IN (...)")
        })
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}
