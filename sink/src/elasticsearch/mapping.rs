//! Creates an index or a data stream, with mappings from the SQL types unless a template of the user's has some.

use afterimage_model::{Column, Type};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::Index;
use crate::error::Result;
use crate::shape::Form;

/// Longer values are not indexed as keywords, where Lucene would refuse the whole document.
const LONGEST_KEYWORD: u32 = 8191;
/// Above the built-in templates of Elasticsearch.
const TEMPLATE_PRIORITY: u32 = 200;

impl Index {
    pub(super) fn create(&self) -> Result<()> {
        let (name, template) = (self.name.as_str(), self.template()?);
        let ours = json!({"mappings": {"_meta": {"mapped_by": "afterimage"}, "properties": self.properties()}});
        let reply = if self.is_data_stream {
            if template.is_none() {
                let body = json!({"index_patterns": [name], "data_stream": {}, "priority": TEMPLATE_PRIORITY, "template": ours});
                let path = ["_index_template", &format!("afterimage-{name}")];
                self.http.call(Method::PUT, &path, "", Some(&body))?.json::<Value>()?;
            }
            self.http.call(Method::PUT, &["_data_stream", name], "", None)?
        } else {
            let is_mapped = template.is_some_and(|template| has_mappings(&template)) || self.has_legacy_mappings()?;
            self.http.call(Method::PUT, &[name], "", Some(&ours).filter(|_| !is_mapped))?
        };
        if reply.error()["type"] == "resource_already_exists_exception" {
            Ok(())
        } else {
            reply.json::<Value>().map(drop)
        }
    }

    /// Adds the columns that have come since, where the mappings are ours.
    pub(super) fn extend_mappings(&self) -> Result<()> {
        let Some(mappings) = self.mappings()?.filter(|found| found["_meta"]["mapped_by"] == "afterimage") else {
            return Ok(());
        };
        let mut added = self.properties();
        added.retain(|name, _| mappings["properties"].get(name).is_none());
        if !added.is_empty() {
            let body = json!({"properties": added});
            self.http.call(Method::PUT, &[&self.name, "_mapping"], "", Some(&body))?.json::<Value>()?;
        }
        Ok(())
    }

    /// The columns for which strict mappings would refuse every document.
    pub(super) fn unmapped(&self) -> Result<Vec<String>> {
        let Some(mappings) = self.mappings()?.filter(|found| found["dynamic"] == "strict") else {
            return Ok(Vec::new());
        };
        Ok(self.fields.iter().flatten().filter(|name| mappings["properties"].get(name).is_none()).cloned().collect())
    }

    fn mappings(&self) -> Result<Option<Value>> {
        let indexes = self.ask(Method::GET, &[&self.name, "_mapping"])?;
        let newest = indexes.as_object().and_then(|indexes| indexes.iter().max_by_key(|(name, _)| *name));
        Ok(newest.map(|(_, index)| index["mappings"].clone()))
    }

    /// What the user's index templates would give it.
    fn template(&self) -> Result<Option<Value>> {
        Ok(self.ask(Method::POST, &["_index_template", "_simulate_index", &self.name])?.get("template").cloned())
    }

    fn has_legacy_mappings(&self) -> Result<bool> {
        let matches = |pattern: &Value| {
            glob::Pattern::new(pattern.as_str().unwrap_or_default()).is_ok_and(|it| it.matches(&self.name))
        };
        let applies =
            |template: &&Value| template["index_patterns"].as_array().is_some_and(|all| all.iter().any(matches));
        let templates = self.ask(Method::GET, &["_template"])?;
        Ok(templates.as_object().is_some_and(|all| all.values().filter(applies).any(has_mappings)))
    }

    /// Null where the server is too old for the question, or the login may not ask it.
    pub(super) fn ask(&self, method: Method, path: &[&str]) -> Result<Value> {
        let reply = self.http.call(method, path, "", None)?;
        let unanswered =
            [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::NOT_FOUND, StatusCode::METHOD_NOT_ALLOWED];
        if unanswered.contains(&reply.status) { Ok(Value::Null) } else { reply.json() }
    }

    fn properties(&self) -> Map<String, Value> {
        let sent = &self.shape.sent;
        let is_exact =
            |at: usize| sent.key.contains(&at) || self.shape.own_key().contains(&at) || self.shape.form == Form::Cells;
        let columns = sent.columns.iter().zip(&self.fields).enumerate();
        let fields =
            columns.filter_map(|(at, (column, field))| Some((field.clone()?, mapping(&column.ty, is_exact(at)))));
        fields.chain(self.adds_timestamp.then(|| ("@timestamp".to_owned(), json!({"type": "date"})))).collect()
    }
}

fn has_mappings(template: &Value) -> bool {
    template["mappings"].as_object().is_some_and(|mappings| !mappings.is_empty())
}

fn mapping(ty: &Type, is_exact: bool) -> Value {
    let name = match ty {
        Type::Boolean => "boolean",
        // A mapping cannot change, so it leaves room for a column to be widened.
        Type::SmallInt | Type::Int | Type::BigInt => "long",
        Type::BigIntUnsigned => "unsigned_long",
        Type::Float | Type::Double | Type::Decimal { .. } => "double",
        Type::Bytes => "binary",
        Type::Date | Type::Timestamp { .. } => "date",
        Type::Time => "keyword",
        Type::String if is_exact => return json!({"type": "keyword", "ignore_above": LONGEST_KEYWORD}),
        Type::String => return json!({"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}),
        // Their members come from the data, and could clash in type or outgrow the limit on fields.
        Type::Json | Type::Map(_) => return json!({"type": "object", "enabled": false}),
        Type::Array(item) => return mapping(item, is_exact),
        Type::Struct(fields) => {
            let field = |field: &Column| (field.name.clone(), mapping(&field.ty, is_exact));
            return json!({"properties": fields.iter().map(field).collect::<Map<_, _>>()});
        }
    };
    json!({"type": name})
}
