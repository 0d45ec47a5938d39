//! `CREATE TABLE` and `CREATE STREAM`.

use afterimage_model::stream::{ROWKEY, STAMP};
use afterimage_model::{Column, Definition, Relation, RelationId, Role, Schema, Type};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::inserts::{inserted, own_source};
use super::{FileParser, Select};
use crate::columns::{add_column, parse_columns};
use crate::derived::add_tables_read;
use crate::dialect::{take_word, take_words};
use crate::options::Options;
use crate::published::{self, Inherited};
use crate::stages::{Staged, Stager, merged, merged_into};
use crate::{Body, Destination, Origin, SourceSpec, SqlError, Table, source};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Table,
    Stream,
}

impl FileParser<'_> {
    pub(super) fn relation(&mut self, kind: Kind) -> Result<(), SqlError> {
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
            (declared, false) => self.source(kind, (&name, at), declared, options, table)?,
            (Some(_), true) => return Err(SqlError::new("a SELECT gives the columns; remove the column list").at(at)),
        };
        self.catalog.relations.extend(tables.iter().map(|table| table.relation.clone()));
        self.tables.extend(tables);
        Ok(())
    }

    fn source(
        &mut self,
        kind: Kind,
        (name, at): (&str, Location),
        declared: Option<Schema>,
        options: Options,
        table: impl FnOnce(Schema, Definition, Body) -> Table,
    ) -> Result<Vec<Table>, SqlError> {
        let (has_values, has_selects) = (self.targets.has_values(name), self.targets.has_selects(name));
        let has_no_broker = options.has("KAFKA_TOPIC") && self.settings.get("kafka.bootstrap.servers").is_none();
        let is_listed = has_no_broker && (has_values || has_selects);
        let columns = |spec: &SourceSpec| self.columns(kind, name, spec, declared).map_err(|error| error.at(at));
        let source::Declared { spec, schema, origin, actor } =
            source::declare(options.clone(), is_listed, &self.settings, self.folder, columns)?;
        let schema = if kind == Kind::Stream { source_stream(schema)? } else { schema };
        let formats = matches!(spec.origin, Origin::Kafka { .. }).then(|| Inherited::of_source(&spec));
        self.formats.extend(formats.map(|formats| (name.to_owned(), formats)));
        let is_fed = has_selects && kind == Kind::Stream;
        let (time, mark) = (spec.time_column.clone(), (is_fed && formats.is_some()).then(String::new));
        let mut own = table(schema, Definition::Source { origin, actor, mark }, Body::Source(spec));
        if !is_fed {
            return Ok(vec![own]);
        }
        // Only the inserted records go to a topic, and only those of other producers are read from it.
        let (whole, mut inserts) = (own.clone(), own.clone());
        (own.relation.name, inserts.relation.name) = (own_source(name), inserted(name));
        let (own, inserts) = ((has_values || !is_listed).then_some(own), merged_into(inserts, None, time)?);
        let whole = merged_into(whole, own.iter().chain([&inserts[0]]).map(|part| &part.relation), None)?;
        let options = options.only(&published::TOPIC_OPTIONS);
        if let Some(mut sink) = published::implied(&inserts[0].relation, None, options, formats, &self.settings)?
            && let Destination::Topic(topic) = &mut sink.destination
        {
            (sink.name, topic.read_by) = (name.to_owned(), Some(own_source(name)));
            self.sinks.push(sink);
        }
        Ok(own.into_iter().chain(inserts).chain(whole).collect())
    }

    /// Reads a `SELECT`, and gives its stages. `table` makes the last of them.
    fn derived(
        &mut self,
        kind: Kind,
        (name, at): (&str, Location),
        mut options: Options,
        table: impl FnOnce(Schema, Definition, Body) -> Table,
    ) -> Result<Vec<Table>, SqlError> {
        let Select { sql, words, clauses, logical } = self.select()?;
        let is_for_topic = clauses.emit.is_some() || !options.is_empty();
        let mut stager = Stager::new((&self.catalog, &self.tables), (name, at), (&logical, &clauses), words)?;
        let Staged { schema, body } = match kind {
            Kind::Table => stager.table()?,
            Kind::Stream => {
                let time = ["TIMESTAMP", "TIMESTAMP_FORMAT"].map(|name| options.take(name));
                match stager.stream(|schema| source::time_column(time.clone(), schema))? {
                    Staged { schema, body: Body::Operator(first) } if self.targets.has_selects(name) => {
                        let time = source::time_column(time, &schema)?;
                        merged(schema, vec![first.flow], time)?
                    }
                    whole => whole,
                }
            }
        };
        let window = body.operator().and_then(|operator| Some(operator.aggregate()?.window?.shape));
        let own = table(schema, Definition::Derived { sql }, body);
        let relation = own.relation.clone();
        let tables = stager.into_tables(Some(own));
        let mut inputs = Vec::new();
        add_tables_read(&logical, &mut inputs);
        let formats: Option<Vec<_>> = inputs.iter().map(|input| self.formats.get(input).copied()).collect();
        let inherited = formats.and_then(|formats| formats.first().copied());
        let sink = published::implied(&relation, window, options, inherited.filter(|_| is_for_topic), &self.settings)?;
        let own = inherited.map(|inherited| sink.as_ref().and_then(Inherited::of_sink).unwrap_or(inherited));
        self.formats.extend(own.map(|formats| (name.to_owned(), formats)));
        self.sinks.extend(sink);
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
