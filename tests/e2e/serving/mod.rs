//! The listeners of `run` and `serve`, through real clients.

mod dashboards;
mod http;
mod page;
mod postgres;
mod safety;

use std::process::Command;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::harness::{Ran, Scratch, Service, wait_for};

const PIPELINE: &str = "
CREATE TABLE products (
  id STRING PRIMARY KEY, seller_id BIGINT, title STRING, price DECIMAL(12,2), tags ARRAY<STRING>,
  size STRUCT<width INT>, updated_by STRING, updated_at TIMESTAMP
) WITH (FILE = 'products.jsonl', VALUE_FORMAT = 'JSON', TIMESTAMP = 'updated_at', ACTOR = 'updated_by',
        IGNORE_CHANGES = 'updated_at');
CREATE TABLE sellers (id BIGINT PRIMARY KEY, name STRING, since TIMESTAMP)
  WITH (FILE = 'sellers.jsonl', VALUE_FORMAT = 'JSON', TIMESTAMP = 'since');
CREATE TABLE Stock (shelf STRING, bin INT, units INT, PRIMARY KEY (shelf, bin))
  WITH (FILE = 'stock.jsonl', VALUE_FORMAT = 'JSON');
CREATE TABLE catalog AS
  SELECT p.id, p.title, p.price, s.name AS seller FROM products p LEFT JOIN sellers s ON p.seller_id = s.id;";

const MARKUP: &str = "<img src=x onerror=alert(1)>";
/// It would run for years, and make no row meanwhile.
const ENDLESS: &str = "SELECT sum(value % 7) FROM generate_series(1, 9000000000000000)";

fn product(id: &str, title: &str, price: f64, by: &str, day: u8) -> String {
    let product = json!({
        "id": id, "seller_id": 1, "title": title, "price": price, "tags": ["new", "a \"b\""], "size": {"width": 3},
        "updated_by": by, "updated_at": format!("2026-03-{day:02}T09:00:00Z"),
    });
    format!("{product}\n")
}

/// A lamp whose price changes twice and is resent once, and a product whose key and title need escaping.
fn shop() -> Scratch {
    let scratch = Scratch::new(PIPELINE);
    let products = [
        product("lamp", "Lamp", 10.5, "ann", 1),
        product("a/b,c'", MARKUP, 3.0, MARKUP, 1),
        product("lamp", "Lamp", 12.25, "bob", 2),
        product("lamp", "Lamp", 12.25, "bob", 3),
        product("lamp", "Lamp", 9.0, "ann", 4),
    ];
    scratch.write("products.jsonl", products.concat());
    scratch.write("sellers.jsonl", "{\"id\": 1, \"name\": \"Acme\", \"since\": \"2026-01-01T00:00:00Z\"}\n");
    scratch.write("stock.jsonl", "{\"shelf\": \"a,b\", \"bin\": 2, \"units\": 7}\n");
    scratch
}

fn served_shop(flags: &[&str]) -> (Scratch, Service) {
    let scratch = shop();
    scratch.run_once(0);
    let service = scratch.start(&[&["serve"], flags].concat());
    (scratch, service)
}

/// Writes `cert.pem` and `key.pem` for `localhost`.
pub fn make_certificate(scratch: &Scratch) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                   -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
                   -addext basicConstraints=CA:FALSE";
    succeed(Command::new("openssl").args(request.split_whitespace()).current_dir(scratch.path("")));
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let ran = Ran::of(command);
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    ran.stdout
}

struct Api {
    client: Client,
    url: String,
}

impl Api {
    fn of(service: &Service) -> Self {
        Self { client: Client::builder().no_proxy().timeout(None).build().unwrap(), url: service.url("http") }
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    fn sql(&self, sql: &str) -> RequestBuilder {
        self.client.post(format!("{}/v1/sql", self.url)).body(sql.to_owned())
    }

    /// The value of a metric, written with its labels.
    fn metric(&self, name: &str) -> Option<f64> {
        send(self.get("/metrics")).1.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    fn await_metric(&self, name: &str, expected: f64) {
        wait_for(|| match self.metric(name) {
            Some(value) if value == expected => Ok(()),
            other => Err(format!("{name} is {other:?}")),
        });
    }

    #[track_caller]
    fn await_running(&self, queries: f64) {
        self.await_metric("afterimage_queries_running", queries);
    }
}

#[track_caller]
fn send(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

/// The JSON lines of a good answer.
#[track_caller]
fn lines(request: RequestBuilder) -> Vec<Value> {
    let (status, body) = send(request);
    assert_eq!(status, 200, "{body}");
    body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
