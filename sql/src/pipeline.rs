//! A pipeline file, statement by statement.

use std::path::Path;

use afterimage_model::{Catalog, Definition, Relation, RelationId, Schema};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use crate::columns::{add_column, parse_columns};
use crate::derived::plan_query;
use crate::dialect::{error_here, parser, take_word, tokenize};
use crate::options::{Environment, Options, Setting};
use crate::{Derivation, Settings, SinkSpec, SourceSpec, SqlError, sink, source};

/// A pipeline file that is whole and can run.
pub struct Pipeline {
    /// In the file's order, so a table follows those that it reads.
    pub tables: Vec<Table>,
    pub sinks: Vec<SinkSpec>,
    pub(crate) text: String,
}

pub struct Table {
    /// Its ids are 0 until [`Pipeline::bind`].
    pub relation: Relation,
    pub body: Body,
    pub(crate) at: Location,
}

#[allow(clippy::large_enum_variant, reason = "a pipeline has few tables")]
pub enum Body {
    Source(SourceSpec),
    Derived(Box<Derivation>),
}

/// Asks the named table's source for its columns, given any that the file declares. `None` lets the declared ones stand.
/// The options that name columns are not in the spec yet.
pub type ColumnLookup<'a> = &'a dyn Fn(&str, &SourceSpec, Option<&Schema>) -> Result<Option<Schema>, String>;

impl Pipeline {
    /// `folder` is the one that holds the file; `environment` gives the values of `${X}`.
    pub fn parse(text: &str, folder: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, SqlError> {
        Self::parse_with(text, folder, environment, &|_, _, _| Ok(None))
    }

    /// As [`Pipeline::parse`], where `lookup` can supply the columns that the file leaves out.
    pub fn parse_with(
        text: &str,
        folder: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
        lookup: ColumnLookup<'_>,
    ) -> Result<Self, SqlError> {
        let read = || {
            let (catalog, settings, sinks) = Default::default();
            FileParser { parser: parser(tokenize(text)?), text, folder, environment, lookup, catalog, settings, sinks }
                .file()
        };
        read().map_err(|error| error.within(text))
    }
}

struct FileParser<'a> {
    parser: Parser<'static>,
    text: &'a str,
    folder: &'a Path,
    environment: Environment<'a>,
    lookup: ColumnLookup<'a>,
    /// The tables declared so far.
    catalog: Catalog,
    settings: Settings,
    sinks: Vec<SinkSpec>,
}

impl FileParser<'_> {
    fn file(mut self) -> Result<Pipeline, SqlError> {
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
        Ok(Pipeline { tables, sinks: self.sinks, text: self.text.to_owned() })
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
        let creates = take_word(&mut self.parser, "CREATE");
        if creates && take_word(&mut self.parser, "SINK") {
            let sink = sink::parse(&mut self.parser, &self.catalog, &self.sinks, &self.settings, self.environment)?;
            self.sinks.push(sink);
            return Ok(None);
        }
        if creates && take_word(&mut self.parser, "TABLE") {
            let table = self.table()?;
            self.catalog.relations.push(table.relation.clone());
            return Ok(Some(table));
        }
        Err(error_here(&self.parser, "expected SET, CREATE TABLE or CREATE SINK"))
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
            (declared, false) => {
                let columns = |spec: &SourceSpec| self.columns(&name, spec, declared).map_err(|error| error.at(at));
                let source::Declared { spec, schema, origin, actor } =
                    source::declare(options, &self.settings, self.folder, columns)?;
                (schema, Definition::Source { origin, actor }, Body::Source(spec))
            }
            (Some(_), true) => return Err(SqlError::new("a SELECT gives the columns; remove the column list").at(at)),
        };
        let relation = Relation { id: RelationId::default(), name, schema, definition, retention_micros };
        Ok(Table { relation, body, at })
    }

    fn columns(&self, table: &str, spec: &SourceSpec, declared: Option<Schema>) -> Result<Schema, SqlError> {
        let found = (self.lookup)(table, spec, declared.as_ref())
            .map_err(|reason| SqlError::new(format!("could not look up the columns of {table}: {reason}")))?;
        let Schema { columns: given, key } =
            found.or(declared).ok_or_else(|| SqlError::new("add a column list after the name, or AS SELECT ..."))?;
        if key.is_empty() {
            return Err(SqlError::new(format!("the table {table} has no key; mark a column PRIMARY KEY")));
        }
        let mut columns = Vec::new();
        given.into_iter().try_for_each(|column| add_column(&mut columns, column))?;
        Ok(Schema { columns, key })
    }
}

fn between(text: &str, start: Location, end: Location) -> &str {
    let offset = |at: Location| {
        let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
        text[line..].char_indices().nth(at.column as usize - 1).map_or(text.len(), |(column, _)| line + column)
    };
    &text[offset(start)..offset(end)]
}
