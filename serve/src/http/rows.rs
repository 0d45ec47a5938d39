//! One row by its key: at an instant, or through time.

use std::sync::Arc;

use afterimage_model::{Type, time};
use afterimage_query::Format;
use axum::extract::{Query, State};
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{answer, options};
use crate::failure::{Kind, Result};
use crate::queries::Queries;
use crate::values;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Instant {
    as_of: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Newest {
    limit: Option<u32>,
}

/// A row, as the parts of a query. Only declared names enter the SQL; the key is its parameters.
struct Target {
    table: String,
    filter: String,
    parameters: Vec<ScalarValue>,
}

pub async fn row(State(queries): State<Arc<Queries>>, uri: Uri) -> Result<Response> {
    let Instant { as_of } = options(Query::try_from_uri(&uri))?;
    let Target { table, filter, mut parameters } = Target::find(&queries, &uri).await?;
    let mut clause = String::new();
    if let Some(text) = as_of {
        // A query string turns the plus sign of an offset into a space.
        let with_plus = || text.rsplit_once(' ').and_then(|(time, offset)| time::parse(&format!("{time}+{offset}")));
        let instant = time::parse(&text).or_else(with_plus).map_or(text.clone(), time::format);
        parameters.push(values::parse(&instant, &Type::TIMESTAMP)?);
        clause = format!("FOR SYSTEM_TIME AS OF ${}", parameters.len());
    }
    let sql = format!("SELECT * FROM {table} {clause} WHERE {filter}");
    let found = answer::pieces(&queries, &sql, &parameters, Format::Json).await?.first.into_iter().next();
    let row = found.ok_or_else(|| Kind::NotFound.because(format!("{table} has no such row")))?;
    Ok(([(CONTENT_TYPE, "application/json")], row).into_response())
}

pub async fn history(State(queries): State<Arc<Queries>>, uri: Uri) -> Result<Response> {
    through_time(&queries, &uri, "versions", "_valid_from").await
}

pub async fn changes(State(queries): State<Arc<Queries>>, uri: Uri) -> Result<Response> {
    through_time(&queries, &uri, "changes", "_at").await
}

async fn through_time(queries: &Queries, uri: &Uri, function: &str, time: &str) -> Result<Response> {
    let Newest { limit } = options(Query::try_from_uri(uri))?;
    let Target { table, filter, parameters } = Target::find(queries, uri).await?;
    // A key's rows come in order. A sort would not keep that among the versions of one instant.
    let mut sql = format!("SELECT * FROM {function}({table}) WHERE {filter}");
    if let Some(limit) = limit {
        let newest = format!("SELECT {time} FROM {function}({table}) WHERE {filter} ORDER BY 1 DESC LIMIT {limit}");
        sql += &format!(" AND {time} >= (SELECT min({time}) FROM ({newest}))");
    }
    Ok(answer::respond(answer::pieces(queries, &sql, &parameters, Format::Json).await?, Format::Json))
}

impl Target {
    /// Reads the path as it was sent, since a comma divides a composite key only where it is not escaped.
    async fn find(queries: &Queries, uri: &Uri) -> Result<Self> {
        let decode = |part| percent_decode_str(part).decode_utf8().map_err(|_| Kind::Wrong.because("not UTF-8"));
        let (table, _, key) = uri.path().split('/').skip(3).next_tuple().unwrap_or_default();
        let (table, catalog) = (decode(table)?, queries.inspect(|snapshot| Ok(Arc::clone(snapshot.catalog()))).await?);
        let relation =
            catalog.find(&table).ok_or_else(|| Kind::NotFound.because(format!("there is no table {table}")))?;
        let columns = relation.schema.key_columns().collect_vec();
        let parts = if columns.len() == 1 { vec![key] } else { key.split(',').collect() };
        if parts.len() != columns.len() {
            let names = columns.iter().map(|column| &column.name).join(",");
            return Err(Kind::Wrong.because(format!("the key of {table} is ({names})")));
        }
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let parameters =
            parts.into_iter().zip(&columns).map(|(part, column)| values::parse(&decode(part)?, &column.ty));
        Ok(Self {
            table: quoted(&relation.name),
            filter: columns
                .iter()
                .zip(1..)
                .map(|(column, at)| format!("{} = ${at}", quoted(&column.name)))
                .join(" AND "),
            parameters: parameters.try_collect()?,
        })
    }
}
