//! Reads a table in chunks, each one a short query in the order of its key.

use afterimage_model::{Micros, RowBuilder};
use itertools::Itertools;
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};
use serde::{Deserialize, Serialize};

use super::change::{Declared, Image, Misfit};
use super::describe::{DefaultValue, Described, Description};
use super::log::{Layout, LayoutColumn};
use super::server::{Fault, LOCK_WAIT_ERROR, Result, Server, qualified, quoted};
use super::value::{Datum, clock};

const CHUNK_BYTES: usize = 6 << 20;
const FIRST_CHUNK_ROWS: usize = 500;
const MOST_CHUNK_ROWS: usize = 20_000;

/// How far a copy has come. The server compares the keys, since only it knows their collations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// What the order rests on. If that is altered, the copy starts over.
    order: String,
    /// The last key, as SQL.
    after: Vec<String>,
    limit: Option<usize>,
}

/// Rows as the server gave them.
pub(super) struct Chunk {
    pub rows: Vec<Row>,
    pub bytes: usize,
    description: Description,
    /// For each declared column, the described one.
    sources: Vec<Option<usize>>,
}

impl Chunk {
    pub fn new(description: Description, declared: &Declared) -> Self {
        let sources = declared.schema.columns.iter().map(|column| description.find(&column.name)).collect();
        Self { rows: Vec::new(), bytes: 0, description, sources }
    }

    /// Reads the rows that follow `cursor`. `None` if they are the last.
    pub async fn read_after(
        &mut self,
        cursor: &Cursor,
        declared: &Declared,
        server: &mut Server,
    ) -> Result<Option<Cursor>> {
        let index = self.description.key_for(&declared.table, &declared.schema)?;
        let parts = index.parts.iter().map(|&(at, descends)| (&self.description.columns[at], descends)).collect_vec();
        let order = parts.iter().map(|(column, descends)| {
            format!("{} {} {} {descends}", column.name, column.column_type, column.collation.as_deref().unwrap_or(""))
        });
        let order = order.format(",").to_string();

        let after = parts.iter().zip(&cursor.after).filter(|_| order == cursor.order).rev();
        let condition = after.fold(None, |rest, ((column, descends), last)| {
            let name = quoted(&column.name);
            let beyond = format!("{name} {} {last}", if *descends { '<' } else { '>' });
            Some(rest.map_or(beyond.clone(), |rest| format!("({beyond} OR {name} = {last} AND {rest})")))
        });
        let limit = cursor.limit.unwrap_or(FIRST_CHUNK_ROWS);
        let query = format!(
            "SELECT {}, {} FROM {} FORCE INDEX ({}) WHERE {} ORDER BY {} LIMIT {limit}",
            self.select_list(),
            parts.iter().map(|(column, _)| sort_value(column)).join(", "),
            qualified(&declared.table),
            quoted(&index.name),
            condition.as_deref().unwrap_or("TRUE"),
            parts
                .iter()
                .map(|(column, descends)| quoted(&column.name) + if *descends { " DESC" } else { "" })
                .join(", "),
        );
        (self.rows, self.bytes) = fetch(server, query).await?;
        let Some(last) = self.rows.last().filter(|_| self.rows.len() == limit || self.bytes > 2 * CHUNK_BYTES) else {
            return Ok(None);
        };
        let literal = |(at, (column, _)): (usize, &(&Described, bool))| {
            last.as_ref(self.sources.len() + at).map(|value| literal(column, value))
        };
        let limit = (self.rows.len() * CHUNK_BYTES / self.bytes).clamp(1, MOST_CHUNK_ROWS.min(limit * 4));
        Ok(Some(Cursor { order, after: parts.iter().enumerate().filter_map(literal).collect(), limit: Some(limit) }))
    }

    /// Reads one row, which then cannot change until the transaction ends. `false` if a writer holds it too long.
    pub async fn read_locked(&mut self, condition: &str, declared: &Declared, server: &mut Server) -> Result<bool> {
        let query =
            format!("SELECT {} FROM {} WHERE {condition} FOR SHARE", self.select_list(), qualified(&declared.table));
        match fetch(server, query).await {
            Err(mysql_async::Error::Server(error)) if error.code == LOCK_WAIT_ERROR => return Ok(false),
            fetched => (self.rows, self.bytes) = fetched?,
        }
        Ok(true)
    }

    pub async fn layout(&self, declared: &Declared, server: &mut Server) -> Result<Layout> {
        let columns = &self.description.columns;
        let mut layout: Vec<_> = (columns.iter())
            .map(|column| LayoutColumn {
                name: column.name.clone(),
                labels: column.labels(),
                default: (column.default == DefaultValue::Null).then(LayoutColumn::null),
            })
            .collect();
        let sources = self.sources.iter().enumerate().filter_map(|(at, source)| Some((at, (*source)?)));
        let constant = sources.filter(|&(_, source)| columns[source].default == DefaultValue::Constant).collect_vec();
        if !constant.is_empty() {
            // The catalog rounds and bends them, and the table may have no row to ask, so an empty one is made.
            let list = |form: fn(String) -> String| {
                constant.iter().map(|&(_, at)| form(format!("t.{}", quoted(&columns[at].name)))).join(", ")
            };
            let query = format!(
                "SELECT {} FROM (SELECT {} FROM (SELECT 1) one LEFT JOIN {} t ON FALSE LIMIT 1) t",
                list(|column| format!("DEFAULT({column})")),
                list(|column| column),
                qualified(&declared.table)
            );
            let values = fetch(server, query).await?.0.pop().map(Row::unwrap).unwrap_or_default();
            for (&(at, source), value) in constant.iter().zip(&values).filter(|(_, value)| **value != Value::NULL) {
                let mut cell = RowBuilder::default();
                let fitted = declared.fit(at, columns[source].read(value), &mut cell);
                layout[source].default = fitted.ok().map(|()| hex::encode(cell.as_bytes()));
            }
        }
        Ok(Layout(layout))
    }

    pub fn image(&self, row: &Row, declared: &Declared, out: &mut RowBuilder) -> Result<Image, Misfit> {
        let value = |at: usize| match self.sources[at] {
            Some(source) => self.description.columns[source].read(row.as_ref(at)?),
            None => Some(Datum::Null),
        };
        let column = |at, out: &mut RowBuilder| declared.fit(at, value(at), out);
        let image = declared.image(out, column);
        image.map_err(|reason| Misfit { key: declared.key(column, out).ok(), reason, record: declared.record(value) })
    }

    fn select_list(&self) -> String {
        let name =
            |source: &Option<usize>| source.map_or("NULL".into(), |at| quoted(&self.description.columns[at].name));
        self.sources.iter().map(name).join(", ")
    }
}

/// The server's clock.
pub(super) async fn now(server: &mut Server) -> Result<Micros> {
    match server.conn.exec_first("SELECT NOW(6)", ()).await? {
        Some(Value::Date(year, month, day, hours, minutes, seconds, micros)) => {
            let time = clock(hours.into(), minutes.into(), seconds.into(), micros.into());
            match Datum::date(year.into(), month.into(), day.into()).at(time, 6) {
                Datum::Instant { micros, .. } => Some(micros),
                _ => None,
            }
        }
        _ => None,
    }
    .ok_or_else(|| Fault::Lasting("the server does not tell its time".into()))
}

/// A prepared query gives floats with all their bits. Rows past twice a chunk's size are left out.
async fn fetch(server: &mut Server, query: String) -> mysql_async::Result<(Vec<Row>, usize)> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let mut result = server.conn.exec_iter(query, ()).await?;
    while let Some(row) = result.next().await? {
        if bytes <= 2 * CHUNK_BYTES {
            let size = |at| match row.as_ref(at) {
                Some(Value::Bytes(bytes)) => size_of::<Value>() + bytes.len(),
                _ => size_of::<Value>(),
            };
            bytes += (0..row.len()).map(size).sum::<usize>();
            rows.push(row);
        }
    }
    Ok((rows, bytes))
}

fn sorts_as_number(column: &Described) -> bool {
    matches!(column.data_type.as_str(), "enum" | "set" | "bit")
}

fn sort_value(column: &Described) -> String {
    let name = quoted(&column.name);
    if sorts_as_number(column) { format!("CAST({name} AS UNSIGNED)") } else { name }
}

fn literal(column: &Described, value: &Value) -> String {
    match (value, &column.charset) {
        (Value::Bytes(text), Some((charset, _))) => format!("_{charset} X'{}'", hex::encode(text)),
        // A date that is on no calendar has its place in the order too.
        (Value::Date(..), _) => value.as_sql(true),
        _ => column.read(value).map_or_else(|| "NULL".to_owned(), |value| value.to_sql()),
    }
}
