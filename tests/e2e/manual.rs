//! Runs the examples of the README and the manual as they are written, on real servers.
//!
//! Names and addresses are changed to ones that this test owns, and shards are fewer. A `sql` block is a pipeline or
//! queries, and a `sh` block is commands that work on the page's first pipeline with settings, or else on [`SHOP`].

use std::fs;
use std::path::Path;

use itertools::Itertools;
use mongodb::bson::doc;
use serde_json::json;

use crate::harness::{BINARY, Ran, Scratch, Service};
use crate::mysql::Db;
use crate::registry::{AvroTopic, USER_INFO};
use crate::servers::{unique, variable};
use crate::sinks::targets::{Collection, Index};
use crate::topic::{Message, Topic};

/// The blocks that start with these words.
const NOT_RUN: &[(&str, &str)] = &[
    ("SET VARIABLE", "it is for DuckDB, and `export` runs it"),
    ("eval \"$(tests/servers", "it runs these tests"),
    ("SIMULATION_SEEDS", "it runs these tests"),
    ("bench/run", "it needs a release build"),
    ("cargo run --release -p", "it needs a release build; `serving::dashboards` does the same"),
    ("docker build", "it needs a container engine"),
    ("export AFTERIMAGE_TOKEN", "it needs a container engine; `deploy::compose` runs its commands"),
    ("kubectl", "it needs a container engine; `deploy::chart` installs the chart and runs its commands"),
    #[cfg(not(feature = "cluster"))]
    (INSTALL_CLUSTER, "it needs that feature"),
];

const INSTALL_CLUSTER: &str = "cargo install --locked --path . --features cluster";

/// The tables that examples take for granted.
const SHOP: &str = "
    CREATE TABLE products (id INT PRIMARY KEY, title STRING, price DECIMAL(12,2), department STRING)
    WITH (FILE = 'products.jsonl', VALUE_FORMAT = 'JSON');
    CREATE TABLE options (id INT PRIMARY KEY, product_id INT, name STRING, price INT)
    WITH (FILE = 'products.jsonl', VALUE_FORMAT = 'JSON');
    CREATE TABLE customers (id INT PRIMARY KEY) WITH (FILE = 'products.jsonl', VALUE_FORMAT = 'JSON');
    CREATE TABLE catalog AS SELECT id, title, price, department FROM products;";

struct Block {
    language: String,
    text: String,
}

/// The databases and topics that the examples name, each with a row.
struct World {
    name: String,
    mysql: Db,
    products: Collection,
    avro: AvroTopic,
}

fn blocks(page: &Path) -> Vec<Block> {
    let page = fs::read_to_string(page).unwrap();
    let fenced = page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let run = fenced.filter(|(_, text)| !NOT_RUN.iter().any(|(start, _)| text.starts_with(start)));
    run.map(|(language, text)| Block { language: language.to_owned(), text: text.to_owned() }).collect()
}

impl World {
    fn new() -> Self {
        let (name, mut mysql, products, avro) = (unique("manual"), Db::new(), Collection::new(), AvroTopic::new());
        mysql.run(
            "CREATE TABLE sellers (id INT PRIMARY KEY, name TEXT); INSERT INTO sellers VALUES (1, 'Hanbit');
             CREATE TABLE products (id BIGINT PRIMARY KEY, price DECIMAL(12,2)); INSERT INTO products VALUES (7, 9.5)",
        );
        products.wait(products.documents.insert_one(doc! {"_id": "p", "seller_id": 1}));
        for (topic, value) in [
            ("mongo.shop.products", json!({"op": "c", "after": r#"{"_id": "p", "seller_id": 1}"#})),
            ("mysql.shop.sellers", json!({"op": "c", "after": {"id": 1, "name": "Hanbit"}})),
            ("clicks", json!({"shopper": "s", "page": "/"})),
        ] {
            let topic = Topic { broker: variable("KAFKA"), name: format!("{name}-{topic}") }.created(1);
            topic.send([Message { value: Some(value.to_string()), ..Message::default() }]);
        }
        let record = |name: &str, fields| json!({"type": "record", "name": name, "fields": fields});
        let id = json!([{"name": "id", "type": "int"}]);
        let event =
            json!([{"name": "after", "type": ["null", record("Row", id.clone())]}, {"name": "op", "type": "string"}]);
        avro.order(json!([
            {"key_schema": record("Key", id), "value_schema": record("Envelope", event)},
            {"key": {"id": 1}, "value": {"after": {"id": 1}, "op": "c"}},
        ]));
        Self { name, mysql, products, avro }
    }

    /// With this test's names and addresses.
    fn localized(&self, text: &str) -> String {
        let (name, avro_topic) = (&self.name, &self.avro.topic.name);
        let changes = [
            ("MONGODB_COLLECTION = 'shop.products'", format!("MONGODB_COLLECTION = '{}'", self.products.name())),
            ("TOPIC = '", format!("TOPIC = '{name}-")),
            (
                &format!("{name}-mysql.shop.sellers', VALUE_FORMAT = 'DEBEZIUM_AVRO"),
                format!("{avro_topic}', VALUE_FORMAT = 'DEBEZIUM_AVRO"),
            ),
            ("INDEX = '", format!("INDEX = '{name}-")),
            ("DATA_STREAM = '", format!("DATA_STREAM = '{name}-")),
            ("= 'shop.", format!("= '{}.", self.mysql.name)),
            ("http://localhost:9200", variable("ELASTICSEARCH_URL")),
            ("https://registry.example.com", self.avro.url.clone()),
            ("KEY_ID=...", format!("KEY_ID={}", variable("AWS_ACCESS_KEY_ID"))),
            ("ACCESS_KEY=...", format!("ACCESS_KEY={}", variable("AWS_SECRET_ACCESS_KEY"))),
            ("/var/cache/afterimage", "cache".to_owned()),
            ("/var/lib/afterimage", "cache".to_owned()),
            ("afterimage scheduler", "afterimage scheduler --listen 127.0.0.1:0".to_owned()),
            // The examples' own counts only take longer.
            ("--shards 16", "--shards 2".to_owned()),
            ("--shards 32", "--shards 4".to_owned()),
            (INSTALL_CLUSTER, String::new()),
            ("cargo run --release --", "afterimage".to_owned()),
        ];
        changes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    }

    /// A folder in which the pipeline has run once. Each of its tables must have got a row.
    fn run(&self, example: &str) -> Scratch {
        let (user, password) = USER_INFO.split_once(':').unwrap();
        let mut text =
            self.localized(example).replace("${REGISTRY_USER}", user).replace("${REGISTRY_PASSWORD}", password);
        if text.contains("SASL_SSL") {
            text =
                format!("SET 'kafka.ssl.ca.location' = '${{KAFKA_CA}}'; {}", text.replace("${KAFKA}", "${KAFKA_TLS}"));
        }
        let declares_sources =
            ["VALUE_FORMAT", "MYSQL_TABLE", "MONGODB_COLLECTION"].iter().any(|word| text.contains(word));
        let scratch = Scratch::new(&self.avro.pipeline(&format!(
            "SET 'mysql.url' = '${{MYSQL_URL}}'; {} {text}",
            if declares_sources { "" } else { SHOP }
        )));
        fs::create_dir_all(scratch.path("inbox/acme")).unwrap();
        scratch.write("inbox/acme/1.csv", "sku,title,price\na,Saw,9.50\n");
        scratch.write("products.jsonl", "{\"id\": 7, \"product_id\": 7, \"price\": 9}\n{\"id\": 1042}\n");
        scratch.write("report.sql", "SELECT count(*) FROM catalog;");
        for (name, alias) in [("pipeline.sql", "shop.sql"), ("data", "afterimage-data"), ("data", "shop")] {
            std::os::unix::fs::symlink(name, scratch.path(alias)).unwrap();
        }
        scratch.run_once(0);
        assert_eq!(scratch.rows("SELECT relation FROM system.status WHERE rows = 0 AND kind <> 'sink'"), json!([]));
        scratch
    }

    /// Gives what the commands have printed. A service keeps running until the last one has ended.
    fn shell(&self, scratch: &Scratch, script: &str) -> String {
        let folder = |program: &str| Path::new(program).parent().unwrap().display().to_string();
        let path = [folder(BINARY), folder(&variable("PSQL")), variable("PATH")].join(":");
        let mut prelude = "curl() { command curl --fail-with-body --noproxy '*' \"$@\"; }".to_owned();
        let (mut services, mut printed) = (Vec::<Service>::new(), String::new());
        let bucket = format!("s3://{}/{}", variable("S3_BUCKET"), scratch.path("").file_name().unwrap().display());
        let mut script = self.localized(script).replace("\\\n", " ");
        if script.contains("afterimage executor") {
            let script_with_store =
                format!("afterimage run shop.sql --once --data s3://bucket/shop --state cache\n{script}");
            script = script_with_store.replace("afterimage executor", "afterimage executor --cluster 127.0.0.1:7450");
        }
        for line in script.replace("s3://bucket", &bucket).lines() {
            let mut line = line.split(" #").next().unwrap().trim().trim_end_matches('&').to_owned();
            for (port, scheme) in [("7480", "http"), ("7432", "postgres"), ("7450", "cluster")] {
                if line.contains(&format!("1:{port}")) || line.contains(&format!("-p {port}")) {
                    let service = if scheme == "cluster" { services.first() } else { services.last() };
                    line = line.replace(port, service.unwrap().url(scheme).rsplit_once(':').unwrap().1);
                }
            }
            let bash = |line: &str| {
                let mut command = scratch.program("bash", &["-ec", &format!("{prelude}\n{line}")]);
                command
                    .env("PATH", &path)
                    .env("AWS_ENDPOINT_URL", variable("AWS_ENDPOINT_URL"))
                    .env_remove("AFTERIMAGE_DATA");
                command
            };
            let ready = [
                ("afterimage run", "running on"),
                ("afterimage serve", "listening on"),
                ("afterimage demo", "listening on"),
                ("afterimage scheduler", "listening on"),
                ("afterimage executor", "joined"),
            ];
            match ready.iter().find(|(words, _)| line.contains(words) && !line.contains("--once")) {
                Some((_, sign)) => {
                    services.push_mut(scratch.start_command(&mut bash(&format!("exec env {line}")))).await_log(sign)
                }
                None if line.starts_with("export ") => prelude = format!("{prelude}\n{line}"),
                None => {
                    let ran = Ran::of(&mut bash(&line));
                    assert_eq!(ran.status, 0, "{line}: {}{}", ran.stdout, ran.stderr);
                    printed += &ran.stdout;
                }
            }
        }
        for mut service in services.into_iter().rev() {
            assert_eq!(service.stop(), 0, "{}", service.log());
            printed += &service.log();
        }
        printed
    }
}

impl Drop for World {
    fn drop(&mut self) {
        ["catalog", "product-changes"].iter().for_each(|name| drop(Index::named(format!("{}-{name}", self.name))));
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn every_example_runs() {
    let (root, world) = (Path::new(env!("CARGO_MANIFEST_DIR")), World::new());
    let pages = glob::glob(&root.join("docs/*.md").to_string_lossy()).unwrap().map(Result::unwrap);
    let mut count = 0;
    for page in pages.chain([root.join("README.md")]) {
        let (mut place, mut printed) = (None, None::<String>);
        for Block { language, text } in blocks(&page) {
            eprintln!("{}: {text}", page.display());
            let is_pipeline = text.contains("CREATE ");
            let mut here = || place.take().unwrap_or_else(|| (world.run(""), false));
            match (language.as_str(), printed.take()) {
                ("sql", _) if is_pipeline => {
                    let scratch = world.run(&text);
                    if text.contains("SET '") && !matches!(place, Some((_, true))) {
                        place = Some((scratch, true));
                    }
                }
                ("sql", _) => {
                    let found = here();
                    place.insert(found).0.rows(&text);
                }
                ("sh", _) => {
                    let found = here();
                    printed = Some(world.shell(&place.insert(found).0, &text));
                }
                // What the commands before it print.
                ("", Some(printed)) => {
                    let lacking = text.lines().filter(|line| !printed.contains(line)).collect_vec();
                    assert!(lacking.is_empty(), "{lacking:#?} is not in {printed}");
                }
                _ => continue,
            }
            count += 1;
        }
    }
    assert!(count >= 26, "only {count} examples were found");
}
