//! `INSERT INTO`: `SELECT` adds a query to a stream, and `VALUES` a message to a source that has no server.

use afterimage_model::time;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::IsOptional;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{FileParser, Select};
use crate::dialect::take_word;
use crate::error::nearest;
use crate::options::Options;
use crate::stages::{Stager, add_branch};
use crate::{Body, Origin, SourceSpec, SqlError, Table, listed};

/// Each `INSERT` of a file, by the name that it writes to. A relation must know of them when it is declared.
#[derive(Default)]
pub(super) struct Targets {
    pub of_values: Vec<String>,
    pub of_selects: Vec<String>,
}

impl Targets {
    pub fn find(tokens: &[TokenWithSpan]) -> Self {
        let mut targets = Self::default();
        for statement in tokens.split(|token| token.token == Token::SemiColon) {
            let mut words = statement
                .iter()
                .filter_map(|token| if let Token::Word(word) = &token.token { Some(word) } else { None });
            if let (Some(insert), Some(_), Some(name)) = (words.next(), words.next(), words.next())
                && insert.keyword == Keyword::INSERT
            {
                let selects = words.any(|word| word.keyword == Keyword::SELECT);
                (if selects { &mut targets.of_selects } else { &mut targets.of_values })
                    .push(name.value.to_lowercase());
            }
        }
        targets
    }

    pub fn has_values(&self, name: &str) -> bool {
        self.of_values.contains(&name.to_lowercase())
    }

    pub fn has_selects(&self, name: &str) -> bool {
        self.of_selects.contains(&name.to_lowercase())
    }
}

impl FileParser<'_> {
    /// Reads what follows `INSERT INTO`.
    pub(super) fn insert(&mut self) -> Result<(), SqlError> {
        let name = self.parser.parse_identifier()?;
        let at = name.span.start;
        let name = self.catalog.find(&name.value).map(|relation| relation.name.clone()).ok_or_else(|| {
            let hint = nearest(&name.value, self.catalog.declared().map(|relation| relation.name.as_str()));
            SqlError::new(format!("no stream {} is declared above{hint}", name.value)).at(at)
        })?;
        let columns = self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
        if take_word(&mut self.parser, "VALUES") {
            return self.insert_values(&name, &columns);
        } else if !columns.is_empty() {
            return Err(SqlError::new("the SELECT names the columns; remove the column list"));
        }
        let mut options = Options::parse(&mut self.parser, self.environment)?;
        options.take("QUERY_ID");
        options.finish()?;
        let Select { sql, words, clauses, logical } = self.select()?;
        let targets = [inserted(&name), name.clone()];
        let place = self.tables.iter().take_while(|table| !targets.contains(&table.relation.name)).count();
        let stager = Stager::new((&self.catalog, &self.tables), (&name, at), (&logical, &clauses), words.clone())?;
        let (branch, stages) = stager.branch(&self.tables[place])?;
        if let [table, state, ..] = &mut self.tables[place..] {
            add_branch([table, state], branch, &sql, &words);
        }
        self.catalog.relations.extend(stages.iter().map(|stage| stage.relation.clone()));
        self.tables = reorder(std::mem::take(&mut self.tables).into_iter().chain(stages).collect())?;
        Ok(())
    }

    fn insert_values(&mut self, name: &str, columns: &[Ident]) -> Result<(), SqlError> {
        let own = [name.to_owned(), own_source(name)];
        let source = self.tables.iter_mut().find_map(|Table { relation, body, .. }| match body {
            Body::Source(SourceSpec { origin: Origin::Listed(rows), .. }) if own.contains(&relation.name) => {
                Some((&relation.schema, rows))
            }
            _ => None,
        });
        let (schema, rows) = source.ok_or_else(|| {
            SqlError::new(format!(
                "VALUES stand in for a source's topic where no broker is set; add this row where {name} is read from"
            ))
        })?;
        self.clock += time::MILLISECOND;
        for values in self.parser.parse_values(false, false)?.rows {
            rows.push(listed::row(schema, columns, values.content, self.clock)?);
        }
        Ok(())
    }
}

/// The name of a stream's own source, where `INSERT INTO ... SELECT` feeds the stream too.
pub(super) fn own_source(stream: &str) -> String {
    format!("{stream}$source")
}

/// The name of what is inserted into a stream that has a source of its own. It precedes that stream.
pub(super) fn inserted(stream: &str) -> String {
    format!("{stream}$inserted")
}

/// Puts each table after those that it reads, which an `INSERT` may have changed. The rest keep their order.
fn reorder(mut left: Vec<Table>) -> Result<Vec<Table>, SqlError> {
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let is_left = |name: &str| left.iter().any(|table| table.relation.name == name);
        let is_ready = |table: &Table| {
            !matches!(table.body, Body::State) && !table.body.reads().iter().any(|input| is_left(&input.table))
        };
        let next = left
            .iter()
            .position(is_ready)
            .ok_or_else(|| SqlError::new("this INSERT feeds a stream with its own records"))?;
        let with_state = usize::from(left[next].body.operator().is_some());
        ordered.extend(left.drain(next..=next + with_state));
    }
    Ok(ordered)
}
