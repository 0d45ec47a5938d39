//! One bulk request, judged item by item.
//!
//! A document's external version is the time of the commit that it was read from, times [`STEPS`]. So a request that
//! arrives late loses to a newer one, a new store outranks an old one, and an edit by hand, which adds 1, does not
//! outrank the next commit.

use afterimage_model::{Micros, text};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::Index;
use super::http::{explain, failure, may_pass};
use crate::error::{Result, SinkError};
use crate::target::Verdict;

pub(super) const STEPS: i64 = 1024;
/// Elasticsearch refuses a whole request for one longer id.
const LONGEST_ID: usize = 512;
const REPLY_FIELDS: &str = "filter_path=items.*.status,items.*.error";

pub(super) struct Write {
    pub id: String,
    /// `None` deletes it.
    pub document: Option<Vec<u8>>,
    /// `None` creates it unless it is there.
    pub version: Option<i64>,
}

#[derive(Deserialize)]
struct Replies {
    items: Vec<Reply>,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(alias = "create", alias = "delete")]
    index: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Value>,
}

impl Write {
    pub fn version_at(as_of: Micros) -> Option<i64> {
        Some(as_of.saturating_mul(STEPS))
    }

    fn write_lines(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(match (&self.document, self.version) {
            (None, _) => br#"{"delete":{"_id":"#,
            (Some(_), None) => br#"{"create":{"_id":"#,
            (Some(_), Some(_)) => br#"{"index":{"_id":"#,
        });
        text::write_json_string(out, &self.id);
        if let Some(version) = self.version {
            out.extend_from_slice(br#","version_type":"external_gte","version":"#);
            text::write_decimal(out, version.into(), 0);
        }
        out.extend_from_slice(b"}}\n");
        if let Some(document) = &self.document {
            out.extend_from_slice(document);
            out.push(b'\n');
        }
    }
}

impl Index {
    pub(super) fn bulk(&self, writes: &mut [Write]) -> Result<Vec<Verdict>> {
        let (count, mut lines) = (writes.len(), Vec::new());
        let fits = |write: &Write| write.id.len() <= LONGEST_ID;
        writes.iter().filter(|write| fits(write)).for_each(|write| write.write_lines(&mut lines));
        let mut outcomes = Vec::new().into_iter();
        if !lines.is_empty() {
            let reply = self.http.post_lines(&[&self.name, "_bulk"], REPLY_FIELDS, lines)?;
            if reply.status == StatusCode::PAYLOAD_TOO_LARGE && count == 1 {
                return Ok(vec![Verdict::Refused("the document is larger than the server takes".to_owned())]);
            } else if reply.status == StatusCode::PAYLOAD_TOO_LARGE {
                let (first, second) = writes.split_at_mut(count / 2);
                return Ok([self.bulk(first)?, self.bulk(second)?].concat());
            }
            outcomes = reply.json::<Replies>()?.items.into_iter();
        }
        let judge = |write: &mut Write| {
            if !fits(write) {
                return Ok(Verdict::Refused(format!("its id is longer than {LONGEST_ID} bytes")));
            }
            let cut_short = || SinkError::Unreachable("Elasticsearch did not answer for every document".to_owned());
            self.judge(write, outcomes.next().ok_or_else(cut_short)?.index)
        };
        writes.iter_mut().map(judge).collect()
    }

    fn judge(&self, write: &mut Write, outcome: Outcome) -> Result<Verdict> {
        // Deleting a missing document is a 404 with no error.
        let Some(error) = outcome.error else { return Ok(Verdict::Taken) };
        let status = StatusCode::from_u16(outcome.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let is_about_index =
            ["index_closed_exception", "invalid_index_name_exception"].iter().any(|it| error["type"] == *it)
                || ["no write index", "only write ops with an op_type of create", "pipeline with id"]
                    .iter()
                    .any(|it| explain(&error).contains(it));
        Ok(match (status, write.version, held_version(&error)) {
            (StatusCode::CONFLICT, None, _) => Verdict::Taken,
            (StatusCode::CONFLICT, Some(ours), Some(held)) if held > ours && held / STEPS == ours / STEPS => {
                write.version = Some(held);
                self.bulk(std::slice::from_mut(write))?.remove(0)
            }
            (StatusCode::CONFLICT, _, Some(held)) => Verdict::Superseded(held / STEPS),
            _ if may_pass(status) => Verdict::Later(failure(status, &error).to_string()),
            (StatusCode::BAD_REQUEST | StatusCode::CONFLICT, ..) if !is_about_index => {
                Verdict::Refused(explain(&error))
            }
            _ => return Err(failure(status, &error)),
        })
    }
}

/// The server gives it only in words. The id comes before them, and may hold anything.
fn held_version(error: &Value) -> Option<i64> {
    error["reason"].as_str()?.rsplit_once("current version [")?.1.split_once(']')?.0.parse().ok()
}
