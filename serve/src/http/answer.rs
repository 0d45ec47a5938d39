//! Answers and failures as responses.

use afterimage_query::Format;
use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use futures::{Stream, StreamExt, stream};

use crate::failure::{Failure, Kind, Result};
use crate::queries::{Items, Queries, planning};

pub async fn pieces(queries: &Queries, sql: &str, parameters: &[ScalarValue], format: Format) -> Result<Items<Bytes>> {
    let start = async { Ok(((), planning(sql.len(), queries.service.query(sql, parameters)).await?.encode(format))) };
    Ok(queries.run(queries.timeout, start).await?.1)
}

pub fn respond(Items { mut first, rest }: Items<Bytes>, format: Format) -> Response {
    let body = match rest {
        None => Body::from(first.pop().unwrap_or_default()),
        Some(rest) => Body::from_stream(stream::iter(first).map(Ok).chain(rest.flat_map(cut_off_at_failure))),
    };
    let content_type = match format {
        Format::Json => "application/x-ndjson",
        Format::Csv => "text/csv; charset=utf-8",
        Format::Table => "text/plain; charset=utf-8",
    };
    ([(CONTENT_TYPE, content_type)], body).into_response()
}

/// The status has been sent by now. So the reason goes out as a line that is neither JSON nor CSV, for clients that
/// cannot see a missing last chunk, and then the connection is broken off.
fn cut_off_at_failure(piece: Result<Bytes>) -> impl Stream<Item = Result<Bytes>> {
    let (text, failure) = match piece {
        Ok(text) => (text, None),
        Err(failure) => (format!("\"error: {}", failure.message.replace(['"', '\n'], " ")).into(), Some(failure)),
    };
    let after_a_flush = stream::iter(failure).then(|failure| async {
        tokio::task::yield_now().await;
        Err(failure)
    });
    stream::iter([Ok(text)]).chain(after_a_flush)
}

pub fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(serde_json::json!({ "error": message }))).into_response()
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.kind {
            Kind::Wrong => StatusCode::BAD_REQUEST,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::Failed => StatusCode::UNPROCESSABLE_ENTITY,
            Kind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Kind::NotReady => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        refusal(status, &self.message)
    }
}
