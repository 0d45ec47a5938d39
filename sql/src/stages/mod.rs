//! Cuts a derived relation's query into stages, each of which the dataflow keeps up as a relation.
//!
//! Joins of tables are one kind of stage (`flatten`, `join_order`), and operators the other. Most queries are one
//! stage. Where one reads an aggregate, a union or a full join, that becomes an internal relation before it.

mod aggregates;
mod flatten;
mod lookups;
mod merges;
mod streams;
mod unions;

use std::collections::HashSet;

use afterimage_model::time::SECOND;
use afterimage_model::{Catalog, Column, Definition, Micros, Relation, RelationId, Role, Schema, Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::tokenizer::Location;

pub(crate) use self::flatten::Flat;
pub(crate) use self::merges::{add_branch, merged, merged_into};
use crate::columns::add_column;
use crate::ksql::{Clauses, markers};
use crate::{Body, Derivation, Flow, FlowStep, Input, Operator, Root, SqlError, Table, TimeColumn, join_order};

type Result<T> = std::result::Result<T, SqlError>;

/// Only the present of an internal relation is ever read.
const INTERNAL_RETENTION: Micros = 3_600 * SECOND;

pub(crate) struct Stager<'a> {
    catalog: &'a Catalog,
    /// The relations of the statements before this one.
    earlier: &'a [Table],
    name: &'a str,
    at: Location,
    clauses: &'a Clauses,
    logical: &'a LogicalPlan,
    /// The query's text, less its spacing and comments.
    words: String,
    /// Every name by which the query reads a column. No stage keeps a column of another name.
    names_read: HashSet<String>,
    stages: Vec<Table>,
    inputs: usize,
}

/// The last stage of a query.
pub(crate) struct Staged {
    pub schema: Schema,
    pub body: Body,
}

impl<'a> Stager<'a> {
    pub fn new(
        (catalog, earlier): (&'a Catalog, &'a [Table]),
        (name, at): (&'a str, Location),
        (logical, clauses): (&'a LogicalPlan, &'a Clauses),
        words: String,
    ) -> Result<Self> {
        let mut names_read = HashSet::new();
        logical.apply(|plan| {
            names_read.extend(plan.expressions().iter().flat_map(Expr::column_refs).map(|column| column.name.clone()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let stager =
            Self { catalog, earlier, name, at, clauses, logical, words, names_read, stages: Vec::new(), inputs: 0 };
        stager.check_markers(logical)?;
        Ok(stager)
    }

    pub fn table(&mut self) -> Result<Staged> {
        if self.makes_stream(self.logical) {
            return Err(SqlError::new("this SELECT gives a stream; write CREATE STREAM, or add GROUP BY"));
        }
        if self.clauses.partition_by.is_some() {
            return Err(SqlError::new("PARTITION BY is for streams; a table's key is inferred"));
        }
        let flat = self.flatten(self.logical)?;
        let names = self.logical.schema().fields().iter().map(|field| field.name().clone()).collect();
        if let Some(operator) = self.take_aggregate(&flat) {
            return aggregates::finish(operator, flat, names);
        }
        let mut join = join_order::order(flat)?;
        let mut columns = named_columns(names, join.types_of(&join.outputs)?)?;
        // A key that the author did not declare need not be selected.
        let key = join_order::infer_key(&mut join, |input, column| {
            let is_staged = self.stages.iter().any(|stage| stage.relation.name == input.table);
            let role = if is_staged { Role::Hidden } else { column.role };
            let name = format!("ROWKEY_{}", columns.len());
            columns.extend((role != Role::Plain).then(|| Column::hidden(name, column.ty.clone())));
            role != Role::Plain
        })?;
        let schema = Schema { columns, key };
        let derivation = Derivation { logical: self.logical.clone(), join, schema: schema.clone() };
        Ok(Staged { schema, body: Body::Derived(Box::new(derivation)) })
    }

    /// `time` finds the column that gives the records their time, if one does.
    pub fn stream(&mut self, time: impl FnOnce(&Schema) -> Result<Option<TimeColumn>>) -> Result<Staged> {
        if !self.makes_stream(self.logical) {
            return Err(SqlError::new("this SELECT gives a table; write CREATE TABLE"));
        }
        let stream = self.flow(self.logical)?;
        streams::finish(stream, self.logical.schema(), self.clauses.partition_by.is_some(), time)
    }

    /// All stages, with `last` as the relation itself. An operator is followed by the relation that holds its state.
    pub fn into_tables(self, last: Option<Table>) -> Vec<Table> {
        let mut tables = Vec::new();
        for table in self.stages.into_iter().chain(last) {
            let state = table.body.operator().map(|_| state_of(&table, self.name, &self.words));
            tables.push(table);
            tables.extend(state);
        }
        tables
    }

    /// Adds an internal relation, and gives a use of it.
    fn add_stage(&mut self, schema: Schema, body: Body) -> Input {
        let name = format!("{}${}", self.name, self.inputs);
        let input = self.input(&name, schema.clone());
        let relation = internal(name, schema, self.name, fingerprint(&self.words, ""));
        self.stages.push(Table { relation, body, at: self.at });
        input
    }

    /// Makes the joins of `flat` an internal relation, whose first columns are its outputs.
    fn add_join_stage(&mut self, flat: Flat) -> Result<Input> {
        let mut join = join_order::order(flat)?;
        let key = join_order::infer_key(&mut join, |_, _| true)?;
        let schema = Schema { key, ..numbered(join.types_of(&join.outputs)?) };
        let derivation = Derivation { logical: self.logical.clone(), join, schema: schema.clone() };
        Ok(self.add_stage(schema, Body::Derived(Box::new(derivation))))
    }

    /// The changes of `flat`'s outputs.
    fn table_flow(&mut self, flat: Flat) -> Result<Flow> {
        if let [(input, None)] = flat.inputs.as_slice() {
            let steps = flat.conditions.into_iter().map(FlowStep::Filter).collect();
            return Ok(Flow { steps, outputs: flat.outputs, ..Flow::over(Root::Relation, input.clone()) });
        }
        let width = flat.outputs.len();
        let mut flow = Flow::over(Root::Relation, self.add_join_stage(flat)?);
        flow.outputs.truncate(width);
        Ok(flow)
    }

    fn scan(&mut self, name: &str) -> Result<Input> {
        let relation = self.catalog.find(name).ok_or_else(|| SqlError::new(format!("there is no table {name}")))?;
        Ok(self.input(&relation.name, relation.schema.clone()))
    }

    fn input(&mut self, table: &str, schema: Schema) -> Input {
        self.inputs += 1;
        Input { table: table.to_owned(), qualifier: TableReference::bare(format!("{table}_{}", self.inputs)), schema }
    }

    fn makes_stream(&self, plan: &LogicalPlan) -> bool {
        match plan {
            LogicalPlan::TableScan(scan) => {
                self.catalog.find(scan.table_name.table()).is_some_and(|relation| relation.schema.is_stream())
            }
            LogicalPlan::Aggregate(_) => false,
            _ => plan.inputs().into_iter().any(|input| self.makes_stream(input)),
        }
    }

    /// Of `outputs`, which define the columns of `schema`, those that the query may read.
    fn keep_read(&self, schema: &DFSchema, outputs: Vec<Expr>) -> Vec<Expr> {
        let is_read = schema.fields().iter().map(|field| self.names_read.contains(field.name()));
        outputs.into_iter().zip(is_read).filter_map(|(output, is_read)| is_read.then_some(output)).collect()
    }

    /// Undoes [`Stager::keep_read`], with NULL for what was left out.
    fn spread_read(&self, schema: &DFSchema, kept: &mut impl Iterator<Item = Expr>) -> Vec<Expr> {
        let columns = schema.fields().iter().map(|field| self.names_read.contains(field.name()).then(|| kept.next()));
        columns.map(|column| column.flatten().unwrap_or_else(|| lit(ScalarValue::Null))).collect()
    }

    /// Refuses a pseudo-function that stands where no stage would take it out.
    fn check_markers(&self, plan: &LogicalPlan) -> Result<()> {
        let is_stream = self.makes_stream(plan);
        for expr in plan.expressions() {
            let has = |name| expr.exists(|part| Ok(markers::arguments(part, name).is_some())).unwrap_or(false);
            let is_group =
                |name| matches!(plan, LogicalPlan::Aggregate(_)) && markers::arguments(&expr, name).is_some();
            let joins_streams = plan.inputs().iter().filter(|input| self.makes_stream(input)).count() == 2;
            if has(markers::EXPLODE) && !(is_stream && matches!(plan, LogicalPlan::Projection(_))) {
                return Err(SqlError::new("EXPLODE works only in the SELECT list of a stream"));
            } else if has(markers::WITHIN) && !joins_streams {
                return Err(SqlError::new("WITHIN is for a join of two streams; remove it"));
            } else if markers::WINDOW_BOUNDS.into_iter().any(|name| has(name) && !is_group(name)) {
                return Err(SqlError::new("use WINDOWSTART and WINDOWEND in SELECT or HAVING, outside of aggregates"));
            }
        }
        plan.inputs().into_iter().try_for_each(|input| self.check_markers(input))
    }
}

/// The relation that holds the state of an operator's table.
fn state_of(table: &Table, owner: &str, words: &str) -> Table {
    let schema = Schema { columns: vec![Column::new("value", Type::Bytes)], key: Vec::new() };
    let fingerprint = fingerprint(words, &table.body.operator().map(columns_read).unwrap_or_default());
    let relation = internal(format!("{}$state", table.relation.name), schema, owner, fingerprint);
    Table { relation, body: Body::State, at: table.at }
}

fn internal(name: String, schema: Schema, owner: &str, fingerprint: String) -> Relation {
    let definition = Definition::Internal { owner: owner.to_owned(), fingerprint };
    Relation { id: RelationId::default(), name, schema, definition, retention_micros: Some(INTERNAL_RETENTION) }
}

fn fingerprint(words: &str, reads: &str) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{words}\n{reads}").as_bytes()))
}

/// The columns that an operator reads, with their types. Its state is laid out by them.
fn columns_read(operator: &Operator) -> String {
    let mut described = String::new();
    for flow in operator.flows() {
        let Some(input) = flow.relation() else { continue };
        let read: HashSet<_> =
            flow.expressions().flat_map(Expr::column_refs).filter_map(|at| input.index_of(at)).collect();
        let columns = input.schema.columns.iter().enumerate().filter(|(at, _)| read.contains(at));
        described += &input.table;
        described.extend(columns.map(|(_, column)| format!(" {} {}", column.name, column.ty)));
    }
    described
}

fn numbered(types: impl IntoIterator<Item = Type>) -> Schema {
    let columns = types.into_iter().zip(1..).map(|(ty, number)| Column::new(format!("c{number}"), ty));
    Schema { columns: columns.collect(), key: Vec::new() }
}

fn named_columns(names: Vec<String>, types: Vec<Type>) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    names.into_iter().zip(types).try_for_each(|(name, ty)| add_column(&mut columns, Column::new(name, ty)))?;
    Ok(columns)
}

/// Puts the definitions of `schema`'s columns in place of their names.
fn inline(expr: &Expr, schema: &DFSchema, definitions: &[Expr]) -> Result<Expr> {
    let inlined = expr.clone().transform_up(|expr| {
        Ok(match expr {
            Expr::Column(column) => Transformed::yes(definitions[schema.index_of_column(&column)?].clone()),
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            other => Transformed::no(other),
        })
    });
    Ok(inlined.data()?)
}

fn inline_all<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    schema: &DFSchema,
    definitions: &[Expr],
) -> Result<Vec<Expr>> {
    exprs.into_iter().map(|expr| inline(expr, schema, definitions)).collect()
}

/// The two sides of an equality between a value of `left` and one of `right`, in that order.
fn equated<'a>(condition: &'a Expr, left: &[Input], right: &[Input]) -> Option<(&'a Expr, &'a Expr)> {
    let Expr::BinaryExpr(equality) = condition else { return None };
    let reads = |expr: &Expr, inputs: &[Input]| {
        expr.column_refs().iter().all(|column| inputs.iter().any(|input| input.index_of(column).is_some()))
    };
    let (a, b) = (equality.left.as_ref(), equality.right.as_ref());
    let sides = [(a, b), (b, a)].into_iter().filter(|_| equality.op == datafusion::logical_expr::Operator::Eq);
    sides.into_iter().find(|(a, b)| reads(a, left) && b.any_column_refs() && reads(b, right))
}

fn refusal(plan: &LogicalPlan) -> SqlError {
    let what = match plan {
        LogicalPlan::Window(_) => "a window function, other than LAG on a stream,",
        LogicalPlan::Sort(_) => "ORDER BY",
        LogicalPlan::Limit(_) => "LIMIT",
        LogicalPlan::Distinct(_) => "DISTINCT",
        LogicalPlan::Unnest(_) => "UNNEST",
        _ => "a SELECT that reads anything but tables and streams",
    };
    SqlError::new(format!("{what} cannot be kept up incrementally; use it in queries"))
}
