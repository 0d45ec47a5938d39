//! How long each kind of server keeps what has not been read.

use mongodb::bson::doc;
use reqwest::blocking::Client;

use crate::harness::{Scratch, wait_for};
use crate::mysql::Db;
use crate::servers::{unique, variable};
use crate::topic::{Message, Topic};

const HOUR: f64 = 3600.0;

#[test]
#[ignore = "needs tests/servers"]
fn each_log_tells_how_long_it_has_left_also_after_capture_has_stopped() {
    let (brief, endless) = (Topic::new(2), Topic::new(1));
    brief.keep_for_ms(7_200_000);
    brief.send([Message { value: Some(r#"{"id": 1}"#.into()), ..Message::default() }]);
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let expires: f64 = db.texts("SELECT CAST(@@binlog_expire_logs_seconds AS CHAR)")[0].parse().unwrap();
    let (runtime, database) = (tokio::runtime::Runtime::new().unwrap(), unique("expiry"));
    runtime.block_on(async {
        let client = mongodb::Client::with_uri_str(variable("MONGODB_URL")).await.unwrap();
        client.database(&database).collection("items").insert_one(doc! {"_id": 1}).await.unwrap();
    });
    let scratch = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '${{KAFKA}}'; SET 'mysql.url' = '${{MYSQL_URL}}';
         SET 'mongodb.url' = '${{MONGODB_URL}}';
         CREATE TABLE brief (id INT PRIMARY KEY) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON');
         CREATE TABLE endless (id INT PRIMARY KEY) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON');
         CREATE TABLE binlog (id INT PRIMARY KEY) WITH (MYSQL_TABLE = '{}.t');
         CREATE TABLE oplog (_id INT PRIMARY KEY) WITH (MONGODB_COLLECTION = '{database}.items');",
        brief.name, endless.name, db.name
    ));
    let (mut capture, serve) = (scratch.start(&["run", "pipeline.sql"]), scratch.start(&["serve"]));
    let (client, url) = (Client::builder().no_proxy().build().unwrap(), serve.url("http") + "/metrics");
    let left = |source: &str| {
        let metrics = client.get(&url).send().unwrap().text().unwrap();
        let name = format!("afterimage_source_log_left_seconds{{source=\"{source}\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&name)?.parse::<f64>().ok()).ok_or(metrics)
    };
    for (source, kept) in [("brief", 2.0 * HOUR), ("binlog", expires)] {
        let left = wait_for(|| left(source));
        assert!((kept - HOUR..kept + 60.0).contains(&left), "{source}: {left} of {kept}");
    }
    assert!(wait_for(|| left("oplog")) > 0.0);
    assert!(left("endless").is_err());

    assert_eq!(capture.stop(), 0);
    let at_stop = left("brief").unwrap();
    assert!(left("brief").unwrap() < at_stop);
}
