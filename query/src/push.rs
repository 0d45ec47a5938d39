//! Push queries. Each follows the store's commits by itself and holds no file between two pages, so one that is read
//! slowly delays nothing else.

use std::sync::Arc;
use std::time::Duration;

use afterimage_history::{Bookmark, Revision, Snapshot};
use afterimage_model::stream::NUMBER;
use afterimage_model::{Catalog, Column, Op, Relation, Row, Type, columnar};
use afterimage_sql::{PushQuery, resolve_names};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::catalog::{MemTable, MemoryCatalogProviderList};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, TableReference};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderBy, OrderByExpr, OrderByKind, SelectItem, SetExpr, Statement,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::error::Result;
use crate::form::Form;
use crate::scan::Provider;
use crate::service::blocking;
use crate::view::View;
use crate::{Format, QueryError, Service, output};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Says what has become of a table's row.
const OP: &str = "_op";
/// A row's place among those that a query runs over.
const PLACE: &str = "_seq";

struct Follower {
    service: Service,
    /// As it was when the query began.
    relation: Arc<Relation>,
    /// With the columns [`OP`] and [`PLACE`] too.
    shown: Relation,
    /// The tables that it joins, which are read as they are at each commit.
    joined: Vec<Relation>,
    statement: Statement,
    /// For a table with a `WHERE`: the places of the rows that pass.
    passing: Option<Statement>,
    /// What has been sent of each shard.
    bookmarks: Vec<Bookmark>,
    rows_left: usize,
}

impl Service {
    /// The query's rows as text, as they are committed. It ends only at its `LIMIT`.
    pub async fn follow(&self, push: PushQuery, format: Format) -> Result<BoxStream<'static, Result<bytes::Bytes>>> {
        let snapshot = self.newest().await?;
        let start = |shard: Arc<Snapshot>| Bookmark::after(if push.from_start { 0 } else { shard.number() });
        let bookmarks = snapshot.parts().into_iter().map(start).collect();
        let view = View::new(snapshot, &Default::default());
        let relation = view.find(&push.relation)?.clone();
        let joined: Vec<Relation> = push.joined.iter().map(|name| view.find(name).cloned()).try_collect()?;
        if joined.iter().any(|table| table.schema.is_stream() || !relation.schema.is_stream()) {
            return Err(PushQuery::too_much().into());
        }
        let (mut query, mut shown) = (push.query, relation.clone());
        shown.schema.columns.extend([Column::hidden(OP, Type::String), Column::hidden(PLACE, Type::BigInt)]);
        if let (SetExpr::Select(select), false) = (query.body.as_mut(), relation.schema.is_stream()) {
            select.projection.push(column_item(OP));
        }
        if matches!(query.body.as_ref(), SetExpr::Select(select) if select.group_by != GroupByExpr::Expressions(Vec::new(), Vec::new()))
        {
            return Err(PushQuery::too_much().into());
        }
        // A join need not keep the records' order.
        let by_arrival = OrderByExpr::from(Ident::new(NUMBER));
        query.order_by = (!joined.is_empty())
            .then(|| OrderBy { kind: OrderByKind::Expressions(vec![by_arrival]), interpolate: None });
        let mut statement = Statement::Query(query);
        let joined = joined.into_iter().unique_by(|table| table.id).collect_vec();
        resolve_names(
            &mut statement,
            &Catalog { relations: joined.iter().chain([&shown]).cloned().collect(), last_id: 0 },
        )?;
        let passing = places_passing(&statement).filter(|_| !relation.schema.is_stream());
        let rows_left = push.limit.unwrap_or(usize::MAX);
        let follower = Follower {
            service: self.clone(),
            relation: Arc::new(relation),
            shown,
            joined,
            statement,
            passing,
            bookmarks,
            rows_left,
        };
        let schema: SchemaRef = Arc::clone(follower.plan(&follower.statement, &[], &view).await?.schema().inner());
        let batches =
            stream::try_unfold(follower, Follower::next).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
        Ok(match format {
            // A table cannot wait for its last row.
            Format::Table => {
                let table = move |batch| output::encode(Arc::clone(&schema), stream::iter([Ok(batch)]).boxed(), format);
                batches.map_ok(table).try_flatten().boxed()
            }
            Format::Json | Format::Csv => output::encode(schema, batches.boxed(), format),
        })
    }
}

impl Follower {
    async fn next(mut self) -> Result<Option<(Vec<RecordBatch>, Self)>> {
        while self.rows_left > 0 {
            let snapshot = self.service.newest().await?;
            let table = |shard: &Arc<Snapshot>| shard.table_as(&self.relation);
            if snapshot.catalog().get(self.relation.id).is_none_or(|now| now.schema != self.relation.schema) {
                let name = &self.relation.name;
                return Err(QueryError::Failed(format!("an edit has changed {name}; start the query again")));
            } else if !snapshot.parts().iter().zip(&self.bookmarks).any(|(shard, sent)| sent.is_behind(&table(shard))) {
                drop(snapshot);
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            let (relation, bookmarks) = (Arc::clone(&self.relation), std::mem::take(&mut self.bookmarks));
            let view = View::new(Arc::clone(&snapshot), &Default::default());
            let revisions;
            (revisions, self.bookmarks) = blocking(move || pages(&snapshot, &relation, bookmarks)).await?;
            if revisions.is_empty() {
                continue;
            }
            let rows = self.rows(&revisions, &view).await?;
            let mut batches = self.plan(&self.statement, &rows, &view).await?.collect().await?;
            for batch in &mut batches {
                *batch = batch.slice(0, batch.num_rows().min(self.rows_left));
                self.rows_left -= batch.num_rows();
            }
            batches.retain(|batch| batch.num_rows() > 0);
            return Ok(Some((batches, self)));
        }
        Ok(None)
    }

    /// The revisions' rows. An update after which a row no longer passes `WHERE` becomes a delete of the old one.
    async fn rows<'a>(&self, revisions: &'a [Revision], view: &View) -> Result<Vec<(Op, &'a Row)>> {
        let mut rows = revisions.iter().map(|revision| (revision.op, &revision.row)).collect_vec();
        let Some(passing) = &self.passing else { return Ok(rows) };
        let updates = revisions.iter().enumerate().filter(|(_, revision)| revision.op == Op::Update);
        let olds = updates.filter_map(|(at, revision)| Some((at, revision.before.as_ref()?))).collect_vec();
        let pairs = olds.iter().flat_map(|&(at, old)| [(Op::Update, old), rows[at]]).collect_vec();
        let mut passes = vec![false; pairs.len()];
        for batch in self.plan(passing, &pairs, view).await?.collect().await? {
            batch.column(0).as_primitive::<Int64Type>().values().iter().for_each(|&at| passes[at as usize] = true);
        }
        for ((at, old), _) in olds.into_iter().zip(passes.chunks(2)).filter(|(_, pair)| *pair == [true, false]) {
            rows[at] = (Op::Delete, old);
        }
        Ok(rows)
    }

    /// A statement over these rows alone.
    async fn plan(&self, statement: &Statement, rows: &[(Op, &Row)], view: &View) -> Result<DataFrame> {
        let (mut cells, schema) = (rows.iter().map(|(_, row)| row.cells()).collect_vec(), self.shown.schema.to_arrow());
        let own = self
            .relation
            .schema
            .columns
            .iter()
            .map(|column| columnar::to_array(&columnar::next_column(&mut cells), &column.ty));
        let ops: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|(op, _)| op.name())));
        let places: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows.len() as i64));
        let batch = RecordBatch::try_new(Arc::clone(&schema), own.chain([Ok(ops), Ok(places)]).try_collect()?)?;
        // One partition keeps the rows in order.
        let config = self
            .service
            .session
            .config()
            .clone()
            .with_target_partitions(1)
            .with_create_default_catalog_and_schema(true);
        let session = SessionStateBuilder::new_from_existing(self.service.session.as_ref().clone()).with_config(config);
        let session = SessionContext::new_with_state(
            session.with_catalog_list(Arc::new(MemoryCatalogProviderList::new())).build(),
        );
        session.register_table(
            TableReference::bare(self.shown.name.as_str()),
            Arc::new(MemTable::try_new(schema, vec![vec![batch]])?),
        )?;
        for Relation { name, .. } in &self.joined {
            let present = Provider::new(view, view.find(name)?, Form::Present);
            session.register_table(TableReference::bare(name.as_str()), Arc::new(present))?;
        }
        let statement = parser::Statement::Statement(Box::new(statement.clone()));
        let logical = session.state().statement_to_plan(statement).await.map_err(QueryError::in_planning)?;
        let needs_other_rows = |plan: &LogicalPlan| {
            use LogicalPlan::{Filter, Join, Projection, Sort, SubqueryAlias, TableScan, Unnest};
            let is_lookup = matches!(plan, Join(join) if matches!(join.join_type, JoinType::Inner | JoinType::Left));
            let has_subquery = plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))?;
            Ok(has_subquery == TreeNodeRecursion::Stop
                || !(is_lookup
                    || matches!(
                        plan,
                        Projection(_) | Filter(_) | Unnest(_) | Sort(_) | SubqueryAlias(_) | TableScan(_)
                    )))
        };
        if logical.exists(needs_other_rows)? {
            return Err(PushQuery::too_much().into());
        }
        Ok(DataFrame::new(session.state(), logical))
    }
}

fn column_item(name: &str) -> SelectItem {
    SelectItem::UnnamedExpr(Expr::Identifier(Ident::new(name)))
}

/// The query with [`PLACE`] as its only column, if it has a `WHERE`.
fn places_passing(statement: &Statement) -> Option<Statement> {
    let Statement::Query(mut query) = statement.clone() else { return None };
    let SetExpr::Select(select) = query.body.as_mut() else { return None };
    select.projection = vec![column_item(PLACE)];
    select.selection.is_some().then_some(Statement::Query(query))
}

/// The next changes of each shard, and the places after them. What was there at the start comes as it is now.
fn pages(
    snapshot: &Arc<Snapshot>,
    relation: &Relation,
    mut bookmarks: Vec<Bookmark>,
) -> Result<(Vec<Revision>, Vec<Bookmark>)> {
    let mut all = Vec::new();
    for (shard, bookmark) in snapshot.parts().iter().zip(&mut bookmarks) {
        let (table, is_at_start) = (shard.table_as(relation), bookmark.is_at_start());
        if bookmark.is_behind(&table) {
            let revisions;
            (revisions, *bookmark) = table.page(bookmark, shard.number(), !is_at_start)?;
            all.extend(revisions.into_iter().filter(|revision| !is_at_start || revision.op != Op::Delete));
        }
    }
    Ok((all, bookmarks))
}
