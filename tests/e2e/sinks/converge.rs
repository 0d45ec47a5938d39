//! Every kind of target ends up equal to the table, whatever fails on the way.

use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;
use mongodb::bson::Document;
use reqwest::Method;
use serde_json::{Value, json};

use super::proxy::Proxy;
use super::targets::{Collection, Held, Index, compacted};
use super::{ITEMS, RUN, item, send};
use crate::harness::{Scratch, wait_for};
use crate::servers::variable;
use crate::topic::Topic;

const ROUNDS: usize = 12;
const SHOPS: [&str; 3] = ["a", "b", "c"];
const ROLES: [&str; 2] = ["pipeline", "sinks"];
const VERSIONS: &str = "SELECT id, shop, price, _valid_from, _valid_to FROM versions('items') ORDER BY 1, 4, 5, 2, 3";

/// Rows as a target holds them: by `id`, and without nulls.
fn by_id(rows: impl IntoIterator<Item = Value>) -> Held {
    let entry = |mut row: Value| {
        row.as_object_mut().unwrap().retain(|name, value| !value.is_null() && name != "_id");
        (row["id"].to_string(), row)
    };
    let rows = rows.into_iter().map(entry).collect_vec();
    assert!(rows.iter().map(|(id, _)| id).all_unique(), "{rows:?}");
    rows.into_iter().collect()
}

fn objects(scratch: &Scratch, query: &str) -> Vec<Value> {
    let lines = scratch.call(&["sql", "--format", "json", query]).stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn as_json(document: Document) -> Value {
    serde_json::to_value(document).unwrap()
}

#[test]
#[ignore = "needs tests/servers"]
fn targets_equal_the_table_after_crashes_outages_and_lost_replies() {
    let seed = std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (index, log, collection) = (Index::new(), Index::new(), Collection::new());
    let [rows, events] = [(); 2].map(|()| Topic::named_on(&variable("KAFKA")));
    let mongodb = variable("MONGODB_URL").split('/').nth(2).unwrap().to_owned();
    let proxies =
        [Proxy::of_elasticsearch(), Proxy::of_bytes(&rows.broker, b"\"price\""), Proxy::of_bytes(&mongodb, b"ordered")];
    let [search, kafka, mongodb] = proxies.each_ref().map(|proxy| proxy.address);
    let scratch = Scratch::new(&format!(
        "SET 'elasticsearch.url' = 'http://{search}';
         SET 'kafka.bootstrap.servers' = '{kafka}';
         SET 'mongodb.url' = 'mongodb://{mongodb}/?directConnection=true';
         {ITEMS}
         CREATE TABLE shops (code STRING PRIMARY KEY, name STRING) WITH (FILE = 'shops.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON');
         CREATE TABLE offers AS SELECT i.id, i.shop, i.price, s.name FROM items i LEFT JOIN shops s ON i.shop = s.code;
         CREATE SINK search FROM offers WITH (ELASTICSEARCH_INDEX = '{}', BATCH_SIZE = 7);
         CREATE SINK log FROM changes('items') WITH (ELASTICSEARCH_DATA_STREAM = '{}');
         CREATE SINK rows FROM offers WITH (KAFKA_TOPIC = '{}', PARTITIONS = 3, COMPRESSION = 'none');
         CREATE SINK events FROM items WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON', COMPRESSION = 'none');
         CREATE SINK shared FROM offers WITH (MONGODB_COLLECTION = '{}', KEY = 'shop, id', BATCH_SIZE = 7);",
        index.name, log.name, rows.name, events.name, collection.name()
    ));
    send(&scratch, "shops", "c", []);
    send(&scratch, "items", "c", (0..30).map(|id| item(id, "a", 0)));
    let start = |role| scratch.start(&["run", "pipeline.sql", "--role", role]);
    let mut services = ROLES.map(|role| Some(start(role)));

    for round in 1..=ROUNDS {
        let writes = proxies.each_ref().map(|proxy| proxy.faults.writes.load(Relaxed));
        let down = random.usize(..2 * proxies.len());
        for (at, faults) in proxies.iter().map(|proxy| &proxy.faults).enumerate() {
            faults.is_down.store(at == down, Relaxed);
            for count in [&faults.lost_replies, &faults.busy_bulks, &faults.busy_items] {
                count.store(random.usize(..2), Relaxed);
            }
        }
        for _ in 0..20 {
            let (id, shop) = (random.i64(0..40), SHOPS[random.usize(..SHOPS.len())]);
            match random.u8(..10) {
                0 => send(
                    &scratch,
                    "shops",
                    "u",
                    [json!({"code": shop, "name": random.choice([Some("x"), Some("y"), None])})],
                ),
                1 | 2 => send(&scratch, "items", "d", [json!({"id": id})]),
                3 => send(&scratch, "items", "u", [json!({"id": id, "shop": shop})]),
                _ => send(&scratch, "items", "u", [item(id, SHOPS[id as usize % 2], random.i64(0..3))]),
            }
        }
        send(&scratch, "items", "u", [item(99, "a", round as i64)]);
        // A kill just after a write falls before the cursor is saved.
        let is_served = |at: usize| at == down || proxies[at].faults.writes.load(Relaxed) > writes[at];
        let logs = || services.iter().flatten().map(|service| service.log()).join("");
        wait_for(|| {
            (0..proxies.len())
                .find(|&at| !is_served(at))
                .map_or(Ok(()), |at| Err(format!("round {round}, proxy {at}: {}", logs())))
        });
        if let Some(victim) = Some(random.usize(..3)).filter(|&victim| victim < ROLES.len()) {
            services[victim] = None;
            services[victim] = Some(start(ROLES[victim]));
        }
    }
    proxies.iter().for_each(|proxy| proxy.faults.is_down.store(false, Relaxed));
    drop(services);
    scratch.run_once(0);

    let table = by_id(objects(&scratch, "SELECT * FROM offers"));
    assert!(table.len() > 10);
    assert_eq!(by_id(index.held().into_values()), table);
    assert_eq!(by_id(compacted(&rows).into_values()), table);
    assert_eq!(by_id(collection.all().into_iter().map(as_json)), table);
    let in_order = |changes: Vec<Value>| changes.iter().map(Value::to_string).sorted().collect_vec();
    let changes = objects(&scratch, "SELECT *, _at AS \"@timestamp\" FROM changes('items')");
    assert_eq!(in_order(log.held().into_values().collect()), in_order(changes));
    let copy = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '{}'; {}",
        events.broker,
        ITEMS.replace("FILE = 'items.jsonl'", &format!("KAFKA_TOPIC = '{}'", events.name))
    ));
    copy.run_once(0);
    assert_eq!(copy.rows(VERSIONS), scratch.rows(VERSIONS));
    assert_eq!(scratch.rows("SELECT count(*) FROM system.rejects"), json!([[0]]));

    let writes = || proxies.each_ref().map(|proxy| proxy.faults.writes.load(Relaxed));
    let before = writes();
    send(&scratch, "items", "u", objects(&scratch, "SELECT * FROM items"));
    send(&scratch, "shops", "u", objects(&scratch, "SELECT * FROM shops"));
    scratch.run_once(0);
    assert_eq!(writes(), before);
    for sink in ["search", "rows", "events", "shared"] {
        let ran = scratch.call(&["verify", sink]);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_target_that_is_deleted_under_a_running_sink_is_filled_again() {
    let (index, collection) = (Index::new(), Collection::new());
    let scratch = Scratch::new(&format!(
        "SET 'elasticsearch.url' = '${{ELASTICSEARCH_URL}}'; SET 'mongodb.url' = '${{MONGODB_URL}}'; {ITEMS}
         CREATE SINK search FROM items WITH (ELASTICSEARCH_INDEX = '{}');
         CREATE SINK shared FROM items WITH (MONGODB_COLLECTION = '{}');",
        index.name,
        collection.name()
    ));
    send(&scratch, "items", "c", (1..4).map(|id| item(id, "a", id)));
    let service = scratch.start(RUN);
    let await_rows = |count: usize| {
        wait_for(|| {
            ([index.held().len(), collection.all().len()] == [count; 2]).then_some(()).ok_or_else(|| service.log())
        })
    };
    await_rows(3);
    index.call(Method::DELETE, "{}", Value::Null);
    collection.wait(collection.documents.drop());
    // Its write makes each again.
    send(&scratch, "items", "c", [item(4, "a", 4)]);
    await_rows(4);
}
