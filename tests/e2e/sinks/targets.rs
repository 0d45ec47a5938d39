//! What an index, a topic and a collection hold, read with their own clients.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::servers::{unique, variable};
use crate::topic::Topic;

/// Rows by their id in the target.
pub type Held = BTreeMap<String, Value>;

/// An index or data stream that does not exist yet. It is deleted when this is dropped.
pub struct Index {
    pub name: String,
    client: reqwest::blocking::Client,
}

/// A collection that does not exist yet. It is dropped with this.
pub struct Collection {
    pub documents: mongodb::Collection<Document>,
    runtime: Runtime,
}

impl Index {
    pub fn new() -> Self {
        Self::named(unique("index"))
    }

    pub fn named(name: String) -> Self {
        Self { name, client: reqwest::blocking::Client::new() }
    }

    /// `{}` in the path stands for its name.
    pub fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let url = format!("{}/{}", variable("ELASTICSEARCH_URL"), path.replace("{}", &self.name));
        let request = self.client.request(method, url);
        if body.is_null() { request } else { request.json(&body) }.send().unwrap().json().unwrap()
    }

    pub fn hits(&self) -> Vec<Value> {
        self.call(Method::POST, "{}/_refresh", Value::Null);
        let found = self.call(Method::POST, "{}/_search", json!({"size": 10_000, "seq_no_primary_term": true}));
        found["hits"]["hits"].as_array().cloned().unwrap_or_default()
    }

    pub fn held(&self) -> Held {
        self.hits().iter().map(|hit| (hit["_id"].as_str().unwrap().to_owned(), hit["_source"].clone())).collect()
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        for path in ["_data_stream/{}", "{}", "_index_template/afterimage-{}", "_index_template/{}"] {
            self.call(Method::DELETE, path, Value::Null);
        }
    }
}

/// What compaction would leave.
pub fn compacted(topic: &Topic) -> Held {
    let last: BTreeMap<_, _> =
        topic.messages().into_iter().map(|message| (message.key.unwrap(), message.value)).collect();
    last.into_iter().filter_map(|(key, value)| Some((key, serde_json::from_str(&value?).unwrap()))).collect()
}

impl Collection {
    pub fn new() -> Self {
        Self::on(&variable("MONGODB_URL"))
    }

    pub fn on(url: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(mongodb::Client::with_uri_str(url)).unwrap();
        Self { documents: client.database("sinks").collection(&unique("collection")), runtime }
    }

    pub fn name(&self) -> String {
        self.documents.namespace().to_string()
    }

    pub fn wait<T>(&self, work: impl IntoFuture<Output = mongodb::error::Result<T>>) -> T {
        self.runtime.block_on(async { work.await }).unwrap()
    }

    pub fn command(&self, command: Document) {
        self.wait(self.documents.client().database("sinks").run_command(command));
    }

    pub fn all(&self) -> Vec<Document> {
        self.wait(self.wait(self.documents.find(doc! {}).sort(doc! {"_id": 1})).try_collect())
    }
}

impl Drop for Collection {
    fn drop(&mut self) {
        _ = self.runtime.block_on(async { self.documents.drop().await });
    }
}
