//! A MongoDB collection that other programs edit too, so only a row's changed columns are set or unset.

mod statement;
mod value;

use std::sync::Arc;
use std::time::Duration;

use afterimage_model::{Micros, Row};
use afterimage_sql::SinkSpec;
use futures::TryStreamExt;
use itertools::Itertools;
use mongodb::bson::{Bson, Document, RawArrayBuf, doc, rawdoc};
use mongodb::error::{Error, ErrorKind};
use mongodb::options::ClientOptions;
use mongodb::{Client, Database};
use tokio::runtime::Runtime;

use self::statement::{Layout, Statement};
use crate::error::{Result, SinkError};
use crate::shape::{Item, Shape};
use crate::target::{Batch, Capacity, Id, Listing, Target, Verdict};

/// Leaves room for the command around its statements.
const COMMAND_BYTES: usize = 15 << 20;
/// Even of the longest keys, so many fit in one command.
const KEYS_A_QUERY: usize = 1000;
const UNAUTHORIZED: i32 = 13;
const NAMESPACE_EXISTS: i32 = 48;
/// The codes that blame the document: a bad value, type, name or depth, a path through a scalar, an immutable field,
/// a failed validation, parallel arrays, a duplicate key, too large a result, or a bad place for a geo index.
const REFUSALS: [i32; 18] = [2, 14, 15, 28, 40, 52, 53, 54, 55, 56, 57, 66, 121, 171, 10334, 11000, 16755, 17419];

pub(crate) struct Collection {
    database: Database,
    name: String,
    layout: Layout,
    timeout: Duration,
    /// Last, since the client's tasks run on it.
    runtime: Runtime,
}

impl Collection {
    pub fn open(spec: &SinkSpec, shape: &Arc<Shape>, database: &str, name: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| SinkError::Unreachable(error.to_string()))?;
        let (url, timeout) = (spec.settings.get("mongodb.url").map_or("", |url| url.expose()), spec.tuning.timeout);
        let client = runtime.block_on(async {
            let mut options = ClientOptions::parse(url).await?;
            options.app_name.get_or_insert_with(|| "afterimage".to_owned());
            options.server_selection_timeout = Some(timeout / 2);
            Client::with_options(options)
        });
        // The driver's own words could repeat a part of the URL.
        let client = client.map_err(|error| match *error.kind {
            ErrorKind::DnsResolve { .. } => {
                SinkError::Unreachable("could not look up the host of 'mongodb.url'".into())
            }
            _ => SinkError::Setup("the setting 'mongodb.url' is not a MongoDB connection string".to_owned()),
        })?;
        let layout = Layout::new(shape, spec.key_is_given)?;
        Ok(Self { database: client.database(database), name: name.to_owned(), layout, timeout, runtime })
    }

    fn wait<T>(&self, work: impl IntoFuture<Output = mongodb::error::Result<T>>) -> Result<T> {
        let outcome = self.runtime.block_on(async { tokio::time::timeout(self.timeout, work).await });
        outcome.map_err(|_| SinkError::Unreachable("MongoDB did not answer in time".to_owned()))?.map_err(failure)
    }

    fn documents(&self) -> mongodb::Collection<Document> {
        self.database.collection(&self.name)
    }

    fn list_matching(&self, filter: Document, each: Listing<'_>) -> Result<()> {
        let mut cursor = self.wait(self.documents().find(filter).projection(self.layout.projection()))?;
        while let Some(document) = self.wait(cursor.try_next())? {
            self.layout.identify(&document).into_iter().for_each(|(id, digest)| each(id, Some(digest)));
        }
        Ok(())
    }

    /// Runs statements that are all updates or all deletes, and gives the verdict on each.
    fn run(&self, statements: &[&Statement]) -> Result<Vec<Verdict>> {
        let bytes: usize = statements.iter().map(|statement| statement.body.as_bytes().len()).sum();
        match statements {
            [] => return Ok(Vec::new()),
            [_] if bytes > COMMAND_BYTES => return Ok(vec![Verdict::Refused("it is too large for a document".into())]),
            _ if bytes > COMMAND_BYTES || statements.len() > 100_000 => {
                let (first, second) = statements.split_at(statements.len() / 2);
                return Ok([self.run(first)?, self.run(second)?].concat());
            }
            _ => {}
        }
        let list: RawArrayBuf = statements.iter().map(|statement| statement.body.clone()).collect();
        // The server gives up before we do, so that a write that we took for lost does not land after a newer one.
        let (name, limit) = (self.name.as_str(), (self.timeout / 2).as_millis() as i64);
        let command = match statements[0].is_delete {
            true => {
                rawdoc! {"delete": name, "deletes": list, "ordered": false, "maxTimeMS": limit, "writeConcern": {"w": "majority"}}
            }
            false => {
                rawdoc! {"update": name, "updates": list, "ordered": false, "maxTimeMS": limit, "writeConcern": {"w": "majority"}}
            }
        };
        let reply = self.wait(self.database.run_raw_command(command))?;
        let explain = |error: &Document| error.get_str("errmsg").unwrap_or("it gave no reason").to_owned();
        if let Ok(error) = reply.get_document("writeConcernError") {
            return Err(SinkError::Unreachable(format!("MongoDB could not make a write durable: {}", explain(error))));
        }
        let mut verdicts = vec![Verdict::Taken; statements.len()];
        for error in reply.get_array("writeErrors").into_iter().flatten().filter_map(Bson::as_document) {
            let verdict = error.get_i32("index").ok().and_then(|at| verdicts.get_mut(usize::try_from(at).ok()?));
            match verdict.filter(|_| error.get_i32("code").is_ok_and(|code| REFUSALS.contains(&code))) {
                Some(verdict) => *verdict = Verdict::Refused(explain(error)),
                None => return Err(SinkError::Unreachable(format!("MongoDB could not write: {}", explain(error)))),
            }
        }
        Ok(verdicts)
    }
}

impl Target for Collection {
    fn capacity(&self) -> Capacity {
        Capacity { lanes: 4, batch_rows: 1000 }
    }

    fn exists(&self) -> Result<bool> {
        let names =
            self.database.list_collection_names().filter(doc! {"name": &self.name}).authorized_collections(true);
        Ok(!self.wait(names)?.is_empty())
    }

    fn identity(&self) -> Result<Option<Vec<u8>>> {
        let listing = self.database.list_collections().filter(doc! {"name": &self.name});
        match self.wait(async { listing.await?.try_next().await }) {
            // The login may write to the collection without the right to ask this.
            Err(SinkError::Setup(_)) => Ok(None),
            found => Ok(found?.and_then(|found| found.info.uuid).map(|uuid| uuid.bytes)),
        }
    }

    fn warnings(&self) -> Result<Vec<String>> {
        let Some(wanted) = self.layout.index().filter(|_| self.exists().is_ok_and(|exists| exists)) else {
            return Ok(Vec::new());
        };
        let indexes: Vec<_> = self.wait(async { self.documents().list_indexes().await?.try_collect().await })?;
        let helps =
            indexes.iter().any(|index| index.keys.keys().next().is_some_and(|first| wanted.contains_key(first)));
        let advice =
            || format!("no index leads with one of {}, so each write scans the collection", wanted.keys().join(", "));
        Ok(Vec::from_iter((!helps).then(advice)))
    }

    fn prepare(&self, exists: bool) -> Result<()> {
        let command = match self.layout.index() {
            _ if exists => return Ok(()),
            Some(key) => {
                doc! {"createIndexes": &self.name, "indexes": [{"key": key, "name": "afterimage_key", "unique": true}]}
            }
            None => doc! {"create": &self.name},
        };
        self.wait(async {
            match self.database.run_command(command).await {
                Err(error) if code_of(&error) != Some(NAMESPACE_EXISTS) => Err(error),
                _ => Ok(()),
            }
        })
    }

    fn send(&self, batch: Batch<'_>) -> Result<Vec<Verdict>> {
        let statements = batch.items.iter().map(|item| self.layout.statement(item)).collect_vec();
        // A batch never both deletes and writes one key, and a row that moves must first free its `_id`.
        let (deletes, updates): (Vec<_>, Vec<_>) = statements.iter().flatten().partition(|it| it.is_delete);
        let (mut deleted, mut updated) = (self.run(&deletes)?.into_iter(), self.run(&updates)?.into_iter());
        let verdict = |statement: Result<Statement, String>| match statement {
            Ok(statement) if statement.is_delete => deleted.next(),
            Ok(_) => updated.next(),
            Err(reason) => Some(Verdict::Refused(reason)),
        };
        Ok(statements.into_iter().filter_map(verdict).collect())
    }

    fn identify(&self, item: &Item) -> (Id, u64) {
        self.layout.identify_item(item)
    }

    fn describe(&self, id: &Id) -> String {
        Document::from_reader(&id[..]).unwrap_or_default().to_string()
    }

    fn list(&self, each: Listing<'_>) -> Result<()> {
        self.list_matching(doc! {}, each)
    }

    fn remove(&self, ids: &[Id], _: Micros) -> Result<()> {
        let statements = ids.iter().flat_map(|id| self.layout.removal(id)).collect_vec();
        self.run(&statements.iter().collect_vec())?.into_iter().try_for_each(|verdict| match verdict {
            Verdict::Refused(reason) => Err(SinkError::Setup(reason)),
            _ => Ok(()),
        })
    }

    fn find(&self, rows: &[Row]) -> Result<Vec<Id>> {
        let (queries, mut ids) =
            (rows.iter().filter_map(|row| self.layout.query_by_own_key(row)).collect_vec(), Vec::new());
        for queries in queries.chunks(KEYS_A_QUERY) {
            self.list_matching(doc! {"$or": queries}, &mut |id, _| ids.push(id))?;
        }
        Ok(ids)
    }
}

fn code_of(error: &Error) -> Option<i32> {
    match &*error.kind {
        ErrorKind::Command(error) => Some(error.code),
        _ => None,
    }
}

fn failure(error: Error) -> SinkError {
    match &*error.kind {
        ErrorKind::Authentication { .. } => SinkError::Setup("MongoDB refuses the login in 'mongodb.url'".to_owned()),
        kind if code_of(&error) == Some(UNAUTHORIZED) => SinkError::Setup(format!("MongoDB refuses: {kind}")),
        ErrorKind::ServerSelection { .. } => SinkError::Unreachable("could not reach a primary of MongoDB".to_owned()),
        kind => SinkError::Unreachable(format!("could not write to MongoDB: {kind}")),
    }
}
