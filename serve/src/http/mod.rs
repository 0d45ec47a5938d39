//! The HTTP interface. `openapi.json` describes it.

mod answer;
mod files;
mod guard;
mod rows;
mod status;

use std::sync::Arc;
use std::time::Duration;

use afterimage_query::{Format, QueryError};
use afterimage_sql::PushQuery;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use tokio::time::timeout;

use crate::config::REQUEST_BYTES;
use crate::failure::{Kind, Result};
use crate::listener::{GREETING_TIME, Listener};
use crate::queries::Queries;
use crate::{Config, ServeError, metrics};

/// How long a connection may wait for its next request.
const IDLE_TIME: Duration = Duration::from_secs(600);

pub fn serve(
    listener: Listener,
    queries: &Arc<Queries>,
    config: &Config,
) -> Result<impl Future<Output = ()> + use<>, ServeError> {
    let tls = config.tls.as_ref().map(|tls| tls.acceptor("http/1.1")).transpose()?;
    let routes = routes(queries, config);
    Ok(listener.accept(move |connection| {
        let (tls, service) = (tls.clone(), TowerToHyperService::new(routes.clone()));
        async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
            match tls {
                None => http.serve_connection(TokioIo::new(connection), service).await.ok(),
                Some(tls) => {
                    let connection = timeout(GREETING_TIME, tls.accept(connection)).await.ok()?.ok()?;
                    http.serve_connection(TokioIo::new(connection), service).await.ok()
                }
            }
        }
    }))
}

fn routes(queries: &Arc<Queries>, config: &Config) -> Router {
    Router::new()
        .route("/v1/sql", post(sql))
        .route("/v1/tables/{table}/rows/{key}", get(rows::row))
        .route("/v1/tables/{table}/rows/{key}/history", get(rows::history))
        .route("/v1/tables/{table}/rows/{key}/changes", get(rows::changes))
        .route("/v1/status", status::route())
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(config.token.clone().map(Arc::new), guard::guard))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .merge(files::routes())
        .fallback(async || Kind::NotFound.because("there is nothing here; /openapi.json lists what there is"))
        .with_state(Arc::clone(queries))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlOptions {
    format: Option<String>,
}

async fn sql(State(queries): State<Arc<Queries>>, request: Request) -> Result<Response> {
    let SqlOptions { format } = options(Query::try_from_uri(request.uri()))?;
    let format = format.map_or(Ok(Format::Json), |name| name.parse()).map_err(|wrong| Kind::Wrong.because(wrong))?;
    let body = timeout(queries.timeout, axum::body::to_bytes(request.into_body(), REQUEST_BYTES))
        .await
        .map_err(|_| Kind::TimedOut.because("the body did not arrive in time"))?
        .map_err(|_| Kind::TooLarge.because(format!("a statement may have {REQUEST_BYTES} bytes")))?;
    let sql = str::from_utf8(&body).map_err(|_| Kind::Wrong.because("the body must be SQL in UTF-8"))?;
    if let Some(push) = PushQuery::parse(sql).map_err(QueryError::from)? {
        return Ok(answer::respond(queries.follow(push, format).await?, format));
    }
    Ok(answer::respond(answer::pieces(&queries, sql, &[], format).await?, format))
}

async fn metrics(State(queries): State<Arc<Queries>>) -> Result<impl IntoResponse> {
    let of_store = match queries.inspect(|snapshot| metrics::of_store(&snapshot)).await {
        Err(failure) if failure.kind == Kind::NotReady => String::new(),
        rendered => rendered?,
    };
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], of_store + &metrics::of_queries(&queries.counts)))
}

/// It needs no credentials, so it does not say what is wrong with the store.
async fn ready(State(queries): State<Arc<Queries>>) -> Result<&'static str> {
    queries.inspect(|_| Ok("ok\n")).await.map_err(|_| Kind::NotReady.because("the store cannot be read yet"))
}

fn options<T>(parsed: Result<Query<T>, QueryRejection>) -> Result<T> {
    parsed.map(|Query(options)| options).map_err(|wrong| Kind::Wrong.because(wrong.body_text()))
}
