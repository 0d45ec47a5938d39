//! Queries on a real scheduler and two executors give the rows that they give in one process.

use std::net::TcpListener;
use std::process::Command;

use afterimage_history::Store;
use itertools::Itertools;
use reqwest::blocking::Client;
use serde_json::json;

use crate::harness::{Ran, Scratch, Service, wait_for};
use crate::market::{at, market, product};

const PIPELINE: &str = "
CREATE TABLE items (
  id BIGINT PRIMARY KEY, shelf INT, price DECIMAL(8,2), title STRING, tags ARRAY<STRING>, size STRUCT<width INT>,
  extra MAP<STRING, INT>, raw JSON, who STRING, at TIMESTAMP
) WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON', TIMESTAMP = 'at', ACTOR = 'who', IGNORE_CHANGES = 'at');
CREATE TABLE shelves (id INT PRIMARY KEY, name STRING, at TIMESTAMP)
  WITH (FILE = 'shelves.jsonl', VALUE_FORMAT = 'JSON', TIMESTAMP = 'at');
CREATE TABLE stocked AS SELECT i.id, i.price, s.name FROM items i LEFT JOIN shelves s ON i.shelf = s.id;
CREATE TABLE totals AS SELECT shelf, count(*) AS n, sum(price) AS worth FROM items GROUP BY shelf;";

/// More than one portion of a scan.
const ITEMS: u32 = 45_000;

const SHARED: &[&str] = &[
    "SELECT id, price FROM items",
    "SELECT * FROM items WHERE id % 1000 = 0",
    "SELECT count(*) FROM items",
    "SELECT id, TRANSFORM(ARRAY[id, 2], x => x * id) FROM items WHERE REDUCE(ARRAY[id], 1, (s, x) => s + x) % 5000 = 0",
    "SELECT id FROM items WHERE id > 44990 AND id <> 44995",
    "SELECT id FROM items WHERE price < 0",
    "SELECT sum(price), max(at) FROM items FOR SYSTEM_TIME AS OF TIMESTAMP '2026-03-01T12:00:00Z'",
    "SELECT name, count(*), sum(price) FROM stocked FOR SYSTEM_TIME AS OF '2026-03-02T12:00:00Z' GROUP BY name",
    "SELECT * FROM totals FOR SYSTEM_TIME AS OF '2026-03-01T12:00:00Z'",
    "SELECT count(*), count(_valid_to), count(DISTINCT _actor) FROM versions('items')",
    "SELECT * FROM versions('stocked') WHERE id % 999 = 0",
    "SELECT * FROM changes('items') WHERE _op = 'update' AND _column = 'price' AND _at > '2026-03-01T12:00:00Z'",
    "SELECT _column, count(*) FROM changes('stocked') WHERE _op = 'update' GROUP BY _column",
    "SELECT * FROM diff('stocked', '2026-03-01T12:00:00Z', '2026-03-04T00:00:00Z')",
    "SELECT sum(price) FROM published('stocked', now())",
    "SELECT relation, position FROM system.rejects",
    "SELECT s.name, count(i.id) FROM shelves s FULL JOIN items i ON i.shelf = s.id GROUP BY s.name",
    "SELECT count(*) FROM items a JOIN items FOR SYSTEM_TIME AS OF '2026-03-01T12:00:00Z' b
     ON a.id = b.id AND a.at = b.at",
    "SELECT count(*) FROM items CROSS JOIN shelves",
    "SELECT count(*) FROM items WHERE price > (SELECT avg(price) FROM items)",
    "SELECT id FROM shelves WHERE id NOT IN (SELECT shelf FROM items WHERE shelf IS NOT NULL)",
    "SELECT id FROM items WHERE id % 5000 = 0 UNION ALL SELECT id FROM shelves UNION ALL SELECT 7
     UNION ALL SELECT count(*) FROM stocked",
    "SELECT shelf, count(*) FROM items GROUP BY shelf UNION ALL SELECT shelf, max(id) FROM items GROUP BY shelf",
    "SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY shelf ORDER BY price, id) AS n FROM items) WHERE n = 2",
    "SELECT ucase(title), mask(title), substring(title, -2), extractjsonfield(raw, '$.n'), size->width, extra['k'],
            format_timestamp(at, 'yyyy-MM-dd HH'), array_join(tags, '+'), repeat(who, 2), date_trunc('day', at)
     FROM items WHERE id % 9000 = 1",
    "SELECT unnest(tags) FROM items WHERE id % 9000 = 1",
];

const ORDERED: [&str; 2] = [
    "SELECT id FROM items ORDER BY price DESC, id",
    "SELECT i.id, s.name FROM shelves s JOIN items i ON i.shelf = s.id ORDER BY i.price, i.id LIMIT 5 OFFSET 3",
];

const LOCAL: [&str; 6] = [
    "SELECT count(*) FROM shelves, generate_series(1, 3)",
    "SELECT * FROM changes('stocked') WHERE id = 100",
    "SELECT relation, rows FROM system.status",
    "SELECT a.id, count(b.id) FROM shelves a LEFT JOIN items b ON b.id < a.id - 5 GROUP BY a.id",
    "WITH RECURSIVE up(n) AS (SELECT max(id) FROM shelves UNION ALL SELECT n + 1 FROM up WHERE n < 20) SELECT n FROM up",
    "SELECT (SELECT name FROM shelves WHERE name = 'renamed') FROM shelves",
];

pub struct Cluster {
    pub address: String,
    scheduler: Service,
    executors: Vec<Service>,
}

impl Cluster {
    pub fn start(scratch: &Scratch) -> Self {
        // It has no use for the store.
        let scheduler = scratch.start(&["scheduler", "--listen", "127.0.0.1:0", "--data", "nowhere"]);
        Self { address: scheduler.url("cluster").replace("cluster://", ""), scheduler, executors: Vec::new() }
    }

    pub fn add_executor(&mut self, scratch: &Scratch, store: &str) {
        let mut command = scratch.command(&["executor", "--cluster", &self.address, "--cores", "1", "--data", store]);
        command.env("AFTERIMAGE_LOG", "error,afterimage=debug").env("TMPDIR", scratch.path(""));
        let executor = Service::start(&mut command, scratch.path(format!("executor-{}.log", self.executors.len())));
        executor.await_log("joined");
        self.executors.push(executor);
    }

    fn sql(&self, scratch: &Scratch, query: &str) -> Command {
        scratch.command(&["sql", "--format", "json", "--cluster", &self.address, "--partitions", "3", query])
    }

    /// For each executor.
    pub fn rows_read(&self) -> Vec<u32> {
        let of_line = |line: &str| line.split_once(" read ")?.1.split_once(" rows of ")?.0.parse::<u32>().ok();
        self.executors.iter().map(|executor| executor.log().lines().filter_map(of_line).sum()).collect()
    }
}

fn warehouse() -> Scratch {
    let scratch = Scratch::new(PIPELINE);
    let item = |id: u32, day: u32| {
        let item = json!({
            "id": id, "shelf": (!id.is_multiple_of(11)).then_some(id % 7), "price": (id * 37 + day) % 500,
            "title": format!("Item {id}"), "tags": ["a", format!("t{}", id % 3)], "size": {"width": id % 5},
            "extra": {"k": id % 4}, "raw": {"n": id % 9}, "who": format!("clerk{day}"),
            "at": format!("2026-03-0{day}T09:00:00Z"),
        });
        format!("{item}\n")
    };
    let items = (0..ITEMS).map(|id| item(id, 1)).chain((0..ITEMS).step_by(50).map(|id| item(id, 2)));
    scratch.write("items.jsonl", items.collect::<String>() + "not JSON\n");
    let shelf = |id: u32, name: &str, day: u32| {
        format!("{}\n", json!({"id": id, "name": name, "at": format!("2026-03-0{day}T00:00:00Z")}))
    };
    let shelves = (1..10).map(|id| shelf(id, &format!("shelf {id}"), 1));
    scratch.write("shelves.jsonl", shelves.collect::<String>() + &shelf(3, "renamed", 3));
    scratch.run_once(3);
    scratch
}

#[test]
fn two_executors_give_the_rows_of_one_process() {
    let scratch = warehouse();
    let mut cluster = Cluster::start(&scratch);
    cluster.add_executor(&scratch, "data");
    cluster.add_executor(&scratch, "data");
    let answer = |mut command: Command| {
        let ran = Ran::of(&mut command);
        assert_eq!(ran.status, 0, "{command:?}: {}", ran.stderr);
        ran
    };
    let assert_same = |cluster: &Cluster, query: &str, is_shared: bool| {
        let before = cluster.rows_read();
        let (here, there) =
            (answer(scratch.command(&["sql", "--format", "json", query])), answer(cluster.sql(&scratch, query)));
        assert_eq!(cluster.rows_read() != before, is_shared, "{query}: {}", there.stderr);
        let [here, there] = [&here, &there].map(|ran| match ORDERED.contains(&query) {
            true => ran.stdout.lines().collect_vec(),
            false => ran.stdout.lines().sorted().collect_vec(),
        });
        assert!(
            here == there,
            "{query}: {:?}",
            here.iter().zip_longest(&there).find(|both| both.as_ref().left() != both.as_ref().right())
        );
        assert_eq!(here.is_empty(), query.ends_with("price < 0"), "{query}");
    };

    assert_same(&cluster, SHARED[0], true);
    let shares = cluster.rows_read();
    assert!(shares.iter().all(|&rows| rows > 0) && shares.iter().sum::<u32>() == ITEMS, "{shares:?}");
    SHARED[1..].iter().chain(&ORDERED).for_each(|query| assert_same(&cluster, query, true));
    LOCAL.iter().for_each(|query| assert_same(&cluster, query, false));

    let failed = Ran::of(&mut cluster.sql(&scratch, "SELECT id / (shelf - 3) FROM items"));
    assert!(failed.status == 1 && failed.stderr.contains("DivideByZero"), "{}", failed.stderr);
    assert_eq!(Ran::of(&mut cluster.sql(&scratch, "SELECT (SELECT name FROM shelves) FROM shelves")).status, 1);
    assert_eq!(Ran::of(&mut cluster.sql(&scratch, "COPY items TO 'out.csv'")).status, 2);
    wait_for(|| {
        let mut left = glob::glob(&scratch.path("afterimage-*/*").to_string_lossy()).unwrap();
        left.next().map_or(Ok(()), |path| Err(format!("{path:?} is left on an executor")))
    });

    // The other one takes over the parts of an executor that dies.
    drop(cluster.executors.pop());
    assert_same(&cluster, SHARED[6], true);
    assert_eq!((cluster.executors[0].stop(), cluster.scheduler.stop()), (0, 0));
}

#[test]
fn serve_sends_its_queries_to_the_cluster_and_says_what_is_wrong_with_it() {
    let (shop, other) = (market(), market());
    let mut cluster = Cluster::start(&shop);
    let service = shop.start(&["serve", "--cluster", &cluster.address]);
    let (client, url) = (Client::builder().no_proxy().timeout(None).build().unwrap(), service.url("http") + "/v1/sql");
    let query = format!("SELECT sum(price) AS total FROM catalog FOR SYSTEM_TIME AS OF '{}'", at(12));
    let ask = || client.post(&url).body(query.clone()).send().unwrap().text().unwrap();
    assert!(ask().contains("it has no executor"), "{}", ask());

    cluster.add_executor(&shop, &other.path("data").to_string_lossy());
    assert!(ask().contains("give every process the same --data"), "{}", ask());
    assert_eq!(cluster.executors[0].stop(), 0);

    cluster.add_executor(&shop, "data");
    assert_eq!(ask(), shop.call(&["sql", "--format", "json", &query]).stdout);
    assert!(cluster.rows_read()[1] > 0);

    assert_eq!(cluster.scheduler.stop(), 0);
    assert!(ask().contains("could not reach a scheduler"), "{}", ask());
}

#[test]
fn executors_read_the_commit_that_was_planned() {
    let shop = market();
    let mut cluster = Cluster::start(&shop);
    cluster.add_executor(&shop, "data");
    let (host, port) = cluster.address.split_once(':').unwrap();
    let client = std::sync::Arc::new(afterimage_cluster::Client::new(host, port.parse().unwrap(), 2));
    let store = Store::open(&shop.path("data").to_string_lossy()).unwrap();
    let service = afterimage_query::Service::new(store, 1 << 30).unwrap().with_cluster(Some(client));
    let (runtime, query) = (tokio::runtime::Runtime::new().unwrap(), "SELECT sum(price) FROM catalog");
    let local = || shop.call(&["sql", "--format", "json", query]).stdout;

    let (before, planned) = (local(), runtime.block_on(service.query(query, &[])).unwrap());
    shop.append("products.jsonl", product(35, 1, 2, "Teapot", Some("7.00"), "late"));
    shop.run_once(0);
    assert_eq!(shop.call(&["compact"]).status, 0);
    assert_eq!(cluster.rows_read(), [0]);
    let mut rows = Vec::new();
    runtime.block_on(planned.write(afterimage_query::Format::Json, &mut rows)).unwrap();
    assert_eq!(String::from_utf8(rows).unwrap(), before);
    assert!(cluster.rows_read()[0] > 0 && local() != before);
}

#[test]
fn other_machines_are_let_in_only_by_choice() {
    let (scratch, scheduler) = (Scratch::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let scheduler = scheduler.local_addr().unwrap().to_string();
    for command in ["scheduler", "executor"] {
        let refusal = |address| {
            let ran = Ran::of(scratch.command(&[command, "--listen", address]).env("AFTERIMAGE_CLUSTER", &scheduler));
            assert_eq!(ran.status, 2, "{}", ran.stderr);
            ran.stderr
        };
        // It is reserved for documentation, and is refused before anything is bound.
        assert!(refusal("192.0.2.1:0").contains("--trust-network"));
        assert!(refusal("0.0.0.0:0").contains("the one address"));
    }
}
