//! Requests to Elasticsearch or OpenSearch, in the plain JSON that every version of both takes.

use std::io::Write;

use afterimage_model::with_causes;
use afterimage_sql::SinkSpec;
use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use reqwest::{Certificate, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::error::{Result, SinkError};

pub(super) struct Http {
    client: Client,
    /// It may hold a password, so no message shows it.
    base: Url,
    login: Option<(String, Option<String>)>,
    api_key: Option<HeaderValue>,
    compresses: bool,
}

pub(super) struct Reply {
    pub status: StatusCode,
    body: Vec<u8>,
}

impl Http {
    pub fn new(spec: &SinkSpec) -> Result<Self> {
        let setting = |name: &str| spec.settings.get(&format!("elasticsearch.{name}")).map(|value| value.expose());
        let wrong = |name: &str, remedy: &str| SinkError::Setup(format!("the setting 'elasticsearch.{name}' {remedy}"));
        let base =
            setting("url").and_then(|url| Url::parse(url).ok()).filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| wrong("url", "must be one http:// or https:// address"))?;

        let mut client = Client::builder().timeout(spec.tuning.timeout).redirect(reqwest::redirect::Policy::none());
        client = client.tls_built_in_root_certs(base.scheme() == "https");
        if let Some(path) = setting("ca.location") {
            let found = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            let found = found.filter(|found| !found.is_empty());
            let found = found.ok_or_else(|| wrong("ca.location", "must name a readable PEM file of certificates"))?;
            client = found.into_iter().fold(client, |client, certificate| client.add_root_certificate(certificate));
        }
        let api_key = setting("api.key").map(|key| HeaderValue::try_from(format!("ApiKey {}", key.trim())));
        let mut api_key = api_key.transpose().map_err(|_| wrong("api.key", "must be the encoded key"))?;
        api_key.iter_mut().for_each(|key| key.set_sensitive(true));
        let login = setting("username").map(|user| (user.to_owned(), setting("password").map(str::to_owned)));
        if [api_key.is_some(), login.is_some(), !base.username().is_empty()].iter().filter(|&&given| given).count() > 1
        {
            return Err(SinkError::Setup(
                "give Elasticsearch one login: an API key, a username, or one in the URL".into(),
            ));
        }
        let client = client.build().map_err(|error| SinkError::Setup(with_causes(&error)))?;
        Ok(Self { client, base, login, api_key, compresses: spec.tuning.compression != Some("none") })
    }

    pub fn call(&self, method: Method, path: &[&str], query: &str, body: Option<&Value>) -> Result<Reply> {
        let request = self.request(method, path, query);
        send(match body {
            Some(body) => request.json(body),
            None => request,
        })
    }

    pub fn post_lines(&self, path: &[&str], query: &str, lines: Vec<u8>) -> Result<Reply> {
        let request = self.request(Method::POST, path, query).header(CONTENT_TYPE, "application/x-ndjson");
        if !self.compresses {
            return send(request.body(lines));
        }
        let mut gzip = GzEncoder::new(Vec::with_capacity(lines.len() / 2), Compression::fast());
        let packed = gzip.write_all(&lines).and_then(|()| gzip.finish()).expect("writing to a vector cannot fail");
        send(request.header(CONTENT_ENCODING, "gzip").body(packed))
    }

    fn request(&self, method: Method, path: &[&str], query: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        match (self.client.request(method, url), &self.login, &self.api_key) {
            (request, Some((user, password)), _) => request.basic_auth(user, password.as_ref()),
            (request, _, Some(key)) => request.header(AUTHORIZATION, key),
            (request, ..) => request,
        }
    }
}

fn send(request: RequestBuilder) -> Result<Reply> {
    let reply = request.send().and_then(|reply| Ok(Reply { status: reply.status(), body: reply.bytes()?.into() }));
    reply.map_err(|error| match with_causes(&error.without_url()) {
        reason if reason.contains("certificate") => {
            SinkError::Setup(format!("could not trust Elasticsearch ({reason}); see 'elasticsearch.ca.location'"))
        }
        reason => SinkError::Unreachable(format!("could not reach Elasticsearch: {reason}")),
    })
}

impl Reply {
    /// The body of a reply that reports success.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(failure(self.status, &self.error()));
        }
        let foreign = |_| SinkError::Unreachable("the reply is not one of Elasticsearch".to_owned());
        serde_json::from_slice(&self.body).map_err(foreign)
    }

    pub fn error(&self) -> Value {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        body["error"].clone()
    }
}

pub(super) fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
}

pub(super) fn failure(status: StatusCode, error: &Value) -> SinkError {
    let message = [format!("Elasticsearch answered {status}"), explain(error)].join(": ");
    let message = message.trim_end_matches([':', ' ']).to_owned();
    if may_pass(status) { SinkError::Unreachable(message) } else { SinkError::Setup(message) }
}

pub(super) fn explain(error: &Value) -> String {
    let causes = std::iter::successors(Some(error), |error| error.get("caused_by"));
    let reasons = causes.filter_map(|error| error["reason"].as_str().or(error.as_str()));
    error["type"].as_str().into_iter().chain(reasons).collect::<Vec<_>>().join(": ")
}
