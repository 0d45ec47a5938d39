//! Reads a pipeline file, statement by statement.

mod inserts;
mod relations;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use afterimage_model::{Catalog, Column, Micros, Schema, time};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use self::inserts::Targets;
use self::relations::Kind;
use crate::columns::{add_column, parse_type};
use crate::derived::plan_query;
use crate::dialect::{error_here, parser, take_word, take_words, tokenize};
use crate::ksql::{Clauses, parse_definition, with_variables};
use crate::options::{Environment, Setting};
use crate::published::Inherited;
use crate::{Body, Pipeline, Settings, SinkSpec, SourceSpec, SqlError, Table, sink};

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
        let text = &with_variables(text);
        let read = || {
            let (catalog, settings, tables, types, sinks) = Default::default();
            let (tokens, formats) = (tokenize(text)?, HashMap::new());
            let (targets, parser) = (Targets::find(&tokens), parser(tokens));
            let clock = time::now() - targets.of_values.len() as Micros * time::MILLISECOND;
            FileParser {
                parser,
                text,
                folder,
                environment,
                lookup,
                catalog,
                settings,
                tables,
                types,
                sinks,
                targets,
                formats,
                clock,
            }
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
    tables: Vec<Table>,
    /// What `CREATE TYPE` has named.
    types: Vec<Column>,
    sinks: Vec<SinkSpec>,
    targets: Targets,
    /// Of each relation that comes from topics alone.
    formats: HashMap<String, Inherited>,
    /// The time of the last `INSERT INTO ... VALUES`.
    clock: Micros,
}

/// A `SELECT`, as written and as planned.
struct Select {
    sql: String,
    /// Its text, less its spacing and comments.
    words: String,
    clauses: Clauses,
    logical: LogicalPlan,
}

impl FileParser<'_> {
    fn file(mut self) -> Result<Pipeline, SqlError> {
        loop {
            while self.parser.consume_token(&Token::SemiColon) {}
            let first = self.parser.peek_token();
            if first.token == Token::EOF {
                break;
            }
            self.statement().map_err(|error| error.at(first.span.start))?;
            if !matches!(self.parser.peek_token_ref().token, Token::SemiColon | Token::EOF) {
                return Err(error_here(&self.parser, "expected the end of the statement; is a ; missing before this?"));
            }
        }
        if self.tables.is_empty() {
            return Err(SqlError::new("the pipeline declares no table; add CREATE TABLE name (...) WITH (...);"));
        }
        // An INSERT may stand after all that reads its stream, so this is known only now.
        let mut mixed = Vec::new();
        for Table { relation, body, .. } in &mut self.tables {
            if let Body::Operator(operator) = body {
                operator.flow.note_mixing(&mixed);
                mixed.extend(operator.flow.is_mixed.then(|| relation.name.clone()));
            }
        }
        Ok(Pipeline {
            tables: self.tables,
            sinks: self.sinks,
            text: self.text.to_owned(),
            settings: self.settings,
            homes: BTreeMap::new(),
            agreed: None,
        })
    }

    fn statement(&mut self) -> Result<(), SqlError> {
        if take_word(&mut self.parser, "SET") {
            let name = self.parser.next_token();
            let Token::SingleQuotedString(text) = name.token else {
                return Err(SqlError::new("write SET 'name' = 'value', with single quotes"));
            };
            return self.settings.set(Setting::parse(&mut self.parser, text, name.span.start, self.environment)?);
        }
        if take_words(&mut self.parser, &["INSERT", "INTO"]) {
            return self.insert();
        }
        if parse_definition(&mut self.parser)?.is_some() {
            return Ok(());
        }
        if take_word(&mut self.parser, "UNSET") {
            self.settings.unset(&self.parser.parse_literal_string()?);
            return Ok(());
        }
        if take_word(&mut self.parser, "DROP") {
            return self.drop_nothing();
        }
        let creates = take_word(&mut self.parser, "CREATE");
        // Running an edited file always replaces, and no source is ever written to.
        take_words(&mut self.parser, &["OR", "REPLACE"]);
        take_word(&mut self.parser, "SOURCE");
        if creates && (take_word(&mut self.parser, "CONNECTOR") || take_words(&mut self.parser, &["SINK", "CONNECTOR"]))
        {
            Err(SqlError::new(
                "no connector is needed: name a database in a table's WITH, or write CREATE SINK name FROM table",
            ))
        } else if creates && take_word(&mut self.parser, "SINK") {
            let sink = sink::parse(&mut self.parser, &self.catalog, &self.sinks, &self.settings, self.environment)?;
            self.sinks.push(sink);
            Ok(())
        } else if creates && take_word(&mut self.parser, "TABLE") {
            self.relation(Kind::Table)
        } else if creates && take_word(&mut self.parser, "STREAM") {
            self.relation(Kind::Stream)
        } else if creates && take_word(&mut self.parser, "TYPE") {
            take_words(&mut self.parser, &["IF", "NOT", "EXISTS"]);
            let name = self.parser.parse_identifier()?.value;
            take_word(&mut self.parser, "AS");
            let ty = parse_type(&mut self.parser, &self.types)?;
            add_column(&mut self.types, Column::new(name, ty))
        } else {
            Err(error_here(&self.parser, "expected SET, CREATE TABLE, CREATE STREAM, CREATE SINK or INSERT INTO"))
        }
    }

    /// Scripts often clear the way for their own statements. Nothing in the store is dropped.
    fn drop_nothing(&mut self) -> Result<(), SqlError> {
        let parser = &mut self.parser;
        let is_optional = ["STREAM", "TABLE"].into_iter().any(|kind| take_words(parser, &[kind, "IF", "EXISTS"]));
        if !is_optional || self.catalog.find(&parser.parse_identifier()?.value).is_some() {
            return Err(SqlError::new("to drop a table or a stream, take its CREATE out of the file"));
        }
        take_words(parser, &["DELETE", "TOPIC"]);
        Ok(())
    }

    fn select(&mut self) -> Result<Select, SqlError> {
        let start = self.parser.peek_token_ref().span.start;
        let (query, clauses) = Clauses::parse(&mut self.parser)?;
        let sql = between(self.text, start, self.parser.get_current_token().span.end).to_owned();
        if sql.contains("${") {
            return Err(SqlError::new("a SELECT is kept in the store, so it cannot hold ${...}; write the value out"));
        }
        let words = tokenize(&sql)?.iter().map(|token| format!("{token} ")).collect();
        Ok(Select { logical: plan_query(&self.catalog, query, &clauses, |_| ())?, sql, words, clauses })
    }
}

fn between(text: &str, start: Location, end: Location) -> &str {
    let offset = |at: Location| {
        let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
        text[line..].char_indices().nth(at.column as usize - 1).map_or(text.len(), |(column, _)| line + column)
    };
    &text[offset(start)..offset(end)]
}
