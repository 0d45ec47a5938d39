//! An erased row leaves every target, however that names its rows.

use serde_json::json;

use super::targets::{Collection, Index, compacted};
use super::{ITEMS, item, send};
use crate::harness::Scratch;
use crate::servers::variable;
use crate::topic::Topic;

#[test]
#[ignore = "needs tests/servers"]
fn an_erased_row_leaves_every_target_and_the_rejects() {
    let ([index, by_shop, log], [shared, changes]) =
        ([(); 3].map(|()| Index::new()), [(); 2].map(|()| Collection::new()));
    let topic = Topic::named_on(&variable("KAFKA"));
    let [search, mongodb] = ["ELASTICSEARCH_URL", "MONGODB_URL"].map(variable);
    let scratch =
        Scratch::new(&format!(
        "SET 'elasticsearch.url' = '{search}'; SET 'mongodb.url' = '{mongodb}'; SET 'kafka.bootstrap.servers' = '{}';
         {ITEMS} CREATE TABLE offers AS SELECT id, shop FROM items;
         CREATE SINK a FROM offers WITH (ELASTICSEARCH_INDEX = '{}');
         CREATE SINK b FROM items WITH (ELASTICSEARCH_INDEX = '{}', KEY = 'shop');
         CREATE SINK c FROM changes('items') WITH (ELASTICSEARCH_DATA_STREAM = '{}');
         CREATE SINK d FROM items WITH (MONGODB_COLLECTION = '{}', KEY = 'shop, id');
         CREATE SINK e FROM changes('offers') WITH (MONGODB_COLLECTION = '{}');
         CREATE SINK f FROM items WITH (KAFKA_TOPIC = '{}', KEY = 'shop');",
        topic.broker, index.name, by_shop.name, log.name, shared.name(), changes.name(), topic.name
    ));
    // One id is too long for an index, so it is set aside.
    let long = |word: &str| word.repeat(200);
    send(
        &scratch,
        "items",
        "c",
        [item(1, "kept", 1), item(2, "secret", 2), item(3, &long("secret"), 3), item(4, &long("kept"), 4)],
    );
    scratch.run_once(3);
    let targets = || {
        let indexes = [&index, &by_shop, &log].map(|index| json!(index.held()));
        let others = [json!(shared.all()), json!(changes.all()), json!(compacted(&topic))];
        let rejects = scratch.rows("SELECT * FROM system.rejects");
        let all = indexes.into_iter().chain(others).chain([rejects]).map(|held| held.to_string());
        all.map(|held| (held.contains("kept"), held.contains("secret"))).collect::<Vec<_>>()
    };
    assert_eq!(targets(), [(true, true); 7]);

    for key in ["2", "3"] {
        assert_eq!(scratch.call(&["erase", "items", key]).status, 0);
    }
    scratch.run_once(0);
    assert_eq!(targets(), [(true, false); 7]);
}
