//! The HTTP interface of the query service.

use std::net::IpAddr;

use afterimage_query::{Format, QueryError, Service};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt, stream};

pub fn routes(service: Service) -> Router {
    Router::new()
        .route("/v1/sql", post(sql))
        .layer(middleware::from_fn(only_from_this_machine))
        .route("/healthz", get(async || "ok\n"))
        .with_state(service)
}

/// A failure after the first rows cuts the response off before its last chunk, which clients report as an error.
async fn sql(State(service): State<Service>, query: String) -> Response {
    let answer = async {
        let mut pieces = service.query(&query, &[]).await?.encode(Format::Json);
        let first = pieces.try_next().await?.unwrap_or_default();
        Ok(match pieces.try_next().await? {
            None => Body::from(first),
            Some(second) => {
                let rest = pieces.inspect_err(|error| tracing::warn!("a query failed part way: {error}"));
                Body::from_stream(stream::iter([Ok(first), Ok(second)]).chain(rest))
            }
        })
    };
    match answer.await {
        Ok(body) => ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response(),
        Err(error) => {
            let status = match error {
                QueryError::Sql(_) => StatusCode::BAD_REQUEST,
                QueryError::NoStore(_) => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            refusal(status, &format!("{:#}", anyhow::Error::from(error)))
        }
    }
}

async fn only_from_this_machine(request: Request, next: Next) -> Response {
    if is_local(request.headers()) {
        return next.run(request).await;
    }
    refusal(StatusCode::FORBIDDEN, "only programs on this machine may query it, by a loopback address")
}

/// Keeps out pages of other sites, also those whose name has been pointed at this machine.
fn is_local(headers: &HeaderMap) -> bool {
    let [host, origin] = [HOST, ORIGIN].map(|name| headers.get(name).map(|value| value.to_str().unwrap_or_default()));
    let is_loopback = |host: &str| {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    let is_own_page = |origin: &str| host.is_some() && origin.strip_prefix("http://") == host;
    host.is_none_or(is_loopback) && origin.is_none_or(is_own_page)
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(serde_json::json!({ "error": message }))).into_response()
}
