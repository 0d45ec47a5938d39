//! A client for the REST interface of Confluent's Schema Registry. Its calls block, and its errors hold no secret.

use std::collections::HashSet;
use std::time::Duration;

use afterimage_model::with_causes;
use afterimage_sql::{Secret, Settings};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use reqwest::blocking::Client;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Method, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Schema;

const TIMEOUT: Duration = Duration::from_secs(10);
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The registry's own codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u64; 3] = [40401, 40402, 40403];
const MAX_REFERENCES: usize = 1_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RegistryError {
    /// May pass: try again.
    #[error("could not reach the schema registry: {0}")]
    Unreachable(String),
    /// A setting or a right is wrong, or the registry will not take a schema.
    #[error("{0}")]
    Refused(String),
    /// The registry has it, but it is no Avro schema that can be read.
    #[error("{0}")]
    Unusable(String),
}

type Result<T, E = RegistryError> = std::result::Result<T, E>;

pub struct Registry {
    client: Client,
    /// Tried in turn.
    urls: Vec<Url>,
    credentials: Option<Credentials>,
}

enum Credentials {
    Basic { user: String, password: Secret },
    Bearer(Secret),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
struct Reference {
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

#[derive(Deserialize)]
struct Compatibility {
    is_compatible: bool,
    #[serde(default)]
    messages: Vec<String>,
}

impl Registry {
    /// It sends nothing yet.
    pub fn new(settings: &Settings) -> Result<Self> {
        let setting = |name: &str| settings.get(&format!("schema.registry.{name}")).map(Secret::expose);
        let wrong = |name: &str, remedy: &str| RegistryError::Refused(format!("'schema.registry.{name}' {remedy}"));
        let parse = |url: &str| Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let urls = setting("url").unwrap_or_default().split(',').map(parse).collect::<Option<Vec<_>>>();
        let mut urls = urls.ok_or_else(|| wrong("url", "must be one or more http:// or https:// addresses"))?;

        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let in_url = urls.iter().find_map(|url| Some((decoded(url.username()), decoded(url.password()?))));
        urls.iter_mut().for_each(|url| _ = (url.set_username(""), url.set_password(None)));
        let user_info = setting("basic.auth.user.info").map(|info| {
            let (user, password) =
                info.split_once(':').ok_or_else(|| wrong("basic.auth.user.info", "must be user:password"))?;
            Ok((user.to_owned(), password.to_owned()))
        });
        let basic = user_info.transpose()?.or(in_url);
        let basic = basic.map(|(user, password)| Credentials::Basic { user, password: Secret::new(password) });
        let credentials = setting("bearer.auth.token").map(|token| Credentials::Bearer(Secret::new(token))).or(basic);

        let mut client = Client::builder().timeout(TIMEOUT);
        if let Some(path) = setting("ssl.ca.location") {
            let certificates = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            let certificates = certificates.filter(|certificates| !certificates.is_empty());
            for certificate in certificates.ok_or_else(|| wrong("ssl.ca.location", "must name a PEM file"))? {
                client = client.add_root_certificate(certificate);
            }
        }
        Ok(Self { client: client.build().map_err(|error| RegistryError::Refused(causes(error)))?, urls, credentials })
    }

    /// `None` if there is no such schema.
    pub fn schema(&self, id: u32) -> Result<Option<Schema>> {
        let stored = self.call(&["schemas", "ids", &id.to_string()], None)?;
        stored.map(|stored| self.resolve(stored, &format!("the schema {id}"))).transpose()
    }

    pub fn latest(&self, subject: &str) -> Result<Option<Schema>> {
        self.version(subject, "latest")
    }

    /// The subject's schemas, the newest first.
    pub fn versions(&self, subject: &str) -> Result<Vec<Schema>> {
        let numbers: Option<Vec<u32>> = self.call(&["subjects", subject, "versions"], None)?;
        let newest_first = numbers.into_iter().flatten().sorted().rev();
        newest_first.filter_map(|number| self.version(subject, &number.to_string()).transpose()).collect()
    }

    fn version(&self, subject: &str, version: &str) -> Result<Option<Schema>> {
        let stored = self.call(&["subjects", subject, "versions", version], None)?;
        stored.map(|stored| self.resolve(stored, &format!("version {version} of {subject}"))).transpose()
    }

    /// The schema's id. One that the subject has already takes no right to write; for a new one the registry
    /// applies the subject's compatibility mode.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        if let Some(id) = self.check(subject, schema)? {
            return Ok(id);
        }
        let registered: Option<Registered> = self.call(&["subjects", subject, "versions"], Some(schema))?;
        registered.map(|it| it.id).ok_or_else(|| RegistryError::Refused(format!("could not register {subject}")))
    }

    /// The schema's id, if the subject has it. If not, it fails where the subject's compatibility mode would refuse
    /// it. It changes nothing.
    pub fn check(&self, subject: &str, schema: &str) -> Result<Option<u32>> {
        if let Some(Registered { id }) = self.call(&["subjects", subject], Some(schema))? {
            return Ok(Some(id));
        }
        // Only this form heeds a transitive mode, but older registries lack it.
        let answer = match self.call(&["compatibility", "subjects", subject, "versions"], Some(schema)) {
            Err(RegistryError::Refused(_)) => {
                self.call(&["compatibility", "subjects", subject, "versions", "latest"], Some(schema))
            }
            answer => answer,
        };
        match answer? {
            Some(Compatibility { is_compatible: false, messages }) => Err(RegistryError::Refused(format!(
                "the schema breaks the compatibility mode of the subject {subject}{}; change the columns, or the mode",
                messages.iter().map(|message| format!(": {message}")).join("")
            ))),
            _ => Ok(None),
        }
    }

    fn resolve(&self, stored: Stored, name: &str) -> Result<Schema> {
        if let Some(other) = stored.schema_type.as_deref().filter(|&sort| sort != "AVRO") {
            return Err(RegistryError::Unusable(format!("{name} is {other}, not Avro")));
        }
        let mut references = Vec::new();
        self.follow(&stored, &mut HashSet::new(), &mut references)?;
        Schema::parse(&stored.schema, &references)
            .map_err(|reason| RegistryError::Unusable(format!("{name}: {reason}")))
    }

    /// Appends the schemas that one refers to, each after its own references.
    fn follow(&self, stored: &Stored, met: &mut HashSet<Reference>, texts: &mut Vec<String>) -> Result<()> {
        for reference @ Reference { subject, version } in stored.references.iter().flatten() {
            if met.len() < MAX_REFERENCES && met.insert(reference.clone()) {
                let found: Option<Stored> =
                    self.call(&["subjects", subject, "versions", &version.to_string()], None)?;
                let missing =
                    || RegistryError::Unusable(format!("its schema refers to {subject} {version}, which is gone"));
                let found = found.ok_or_else(missing)?;
                self.follow(&found, met, texts)?;
                texts.push(found.schema);
            }
        }
        Ok(())
    }

    /// A POST of `schema`, or without one a GET. `None` if the registry says that there is no such thing.
    fn call<T: DeserializeOwned>(&self, path: &[&str], schema: Option<&str>) -> Result<Option<T>> {
        let mut outcome = Ok(None);
        for url in &self.urls {
            outcome = self.call_at(url.clone(), path, schema);
            if !matches!(outcome, Err(RegistryError::Unreachable(_))) {
                break;
            }
        }
        outcome
    }

    fn call_at<T: DeserializeOwned>(&self, mut url: Url, path: &[&str], schema: Option<&str>) -> Result<Option<T>> {
        _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        match path {
            ["compatibility", ..] => url.set_query(Some("verbose=true")),
            // A version that has been deleted softly still serves those that refer to it.
            ["subjects", _, "versions", version] if *version != "latest" => url.set_query(Some("deleted=true")),
            _ => {}
        }
        let method = if schema.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url).header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        if let Some(schema) = schema {
            request = request.header(CONTENT_TYPE, MEDIA_TYPE).body(json!({"schema": schema}).to_string());
        }
        request = match &self.credentials {
            Some(Credentials::Basic { user, password }) => request.basic_auth(user, Some(password.expose())),
            Some(Credentials::Bearer(token)) => request.bearer_auth(token.expose()),
            None => request,
        };
        let answer = request.send().and_then(|response| Ok((response.status(), response.bytes()?)));
        let (status, body) = answer.map_err(|error| match (error.is_builder(), causes(error)) {
            (false, causes) if !causes.contains("certificate") => RegistryError::Unreachable(causes),
            (_, causes) => RegistryError::Refused(format!("could not call the schema registry: {causes}")),
        })?;
        interpret(status, &body, &path.join("/"))
    }
}

fn interpret<T: DeserializeOwned>(status: StatusCode, body: &[u8], path: &str) -> Result<Option<T>> {
    let refused =
        |what: &str| RegistryError::Refused(format!("the schema registry answered {status} for /{path}{what}"));
    let is_wrong_url = || refused(", but not as a registry does; check 'schema.registry.url'");
    if status.is_success() {
        return serde_json::from_slice(body).map(Some).map_err(|_| is_wrong_url());
    }
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    match (status.as_u16(), error["error_code"].as_u64(), error["message"].as_str()) {
        (404, Some(code), _) if NOT_FOUND.contains(&code) => Ok(None),
        (408 | 429 | 500.., ..) => Err(RegistryError::Unreachable(format!("it answered {status}"))),
        (401 | 403, ..) => Err(refused("; check its credentials and their rights")),
        (409 | 422, _, Some(message)) => Err(refused(&format!(": {message}"))),
        _ => Err(is_wrong_url()),
    }
}

fn causes(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}
