//! With `KEY`, a row leaves its old key in every target, also where the store has lost its past meanwhile.

use itertools::Itertools;
use mongodb::bson::doc;
use serde_json::{Value, json};

use super::targets::{Collection, Index};
use super::{ITEMS, edit, item, send};
use crate::harness::Scratch;
use crate::servers::variable;
use crate::topic::Topic;

const CAPTURE: &[&str] = &["run", "pipeline.sql", "--once", "--role", "pipeline"];

struct Targets {
    index: Index,
    collection: Collection,
    topic: Topic,
}

impl Targets {
    fn new() -> Self {
        Self { index: Index::new(), collection: Collection::new(), topic: Topic::named_on(&variable("KAFKA")) }
    }

    /// Each names the rows of `from` by `shop`.
    fn sinks(&self, from: &str) -> String {
        format!(
            "SET 'elasticsearch.url' = '${{ELASTICSEARCH_URL}}'; SET 'mongodb.url' = '${{MONGODB_URL}}';
             SET 'kafka.bootstrap.servers' = '${{KAFKA}}';
             CREATE SINK a FROM {from} WITH (ELASTICSEARCH_INDEX = '{}', KEY = 'shop');
             CREATE SINK b FROM {from} WITH (MONGODB_COLLECTION = '{}', KEY = 'shop');
             CREATE SINK c FROM {from} WITH (KAFKA_TOPIC = '{}', KEY = 'shop', VALUE_FORMAT = 'DELIMITED');",
            self.index.name,
            self.collection.name(),
            self.topic.name
        )
    }

    /// Expects in each the id that it holds under each shop.
    #[track_caller]
    fn assert_hold(&self, expected: Value) {
        let index: Value = self.index.held().into_iter().map(|(shop, row)| (shop, row["id"].clone())).collect();
        let documents = self.collection.all().into_iter();
        let collection = documents.map(|row| (row.get_str("shop").unwrap().to_owned(), json!(row.get("id")))).collect();
        let last = self.topic.messages().into_iter().map(|message| (message.key.unwrap(), message.value));
        let topic = last
            .into_group_map()
            .into_iter()
            .filter_map(|(shop, mut values)| Some((shop, values.pop()??.split(',').next()?.parse::<i64>().unwrap())));
        assert_eq!([index, collection, topic.collect()], [(); 3].map(|()| expected.clone()));
    }
}

#[track_caller]
fn succeed(scratch: &Scratch, call: &[&str]) {
    let ran = scratch.call(call);
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_moved_row_leaves_its_key_though_its_sink_is_behind_retention() {
    // Retention waits for the sinks, unless they have been taken out of the file.
    for (are_declared, versions) in [(true, 10), (false, 6)] {
        let targets = Targets::new();
        let table = ITEMS.replace("'DEBEZIUM_JSON'", "'DEBEZIUM_JSON', RETENTION = '1 ms'");
        let pipeline = format!("{table} {}", targets.sinks("items"));
        let scratch = Scratch::new(&pipeline);
        send(&scratch, "items", "c", (1..).zip(["a", "a", "b", "c", "d", "e"]).map(|(id, shop)| item(id, shop, 0)));
        scratch.run_once(0);
        targets.collection.wait(targets.collection.documents.update_many(doc! {}, doc! {"$set": {"likes": 7}}));

        send(&scratch, "items", "u", [item(2, "moved", 0), item(5, "d", 1)]);
        send(&scratch, "items", "d", [json!({"id": 3})]);
        send(&scratch, "items", "c", [item(3, "anew", 0)]);
        if are_declared {
            succeed(&scratch, CAPTURE);
        } else {
            scratch.write("pipeline.sql", &table);
            scratch.run_once(0);
            scratch.write("pipeline.sql", &pipeline);
        }
        succeed(&scratch, &["compact"]);
        assert_eq!(scratch.rows("SELECT versions FROM system.status WHERE relation = 'items'"), json!([[versions]]));
        scratch.run_once(0);
        targets.assert_hold(json!({"a": 1, "moved": 2, "anew": 3, "c": 4, "d": 5, "e": 6}));
        let stayed = targets.collection.wait(targets.collection.documents.find_one(doc! {"shop": "d"})).unwrap();
        assert_eq!(stayed.get_i32("likes").unwrap(), 7);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn an_erased_value_leaves_the_keys_and_a_survivor_takes_a_shared_one() {
    let (targets, log) = (Targets::new(), Index::new());
    let scratch = Scratch::new(&format!(
        "{ITEMS} CREATE TABLE shops (code STRING PRIMARY KEY, name STRING)
                 WITH (FILE = 'shops.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON');
         CREATE TABLE offers AS SELECT i.id, coalesce(s.name, i.shop) AS shop, i.price
         FROM items i LEFT JOIN shops s ON i.shop = s.code;
         {} CREATE SINK log FROM changes('offers') WITH (ELASTICSEARCH_INDEX = '{}');",
        targets.sinks("offers"),
        log.name
    ));
    send(&scratch, "shops", "c", [json!({"code": "a", "name": "secret"})]);
    send(&scratch, "items", "c", [item(1, "a", 1), item(2, "b", 2), item(3, "b", 3), item(4, "c", 4)]);
    scratch.run_once(0);
    send(&scratch, "items", "u", [item(3, "b", 30)]);
    scratch.run_once(0);
    targets.assert_hold(json!({"secret": 1, "b": 3, "c": 4}));

    for (table, key) in [("shops", "a"), ("items", "3"), ("items", "4")] {
        succeed(&scratch, &["erase", table, key]);
    }
    scratch.run_once(0);
    targets.assert_hold(json!({"a": 1, "b": 2}));
    assert!(log.held().values().all(|change| change["_op"] == "insert"), "{:?}", log.held());
}

#[test]
#[ignore = "needs tests/servers"]
fn a_dropped_column_leaves_every_document_while_a_row_moves() {
    let targets = Targets::new();
    let table = "CREATE TABLE offers AS SELECT id, shop, price FROM items;";
    let scratch = Scratch::new(&format!("{ITEMS} {table} {}", targets.sinks("offers")));
    send(&scratch, "items", "c", [item(1, "a", 1), item(2, "b", 2)]);
    scratch.run_once(0);
    send(&scratch, "items", "u", [item(2, "c", 2)]);
    edit(&scratch, "shop, price FROM", "shop FROM");
    scratch.run_once(0);
    targets.assert_hold(json!({"a": 1, "c": 2}));
    assert_eq!(targets.index.held()["a"], json!({"id": 1, "shop": "a"}));
}
