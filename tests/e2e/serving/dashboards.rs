//! The dashboards and alert rules of `deploy/`. Grafana itself is not run: its queries go to the real servers.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use afterimage_shop::{Config, Shape, Workload};
use reqwest::blocking::Client;
use serde_json::{Map, Value, json};

use super::{Api, lines, send};
use crate::harness::{Scratch, Service, wait_for};
use crate::servers::{unique, variable};
use crate::topic::Topic;

const SHOP: Config = Config {
    seed: 1,
    products: 60,
    sellers: 5,
    categories: 5,
    shape: Shape::MongoDb,
    workload: Workload::Nightly { nights: 40 },
};

fn deployed(path: &str) -> String {
    fs::read_to_string(format!("{}/deploy/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The shop with its sinks. Their index and data stream start with `prefix`, and are deleted when this is dropped.
struct Shop {
    scratch: Scratch,
    prefix: String,
    search: Api,
}

impl Shop {
    fn new() -> Self {
        let (scratch, prefix, url) = (Scratch::new(""), unique("board"), variable("ELASTICSEARCH_URL"));
        SHOP.write(&scratch.path("")).unwrap();
        scratch
            .append("pipeline.sql", deployed("grafana/shop-sinks.sql").replace("'shop-", &format!("'{prefix}-shop-")));
        scratch.run_once(0);
        Self {
            scratch,
            prefix,
            search: Api { client: Client::builder().no_proxy().timeout(None).build().unwrap(), url },
        }
    }

    /// Sends what Grafana makes of a query. A data source's uid is also the name of its index.
    #[track_caller]
    fn assert_finds_something(&self, source: &Value, target: &Value) {
        let metrics = target["metrics"].as_array().unwrap().iter().filter(|metric| metric["field"].is_string());
        let metrics: Map<_, _> = metrics
            .map(|metric| ("metric".into(), json!({text(&metric["type"]): {"field": metric["field"]}})))
            .collect();
        let buckets = target["bucketAggs"].as_array().unwrap();
        let aggregations = buckets.iter().rfold(json!(metrics), |inner, bucket| {
            let settings = match text(&bucket["type"]) {
                "terms" => json!({"field": bucket["field"], "size": bucket["settings"]["size"]}),
                _ => json!({"field": bucket["field"], "fixed_interval": bucket["settings"]["interval"]}),
            };
            json!({"bucket": {text(&bucket["type"]): settings, "aggs": inner}})
        });
        let filters = json!([
            {"range": {text(&target["timeField"]): {"gte": "2025-01-01", "lte": "2025-03-01"}}},
            {"query_string": {"query": target["query"], "analyze_wildcard": true}},
        ]);
        let url = format!("{}/{}-{}", self.search.url, self.prefix, text(&source["uid"]));
        assert_eq!(send(self.search.client.post(format!("{url}/_refresh"))).0, 200);
        let body = json!({"size": 1, "query": {"bool": {"filter": filters}}, "aggs": aggregations});
        let found: Value =
            self.search.client.post(format!("{url}/_search")).json(&body).send().unwrap().json().unwrap();

        assert!(found["hits"]["hits"][0].is_object(), "{target}: {found}");
        let innermost = buckets.iter().fold(&found["aggregations"], |outer, _| &outer["bucket"]["buckets"][0]);
        assert!(buckets.is_empty() || innermost["doc_count"].as_u64() > Some(0), "{target}: {found}");
        assert!(metrics.is_empty() || innermost["metric"]["value"].is_number(), "{target}: {found}");
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        let Self { prefix, search, .. } = self;
        let changes = format!("{prefix}-shop-changes");
        for path in [
            format!("{prefix}-shop-catalog"),
            format!("_data_stream/{changes}"),
            format!("_index_template/afterimage-{changes}"),
        ] {
            _ = search.client.delete(format!("{}/{path}", search.url)).send();
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Each query of a dashboard, with its data source.
fn targets(dashboard: &str) -> Vec<(Value, Value)> {
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let of_panel = |panel: &Value| {
        let targets = panel["targets"].as_array().unwrap().iter();
        targets.map(|target| (panel["datasource"].clone(), target.clone())).collect::<Vec<_>>()
    };
    dashboard["panels"].as_array().unwrap().iter().flat_map(of_panel).collect()
}

#[test]
#[ignore = "needs tests/servers"]
fn every_query_of_the_shop_finds_documents() {
    let shop = Shop::new();
    for (source, target) in targets(&deployed("grafana/dashboards/shop.json")) {
        shop.assert_finds_something(&source, &target);
    }
    let alerts: Value = serde_json::from_str(&deployed("grafana/provisioning/alerting/shop.json")).unwrap();
    for query in alerts["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| &rule["data"][0]["model"]) {
        shop.assert_finds_something(&query["datasource"], query);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn prometheus_fills_every_panel_and_loads_every_rule() {
    let shop = Shop::new();
    // Only a source with a log can tell how much of it is left.
    shop.scratch.append("pipeline.sql", "SET 'kafka.bootstrap.servers' = '${KAFKA}';");
    let logs = [("brief", 1_800_000), ("ample", 7_200_000)].map(|(table, millis)| {
        let topic = Topic::new(1);
        topic.keep_for_ms(millis);
        let options = format!("KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON'", topic.name);
        shop.scratch.append("pipeline.sql", format!("CREATE TABLE {table} (id INT PRIMARY KEY) WITH ({options});"));
        (format!("afterimage_source_log_left_seconds{{source=\"{table}\"}}"), topic)
    });
    let service = shop.scratch.start(&["run", "pipeline.sql", "--role", "pipeline"]);
    let api = Api::of(&service);
    for (metric, _) in &logs {
        wait_for(|| api.metric(metric).ok_or_else(|| service.log()));
    }
    let (dashboard, rules) = (deployed("grafana/dashboards/pipeline.json"), deployed("prometheus/alerts.yaml"));
    let metrics = send(api.get("/metrics")).1;
    let status = lines(api.get("/v1/status")).remove(0);
    assert_eq!(status["sinks"][1]["input"], "catalog");
    assert_eq!(status["sinks"][1]["sent"], SHOP.products);
    assert_eq!(api.metric("afterimage_sink_writes_total{sink=\"search\"}"), Some(SHOP.products.into()));
    let words = |text: &'_ str| {
        text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').map(str::to_owned).collect::<Vec<_>>()
    };
    for name in words(&format!("{dashboard}{rules}")).iter().filter(|word| word.starts_with("afterimage_")) {
        assert!(metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name} is not in {metrics}");
    }

    let config = deployed("prometheus/prometheus.yaml").replace("15s", "1s");
    shop.scratch.write("prometheus.yaml", config.replace("127.0.0.1:7480", api.url.trim_start_matches("http://")));
    shop.scratch.write("alerts.yaml", &rules);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new(variable("PROMETHEUS"));
    command.args(["--config.file=prometheus.yaml", &format!("--web.listen-address={address}")]);
    let server = Service::start(command.current_dir(shop.scratch.path("")), shop.scratch.path("prometheus.log"));
    let await_result = |query: &str| {
        wait_for(|| {
            let request = api.client.get(format!("http://{address}/api/v1/query")).query(&[("query", query)]);
            let found: Value = request.send().and_then(|response| response.json()).map_err(|_| server.log())?;
            if found["data"]["result"][0].is_object() { Ok(()) } else { Err(format!("{query}: {found}")) }
        });
    };
    for (_, target) in targets(&dashboard) {
        await_result(&text(&target["expr"]).replace("$__rate_interval", "5m"));
    }
    await_result("ALERTS{alertname='AfterimageLogRunningOut', source='brief'} unless on () ALERTS{source='ample'}");
    drop(service);
    await_result("ALERTS{alertname='AfterimageDown'}");
}
