//! The questions that are put to MongoDB about one collection.

use std::time::Duration;

use afterimage_model::Micros;
use afterimage_model::time::MILLISECOND;
use afterimage_sql::{MongoCollection, Settings};
use futures::StreamExt;
use mongodb::bson::{RawArrayBuf, RawDocument, RawDocumentBuf, cstr, rawdoc};
use mongodb::options::{ClientOptions, ReadPreference, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use mongodb::{Client, Database};

use super::bson::Value;
use super::fault::Fault;
use super::progress::{Bytes, ClusterTime, Part, Place};

/// That of MongoDB 7.0, the first with both split events and paths that tell a dotted name from a nested one.
const LEAST_WIRE_VERSION: i64 = 21;
/// An outage is waited out in rounds of this, each of which can be reported.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the server holds a request for changes when it has none. The end of a transaction takes that to show.
const AWAIT_TIME: Duration = Duration::from_millis(100);
const EVENTS_PER_REPLY: u32 = 2_048;

pub(super) struct Server {
    database: Database,
    collection: String,
    /// The URL's read preference, which the driver does not apply to commands.
    reads: SelectionCriteria,
    pub is_sharded: bool,
}

impl Server {
    /// Also checks that it is a server whose changes can be read.
    pub async fn connect(settings: &Settings, collection: &MongoCollection) -> Result<Self, Fault> {
        let fault = |error| Fault::of(&error, &collection.database);
        let url = settings.get("mongodb.url").ok_or_else(|| Fault::setup("'mongodb.url' is not set"))?;
        let mut options = ClientOptions::parse(url.expose()).await.map_err(fault)?;
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.app_name.get_or_insert_with(|| "afterimage".to_owned());
        let reads = options.selection_criteria.clone().unwrap_or(ReadPreference::Primary.into());
        let database = Client::with_options(options).map_err(fault)?.database(&collection.database);
        let mut server = Self { database, collection: collection.name.clone(), reads, is_sharded: false };

        let hello = server.command(rawdoc! { "isMaster": 1 }).await?;
        let hello = Value::document(hello.as_bytes());
        server.is_sharded = hello.get("msg").and_then(Value::string) == Some("isdbgrid");
        if hello.get("maxWireVersion").and_then(Value::integer) < Some(LEAST_WIRE_VERSION) {
            return Err(Fault::setup(
                "reading MongoDB directly needs 7.0 or later; read an older one through Debezium",
            ));
        }
        if !server.is_sharded && hello.get("setName").is_none() {
            return Err(Fault::setup(
                "change streams need a replica set; start mongod with --replSet rs0, and run rs.initiate() once",
            ));
        }
        Ok(server)
    }

    /// The collection's UUID; `None` if it does not exist.
    pub async fn identity(&self) -> Result<Option<Bytes>, Fault> {
        let reply = self.command(rawdoc! { "listCollections": 1, "filter": { "name": self.name() } }).await?;
        let Some(found) = documents(&reply).next() else { return Ok(None) };
        match found.get("type").and_then(Value::string) {
            Some("collection") => {
                let uuid = found.get("info").and_then(|info| info.get("uuid")?.binary());
                Ok(Some(Bytes(uuid.ok_or_else(|| Fault::lacks("uuid"))?.1.to_vec())))
            }
            other => Err(Fault::setup(format!(
                "it is a {}, which has no change stream; name a plain collection",
                other.unwrap_or("view").replace("timeseries", "time series")
            ))),
        }
    }

    /// A cluster time that covers every write acknowledged so far. A router asks each of the collection's shards.
    pub async fn cluster_time(&self) -> Result<ClusterTime, Fault> {
        let find = rawdoc! { "find": self.name(), "projection": { "_id": 1 }, "limit": 1, "singleBatch": true };
        let reply = self.command(find).await?;
        let time = Value::document(reply.as_bytes()).get("operationTime");
        time.and_then(ClusterTime::of).ok_or_else(|| Fault::lacks("operationTime"))
    }

    pub async fn wall_time(&self) -> Result<Micros, Fault> {
        let reply = self.command(rawdoc! { "hello": 1 }).await?;
        let millis = Value::document(reply.as_bytes()).get("localTime").and_then(Value::integer);
        Ok(millis.ok_or_else(|| Fault::lacks("localTime"))?.saturating_mul(MILLISECOND))
    }

    /// How long the oplog holds a change, at the rate of writing so far. `None` through a router, or without the right
    /// to read the database `local`.
    pub async fn oplog_span(&self) -> Option<Duration> {
        let ask = async |command| {
            let local = self.database.client().database("local");
            local.run_raw_command(command).selection_criteria(self.reads.clone()).as_raw().await.ok()
        };
        let second_at = async |direction: i32| {
            let find = rawdoc! {
                "find": "oplog.rs", "sort": { "$natural": direction }, "projection": { "ts": 1 }, "limit": 1,
                "singleBatch": true,
            };
            Some(documents(&ask(find).await?).next()?.get("ts")?.timestamp()?.time)
        };
        let span = second_at(-1).await?.saturating_sub(second_at(1).await?).max(1);
        let pipeline = [rawdoc! { "$collStats": { "storageStats": {} } }].into_iter().collect::<RawArrayBuf>();
        let reply = ask(rawdoc! { "aggregate": "oplog.rs", "pipeline": pipeline, "cursor": {} }).await?;
        let stats = documents(&reply).next()?.get("storageStats")?;
        let bytes = |name| stats.get(name).and_then(|size| size.double().or_else(|| Some(size.integer()? as f64)));
        // An oplog that is not yet full has room for more than it spans.
        Duration::try_from_secs_f64(f64::from(span) * (bytes("maxSize")? / bytes("size")?).max(1.0)).ok()
    }

    /// From the collection's metadata, so it is quick and may be off.
    pub async fn count(&self) -> Result<u64, Fault> {
        let reply = self.command(rawdoc! { "count": self.name() }).await?;
        let count = Value::document(reply.as_bytes()).get("n").and_then(Value::integer);
        Ok(count.unwrap_or(0).max(0).cast_unsigned())
    }

    /// Up to `count` random `{_id: value}`, in the order of the index.
    pub async fn sample_ids(&self, count: u32) -> Result<Vec<Bytes>, Fault> {
        let command = rawdoc! {
            "aggregate": self.name(),
            "pipeline": [
                { "$sample": { "size": i64::from(count) } },
                { "$project": { "_id": 1 } },
                { "$group": { "_id": "$_id" } },
                { "$sort": { "_id": 1 } },
            ],
            "cursor": {},
        };
        let (mut cursor, mut ids) = (self.cursor(command, count, None).await?, Vec::new());
        while let Some(reply) = self.next(&mut cursor).await? {
            ids.extend(documents(reply.as_raw_document()).map(|id| Bytes(id.bytes.to_vec())));
        }
        Ok(ids)
    }

    /// The first `count` documents in the order of `_id`, or with `direction` -1 the last.
    pub async fn ends(&self, direction: i32, count: u32) -> Result<RawBatchCursor, Fault> {
        let find = rawdoc! { "find": self.name(), "sort": { "_id": direction }, "limit": i64::from(count) };
        self.cursor(find, count, None).await
    }

    /// The documents of a part as they were at `time`, in the order of `_id`. Bounds on the index, unlike `$gt`,
    /// pass from one type to the next.
    pub async fn scan(&self, part: &Part, time: ClusterTime, batch: u32) -> Result<RawBatchCursor, Fault> {
        let mut command = rawdoc! {
            "find": self.name(),
            "sort": { "_id": 1 },
            "hint": { "_id": 1 },
            "batchSize": i64::from(batch),
            "readConcern": { "level": "snapshot", "atClusterTime": time.timestamp() },
        };
        if part.from == Some(Bytes::max_key()) {
            command.append(cstr!("filter"), stored(&Bytes::max_key())?);
            return self.cursor(command, batch, None).await;
        }
        for (name, bound) in [(cstr!("min"), &part.from), (cstr!("max"), &part.until)] {
            if let Some(bound) = bound {
                command.append(name, stored(bound)?);
            }
        }
        self.cursor(command, batch, None).await
    }

    /// The documents with these ids, as they were at `time`.
    pub async fn find(&self, ids: &[Bytes], time: ClusterTime) -> Result<RawBatchCursor, Fault> {
        let mut wanted = RawArrayBuf::new();
        for id in ids {
            wanted.push(stored(id)?.get("_id").ok().flatten().ok_or_else(|| Fault::lacks("_id"))?);
        }
        let command = rawdoc! {
            "find": self.name(),
            "filter": { "_id": { "$in": wanted } },
            "readConcern": { "level": "snapshot", "atClusterTime": time.timestamp() },
        };
        self.cursor(command, ids.len() as u32, None).await
    }

    /// The driver's own change stream copies and deserialises each event, and knows no split ones.
    pub async fn watch(&self, place: &Place, looks_up: bool) -> Result<RawBatchCursor, Fault> {
        let full_document = if looks_up { "updateLookup" } else { "default" };
        let mut options = rawdoc! { "showExpandedEvents": true, "fullDocument": full_document };
        match place {
            Place::Token(token) => options.append(cstr!("startAfter"), stored(token)?),
            Place::Through(time) => options.append(cstr!("startAtOperationTime"), time.next().timestamp()),
        }
        let command = rawdoc! {
            "aggregate": self.name(),
            "pipeline": [{ "$changeStream": options }, { "$changeStreamSplitLargeEvent": {} }],
            "cursor": {},
        };
        self.cursor(command, EVENTS_PER_REPLY, Some(AWAIT_TIME)).await
    }

    pub async fn next(&self, cursor: &mut RawBatchCursor) -> Result<Option<RawBatch>, Fault> {
        cursor.next().await.transpose().map_err(|error| self.fault(&error))
    }

    async fn cursor(
        &self,
        command: RawDocumentBuf,
        batch: u32,
        wait: Option<Duration>,
    ) -> Result<RawBatchCursor, Fault> {
        use mongodb::action::Action;
        let run = self.database.run_raw_cursor_command(command).selection_criteria(self.reads.clone());
        let run = run.batch_size(batch).optional(wait, |run, wait| run.max_time(wait));
        run.batch().await.map_err(|error| self.fault(&error))
    }

    async fn command(&self, command: RawDocumentBuf) -> Result<RawDocumentBuf, Fault> {
        let run = self.database.run_raw_command(command).selection_criteria(self.reads.clone());
        run.as_raw().await.map_err(|error| self.fault(&error))
    }

    fn name(&self) -> &str {
        &self.collection
    }

    fn fault(&self, error: &mongodb::error::Error) -> Fault {
        Fault::of(error, self.database.name())
    }
}

/// A member of a reply's `cursor`.
pub(super) fn of_cursor<'a>(reply: &'a RawDocument, name: &str) -> Option<Value<'a>> {
    Value::document(reply.as_bytes()).get("cursor")?.get(name)
}

pub(super) fn documents(reply: &RawDocument) -> impl Iterator<Item = Value<'_>> {
    of_cursor(reply, "nextBatch").or_else(|| of_cursor(reply, "firstBatch")).unwrap_or(Value::NULL).items()
}

fn stored(document: &Bytes) -> Result<RawDocumentBuf, Fault> {
    RawDocumentBuf::from_bytes(document.0.clone()).map_err(|_| Fault::gap("the stored progress is damaged"))
}
