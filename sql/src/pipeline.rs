//! A pipeline file, statement by statement.

use std::path::Path;

use afterimage_model::{Catalog, Definition, Relation, RelationId};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use crate::columns::parse_columns;
use crate::derived::plan_query;
use crate::dialect::{error_here, parser, take_word, tokenize};
use crate::options::{Environment, Options, Setting};
use crate::{Derivation, Settings, SourceSpec, SqlError, source};

/// A pipeline file that is whole and can run.
pub struct Pipeline {
    /// In the file's order, so a table follows those that it reads.
    pub tables: Vec<Table>,
    pub(crate) text: String,
}

pub struct Table {
    /// Its ids are 0 until [`Pipeline::bind`].
    pub relation: Relation,
    pub body: Body,
    pub(crate) at: Location,
}

pub enum Body {
    Source(SourceSpec),
    Derived(Box<Derivation>),
}

impl Pipeline {
    /// `folder` is the one that holds the file; `environment` gives the values of `${X}`.
    pub fn parse(text: &str, folder: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, SqlError> {
        let read = || {
            let (catalog, settings) = Default::default();
            FileParser { parser: parser(tokenize(text)?), text, folder, environment, catalog, settings }.tables()
        };
        let tables = read().map_err(|error| error.within(text))?;
        Ok(Self { tables, text: text.to_owned() })
    }
}

struct FileParser<'a> {
    parser: Parser<'static>,
    text: &'a str,
    folder: &'a Path,
    environment: Environment<'a>,
    /// The tables declared so far.
    catalog: Catalog,
    settings: Settings,
}

impl FileParser<'_> {
    fn tables(mut self) -> Result<Vec<Table>, SqlError> {
        let mut tables = Vec::new();
        loop {
            while self.parser.consume_token(&Token::SemiColon) {}
            let first = self.parser.peek_token();
            if first.token == Token::EOF {
                break;
            }
            tables.extend(self.statement().map_err(|error| error.at(first.span.start))?);
            if !matches!(self.parser.peek_token_ref().token, Token::SemiColon | Token::EOF) {
                return Err(error_here(&self.parser, "expected the end of the statement; is a ; missing before this?"));
            }
        }
        if tables.is_empty() {
            return Err(SqlError::new("the pipeline declares no table; add CREATE TABLE name (...) WITH (...);"));
        }
        Ok(tables)
    }

    fn statement(&mut self) -> Result<Option<Table>, SqlError> {
        if take_word(&mut self.parser, "SET") {
            let name = self.parser.next_token();
            let Token::SingleQuotedString(text) = name.token else {
                return Err(SqlError::new("write SET 'name' = 'value', with single quotes"));
            };
            self.settings.set(Setting::parse(&mut self.parser, text, name.span.start, self.environment)?)?;
            return Ok(None);
        }
        if take_word(&mut self.parser, "CREATE") && take_word(&mut self.parser, "TABLE") {
            let table = self.table()?;
            self.catalog.relations.push(table.relation.clone());
            return Ok(Some(table));
        }
        Err(error_here(&self.parser, "expected SET or CREATE TABLE"))
    }

    fn table(&mut self) -> Result<Table, SqlError> {
        let name = self.parser.parse_identifier()?;
        let (name, at) = (name.value, name.span.start);
        if let Some(other) = self.catalog.find(&name) {
            return Err(
                SqlError::new(format!("the table {} is already declared; choose another name", other.name)).at(at)
            );
        }
        let columns = self.parser.consume_token(&Token::LParen).then(|| parse_columns(&mut self.parser)).transpose()?;
        let mut options = Options::parse(&mut self.parser, self.environment)?;
        let retention_micros = options.duration("RETENTION")?;

        let (schema, definition, body) = match (columns, take_word(&mut self.parser, "AS")) {
            (None, true) => {
                options.finish()?;
                let start = self.parser.peek_token_ref().span.start;
                let query = self.parser.parse_query()?;
                let sql = between(self.text, start, self.parser.get_current_token().span.end).to_owned();
                if sql.contains("${") {
                    return Err(SqlError::new(
                        "a SELECT is kept in the store, so it cannot hold ${...}; write the value out",
                    ));
                }
                let derivation = plan_query(&self.catalog, query)?;
                (derivation.schema.clone(), Definition::Derived { sql }, Body::Derived(Box::new(derivation)))
            }
            (Some(schema), false) => {
                if schema.key.is_empty() {
                    return Err(SqlError::new(format!("the table {name} has no key; mark a column PRIMARY KEY")).at(at));
                }
                let source::Declared { spec, origin, actor } =
                    source::declare(options, &schema, &self.settings, self.folder)?;
                (schema, Definition::Source { origin, actor }, Body::Source(spec))
            }
            (Some(_), true) => return Err(SqlError::new("a SELECT gives the columns; remove the column list").at(at)),
            (None, false) => return Err(SqlError::new("add a column list after the name, or AS SELECT ...").at(at)),
        };
        let relation = Relation { id: RelationId::default(), name, schema, definition, retention_micros };
        Ok(Table { relation, body, at })
    }
}

fn between(text: &str, start: Location, end: Location) -> &str {
    let offset = |at: Location| {
        let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
        text[line..].char_indices().nth(at.column as usize - 1).map_or(text.len(), |(column, _)| line + column)
    };
    &text[offset(start)..offset(end)]
}
