//! A stream that `INSERT INTO ... SELECT` feeds: its flow merges one branch for each query.

use afterimage_model::{Definition, Relation, Schema, Type, find_name};
use datafusion::common::TableReference;
use datafusion::logical_expr::cast;

use super::{Result, Staged, Stager, columns_read, fingerprint, numbered, state_of, streams};
use crate::{Body, Flow, Input, Root, SqlError, Table, TimeColumn};

/// Leaves room for the names of the stages of each earlier query.
const NAMES_A_BRANCH: usize = 10_000;

/// A stream of `schema` that begins with these branches.
pub(crate) fn merged(schema: Schema, mut branches: Vec<Flow>, time: Option<TimeColumn>) -> Result<Staged> {
    let types: Vec<_> = schema.shown().iter().map(|column| column.ty.clone()).collect();
    branches.iter_mut().for_each(|flow| flow.outputs.truncate(types.len()));
    let input = Input { table: "merged".into(), qualifier: TableReference::bare("merged"), schema: numbered(types) };
    streams::timed(schema, Flow::over(Root::Merge(branches), input), time)
}

/// Takes the place of the declared stream `table`, with a branch for each of `parts`, which have its columns.
pub(crate) fn merged_into<'a>(
    mut table: Table,
    parts: impl IntoIterator<Item = &'a Relation>,
    time: Option<TimeColumn>,
) -> Result<[Table; 2]> {
    let branch = |Relation { name, schema, .. }: &Relation| {
        let input = Input { table: name.clone(), qualifier: TableReference::bare("part"), schema: schema.clone() };
        (Flow::over(Root::Relation, input), format!("SELECT * FROM `{name}`"))
    };
    let (branches, queries): (_, Vec<_>) = parts.into_iter().map(branch).unzip();
    let Staged { schema, body } = merged(Schema::stream(table.relation.schema.shown().to_vec()), branches, time)?;
    let definition = Definition::Derived { sql: queries.join(";\n") };
    (table.relation.schema, table.relation.definition, table.body) = (schema, definition, body);
    let state = state_of(&table, &table.relation.name, "");
    Ok([table, state])
}

impl Stager<'_> {
    /// The query as one more branch of `target`, and the stages that it needs.
    pub fn branch(mut self, target: &Table) -> Result<(Flow, Vec<Table>)> {
        let operator = target.body.operator().filter(|_| target.relation.schema.is_stream());
        let Some(Root::Merge(earlier)) = operator.map(|operator| &operator.flow.root) else {
            return Err(SqlError::new(format!("INSERT INTO ... SELECT feeds a stream, and {} is a table", self.name)));
        };
        self.inputs = (earlier.len() + 1) * NAMES_A_BRANCH;
        let Staged { schema, body: Body::Operator(operator) } = self.stream(|_| Ok(None))? else {
            return Err(SqlError::new("expected a stream"));
        };
        let (given, wanted, mut flow) = (schema.shown(), target.relation.schema.shown(), operator.flow);
        if given.len() != wanted.len() {
            return Err(SqlError::new(format!("select {} columns, one for each of {}", wanted.len(), self.name)));
        }
        let names = given.iter().map(|column| column.name.as_str());
        let by_name: Option<Vec<_>> = wanted.iter().map(|column| find_name(names.clone(), &column.name)).collect();
        let places = by_name.unwrap_or_else(|| (0..wanted.len()).collect());
        let outputs = places.into_iter().zip(wanted).map(|(at, wanted)| {
            let (value, from) = (flow.outputs[at].clone(), &given[at].ty);
            match from.to_arrow() == wanted.ty.to_arrow() {
                true => Ok(value),
                false if is_alike(from, &wanted.ty) => Ok(cast(value, wanted.ty.to_arrow())),
                false => Err(SqlError::new(format!(
                    "{}.{} is {}, not {from}; add a CAST",
                    self.name, wanted.name, wanted.ty
                ))),
            }
        });
        flow.outputs = outputs.collect::<Result<_>>()?;
        Ok((flow, self.into_tables(None)))
    }
}

/// Adds a branch to a merged stream, which `state` follows. `words` are those of `sql`, less its spacing.
pub(crate) fn add_branch([table, state]: [&mut Table; 2], branch: Flow, sql: &str, words: &str) {
    if let Body::Operator(operator) = &mut table.body
        && let Root::Merge(branches) = &mut operator.flow.root
        && let Definition::Derived { sql: all } = &mut table.relation.definition
        && let Definition::Internal { fingerprint: known, .. } = &mut state.relation.definition
    {
        branches.push(branch);
        *all = if all.is_empty() { sql.to_owned() } else { format!("{all};\n{sql}") };
        *known = fingerprint(&format!("{known} {words}"), &columns_read(operator));
    }
}

/// Whether ksqlDB might give both one type. A cast between them fails rather than rounds.
fn is_alike(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Array(from), Type::Array(to)) | (Type::Map(from), Type::Map(to)) => is_alike(from, to),
        (Type::Struct(from), Type::Struct(to)) => {
            from.len() == to.len()
                && from
                    .iter()
                    .zip(to)
                    .all(|(from, to)| from.name.eq_ignore_ascii_case(&to.name) && is_alike(&from.ty, &to.ty))
        }
        (Type::Decimal { scale: from, .. }, Type::Decimal { scale: to, .. }) => from <= to,
        (Type::Decimal { .. }, Type::Double) => true,
        _ if from.is_integer() => to.is_integer() || matches!(to, Type::Decimal { .. } | Type::Double),
        _ => from.to_arrow() == to.to_arrow(),
    }
}
