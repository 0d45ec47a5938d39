//! Damaged pipelines, queries, files and manifests. The fuzzers of single messages are in `ingest`.

use std::fs;

use afterimage_fuzz::fuzz;
use afterimage_history::Store;
use afterimage_query::{Format, Service};
use afterimage_sql::{Body, Pipeline, PushQuery, split_statements};
use itertools::Itertools;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::cases::folder;
use crate::feeds::gzip;
use crate::harness::Scratch;
use crate::market::market;

const SQL_WORDS: &[&str] = &[
    "(",
    ")",
    ",",
    ";",
    "'",
    "''",
    "`",
    "->",
    ":=",
    "*",
    "<",
    ">>",
    "[",
    "]",
    "${",
    "}",
    "--",
    "\n",
    "한",
    "NULL",
    "KEY",
    "AS",
    "STRUCT",
    "ARRAY",
    "MAP",
    "JOIN",
    "FULL",
    "WITHIN",
    "WINDOW",
    "SESSION",
    "GROUP BY",
    "EMIT CHANGES",
    "EMIT FINAL",
    "DAYS",
    "UNION ALL",
    "EXPLODE",
    "ROWTIME",
    "ROWKEY",
    "WINDOWSTART",
    "DISTINCT",
    "TOPK",
    "LAG",
    "TIMESTAMP",
    "DECIMAL",
    "$1",
];

#[test]
fn fuzz_pipelines() {
    let cases = glob::glob(&folder("*/*/pipeline.sql").to_string_lossy()).unwrap();
    let mut samples = cases.map(|path| fs::read_to_string(path.unwrap()).unwrap()).collect_vec();
    samples.push(
        "SET 'kafka.bootstrap.servers' = '${X}'; CREATE TYPE place AS STRUCT<city STRING>;
         CREATE TABLE t (id INT PRIMARY KEY, at place) WITH (KAFKA_TOPIC = 't', FORMAT = 'JSON', RETENTION = '9 days');
         CREATE SINK s FROM changes('t') WITH (KAFKA_TOPIC = 's', KEY = 'id', LINGER = '5 s', BATCH_SIZE = 9);"
            .into(),
    );
    fuzz(400, &samples, SQL_WORDS, |input| {
        let parsed = Pipeline::parse(&String::from_utf8_lossy(input), ".".as_ref(), &|_| Some("x".into()));
        parsed.and_then(|mut pipeline| pipeline.bind(&Default::default())).map_err(|error| error.to_string()).is_ok()
    });
}

fn answers(service: &Service, runtime: &Runtime, query: &str) -> bool {
    let answer = async { service.query(query, &[]).await?.write(Format::Json, std::io::sink()).await };
    let error = runtime.block_on(answer).err().map(|error| error.to_string());
    assert!(!error.as_ref().is_some_and(|error| error.contains("panicked")), "{error:?}");
    error.is_none()
}

#[test]
fn fuzz_queries() {
    let (shop, runtime) = (market(), Runtime::new().unwrap());
    let service = Service::new(Store::open(&shop.path("data").to_string_lossy()).unwrap(), 1 << 28).unwrap();
    let samples = [
        "SELECT * FROM catalog FOR SYSTEM_TIME AS OF TIMESTAMP '2026-03-01T09:00:20Z' c WHERE id IN (1, 2)",
        "SELECT id, _old FROM changes('products') WHERE _column = 'price' AND _at > now() - INTERVAL '9 years' AND id >= 1",
        "SELECT * FROM diff('cheap', '2026-03-01', now()) JOIN published('sellers', now()) USING (id)",
        "SELECT STRUCT(a := tags[1])->a, MAP('k' := 1e3)['k'] FROM versions('products') // all",
        "SET 'auto.offset.reset' = 'earliest'; SELECT id FROM products WHERE price > 1 EMIT CHANGES LIMIT 2;",
    ];
    fuzz(400, &samples, SQL_WORDS, |input| {
        let text = String::from_utf8_lossy(input);
        split_statements(&text);
        matches!(PushQuery::parse(&text), Ok(Some(_))) || answers(&service, &runtime, &text)
    });
}

#[test]
fn fuzz_files() {
    let scratch = Scratch::new("");
    let pipeline = ["CSV", "JSON"].map(|format| {
        format!("CREATE TABLE t_{format} (id INT PRIMARY KEY, name STRING) WITH (FILE = 'input', VALUE_FORMAT = '{format}');")
    });
    let kcat = "CREATE STREAM s (id INT) WITH (FILE = 'input', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'JSON');";
    let pipeline = Pipeline::parse(&(pipeline.concat() + kcat), &scratch.path(""), &|_| None).unwrap();
    let csv = "\u{feff}sep=;\r\nStock\r\nid;Name\r\n1;\"a\r\n\"\"b\"\"\"\r\n;\r\n2;c";
    let samples: [Vec<u8>; _] = [
        csv.into(),
        csv.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(csv),
        "[\n  {\"id\": 1,\n \"name\": \"}\\\"\"},\n  {\"id\": 2}\n]".into(),
        "{\"id\":1}\r\n\n{\"id\":2}".into(),
        r#"{"partition":0,"offset":4,"ts":5,"key":"\u0000k","payload":"{\"id\":1}"}"#.into(),
    ];
    fuzz(600, &samples, &["\"", "\n", "\r", ";", ",", "[", "]", "{", "}", "id", "\u{feff}"], |input| {
        scratch.write("input", input);
        let rows = pipeline.tables.iter().map(|table| {
            let Body::Source(spec) = &table.body else { panic!("all are sources") };
            // Bad input is set aside; it never stops a source.
            let sample = afterimage_ingest::sample(&table.relation, spec).unwrap();
            sample.records - sample.rejects.len()
        });
        rows.sum::<usize>() > 0
    });
}

/// The checksum is made right again, so that the damage reaches the code behind it.
#[test]
fn fuzz_manifests() {
    let (shop, runtime) = (market(), Runtime::new().unwrap());
    let newest = glob::glob(&shop.path("data/commits/*.json").to_string_lossy()).unwrap().last().unwrap().unwrap();
    let whole = fs::read_to_string(&newest).unwrap();
    let commit = serde_json::from_str::<Value>(&whole).unwrap()["commit"].to_string();
    let checksum = |commit: &[u8]| format!("{:016x}", xxhash_rust::xxh3::xxh3_64(commit));
    let (before, after) = whole.split_once(&commit).unwrap();
    let old_checksum = checksum(commit.as_bytes());
    fuzz(300, &[&commit], &["null", "[]", "{}", "true", "2", "7", "\"\""], |input| {
        let before = before.replace(&old_checksum, &checksum(input));
        fs::write(&newest, [before.as_bytes(), input, after.as_bytes()].concat()).unwrap();
        let store = Store::open(&shop.path("data").to_string_lossy()).unwrap();
        store.snapshot().is_ok() && {
            let service = Service::new(store, 1 << 28).unwrap();
            ["versions('catalog')", "products", "system.status"]
                .iter()
                .all(|from| answers(&service, &runtime, &format!("SELECT * FROM {from}")))
        }
    });
}
