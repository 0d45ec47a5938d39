//! Finds a CSV file's header and delimiter, and the column that each name stands for.

use afterimage_model::{Schema, find_name};
use hashbrown::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::syntax::{content, is_blank, record_end, split};

/// How many rows of titles and notes may stand above the header.
const MAX_TITLE_ROWS: usize = 20;
const DELIMITERS: &[u8] = b",;\t|";

/// All that is needed to read a file's row. It goes with each row as its message's key, so one that is set aside
/// can be read again without its file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// The names have spaces around them, so the fields are taken to have them too.
    pub is_padded: bool,
    /// The columns that the file's path fills, with their values.
    pub path: Vec<(String, String)>,
}

pub(crate) struct Found {
    pub header: Header,
    /// Its record in the text.
    pub start: usize,
    pub end: usize,
    pub next: usize,
}

impl Header {
    /// The row at the start of `text` that names the most columns. `None` if the text is blank.
    pub fn find(
        text: &[u8],
        is_last: bool,
        declared: Option<u8>,
        schema: &Schema,
        path: &[(String, String)],
    ) -> Result<Option<Found>, String> {
        if text.trim_ascii().is_empty() {
            return Ok(None);
        }
        let delimiters = declared.as_ref().map_or(DELIMITERS, std::slice::from_ref);
        let candidates = delimiters.iter().flat_map(|&delimiter| candidates(text, is_last, delimiter, path));
        let folded = |name: &String| name.to_lowercase().replace([' ', '-'], "_");
        let wanted: HashSet<_> = schema.columns.iter().map(|column| folded(&column.name)).collect();
        let named = |found: &Found| found.header.names.iter().filter(|name| wanted.contains(&folded(name))).count();
        let scored = candidates.map(|found| (named(&found), found));
        let best = scored.min_by_key(|(named, found)| (std::cmp::Reverse(*named), found.start));
        let Some((1.., found)) = best else {
            let names = schema.columns.iter().take(5).map(|column| &column.name).join(", ");
            return Err(format!(
                "none of its first rows is a header with the table's columns ({names}); check VALUE_DELIMITER and \
                 ENCODING, or write VALUE_FORMAT = 'DELIMITED' for files that have no header"
            ));
        };
        let columns = found.header.columns(schema)?;
        let in_path = |name: &str| path.iter().any(|(column, _)| column == name);
        match schema.key.iter().find(|&&at| !columns.contains(&Some(at)) && !in_path(&schema.columns[at].name)) {
            Some(&at) => Err(format!("its header lacks the key column {}", schema.columns[at].name)),
            None => Ok(Some(found)),
        }
    }

    /// The column of each field.
    pub fn columns(&self, schema: &Schema) -> Result<Vec<Option<usize>>, String> {
        let columns = self.names.iter().map(|name| column_of(name, schema)).collect_vec();
        match columns.iter().flatten().duplicates().next() {
            Some(&at) => Err(format!("its header names the column {} twice", schema.columns[at].name)),
            None => Ok(columns),
        }
    }
}

fn candidates(text: &[u8], is_last: bool, delimiter: u8, path: &[(String, String)]) -> Vec<Found> {
    let (mut found, mut fields, mut start) = (Vec::new(), Vec::new(), 0);
    while start < text.len() && found.len() <= MAX_TITLE_ROWS {
        let Some((end, next)) = record_end(&text[start..], delimiter, is_last) else { break };
        let record = &text[start..start + end];
        if !is_blank(record, delimiter) {
            // A row that cannot be split still counts as one of the first.
            split(record, delimiter, &mut fields).unwrap_or_else(|_| fields.clear());
            let raw = fields.iter().map(|field| &record[field.clone()]);
            let name = |raw: &[u8]| match content(raw, true) {
                Ok(name) => name.trim().to_owned(),
                Err(_) => String::from_utf8_lossy(raw).into_owned(),
            };
            let is_padded =
                fields.len() > 1 && raw.clone().tuple_windows().all(|(a, b)| a.ends_with(b" ") || b.starts_with(b" "));
            let header = Header { delimiter, names: raw.map(name).collect(), is_padded, path: path.to_vec() };
            found.push(Found { header, start, end: start + end, next: start + next });
        }
        start += next;
    }
    found
}

/// As any name is matched, and failing that, `Unit Price` is `unit_price`.
fn column_of(name: &str, schema: &Schema) -> Option<usize> {
    let names = schema.columns.iter().map(|column| column.name.as_str());
    let spaced = || name.contains([' ', '-']).then(|| name.replace([' ', '-'], "_"));
    find_name(names.clone(), name).or_else(|| find_name(names, &spaced()?))
}
