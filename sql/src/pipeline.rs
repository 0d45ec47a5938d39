//! A pipeline file, statement by statement.

use std::collections::BTreeMap;
use std::path::Path;

use afterimage_model::stream::{ROWKEY, STAMP};
use afterimage_model::{Catalog, Column, Definition, Relation, RelationId, Role, Schema, Type};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use crate::columns::{add_column, parse_columns, parse_type};
use crate::derived::plan_query;
use crate::dialect::{error_here, parser, take_word, take_words, tokenize};
use crate::ksql::Clauses;
use crate::options::{Environment, Options, Setting};
use crate::stages::{Staged, Stager};
use crate::{
    Derivation, Home, Input, Mirror, Operator, Origin, Settings, SinkSpec, SourceSpec, SqlError, sink, source,
};

/// A pipeline file that is whole and can run.
#[derive(Clone)]
pub struct Pipeline {
    /// In the file's order, so a table follows those that it reads.
    pub tables: Vec<Table>,
    pub sinks: Vec<SinkSpec>,
    pub(crate) text: String,
    /// As they stand at the file's end.
    pub(crate) settings: Settings,
    /// By name, once it is spread over shards.
    pub(crate) homes: BTreeMap<String, Home>,
    /// The catalog that all shards have, once it has been agreed on.
    pub(crate) agreed: Option<Catalog>,
}

#[derive(Clone)]
pub struct Table {
    /// Its ids are 0 until [`Pipeline::bind`].
    pub relation: Relation,
    pub body: Body,
    pub(crate) at: Location,
}

#[allow(clippy::large_enum_variant, reason = "a pipeline has few tables")]
#[derive(Clone)]
pub enum Body {
    Source(SourceSpec),
    Derived(Box<Derivation>),
    /// The next table holds its state.
    Operator(Box<Operator>),
    State,
    Mirror(Box<Mirror>),
}

impl Body {
    pub fn operator(&self) -> Option<&Operator> {
        match self {
            Body::Operator(operator) => Some(operator),
            _ => None,
        }
    }

    /// Each use of another relation.
    pub fn reads(&self) -> Vec<&Input> {
        match self {
            Body::Derived(derivation) => derivation.join.inputs.iter().collect(),
            Body::Operator(operator) => operator.reads().collect(),
            Body::Mirror(mirror) => vec![&mirror.of],
            Body::Source(_) | Body::State => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Table,
    Stream,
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
            let (catalog, settings, tables, types, sinks) = Default::default();
            let parser = parser(tokenize(text)?);
            FileParser { parser, text, folder, environment, lookup, catalog, settings, tables, types, sinks }.file()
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
            return Err(SqlError::new("a pipeline has no INSERT; to merge streams, write one SELECT with UNION ALL"));
        }
        let creates = take_word(&mut self.parser, "CREATE");
        // Running an edited file always replaces, and no source is ever written to.
        take_words(&mut self.parser, &["OR", "REPLACE"]);
        take_word(&mut self.parser, "SOURCE");
        if creates && take_word(&mut self.parser, "SINK") {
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
            Err(error_here(&self.parser, "expected SET, CREATE TABLE, CREATE STREAM or CREATE SINK"))
        }
    }

    fn relation(&mut self, kind: Kind) -> Result<(), SqlError> {
        take_words(&mut self.parser, &["IF", "NOT", "EXISTS"]);
        let name = self.parser.parse_identifier()?;
        let (name, at) = (name.value, name.span.start);
        if let Some(other) = self.catalog.find(&name) {
            return Err(
                SqlError::new(format!("the table {} is already declared; choose another name", other.name)).at(at)
            );
        }
        let has_columns = self.parser.consume_token(&Token::LParen);
        let columns = has_columns.then(|| parse_columns(&mut self.parser, &self.types)).transpose()?;
        let mut options = Options::parse(&mut self.parser, self.environment)?;
        let retention_micros = options.duration("RETENTION")?;
        let table = |schema, definition, body| {
            let relation =
                Relation { id: RelationId::default(), name: name.clone(), schema, definition, retention_micros };
            Table { relation, body, at }
        };
        let tables = match (columns, take_word(&mut self.parser, "AS")) {
            (None, true) => self.derived(kind, (&name, at), options, table)?,
            (declared, false) => {
                let columns =
                    |spec: &SourceSpec| self.columns(kind, &name, spec, declared).map_err(|error| error.at(at));
                let source::Declared { spec, schema, origin, actor } =
                    source::declare(options, &self.settings, self.folder, columns)?;
                let schema = if kind == Kind::Stream { source_stream(schema)? } else { schema };
                vec![table(schema, Definition::Source { origin, actor }, Body::Source(spec))]
            }
            (Some(_), true) => return Err(SqlError::new("a SELECT gives the columns; remove the column list").at(at)),
        };
        self.catalog.relations.extend(tables.iter().map(|table| table.relation.clone()));
        self.tables.extend(tables);
        Ok(())
    }

    /// Reads a `SELECT`, and gives its stages. `table` makes the last of them.
    fn derived(
        &mut self,
        kind: Kind,
        (name, at): (&str, Location),
        mut options: Options,
        table: impl FnOnce(Schema, Definition, Body) -> Table,
    ) -> Result<Vec<Table>, SqlError> {
        let start = self.parser.peek_token_ref().span.start;
        let (query, clauses) = Clauses::parse(&mut self.parser)?;
        let sql = between(self.text, start, self.parser.get_current_token().span.end).to_owned();
        if sql.contains("${") {
            return Err(SqlError::new("a SELECT is kept in the store, so it cannot hold ${...}; write the value out"));
        }
        let is_for_topic = clauses.emit.is_some() || !options.is_empty();
        let words = tokenize(&sql)?.iter().map(|token| format!("{token} ")).collect();
        let logical = plan_query(&self.catalog, query, &clauses, |_| ())?;
        let mut stager = Stager::new((&self.catalog, &self.tables), (name, at), (&logical, &clauses), words)?;
        let Staged { schema, body } = match kind {
            Kind::Table => stager.table()?,
            Kind::Stream => {
                let time = ["TIMESTAMP", "TIMESTAMP_FORMAT"].map(|name| options.take(name));
                stager.stream(|schema| source::time_column(time, schema))?
            }
        };
        let window = body.operator().and_then(|operator| Some(operator.aggregate()?.window?.shape));
        let own = table(schema, Definition::Derived { sql }, body);
        let relation = own.relation.clone();
        let tables = stager.into_tables(own);
        let sources = sources_of(name, &self.tables.iter().chain(&tables).collect::<Vec<_>>());
        let reads_topics = sources.iter().all(|spec| matches!(spec.origin, Origin::Kafka { .. }));
        let source = sources.first().filter(|_| is_for_topic && reads_topics);
        self.sinks.extend(sink::implied(&relation, window, options, source.copied(), &self.settings)?);
        Ok(tables)
    }

    fn columns(
        &self,
        kind: Kind,
        table: &str,
        spec: &SourceSpec,
        declared: Option<Schema>,
    ) -> Result<Schema, SqlError> {
        if kind == Kind::Stream && declared.as_ref().is_some_and(|declared| !declared.key.is_empty()) {
            return Err(SqlError::new("a stream has no PRIMARY KEY; write KEY"));
        } else if kind == Kind::Stream && !spec.can_be_stream() {
            return Err(SqlError::new(
                "changes to a database make a TABLE; read them one by one with changes('table')",
            ));
        }
        // A list of only the KEY columns asks for the others, as one of only a table's key does.
        let declared = declared.map(|mut declared| {
            let columns = declared.columns.iter().enumerate().filter(|_| kind == Kind::Stream);
            declared.key.extend(columns.filter(|(_, column)| column.role == Role::MessageKey).map(|(at, _)| at));
            declared
        });
        let found = (self.lookup)(table, spec, declared.as_ref())
            .map_err(|reason| SqlError::new(format!("could not look up the columns of {table}: {reason}")))?;
        let Schema { columns: given, mut key } =
            found.or(declared).ok_or_else(|| SqlError::new("add a column list after the name, or AS SELECT ..."))?;
        let mut columns = Vec::new();
        given.into_iter().try_for_each(|column| add_column(&mut columns, column))?;
        if kind == Kind::Stream {
            key.drain(..).for_each(|at| columns[at].role = Role::MessageKey);
        } else if key.is_empty() || columns.iter().any(|column| column.role == Role::MessageKey) {
            return Err(SqlError::new(format!("the table {table} has no key; mark a column PRIMARY KEY")));
        }
        Ok(Schema { columns, key })
    }
}

/// Adds the pseudo-columns to those that a stream declares.
fn source_stream(Schema { mut columns, .. }: Schema) -> Result<Schema, SqlError> {
    if let Some((name, _)) = STAMP.iter().find(|(name, _)| Column::find(&columns, name).is_some()) {
        return Err(SqlError::new(format!("every stream has {name} already; remove it from the column list")));
    }
    if columns.iter().all(|column| column.role != Role::MessageKey) && Column::find(&columns, ROWKEY).is_none() {
        columns.push(Column::hidden(ROWKEY, Type::String));
    }
    Ok(Schema::stream(columns))
}

/// The sources that a relation's rows come from, leftmost first.
fn sources_of<'a>(name: &str, tables: &[&'a Table]) -> Vec<&'a SourceSpec> {
    match tables.iter().find(|table| table.relation.name == name).map(|table| &table.body) {
        Some(Body::Source(spec)) => vec![spec],
        body => body.into_iter().flat_map(Body::reads).flat_map(|input| sources_of(&input.table, tables)).collect(),
    }
}

fn between(text: &str, start: Location, end: Location) -> &str {
    let offset = |at: Location| {
        let line: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
        text[line..].char_indices().nth(at.column as usize - 1).map_or(text.len(), |(column, _)| line + column)
    };
    &text[offset(start)..offset(end)]
}
