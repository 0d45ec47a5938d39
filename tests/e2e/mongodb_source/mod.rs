//! `MONGODB_COLLECTION` against real servers.

mod changes;
mod cluster;
mod faults;
mod shop;
mod soak;

use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection};
use tokio::runtime::Runtime;

use crate::harness::Scratch;
use crate::servers::{unique, variable};

/// A database that one test owns, on a driver that can be called without `await`.
struct Mongo {
    url: String,
    database: String,
    client: Client,
    runtime: Runtime,
}

impl Mongo {
    fn shared() -> Self {
        Self::at(&variable("MONGODB_URL"))
    }

    fn at(url: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(Client::with_uri_str(url)).unwrap();
        Self { url: url.to_owned(), database: unique("source"), client, runtime }
    }

    fn wait<T>(&self, work: impl IntoFuture<Output = mongodb::error::Result<T>>) -> Result<T, String> {
        self.runtime.block_on(work.into_future()).map_err(|error| error.kind.to_string())
    }

    fn collection(&self, name: &str) -> Collection<Document> {
        self.client.database(&self.database).collection(name)
    }

    fn namespace(&self, name: &str) -> String {
        format!("{}.{name}", self.database)
    }

    #[track_caller]
    fn command(&self, command: Document) -> Document {
        self.wait(self.client.database(&self.database).run_command(command)).unwrap()
    }

    fn admin(&self, command: Document) -> Result<Document, String> {
        self.wait(self.client.database("admin").run_command(command))
    }

    /// These four write to the collection `items`.
    #[track_caller]
    fn insert(&self, documents: impl IntoIterator<Item = Document>) {
        self.wait(self.collection("items").insert_many(documents)).unwrap();
    }

    #[track_caller]
    fn update(&self, id: i32, update: impl Into<mongodb::options::UpdateModifications>) {
        self.wait(self.collection("items").update_one(doc! {"_id": id}, update)).unwrap();
    }

    #[track_caller]
    fn replace(&self, id: i32, document: Document) {
        self.wait(self.collection("items").replace_one(doc! {"_id": id}, document)).unwrap();
    }

    #[track_caller]
    fn delete(&self, id: i32) {
        self.wait(self.collection("items").delete_one(doc! {"_id": id})).unwrap();
    }

    fn all(&self, name: &str) -> Result<Vec<Document>, String> {
        self.wait(async { self.collection(name).find(doc! {}).sort(doc! {"_id": 1}).await?.try_collect().await })
    }

    /// A pipeline that reads `items`.
    fn pipeline(&self, columns: &str, options: &str) -> String {
        let (url, items) = (&self.url, self.namespace("items"));
        format!(
            "SET 'mongodb.url' = '{url}'; CREATE TABLE items {columns} WITH (MONGODB_COLLECTION = '{items}'{options});"
        )
    }

    fn scratch(&self, columns: &str, options: &str) -> Scratch {
        Scratch::new(&self.pipeline(columns, options))
    }
}

fn serve(scratch: &Scratch) -> crate::harness::Service {
    scratch.start(&["run", "pipeline.sql"])
}

/// An instant that no write so far is later than, and no later write earlier. The server keeps milliseconds.
fn quiet_instant() -> String {
    let margin = std::time::Duration::from_millis(5);
    std::thread::sleep(margin);
    let instant = afterimage_model::time::format(afterimage_model::time::now());
    std::thread::sleep(margin);
    format!("FOR SYSTEM_TIME AS OF TIMESTAMP '{instant}'")
}
