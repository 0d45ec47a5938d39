//! Spreads a pipeline over shards, each of which runs all of it on its own rows.
//!
//! A relation whose rows lie elsewhere than its reader needs them is read through a [`Mirror`]: an internal relation
//! that follows the commits of every shard, and keeps what belongs to its own.

mod joins;
mod operators;

use std::collections::BTreeMap;
use std::fmt;

use afterimage_model::{ColumnSet, Definition, Relation, RelationId, Role};
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::{Body, Feed, Input, Origin, Pipeline, Settings, SinkSpec, SqlError, Table};

/// Which shard holds a relation's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    First,
    /// The one that reads the partition of this source from which the row, or its root, came.
    Partition(String),
    /// By the routing hash of these columns.
    Hash(Vec<usize>),
    /// Each holds all of them.
    Every,
}

#[derive(Clone, Debug)]
pub struct Mirror {
    pub of: Input,
    /// The others stay NULL, so a change to them goes no further.
    pub columns: ColumnSet,
    /// A stream looks it up by time. Otherwise only each key's last version matters.
    pub needs_every_version: bool,
}

/// The tables that have their homes, in order.
#[derive(Default)]
struct Spreader {
    tables: Vec<Table>,
    homes: BTreeMap<String, Home>,
}

impl Pipeline {
    /// Plans it for more than one shard. Refuses a sink that would need rows of several shards at once.
    pub fn spread(mut self) -> Result<Self, SqlError> {
        let mut spreader = Spreader::default();
        for mut table in std::mem::take(&mut self.tables) {
            let Relation { name, schema, .. } = &table.relation;
            let home = match &mut table.body {
                // A copy from the database does not tell through which partition a row's changes will come.
                Body::Source(spec) if matches!(spec.origin, Origin::Kafka { .. }) && spec.snapshot_from.is_none() => {
                    Home::Partition(name.clone())
                }
                Body::Derived(derivation) => spreader.place_join(&mut derivation.join, schema),
                Body::Operator(operator) => spreader.place_operator(operator, schema),
                Body::Source(_) | Body::State | Body::Mirror(_) => Home::First,
            };
            spreader.homes.insert(name.clone(), home);
            spreader.tables.push(table);
        }
        (self.tables, self.homes) = (spreader.tables, spreader.homes);
        self.sinks.iter().try_for_each(|sink| self.check_sink(sink))?;
        Ok(self)
    }

    /// For the workers' consumer group, unless the file names no broker.
    pub fn kafka_settings(&self) -> Option<&Settings> {
        self.settings.get("kafka.bootstrap.servers").map(|_| &self.settings)
    }

    pub fn home(&self, relation: &str) -> &Home {
        self.homes.get(relation).unwrap_or(&Home::First)
    }

    /// Where a table's rows lie, in words that stay the same for as long as no row has to move.
    pub fn describe_home(&self, relation: &Relation) -> String {
        match self.home(&relation.name) {
            Home::Hash(columns) if !relation.is_mirror() => {
                let places = columns.iter().filter_map(|at| relation.schema.key.iter().position(|key| key == at));
                format!("by the hash of key columns {}", places.map(|place| place + 1).join(", "))
            }
            home => home.to_string(),
        }
    }

    /// The places of the tables that one is made from, directly or not, and its own.
    pub fn lineage(&self, table: usize) -> Vec<usize> {
        let place = |input: &Input| self.tables.iter().position(|table| table.relation.name == input.table);
        let inputs = self.tables[table].body.reads().into_iter().filter_map(place);
        inputs.flat_map(|input| self.lineage(input)).chain([table]).unique().collect()
    }

    fn check_sink(&self, sink: &SinkSpec) -> Result<(), SqlError> {
        let Some(table) = self.tables.iter().find(|table| table.relation.name == sink.from) else { return Ok(()) };
        let (schema, is_in_key) = (&table.relation.schema, |column| sink.key.contains(column));
        let is_whole = match self.home(&sink.from) {
            _ if sink.feed == Feed::Changes || schema.is_stream() => true,
            Home::First => true,
            Home::Hash(columns) => columns.iter().all(is_in_key),
            Home::Partition(_) | Home::Every => schema.key.iter().all(is_in_key),
        };
        is_whole.then_some(()).ok_or_else(|| {
            SqlError::new(format!(
                "rows of {} in different shards could have the same KEY in the sink {}; put the table's key in KEY, \
                 or send a table that is grouped by those columns",
                sink.from, sink.name
            ))
        })
    }
}

impl Spreader {
    /// Has `input` name a relation whose rows lie at `home`. `read` has all the expressions that may use its columns.
    fn bring(&mut self, input: &mut Input, home: Home, read: &[Expr], needs_every_version: bool) {
        if self.homes[&input.table] == home {
            return;
        }
        let original = self.tables.iter().find(|table| table.relation.name == input.table);
        let Table { relation, at, .. } = original.expect("a table follows those that it reads");
        let is_stamp = |at: &usize| input.schema.is_stream() && input.schema.columns[*at].role == Role::Hidden;
        let columns: ColumnSet = (read.iter().flat_map(Expr::column_refs).filter_map(|column| input.index_of(column)))
            .chain(input.schema.key.iter().copied())
            .chain((0..input.schema.columns.len()).filter(is_stamp))
            .collect();
        let names =
            |columns: &mut dyn Iterator<Item = usize>| columns.map(|at| &input.schema.columns[at].name).join(",");
        let place = match &home {
            Home::Hash(columns) => names(&mut columns.iter().copied()),
            home => home.to_string(),
        };
        let purpose = format!("{place}\n{}\n{needs_every_version}", names(&mut columns.iter()));
        let name = format!("{}${:016x}", input.table, xxhash_rust::xxh3::xxh3_64(purpose.as_bytes()));
        if self.homes.insert(name.clone(), home).is_none() {
            let definition = Definition::Mirror { of: input.table.clone() };
            let relation = Relation { id: RelationId::default(), name: name.clone(), definition, ..relation.clone() };
            let body = Body::Mirror(Box::new(Mirror { of: input.clone(), columns, needs_every_version }));
            self.tables.push(Table { relation, body, at: *at });
        }
        input.table = name;
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Home::First => write!(f, "in the first shard"),
            Home::Partition(source) => write!(f, "by the partitions of {source}"),
            Home::Hash(_) => write!(f, "by a hash"),
            Home::Every => write!(f, "in every shard"),
        }
    }
}
