//! Indexes and data streams, and through them what all sinks share.

use std::sync::atomic::Ordering::Relaxed;

use reqwest::Method;
use serde_json::{Value, json};

use super::proxy::Proxy;
use super::targets::Index;
use super::{ITEMS, RUN, assert_found_and_mended, edit, item, send};
use crate::harness::{Scratch, wait_for};
use crate::servers::variable;
use crate::serving::make_certificate;

const STATUS: &str =
    "SELECT changed, rejected, lag_seconds > 0, error IS NOT NULL FROM system.status WHERE kind = 'sink'";

fn pipeline(tables: &str, from: &str, index: &Index, options: &str) -> String {
    format!(
        "SET 'elasticsearch.url' = '{}'; {tables}
         CREATE SINK search FROM {from} WITH (ELASTICSEARCH_INDEX = '{}'{options});",
        variable("ELASTICSEARCH_URL"),
        index.name
    )
}

/// Three items, which have not been sent yet.
fn indexing(index: &Index, options: &str) -> Scratch {
    let scratch = Scratch::new(&pipeline(ITEMS, "items", index, options));
    send(&scratch, "items", "c", (1..4).map(|id| item(id, "a", id)));
    scratch
}

fn through_proxy(scratch: &Scratch) -> Proxy {
    let proxy = Proxy::of_elasticsearch();
    edit(scratch, &variable("ELASTICSEARCH_URL"), &format!("http://{}", proxy.address));
    proxy
}

fn ids(index: &Index) -> Vec<String> {
    index.held().into_keys().collect()
}

#[test]
#[ignore = "needs tests/servers"]
fn every_type_is_mapped_and_taken() {
    let index = Index::new();
    let table =
        "CREATE TABLE t (_id STRING PRIMARY KEY, _version INT, ok BOOLEAN, big BIGINT UNSIGNED, price DECIMAL(12,2),
                   blob BYTES, day DATE, clock TIME, at TIMESTAMP, extra JSON, tags ARRAY<STRING>,
                   size STRUCT<w FLOAT>, counts MAP<STRING, INT>) WITH (FILE = 't.jsonl', VALUE_FORMAT = 'JSON');";
    let scratch = Scratch::new(&pipeline(table, "t", &index, ""));
    let mut row = json!({
        "ok": true, "big": u64::MAX, "price": 12.5, "blob": "AP8=", "day": "2026-03-01", "clock": "09:30:00",
        "at": "2026-03-01T09:00:00.000123Z", "extra": [1, {"a": "b"}], "tags": ["한"], "size": {"w": 1.5}, "counts": {"a.b": 1},
    });
    scratch.write("t.jsonl", format!("{{\"_id\":\"a/\\\"b\",\"_version\":7,{}", &row.to_string()[1..]));
    scratch.run_once(0);
    row["version"] = json!(7);
    assert_eq!(json!(index.held()), json!({"a/\"b": row}));
    let mapped = &index.call(Method::GET, "{}/_mapping", Value::Null)[&index.name]["mappings"]["properties"];
    assert_eq!(["price", "at", "tags"].map(|field| mapped[field]["type"].clone()), ["double", "date", "text"]);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_users_template_stands_and_what_it_refuses_is_set_aside() {
    let index = Index::new();
    let mappings = json!({"properties": {"price": {"type": "byte"}}});
    index.call(
        Method::PUT,
        "_index_template/{}",
        json!({"index_patterns": [index.name], "template": {"mappings": mappings}}),
    );
    let scratch = indexing(&index, "");
    send(&scratch, "items", "c", [item(4, "a", 1000)]);
    assert!(scratch.run_once(3).contains("sink search: 3 sent, 1 rejected"));
    assert_eq!(ids(&index), ["1", "2", "3"]);
    assert_eq!(
        scratch.rows("SELECT relation, position, record FROM system.rejects WHERE reason LIKE '%out of range%'"),
        json!([["search", "4", item(4, "a", 1000).to_string()]])
    );
    assert_eq!(scratch.rows(STATUS), json!([[3, 1, false, false]]));
    scratch.run_once(0);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_dead_target_holds_up_only_its_sink() {
    let index = Index::new();
    let scratch = indexing(&index, ", TIMEOUT = '500 ms'");
    let proxy = through_proxy(&scratch);
    proxy.faults.is_down.store(true, Relaxed);
    let checked = scratch.call(&["check", "pipeline.sql"]);
    assert!(checked.status == 1 && checked.stdout.contains("search: error: could not reach"), "{}", checked.stdout);
    assert!(scratch.run_once(1).contains("the sink search has stopped: could not reach Elasticsearch"));

    edit(&scratch, "500 ms", "60 s");
    let mut service = scratch.start(RUN);
    send(&scratch, "items", "d", [json!({"id": 1})]);
    scratch.await_rows("SELECT id FROM items ORDER BY id", &json!([[2], [3]]));
    scratch.await_rows(STATUS, &json!([[0, 0, true, true]]));
    proxy.faults.is_down.store(false, Relaxed);
    scratch.await_rows(STATUS, &json!([[3, 0, false, false]]));
    assert_eq!((service.stop(), ids(&index)), (0, vec!["2".to_owned(), "3".to_owned()]));
}

#[test]
#[ignore = "needs tests/servers"]
fn logins_are_sent_and_stay_secret() {
    let index = Index::new();
    let scratch = indexing(&index, "");
    let proxy = through_proxy(&scratch);
    let text = std::fs::read_to_string(scratch.path("pipeline.sql")).unwrap();
    for (pipeline, header) in [
        (text.replace("http://", "http://me:hunter%402@"), "Basic bWU6aHVudGVyQDI="),
        (
            format!("SET 'elasticsearch.username' = 'me'; SET 'elasticsearch.password' = 'hunter@2'; {text}"),
            "Basic bWU6aHVudGVyQDI=",
        ),
        (format!("SET 'elasticsearch.api.key' = 'hunter2'; {text}"), "ApiKey hunter2"),
    ] {
        scratch.write("pipeline.sql", pipeline);
        for is_down in [false, true] {
            proxy.faults.is_down.store(is_down, Relaxed);
            let ran = scratch.call(&["check", "pipeline.sql"]);
            assert_eq!((ran.status, proxy.faults.login.lock().as_str()), (is_down.into(), header));
            assert!(!(ran.stdout + &ran.stderr).contains("hunter"));
        }
    }
    assert_eq!(index.call(Method::GET, "{}", Value::Null)["status"], 404, "check writes nothing");
}

/// The search server of the tests has no TLS, so our own stands in. To it, every index is missing.
#[test]
#[ignore = "needs tests/servers"]
fn tls_needs_a_trusted_authority() {
    let index = Index::new();
    let scratch = indexing(&index, "");
    make_certificate(&scratch);
    scratch.call(&["run", "pipeline.sql", "--once", "--role", "pipeline"]);
    let server = scratch.start(&["serve", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    edit(&scratch, &variable("ELASTICSEARCH_URL"), &server.url("https"));
    assert!(scratch.call(&["check", "pipeline.sql"]).stdout.contains("could not trust Elasticsearch"));
    edit(&scratch, "SET ", "SET 'elasticsearch.ca.location' = 'cert.pem'; SET ");
    assert!(scratch.call(&["check", "pipeline.sql"]).stdout.contains("search: ok, it will be created"));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_rebuilt_table_sends_only_the_difference() {
    let index = Index::new();
    let tables =
        format!("{ITEMS} CREATE TABLE offers AS SELECT id, shop, least(price, 9) AS price FROM items WHERE id > 0;");
    let scratch = Scratch::new(&pipeline(&tables, "offers", &index, ""));
    send(&scratch, "items", "c", (1..=10).map(|id| item(id, "a", id)));
    assert!(scratch.run_once(0).contains("search: 10 sent"));
    edit(&scratch, "9) AS price FROM items WHERE id > 0", "8) AS price FROM items WHERE id > 1");
    assert!(scratch.run_once(0).contains("search: 3 sent"));
    assert_eq!((index.held().len(), &index.held()["10"]), (9, &item(10, "a", 8)));

    edit(&scratch, "id, shop, least", "id, least");
    scratch.run_once(0);
    assert_eq!(index.held()["2"], json!({"id": 2, "price": 2}));
}

#[test]
#[ignore = "needs tests/servers"]
fn start_now_skips_the_rows_that_exist_and_a_lost_index_is_filled_again() {
    let index = Index::new();
    let scratch = indexing(&index, ", START = 'NOW'");
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--role", "pipeline"]).status, 0);
    send(&scratch, "items", "u", [item(2, "b", 2)]);
    scratch.run_once(0);
    assert_eq!(ids(&index), ["2"]);

    edit(&scratch, ", START = 'NOW'", "");
    index.call(Method::DELETE, "{}", Value::Null);
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--role", "sinks"]).status, 0);
    assert_eq!(ids(&index), ["1", "2", "3"]);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_delete_outlives_retention_for_a_sink_that_is_behind() {
    let index = Index::new();
    let scratch = indexing(&index, "");
    edit(&scratch, "'DEBEZIUM_JSON'", "'DEBEZIUM_JSON', RETENTION = '1 ms'");
    scratch.run_once(0);
    send(&scratch, "items", "d", [json!({"id": 2})]);
    let _pipeline = scratch.start(&["run", "pipeline.sql", "--role", "pipeline"]);
    scratch.await_rows("SELECT rows, versions FROM system.status WHERE relation = 'items'", &json!([[2, 3]]));
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--role", "sinks"]).status, 0);
    assert_eq!(ids(&index), ["1", "3"]);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_live_change_overtakes_a_slow_fill_which_a_second_process_takes_over() {
    let index = Index::new();
    let scratch = indexing(&index, ", MAX_RATE = 10");
    send(&scratch, "items", "c", (4..=3000).map(|id| item(id, "a", id)));
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--role", "pipeline"]).status, 0);
    let _pipeline = scratch.start(&["run", "pipeline.sql", "--role", "pipeline"]);
    let mut slow = scratch.start(&["run", "pipeline.sql", "--role", "sinks"]);
    let await_row = |id: &str, row: Value| {
        wait_for(|| (index.held().get(id) == Some(&row)).then_some(()).ok_or_else(|| slow.log()))
    };
    await_row("1", item(1, "a", 1));
    send(&scratch, "items", "u", [item(3000, "new", 1)]);
    await_row("3000", item(3000, "new", 1));
    assert!(ids(&index).len() < 2000);

    edit(&scratch, ", MAX_RATE = 10", "");
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--role", "sinks"]).status, 0);
    assert_eq!((slow.await_exit(), ids(&index).len()), (1, 3000));
    assert_eq!(index.held()["3000"], item(3000, "new", 1));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_price_overtakes_the_fan_out_that_was_committed_with_it() {
    let index = Index::new();
    let tables = format!(
        "{ITEMS} CREATE TABLE shops (code STRING PRIMARY KEY, name STRING)
                 WITH (FILE = 'shops.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON');
         CREATE TABLE offers AS SELECT i.id, i.price, s.name FROM items i JOIN shops s ON i.shop = s.code;"
    );
    let scratch = Scratch::new(&pipeline(&tables, "offers", &index, ", MAX_RATE = 1000000"));
    send(&scratch, "shops", "c", [json!({"code": "a", "name": "old"})]);
    send(&scratch, "items", "c", (1..=3000).map(|id| item(id, "a", 1)));
    scratch.run_once(0);
    send(&scratch, "shops", "u", [json!({"code": "a", "name": "new"})]);
    send(&scratch, "items", "u", [item(3000, "a", 2)]);
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--role", "pipeline"]).status, 0);

    edit(&scratch, "MAX_RATE = 1000000", "MAX_RATE = 10");
    let mut slow = scratch.start(&["run", "pipeline.sql", "--role", "sinks"]);
    let row = |id: i64| index.call(Method::GET, &format!("{{}}/_doc/{id}"), Value::Null)["_source"].take();
    wait_for(|| (row(3000)["price"] == 2).then_some(()).ok_or_else(|| slow.log()));
    assert_eq!((slow.stop(), &row(2999)["name"]), (0, &json!("old")));
    edit(&scratch, ", MAX_RATE = 10", "");
    scratch.run_once(0);
    assert!(index.held().values().all(|row| row["name"] == "new"));
}

#[test]
#[ignore = "needs tests/servers"]
fn verify_mends_edits_by_hand_and_a_foreign_version_is_reported() {
    let index = Index::new();
    let scratch = indexing(&index, "");
    scratch.run_once(0);
    let expected = index.held();
    for _ in 0..2 {
        index.call(Method::DELETE, "{}/_doc/1", Value::Null);
        index.call(Method::PUT, "{}/_doc/2", item(2, "a", 0));
        index.call(Method::PUT, "{}/_doc/9", item(9, "a", 0));
        assert_found_and_mended(&scratch, "search");
        assert_eq!(index.held(), expected);
    }
    index.call(Method::PUT, &format!("{{}}/_doc/3?version_type=external&version={}", i64::MAX / 2), item(3, "a", 0));
    send(&scratch, "items", "u", [item(3, "b", 3)]);
    scratch.run_once(3);
    assert_eq!(scratch.rows("SELECT position FROM system.rejects WHERE reason LIKE 'another writer%'"), json!([["3"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_replay_after_a_rollover_adds_nothing_to_a_data_stream() {
    let stream = Index::new();
    let scratch = indexing(&stream, "");
    edit(&scratch, "items WITH (ELASTICSEARCH_INDEX", "changes('items') WITH (ELASTICSEARCH_DATA_STREAM");
    scratch.run_once(0);
    let cursors = || std::fs::read_dir(scratch.path("data/sinks")).unwrap().map(|file| file.unwrap().path());
    let earlier: Vec<_> = cursors().map(|path| (std::fs::read(&path).unwrap(), path)).collect();
    send(&scratch, "items", "u", [item(2, "a", 20)]);
    scratch.run_once(0);

    assert_eq!(stream.call(Method::POST, "{}/_rollover", Value::Null)["rolled_over"], true);
    cursors().for_each(|path| std::fs::remove_file(path).unwrap());
    earlier.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
    assert!(scratch.run_once(0).contains("search: 1 sent"));
    let hits = stream.hits();
    let update = hits.iter().map(|hit| &hit["_source"]).find(|change| change["_op"] == "update").unwrap();
    assert_eq!((hits.len(), &update["_old"], &update["_new"]), (7, &json!("2"), &json!("20")));
}

#[test]
#[ignore = "needs tests/servers"]
fn cursors_live_in_a_store_on_s3() {
    let index = Index::new();
    let scratch = indexing(&index, "");
    let store = format!("s3://{}/{}", variable("S3_BUCKET"), index.name);
    let run = |role| {
        scratch.call(&["run", "pipeline.sql", "--once", "--role", role, "--data", &store, "--state", "state"]).stderr
    };
    run("pipeline");
    assert!(run("sinks").contains("search: 3 sent"));
    send(&scratch, "items", "d", [json!({"id": 2})]);
    run("pipeline");
    assert!(run("sinks").contains("search: 1 sent"));
    assert_eq!(ids(&index), ["1", "3"]);
}

#[test]
#[ignore = "needs tests/servers"]
fn the_facets_example_fills_a_data_stream() {
    let stream = Index::new();
    let pipeline = include_str!("../../../examples/search-facets/pipeline.sql");
    let scratch = Scratch::new(&pipeline.replace("events-facets-shop", &stream.name));
    scratch.write("searches.avsc", include_str!("../../../examples/search-facets/searches.avsc"));
    scratch.write("searches.jsonl", include_str!("../../../examples/search-facets/searches.jsonl"));
    scratch.run_once(0);
    let hits = stream.hits();
    let teapot = hits.iter().map(|hit| &hit["_source"]).find(|found| found["query"] == "teapot").unwrap();
    let expected = json!({
        "shopper": "ann", "query": "teapot", "facet": "COLOR", "choice": "blue", "@timestamp": "2026-03-01T09:00:02Z",
    });
    assert_eq!((hits.len(), teapot), (3, &expected));
}
