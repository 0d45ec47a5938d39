//! Who may read: whoever has the token, or, where none is set, the programs of this machine and our own page.

use std::net::IpAddr;
use std::sync::Arc;

use afterimage_sql::Secret;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::answer::refusal;

pub async fn guard(State(token): State<Option<Arc<Secret>>>, request: Request, next: Next) -> Response {
    match token {
        Some(token) if !bears(request.headers(), &token) => {
            let refusal = refusal(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`");
            return ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
        }
        None if !is_local(request.headers()) => {
            let message = "without AFTERIMAGE_TOKEN, only programs on this machine are served, by a loopback address";
            return refusal(StatusCode::FORBIDDEN, message);
        }
        _ => {}
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn bears(headers: &HeaderMap, token: &Secret) -> bool {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case(b"Bearer ") && given.trim_ascii().ct_eq(token.expose().trim().as_bytes()).into()
    })
}

/// Keeps out the pages of other sites, also of one whose name has been pointed at this machine. A browser sends no
/// `Origin` when it loads a script or an image, but it still says who asks in `Sec-Fetch-Site`.
fn is_local(headers: &HeaderMap) -> bool {
    let [host, origin, site] = [headers.get(HOST), headers.get(ORIGIN), headers.get("sec-fetch-site")]
        .map(|value| value.map(|value| value.to_str().unwrap_or_default()));
    let is_loopback = |host: &str| {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    let is_own_page = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host);
    host.is_none_or(is_loopback)
        && origin.is_none_or(is_own_page)
        && site.is_none_or(|site| matches!(site, "same-origin" | "none"))
}
