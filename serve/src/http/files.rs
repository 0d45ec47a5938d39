//! What is built into the binary: the web page and the OpenAPI description. They hold no data, so anyone may get them.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

/// Nothing is loaded from elsewhere, no text can become markup, and no other page can frame this one.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/openapi.json", "application/json", include_str!("openapi.json")),
    ("/", "text/html; charset=utf-8", include_str!("../../web/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("../../web/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../../web/style.css")),
    ("/api.js", SCRIPT, include_str!("../../web/api.js")),
    ("/console.js", SCRIPT, include_str!("../../web/console.js")),
    ("/dataflow.js", SCRIPT, include_str!("../../web/dataflow.js")),
    ("/dom.js", SCRIPT, include_str!("../../web/dom.js")),
    ("/format.js", SCRIPT, include_str!("../../web/format.js")),
    ("/history.js", SCRIPT, include_str!("../../web/history.js")),
    ("/main.js", SCRIPT, include_str!("../../web/main.js")),
    ("/plot.js", SCRIPT, include_str!("../../web/plot.js")),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, content_type, content)| {
        let headers = [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}
