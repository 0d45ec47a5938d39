//! What each path answers.

use std::io::Read;

use serde_json::{Value, json};

use super::{Api, MARKUP, lines, product, send, served_shop, shop};

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn a_row_is_found_by_its_key_at_any_time() {
    let (_scratch, service) = served_shop(&[]);
    let api = Api::of(&service);
    let get = |path: &str| api.get(&format!("/v1/tables/{path}"));
    let lamp = "{\"id\":\"lamp\",\"title\":\"Lamp\",\"price\":9.00,\"seller\":\"Acme\"}\n";
    assert_eq!(send(get("CATALOG/rows/lamp")), (200, lamp.to_owned()));
    assert_eq!(lines(get("catalog/rows/lamp?as_of=2026-03-02T09:00:00Z"))[0]["price"], 12.25);
    assert_eq!(lines(get("catalog/rows/lamp?as_of=2026-03-02T09:00:00+01:00"))[0]["price"], 10.5);
    assert_eq!(lines(get("products/rows/a%2Fb,c'"))[0]["title"], MARKUP);
    assert_eq!(lines(get("stock/rows/a%2Cb,2"))[0]["units"], 7);

    let history = lines(get("catalog/rows/lamp/history"));
    assert_eq!(column(&history, "price"), json!([10.5, 12.25, 9.0]));
    assert_eq!(column(&history, "_actor"), json!(["ann", "bob", "ann"]));
    assert_eq!(column(&lines(get("catalog/rows/lamp/history?limit=2")), "price"), json!([12.25, 9.0]));
    assert_eq!(column(&lines(get("catalog/rows/lamp/changes?limit=1")), "_old"), json!(["12.25"]));

    for (path, status) in [
        ("catalog/rows/lamp?as_of=2020-01-01", 404),
        ("catalog/rows/lamp'%20OR%20'1'='1", 404),
        ("nothing/rows/1", 404),
        ("catalog/rows/lamp?as_of=noon", 400),
        ("catalog/rows/lamp?asof=2020-01-01", 400),
        ("sellers/rows/1.5", 400),
        ("stock/rows/a", 400),
    ] {
        let (found, body) = send(get(path));
        assert_eq!(found, status, "{path}: {body}");
        assert!(serde_json::from_str::<Value>(&body).unwrap()["error"].is_string());
    }
}

#[test]
fn a_long_answer_is_streamed_and_never_looks_whole_after_a_failure() {
    let (_scratch, service) = served_shop(&[]);
    let api = Api::of(&service);
    assert_eq!(lines(api.sql("SELECT * FROM generate_series(1, 50000)")).len(), 50_000);
    assert_eq!(send(api.sql("SELECT 1 AS n WHERE false")), (200, String::new()));
    assert_eq!(send(api.sql("SELECT name FROM sellers").query(&[("format", "csv")])).1, "name\nAcme\n");
    assert_eq!(send(api.sql("SELECT 1 / (id - 1) FROM sellers")).0, 422);
    assert_eq!(send(api.sql("SELEKT")).0, 400);

    let mut response = api.sql("SELECT 1 / (value - 400000) AS n FROM generate_series(1, 400000)").send().unwrap();
    let mut body = Vec::new();
    assert_eq!(response.status(), 200);
    assert!(response.read_to_end(&mut body).is_err());
    assert!(body.starts_with(b"{\"n\":0}\n"));
}

#[test]
fn a_running_pipeline_is_served_with_its_counts() {
    let scratch = shop();
    let mut service = scratch.start(&["run", "pipeline.sql"]);
    let api = Api::of(&service);
    scratch.append("products.jsonl", product("lamp", "Lamp", 8.0, "cy", 5) + "{\"id\": 1.5.}\n");
    api.await_metric("afterimage_table_rejects_total{table=\"products\"}", 1.0);

    assert_eq!(lines(api.sql("SELECT price FROM products WHERE id = 'lamp'")), [json!({"price": 8.0})]);
    assert_eq!(api.metric("afterimage_source_records_total{source=\"products\"}"), Some(7.0));
    assert_eq!(api.metric("afterimage_source_unchanged_total{source=\"products\"}"), Some(1.0));
    assert_eq!(api.metric("afterimage_source_up{source=\"products\"}"), Some(1.0));
    assert_eq!(api.metric("afterimage_queries_total"), Some(1.0));
    let status = lines(api.get("/v1/status")).remove(0);
    assert_eq!(status["tables"][3]["inputs"], json!(["products", "sellers"]));

    let description: Value = api.get("/openapi.json").send().unwrap().json().unwrap();
    for (path, operations) in description["paths"].as_object().unwrap() {
        let path = path.replace("{table}", "products").replace("{key}", "lamp");
        let request = if operations.get("get").is_some() { api.get(&path) } else { api.sql("SELECT 1") };
        assert_eq!(send(request).0, 200, "{path}");
    }
    let fields: Value = status["tables"][0].as_object().unwrap().keys().cloned().collect();
    assert_eq!(fields, description["components"]["schemas"]["Table"]["required"]);
    assert_eq!(service.stop(), 0);
}

#[test]
fn it_is_ready_once_there_is_a_store_and_a_batch_run_opens_no_port() {
    let scratch = shop();
    let mut service = scratch.start(&["serve"]);
    let api = Api::of(&service);
    let statuses = || ["/healthz", "/metrics", "/readyz"].map(|path| send(api.get(path)).0);
    assert_eq!(statuses(), [200, 200, 503]);

    let taken = api.url.trim_start_matches("http://");
    assert_eq!(scratch.call(&["run", "pipeline.sql", "--once", "--http", taken]).status, 0);
    assert_eq!(statuses(), [200, 200, 200]);
    let second = scratch.call(&["serve", "--http", taken]);
    assert!(second.status == 1 && second.stderr.contains("could not listen on"), "{}", second.stderr);
    assert_eq!(service.stop(), 0);
}
