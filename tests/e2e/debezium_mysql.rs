//! MySQL, Debezium in Kafka Connect, Kafka and afterimage, each as itself. MySQL's own join is the answer.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Ran, Scratch, Service};
use crate::servers::{OwnServer, unique, variable};

const TABLES: &str = "
    CREATE DATABASE shop;
    CREATE TABLE shop.sellers (id INT PRIMARY KEY, name VARCHAR(40), commission DECIMAL(5,4));
    CREATE TABLE shop.products (
        id BIGINT PRIMARY KEY, seller_id INT, title TEXT, price DECIMAL(12,2), listed_on DATE,
        updated_by VARCHAR(20), synced_at DATETIME(6));
    INSERT INTO shop.sellers VALUES (1, '한빛상회', 0.075), (2, 'Café Müller', 0.1);
    INSERT INTO shop.products VALUES
        (1, 1, '抹茶 🍵', 12.80, '2025-03-01', 'import', NOW(6)),
        (2, 1, 'Tent \"Ridge\"', 249.99, '1969-12-31', 'import', NOW(6)),
        (3, 2, 'Kettle', -0.05, NULL, 'import', NOW(6)),
        (4, 3, 'Stove', 59.95, NULL, 'import', NOW(6));";

const STEPS: [&str; 8] = [
    "UPDATE products SET price = 9.95, updated_by = 'pricing' WHERE id = 1",
    "UPDATE products SET synced_at = NOW(6)",
    "UPDATE sellers SET name = '달빛공방' WHERE id = 1",
    "BEGIN; INSERT INTO sellers VALUES (3, 'Late', 0.05); UPDATE products SET seller_id = 3 WHERE id = 2; COMMIT",
    "BEGIN; DELETE FROM products; ROLLBACK",
    "UPDATE products SET id = 30, title = NULL WHERE id = 3",
    "ALTER TABLE products ADD note TEXT AFTER id; UPDATE products SET price = 1.25, note = 'new' WHERE id = 4",
    "DELETE FROM sellers WHERE id = 2; DELETE FROM products WHERE id = 2",
];

const COLUMNS: &str = "p.id, p.title, p.price, p.listed_on, s.name, s.commission";
const JOIN: &str = "FROM products p LEFT JOIN sellers s ON p.seller_id = s.id";

#[test]
#[ignore = "needs tests/servers"]
fn the_join_as_of_each_instant_is_what_mysql_held() {
    // Its own, since Debezium locks the server and parses all of its log.
    let mysql = MySql(OwnServer::start("mysql"));
    mysql.run(TABLES);
    let (broker, prefix) = (variable("KAFKA"), unique("debezium"));
    let scratch = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '{broker}';
         CREATE TABLE sellers (id INT PRIMARY KEY, name STRING, commission DECIMAL(5,4))
         WITH (KAFKA_TOPIC = '{prefix}.shop.sellers', VALUE_FORMAT = 'DEBEZIUM_JSON');
         CREATE TABLE products (
             id BIGINT PRIMARY KEY, seller_id INT, title STRING, price DECIMAL(12,2), listed_on DATE,
             updated_by STRING, synced_at TIMESTAMP)
         WITH (KAFKA_TOPIC = '{prefix}.shop.products', VALUE_FORMAT = 'DEBEZIUM_JSON',
               ACTOR = 'updated_by', IGNORE_CHANGES = 'synced_at');
         CREATE TABLE catalog AS SELECT {COLUMNS} {JOIN};"
    ));
    let _afterimage = scratch.start(&["run", "pipeline.sql"]);
    let debezium = start_debezium(&scratch, &broker, &mysql.port(), &prefix);
    debezium.await_log("Connected to binlog");

    let mut instants = vec![mysql.present()];
    for step in STEPS {
        mysql.run(&format!("USE shop; {step}"));
        instants.push(mysql.present());
    }

    // Partitions are read in no fixed order, so the present may be right before the past is.
    scratch.await_rows("SELECT * FROM catalog ORDER BY id", &mysql.present().1);
    for (time, rows) in &instants {
        scratch
            .await_rows(&format!("SELECT * FROM catalog FOR SYSTEM_TIME AS OF TIMESTAMP '{time}' ORDER BY id"), rows);
    }
    let versions = scratch.rows("SELECT price, _actor FROM versions('products') WHERE id = 1 ORDER BY _valid_from");
    assert_eq!(versions, json!([[12.8, "import"], [9.95, "pricing"]]));
    assert_eq!(scratch.rows("SELECT reason FROM system.rejects"), json!([]));
}

struct MySql(OwnServer);

impl MySql {
    fn port(&self) -> String {
        url::Url::parse(&self.0.variable("MYSQL_URL")).unwrap().port().unwrap().to_string()
    }

    fn run(&self, sql: &str) -> String {
        let mut client = Command::new(self.0.variable("MYSQL_CLIENT"));
        client.args(["--no-defaults", "--host=127.0.0.1", "--user=root", "--port", &self.port()]);
        client.args(["--default-character-set=utf8mb4", "--batch", "--raw", "--skip-column-names", "--execute", sql]);
        let ran = Ran::of(&mut client);
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.stdout
    }

    /// The server's time, and the join's rows.
    fn present(&self) -> (String, Value) {
        let rows = self.run(&format!("USE shop; SELECT JSON_ARRAY({COLUMNS}) {JOIN} ORDER BY p.id"));
        let rows = rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()).collect();
        (self.run("SELECT UTC_TIMESTAMP(6)").trim().to_owned(), rows)
    }
}

/// With Debezium's defaults: schemas in every message, decimals as bytes, and tombstones.
fn start_debezium(scratch: &Scratch, broker: &str, port: &str, prefix: &str) -> Service {
    let worker = format!(
        "bootstrap.servers={broker}
         listeners=http://127.0.0.1:0
         plugin.discovery=service_load
         key.converter=org.apache.kafka.connect.json.JsonConverter
         value.converter=org.apache.kafka.connect.json.JsonConverter
         offset.storage.file.filename=connect-offsets"
    );
    let connector = format!(
        "name={prefix}
         connector.class=io.debezium.connector.mysql.MySqlConnector
         database.hostname=127.0.0.1
         database.port={port}
         database.user=root
         database.server.id=2
         database.include.list=shop
         include.schema.changes=false
         topic.prefix={prefix}
         topic.creation.default.partitions=3
         topic.creation.default.replication.factor=1
         schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
         schema.history.internal.file.filename=schema-history"
    );
    scratch.write("worker.properties", worker);
    scratch.write("connector.properties", connector);
    let mut java = Command::new("java");
    java.args(["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", &variable("DEBEZIUM_CLASSPATH")]);
    java.args(["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"]);
    Service::start(java.current_dir(scratch.path("")), scratch.path("debezium.log"))
}
