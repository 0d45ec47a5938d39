//! Reads an index back.

use std::collections::HashSet;

use afterimage_model::Row;
use itertools::Itertools;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::Index;
use super::bulk::Write;
use crate::error::{Result, SinkError};
use crate::json::{self, ObjectWriter, Spelling};
use crate::target::Id;

const PAGE: usize = 1000;
const SCROLL: &str = "2m";
/// Each key is a few clauses, and a query may have 1,024.
const KEYS_A_QUERY: usize = 64;

impl Index {
    /// An id is unique only within one backing index, so after a rollover `create` would take a document twice.
    pub(super) fn already_held(&self, writes: &[Write]) -> Result<HashSet<String>> {
        let mut held = HashSet::new();
        self.refresh()?;
        for writes in writes.chunks(PAGE) {
            let ids = writes.iter().map(|write| &write.id).collect_vec();
            let search = json!({"size": 2 * PAGE, "_source": false, "query": {"ids": {"values": ids}}});
            let reply = self.http.call(Method::POST, &[&self.name, "_search"], "", Some(&search))?;
            // A login that may only write cannot be spared the repeat.
            if reply.status != StatusCode::FORBIDDEN {
                held.extend(hits(&reply.json()?).filter_map(|hit| Some(hit["_id"].as_str()?.to_owned())));
            }
        }
        Ok(held)
    }

    fn refresh(&self) -> Result<()> {
        let reply = self.http.call(Method::POST, &[&self.name, "_refresh"], "", None)?;
        if reply.status == StatusCode::FORBIDDEN { Ok(()) } else { reply.json::<Value>().map(drop) }
    }

    /// Gives the id and the source of every hit.
    pub(super) fn scroll(&self, mut search: Value, each: &mut dyn FnMut(&str, &Value)) -> Result<()> {
        self.refresh()?;
        (search["size"], search["sort"]) = (json!(PAGE), json!(["_doc"]));
        let query = format!("scroll={SCROLL}");
        let mut page: Value = self.http.call(Method::POST, &[&self.name, "_search"], &query, Some(&search))?.json()?;
        loop {
            if page["timed_out"] == true || page["_shards"]["successful"] != page["_shards"]["total"] {
                return Err(SinkError::Unreachable("Elasticsearch could not search every shard".to_owned()));
            }
            if hits(&page).next().is_none() {
                let done = json!({"scroll_id": page["_scroll_id"]});
                return self.http.call(Method::DELETE, &["_search", "scroll"], "", Some(&done)).map(drop);
            }
            hits(&page).for_each(|hit| each(hit["_id"].as_str().unwrap_or_default(), &hit["_source"]));
            let next = json!({"scroll": SCROLL, "scroll_id": page["_scroll_id"]});
            page = self.http.call(Method::POST, &["_search", "scroll"], "", Some(&next))?.json()?;
        }
    }

    /// The mappings may be anyone's, so a query only narrows the search, and each hit's own values decide.
    pub(super) fn search_by_key(&self, rows: &[Row]) -> Result<Vec<Id>> {
        let own_key = self.shape.own_key();
        let fields = own_key.iter().filter_map(|&at| self.fields[at].as_deref()).collect_vec();
        let in_key = |at: usize, _: &str| self.fields[at].clone().filter(|_| own_key.contains(&at));
        let writer = ObjectWriter::new(&self.shape.sent.columns, Spelling::Plain, in_key);
        let mut ids = Vec::new();
        for rows in rows.chunks(KEYS_A_QUERY) {
            let keys = rows.iter().map(|row| writer.to_value(row)).collect_vec();
            let mut gather = |query: Value| {
                self.scroll(json!({"query": query, "_source": fields}), &mut |id, source| {
                    ids.extend(keys.iter().any(|key| json::has_members(source, key)).then(|| id.into()));
                })
            };
            match gather(json!({"bool": {"should": keys.iter().map(query_for).collect_vec()}})) {
                // A field of the key cannot be searched.
                Err(SinkError::Setup(_)) => gather(json!({"match_all": {}}))?,
                searched => searched?,
            }
        }
        Ok(ids)
    }

    /// Unlike a bulk, this reaches every index behind a data stream or an alias.
    pub(super) fn delete_by_query(&self, ids: &[Id]) -> Result<()> {
        for ids in ids.chunks(PAGE) {
            let ids = ids.iter().map(|id| String::from_utf8_lossy(id)).collect_vec();
            let query = json!({"query": {"ids": {"values": ids}}});
            let reply =
                self.http.call(Method::POST, &[&self.name, "_delete_by_query"], "refresh=true", Some(&query))?;
            let done: Value = reply.json()?;
            if done["deleted"] != done["total"] {
                return Err(SinkError::Unreachable("Elasticsearch could not delete every erased document".to_owned()));
            }
        }
        Ok(())
    }
}

fn query_for(key: &Value) -> Value {
    let scalars = key.as_object().into_iter().flatten().filter(|(_, value)| value.is_string() || value.is_number());
    let phrases =
        scalars.map(|(field, value)| json!({"match_phrase": {field: {"query": value, "zero_terms_query": "all"}}}));
    json!({"bool": {"filter": phrases.collect_vec()}})
}

fn hits(page: &Value) -> impl Iterator<Item = &Value> {
    page["hits"]["hits"].as_array().into_iter().flatten()
}
