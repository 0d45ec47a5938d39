//! The black-box cases in `tests/cases`: a pipeline, its inputs, and steps with the rows that they must give.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use afterimage_model::time;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::harness::Scratch;

#[derive(Deserialize)]
struct Case {
    steps: Vec<Step>,
}

#[derive(Deserialize)]
pub struct Step {
    /// The exit status of `run --once`.
    pub run: Option<i32>,
    /// Each file, and the one to add to it.
    pub append: Option<BTreeMap<String, String>>,
    pub drop_state: Option<bool>,
    pub sql: Option<String>,
    pub rows: Option<Vec<Box<RawValue>>>,
}

pub fn folder(case: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(case)
}

pub fn steps(case: &Path) -> Vec<Step> {
    serde_json::from_str::<Case>(&fs::read_to_string(case.join("case.json")).unwrap()).unwrap().steps
}

impl Step {
    pub fn take(&self, scratch: &Scratch) {
        self.run.inspect(|&status| _ = scratch.run_once(status));
        for (file, more) in self.append.iter().flatten() {
            scratch.append(file, fs::read(scratch.path(more)).unwrap());
        }
        if self.drop_state.is_some() {
            fs::remove_dir_all(scratch.path("data/state")).unwrap();
        }
        if let (Some(query), Some(rows)) = (&self.sql, &self.rows) {
            let ran = scratch.call(&["sql", "--format", "json", query]);
            assert_eq!(ran.status, 0, "{query}: {}", ran.stderr);
            let found = ran.stdout.lines().map(row_by_value);
            assert_eq!(in_order(found), in_order(rows.iter().map(|row| by_value(row.get()))), "{query}");
        }
    }
}

fn in_order(rows: impl Iterator<Item = Value>) -> Vec<String> {
    itertools::sorted(rows.map(|row| row.to_string())).collect()
}

/// The first reading keeps the order of the columns, and the second every digit.
fn row_by_value(line: &str) -> Value {
    let names: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
    let cells: BTreeMap<String, &RawValue> = serde_json::from_str(line).unwrap();
    names.keys().map(|name| by_value(cells[name].get())).collect()
}

/// One spelling for each value. A case writes decimals as strings, JSON columns as they are, and no null fields.
fn by_value(raw: &str) -> Value {
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(raw) {
        let members = members.iter().map(|(name, value)| (name.to_lowercase(), by_value(value.get())));
        return members.filter(|(_, value)| !value.is_null()).collect::<BTreeMap<_, _>>().into_iter().collect();
    }
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(raw) {
        return items.iter().map(|item| by_value(item.get())).collect();
    }
    let text = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.to_owned());
    match (text.parse::<f64>(), time::parse(&text)) {
        _ if raw == "null" => Value::Null,
        _ if text.starts_with(['{', '[']) => by_value(&text),
        (Ok(number), _) if text.contains('e') => json!(number),
        (Ok(_), _) if text.contains('.') => json!(text.trim_end_matches('0').trim_end_matches('.')),
        (_, Some(instant)) => json!(time::format(instant)),
        _ => json!(text),
    }
}

#[test]
fn every_case_gives_its_rows() {
    let cases: Vec<_> = glob::glob(&folder("*/*/").to_string_lossy()).unwrap().map(Result::unwrap).collect();
    assert!(!cases.is_empty());
    for case in cases {
        eprintln!("{}", case.display());
        let scratch = Scratch::new("");
        for file in fs::read_dir(&case).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), scratch.path(file.file_name())).unwrap();
        }
        steps(&case).iter().for_each(|step| step.take(&scratch));
    }
}
