//! Stores with shards, each held against a single writer that reads the same topics.

mod batch;
#[cfg(feature = "cluster")]
mod cluster;
mod workers;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Ran, Scratch, row_of};
use crate::servers::variable;
use crate::topic::{Message, Topic};

const PARTITIONS: i32 = 4;
const START_MS: i64 = 1_772_355_600_000;

/// Every way in which a shard can need another's rows.
const DERIVED: &str = "
    CREATE TABLE catalog AS SELECT p.id, p.price, s.name AS seller FROM products p JOIN sellers s ON p.seller_id = s.id;
    CREATE TABLE turnover AS
      SELECT seller_id, count(*) AS products, sum(price) AS total, max(price) AS top FROM products GROUP BY seller_id;
    CREATE TABLE colours AS
      SELECT product_id, array_agg(colour ORDER BY id) AS colours FROM options GROUP BY product_id;
    CREATE TABLE pages AS SELECT p.id, p.price, c.colours FROM products p LEFT JOIN colours c ON p.id = c.product_id;
    CREATE TABLE parity AS SELECT price % 2 AS odd, count(*) AS products FROM catalog GROUP BY price % 2;
    CREATE STREAM named AS SELECT v.visitor, s.name FROM views v JOIN sellers s ON v.seller_id = s.id;
    CREATE TABLE visits AS
      SELECT seller_id, count(*) AS views FROM views WINDOW TUMBLING (SIZE 1 SECONDS) GROUP BY seller_id;";

const QUERIES: [&str; 13] = [
    "SELECT id, _at, _op, _actor, _column, _old, _new FROM changes('products')",
    "SELECT * FROM versions('sellers')",
    "SELECT * FROM versions('catalog')",
    "SELECT * FROM catalog",
    "SELECT * FROM turnover",
    "SELECT * FROM turnover FOR SYSTEM_TIME AS OF TIMESTAMP '2026-03-01T09:00:02Z'",
    "SELECT * FROM pages",
    "SELECT * FROM parity",
    "SELECT visitor, seller_id, ROWTIME FROM views",
    "SELECT * FROM visits",
    "SELECT relation, position, reason FROM system.rejects",
    "SELECT relation, rows FROM system.status WHERE kind IN ('source', 'derived')",
    "SELECT count(DISTINCT _seq) = count(*) AS is_unique FROM changes('options') WHERE _column = 'colour'",
];

struct Market {
    scratch: Scratch,
    products: Topic,
    sellers: Topic,
    options: Topic,
    views: Topic,
    random: fastrand::Rng,
    /// Counts the changes of all tables, and so gives each its time and its place in the log.
    clock: i64,
}

impl Market {
    fn new(more: &str) -> Self {
        let [products, sellers, options, views] = [PARTITIONS, 1, PARTITIONS, PARTITIONS].map(Topic::new);
        let cdc = |topic: &Topic| format!("KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON'", topic.name);
        let scratch = Scratch::new(&format!(
            "SET 'kafka.bootstrap.servers' = '${{KAFKA}}';
             CREATE TABLE products (id INT PRIMARY KEY, seller_id INT, price INT, editor STRING) WITH ({}, ACTOR = 'editor');
             CREATE TABLE sellers (id INT PRIMARY KEY, name STRING, city STRING) WITH ({});
             CREATE TABLE options (id INT PRIMARY KEY, product_id INT, colour STRING) WITH ({});
             CREATE STREAM views (visitor INT, seller_id INT) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON');
             {DERIVED} {more}",
            cdc(&products),
            cdc(&sellers),
            cdc(&options),
            views.name
        ));
        Self { scratch, products, sellers, options, views, random: fastrand::Rng::with_seed(7), clock: 0 }
    }

    /// Sends this many changes to each table but the sellers, who get a few.
    fn trade(&mut self, changes: usize) {
        let mut pick = self.random.fork();
        let sellers =
            (0..6).map(|_| json!({"id": pick.i32(0..8), "name": pick.alphabetic(), "city": pick.alphabetic()}));
        let sellers = self.changes(sellers.collect(), 1);
        let product = |_| {
            let price = if pick.u8(..) == 0 { json!("dear") } else { json!(pick.i32(1..9)) };
            json!({"id": pick.i32(0..200), "seller_id": pick.i32(0..8), "price": price, "editor": pick.alphabetic()})
        };
        let products = self.changes((0..changes).map(product).collect(), PARTITIONS);
        let option = |_| json!({"id": pick.i32(0..300), "product_id": pick.i32(0..200), "colour": pick.alphabetic()});
        let options = self.changes((0..changes).map(option).collect(), PARTITIONS);
        self.sellers.send(sellers);
        self.products.send(products);
        self.options.send(options);
        self.views.send((0..changes as i64).map(|before| {
            let (visitor, time_ms) = (pick.i32(0..50), Some(START_MS + self.clock - changes as i64 + before));
            let value = Some(json!({"visitor": visitor, "seller_id": pick.i32(0..8)}).to_string());
            Message { partition: visitor % PARTITIONS, key: None, value, time_ms }
        }));
    }

    fn changes(&mut self, rows: Vec<Value>, partitions: i32) -> Vec<Message> {
        let change = |row: Value| {
            let (id, source) = (row["id"].as_i64().unwrap() as i32, self.next_place());
            let value = match self.random.u8(0..12) {
                0 => json!({"op": "d", "before": {"id": id}, "source": source}),
                _ => json!({"op": "u", "after": row, "source": source}),
            };
            let key = Some(json!({"id": id}).to_string());
            Message { partition: id % partitions, key, value: Some(value.to_string()), time_ms: None }
        };
        rows.into_iter().map(change).collect()
    }

    fn next_place(&mut self) -> Value {
        self.clock += 1;
        json!({"ts_ms": START_MS + self.clock, "server_id": 1, "file": "binlog.000001", "pos": self.clock, "row": 0})
    }

    /// The S3 server's endpoint and keys are spelled out, so that the client looks for them nowhere else.
    fn command(&self, store: &str, args: &[&str]) -> Command {
        let mut command = self.scratch.command(args);
        command.envs(
            ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, variable(name))),
        );
        command.env("AFTERIMAGE_DATA", store);
        command
    }

    #[track_caller]
    fn done(&self, store: &str, args: &[&str]) -> Ran {
        let ran = Ran::of(&mut self.command(store, args));
        assert!([0, 3].contains(&ran.status), "{args:?}: {}", ran.stderr);
        ran
    }

    #[track_caller]
    fn run_once(&self, store: &str) {
        self.done(store, &["run", "pipeline.sql", "--once"]);
    }

    /// Each query's rows, in any order, from one process.
    fn answers(&self, store: &str, queries: &[&str]) -> Vec<Vec<String>> {
        self.answers_with(&[], store, queries)
    }

    fn answers_with(&self, flags: &[&str], store: &str, queries: &[&str]) -> Vec<Vec<String>> {
        let script = queries.join("; SELECT 'next'; ");
        let lines = self.done(store, &[&["sql", "--format", "json", &script], flags].concat()).stdout;
        let mut rows: Vec<_> = lines.lines().map(|line| row_of(line).to_string()).collect();
        let sorted = |rows: &mut [String]| {
            rows.sort();
            rows.to_vec()
        };
        rows.split_mut(|row| row == r#"["next"]"#).map(sorted).collect()
    }

    /// Compares with the store `single`, as it stands.
    fn difference(&self, store: &str, queries: &[&str]) -> Result<(), String> {
        let both = self.answers(store, queries).into_iter().zip(self.answers("single", queries));
        for (query, (ours, expected)) in queries.iter().zip(both) {
            let lacks = |all: &[String], others: &[String]| {
                Vec::from_iter(others.iter().filter(|row| !all.contains(row)).take(5).cloned())
            };
            if ours != expected {
                let counts = (ours.len(), expected.len());
                return Err(format!(
                    "{query}: {counts:?}; extra {:?}; missing {:?}",
                    lacks(&expected, &ours),
                    lacks(&ours, &expected)
                ));
            }
        }
        Ok(())
    }

    /// Runs both to the topics' ends.
    #[track_caller]
    fn assert_like_single(&self, store: &str, more: &[&str]) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.run_once("single"));
            self.run_once(store);
        });
        self.difference(store, &[&QUERIES, more].concat()).unwrap();
    }

    fn edit(&self, from: &str, to: &str) {
        let text = std::fs::read_to_string(self.scratch.path("pipeline.sql")).unwrap();
        assert!(text.contains(from), "{text}");
        self.scratch.write("pipeline.sql", text.replace(from, to));
    }
}
