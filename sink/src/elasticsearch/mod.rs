//! An index or a data stream of Elasticsearch 7 to 9, or of OpenSearch.

mod bulk;
mod http;
mod mapping;
mod search;

use std::collections::HashSet;
use std::sync::Arc;

use afterimage_model::{Micros, Op, Row, time};
use afterimage_sql::SinkSpec;
use itertools::Itertools;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use self::bulk::Write;
use self::http::Http;
use crate::error::{Result, SinkError};
use crate::json::{self, ObjectWriter, Spelling};
use crate::shape::{Item, Shape};
use crate::target::{Batch, Capacity, Id, Listing, Target, Verdict};

/// A document cannot hold fields of these names.
const RESERVED: [&str; 12] = [
    "_id",
    "_index",
    "_type",
    "_source",
    "_routing",
    "_version",
    "_seq_no",
    "_primary_term",
    "_field_names",
    "_ignored",
    "_tier",
    "_doc_count",
];

pub(crate) struct Index {
    http: Http,
    name: String,
    is_data_stream: bool,
    shape: Arc<Shape>,
    /// Each column's field, if it has one.
    fields: Vec<Option<String>>,
    writer: ObjectWriter,
    adds_timestamp: bool,
}

impl Index {
    pub fn open(spec: &SinkSpec, shape: &Arc<Shape>, name: &str, is_data_stream: bool) -> Result<Self> {
        let sent = &shape.sent;
        let field = |(at, name): (usize, &String)| match name.as_str() {
            "_id" if sent.key == [at] && !shape.is_append_only() => None,
            name if RESERVED.contains(&name) => Some(shape.free_name(name)),
            name => Some(name.to_owned()),
        };
        let fields = sent.columns.iter().map(|column| &column.name).enumerate().map(field).collect_vec();
        Ok(Self {
            http: Http::new(spec)?,
            name: name.to_owned(),
            is_data_stream,
            shape: Arc::clone(shape),
            writer: ObjectWriter::new(&sent.columns, Spelling::Plain, |at, _| fields[at].clone()),
            adds_timestamp: shape.is_append_only() && !fields.iter().flatten().any(|name| name == "@timestamp"),
            fields,
        })
    }

    fn document(&self, item: &Item) -> Vec<u8> {
        let mut out = Vec::new();
        self.writer.write(&mut out, &item.row);
        if self.adds_timestamp {
            out.pop();
            out.extend(format!(r#","@timestamp":"{}"}}"#, time::format(item.origin.time)).bytes());
        }
        out
    }
}

impl Target for Index {
    fn capacity(&self) -> Capacity {
        Capacity { lanes: 4, batch_rows: 1000 }
    }

    fn exists(&self) -> Result<bool> {
        let reply = self.http.call(Method::HEAD, &[&self.name], "", None)?;
        match reply.status {
            StatusCode::NOT_FOUND => Ok(false),
            status if status.is_success() => Ok(true),
            status => Err(http::failure(status, &Value::Null)),
        }
    }

    fn identity(&self) -> Result<Option<Vec<u8>>> {
        let indexes = self.ask(Method::GET, &[&self.name, "_settings", "index.uuid"])?;
        let settings = indexes.as_object().into_iter().flat_map(|indexes| indexes.values());
        let uuids = settings.filter_map(|index| index["settings"]["index"]["uuid"].as_str()).sorted().join(",");
        Ok((!uuids.is_empty()).then(|| uuids.into_bytes()))
    }

    fn warnings(&self) -> Result<Vec<String>> {
        Ok(self.unmapped()?.iter().map(|field| format!("the mappings are strict, and lack {field}")).collect())
    }

    fn prepare(&self, exists: bool) -> Result<()> {
        if exists { self.extend_mappings() } else { self.create() }
    }

    fn send(&self, batch: Batch<'_>) -> Result<Vec<Verdict>> {
        let version = Write::version_at(batch.as_of).filter(|_| !self.shape.is_append_only());
        let write = |item: &&Item| Write {
            id: self.shape.id(item),
            document: (item.op != Op::Delete).then(|| self.document(item)),
            version,
        };
        let writes = batch.items.iter().map(write).collect_vec();
        // Of several writes to one id only the last counts, so that a retry cannot put an earlier one on top.
        let mut spared =
            if self.is_data_stream && batch.may_repeat { self.already_held(&writes)? } else { HashSet::new() };
        let is_needed = writes.iter().rev().map(|write| spared.insert(write.id.clone())).collect_vec();
        let mut needed = writes
            .into_iter()
            .zip(is_needed.iter().rev())
            .filter_map(|(it, needed)| needed.then_some(it))
            .collect_vec();
        let mut verdicts = self.bulk(&mut needed)?.into_iter();
        Ok(is_needed
            .iter()
            .rev()
            .map(|needed| needed.then(|| verdicts.next()).flatten().unwrap_or(Verdict::Taken))
            .collect())
    }

    fn identify(&self, item: &Item) -> (Id, u64) {
        (self.shape.id(item).into_bytes(), json::digest_of_text(&self.document(item)))
    }

    fn list(&self, each: Listing<'_>) -> Result<()> {
        self.scroll(json!({"query": {"match_all": {}}}), &mut |id, source| each(id.into(), Some(json::digest(source))))
    }

    fn find(&self, rows: &[Row]) -> Result<Vec<Id>> {
        self.search_by_key(rows)
    }

    fn remove(&self, ids: &[Id], as_of: Micros) -> Result<()> {
        if self.shape.is_append_only() {
            return self.delete_by_query(ids);
        }
        let delete = |id: &Id| Write {
            id: String::from_utf8_lossy(id).into(),
            document: None,
            version: Write::version_at(as_of),
        };
        self.bulk(&mut ids.iter().map(delete).collect_vec())?.into_iter().try_for_each(|verdict| match verdict {
            Verdict::Taken | Verdict::Superseded(_) => Ok(()),
            Verdict::Later(reason) | Verdict::Refused(reason) => Err(SinkError::Unreachable(reason)),
        })
    }
}
