//! What each kind of change and each kind of collection does to the table.

use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Bson, DateTime, bson, doc};
use serde_json::json;

use super::{Mongo, quiet_instant, serve};
use crate::harness::{Scratch, wait_for};
use crate::topic::{Message, Topic};

const PRICED: &str = "(_id INT PRIMARY KEY, price INT)";
const PRESENT: &str = "SELECT * FROM items ORDER BY _id";

#[test]
#[ignore = "needs tests/servers"]
fn a_backlog_gives_each_version_and_none_from_the_future() {
    let mongo = Mongo::shared();
    mongo.command(doc! {"create": "items"});
    let scratch = mongo.scratch("(_id INT PRIMARY KEY, price INT, synced INT)", ", IGNORE_CHANGES = 'synced'");
    // The empty copy must keep its place in the log.
    scratch.run_once(0);
    mongo.insert([doc! {"_id": 1, "price": 10, "synced": 0}]);
    mongo.update(1, doc! {"$inc": {"price": 1}});
    let eleven = quiet_instant();
    mongo.replace(1, doc! {"price": 11.0, "synced": 1, "undeclared": 1});
    mongo.replace(1, doc! {"price": 11.0, "synced": 2, "undeclared": 2});
    mongo.update(1, doc! {"$set": {"price": 12}});
    mongo.replace(1, doc! {"price": 11.0, "synced": 3});
    mongo.command(doc! {"createIndexes": "items", "indexes": [{"key": {"price": 1}, "name": "price"}]});
    mongo.update(1, doc! {"$unset": {"price": 1}});
    mongo.delete(1);
    scratch.run_once(0);
    let prices = "SELECT _op, _new FROM changes('items') WHERE _column = 'price' OR _op = 'delete' ORDER BY _seq";
    let expected = json!([
        ["insert", "10"],
        ["update", "11"],
        ["update", "12"],
        ["update", "11"],
        ["update", null],
        ["delete", null]
    ]);
    assert_eq!(scratch.rows(prices), expected);
    assert_eq!(scratch.rows(&format!("SELECT price, synced FROM items {eleven}")), json!([[11, 0]]));
    scratch.run_once(0);
    assert_eq!(scratch.rows(prices), expected);
}

#[test]
#[ignore = "needs tests/servers"]
fn partial_updates_end_at_the_row_that_a_copy_gives() {
    let mongo = Mongo::shared();
    let columns = "(_id INT PRIMARY KEY, list ARRAY<STRING>, sizes MAP<STRING,INT>, notes JSON, `a.b` INT, \
                   a STRUCT<b INT, c ARRAY<INT>>)";
    let long: Vec<_> = (0..8).map(|at| format!("{at}").repeat(100)).collect();
    let padding = "x".repeat(2_000);
    let notes = doc! {"0": "field", "x.y": 1, "x": {"y": 1}, "list": &long, "padding": &padding};
    let first = doc! {"list": &long, "sizes": {"280": 1}, "notes": notes, "a.b": 1, "a": {"b": 1}, "padding": &padding};
    let set_field = |field: &str, input: &str| doc! {"$setField": {"field": field, "input": input, "value": 2}};
    let updates: [mongodb::options::UpdateModifications; 10] = [
        // Only `truncatedArrays`; then that and a path into the same array.
        vec![doc! {"$set": {"list": &long[..5]}}].into(),
        vec![doc! {"$set": {"list": [&long[0], "new", &long[2]], "notes.list": &long[..7]}}].into(),
        doc! {"$set": {"list.10": "padded", "sizes.280": 2, "sizes.0": 3}}.into(),
        doc! {"$set": {"notes.0": {"at": DateTime::from_millis(5)}, "notes.list.0": ObjectId::new()}}.into(),
        vec![doc! {"$replaceWith": set_field("a.b", "$$ROOT")}].into(),
        vec![doc! {"$set": {"notes": set_field("x.y", "$notes")}}].into(),
        doc! {"$set": {"a.b": 3, "notes.x.y": 3}, "$push": {"a.c": 1}}.into(),
        doc! {"$unset": {"list.1": 1, "sizes.280": 1, "notes.x": 1, "a.b": 1}}.into(),
        doc! {"$rename": {"sizes.280": "sizes.290"}, "$pop": {"list": -1}}.into(),
        doc! {"$push": {"list": {"$each": ["y", "z"]}}}.into(),
    ];
    mongo.insert((0..10).map(|id| doc! {"_id": id}.into_iter().chain(first.clone()).collect()));
    let (streamed, copied) = (mongo.scratch(columns, ""), mongo.scratch(columns, ""));
    streamed.run_once(0);
    (0..).zip(updates).for_each(|(id, update)| mongo.update(id, update));
    streamed.run_once(0);
    copied.run_once(0);
    assert_eq!(streamed.rows(PRESENT), copied.rows(PRESENT));
    assert_eq!(
        streamed.rows("SELECT `a.b`, a->b FROM items WHERE _id IN (4, 6) ORDER BY _id"),
        json!([[2, 1], [1, 3]])
    );
    assert_eq!(streamed.rows("SELECT count(*) FROM versions('items')"), json!([[20]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn updates_to_fields_that_differ_only_in_case_end_at_the_row_that_a_copy_gives() {
    let top = vec![
        (doc! {"price": 1}, doc! {"$set": {"Price": 2}}, json!([1, null])),
        (doc! {"price": 1}, doc! {"$set": {"PRICE": 2, "price": 3}}, json!([3, null])),
        (doc! {"price": 1}, doc! {"$rename": {"price": "Price"}}, json!([1, null])),
    ];
    let inside = vec![
        (doc! {"d": [{"n": 1, "N": 2}]}, doc! {"$unset": {"d.0.n": 1}}, json!([null, 2])),
        (doc! {"d": [{"n": 1, "N": 2}]}, doc! {"$set": {"d.0.N": 3}}, json!([null, 1])),
        (doc! {"d": [{"N": 2}]}, doc! {"$set": {"d.0.N": 3}}, json!([null, 3])),
    ];
    // The first rival is met in an update, or in the copy.
    for cases in [top, inside] {
        let mongo = Mongo::shared();
        let scratch = mongo.scratch("(_id INT PRIMARY KEY, price INT, d ARRAY<STRUCT<n INT>>)", "");
        mongo.insert((0..).zip(&cases).map(|(id, case)| doc! {"_id": id}.into_iter().chain(case.0.clone()).collect()));
        scratch.run_once(0);
        (0..).zip(&cases).for_each(|(id, case)| mongo.update(id, case.1.clone()));
        scratch.run_once(0);
        let expected: serde_json::Value = cases.into_iter().map(|case| case.2).collect();
        assert_eq!(scratch.rows("SELECT price, d[1]->n FROM items ORDER BY _id"), expected);
    }
}

#[test]
fn debezium_updates_to_fields_that_differ_only_in_case_go_by_the_document_or_are_set_aside() {
    let scratch = Scratch::new(
        "CREATE TABLE items (_id INT PRIMARY KEY, price INT, Stock INT, d STRUCT<n INT>)
         WITH (FILE = 'log', VALUE_FORMAT = 'DEBEZIUM_JSON');",
    );
    let cases = [
        (r#""price":1,"Price":2"#, r#""Price":3"#, None, Some(r#""price":1,"Price":3"#), json!([1, null, null])),
        (r#""price":1,"Price":2"#, "", Some("price"), Some(r#""Price":2"#), json!([2, null, null])),
        (r#""PRICE":1"#, r#""Price":2"#, None, Some(r#""PRICE":1,"Price":2"#), json!([1, null, null])),
        // The document is from later on, so it gives no value where it need not.
        (r#""Price":1"#, r#""Price":2"#, None, Some(r#""Price":9"#), json!([2, null, null])),
        (r#""d":{"n":1}"#, r#""d.N":2"#, None, Some(r#""d":{"n":1,"N":2}"#), json!([null, null, 1])),
        (r#""Price":1"#, r#""price":2"#, Some("Price"), None, json!([2, null, null])),
        (r#""stock":1"#, r#""stock":2"#, None, None, json!([null, 2, null])),
        (r#""price":1"#, r#""Price":2"#, None, None, json!([1, null, null])),
    ];
    let document = |id: usize, fields: &str| format!(r#"{{"_id":{id},{fields}}}"#);
    for (id, case) in cases.iter().enumerate() {
        scratch.append("log", format!("{}\n", json!({"op": "c", "after": document(id, case.0)})));
    }
    scratch.run_once(0);
    for (id, (_, set, removed, after, _)) in cases.iter().enumerate() {
        let description = json!({"updatedFields": format!("{{{set}}}"), "removedFields": removed.as_slice()});
        let (filter, after) = (json!({"_id": id}).to_string(), after.map(|fields| document(id, fields)));
        let event = json!({"op": "u", "filter": filter, "after": after, "updateDescription": description});
        scratch.append("log", format!("{event}\n"));
    }
    scratch.run_once(3);
    scratch.call(&["retry", "pipeline.sql"]);
    let expected: serde_json::Value = cases.into_iter().map(|case| case.4).collect();
    assert_eq!(scratch.rows("SELECT price, stock, d->n FROM items ORDER BY _id"), expected);
    assert_eq!(scratch.rows("SELECT position FROM system.rejects"), json!([["log:16"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_copy_in_parts_and_turns_passes_from_one_type_of_id_to_the_next() {
    let ids = |at: i32| {
        let (text, date) = (format!("{}{at}", ["a", "B", "c"][at as usize % 3]), DateTime::from_millis(at.into()));
        [
            bson!(at),
            bson!(f64::from(at) + 0.5),
            bson!(at.to_string()),
            bson!(text),
            bson!({"n": at}),
            bson!(ObjectId::new()),
            bson!(date),
        ]
    };
    let clustered = doc! {"clusteredIndex": {"key": {"_id": 1}, "unique": true}};
    for options in [doc! {}, doc! {"collation": {"locale": "en", "strength": 2, "numericOrdering": true}}, clustered] {
        let mongo = Mongo::shared();
        mongo.command(doc! {"create": "items"}.into_iter().chain(options).collect());
        let all = (0..100).flat_map(ids).chain([Bson::MinKey, Bson::MaxKey, bson!(true)]);
        mongo.insert(all.map(|id| doc! {"_id": id}));
        let scratch = mongo.scratch("(_id JSON PRIMARY KEY)", ", SNAPSHOT_RATE = 600, SNAPSHOT_TURN = '1ms'");
        scratch.run_once(0);
        assert_eq!(scratch.rows("SELECT count(*) FROM items"), json!([[703]]));
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn the_largest_document_is_read_and_an_event_that_cannot_be_sent_is_a_gap() {
    let mongo = Mongo::shared();
    mongo.command(doc! {"create": "items"});
    let scratch = mongo.scratch("(_id STRING PRIMARY KEY, price INT)", "");
    scratch.run_once(0);
    mongo.insert([doc! {"_id": "large", "filler": "x".repeat((16 << 20) - 64), "price": 1}]);
    scratch.run_once(0);
    assert_eq!(scratch.rows(PRESENT), json!([["large", 1]]));
    // Each part of a split event has a token that spells the id in hex.
    mongo.insert([doc! {"_id": "k".repeat(4_000), "filler": "x".repeat((16 << 20) - 5_000), "price": 2}]);
    assert!(scratch.run_once(1).contains("too large for the server to send"));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_transaction_is_published_whole_and_an_aborted_one_never() {
    let mongo = Mongo::shared();
    mongo.insert([doc! {"_id": -1, "price": 0}]);
    let scratch = mongo.scratch(PRICED, "");
    let _service = serve(&scratch);
    scratch.await_rows(PRESENT, &json!([[-1, 0]]));
    let items = mongo.collection("items");
    let transactions = async {
        let mut session = mongo.client.start_session().await?;
        session.start_transaction().await?;
        items.insert_one(doc! {"_id": -2}).session(&mut session).await?;
        session.abort_transaction().await?;
        session.start_transaction().await?;
        // Several replies' worth.
        items.insert_many((0..5_000).map(|id| doc! {"_id": id, "price": 0})).session(&mut session).await?;
        items.update_many(doc! {}, doc! {"$set": {"price": 1}}).session(&mut session).await?;
        session.commit_transaction().await
    };
    mongo.wait(transactions).unwrap();
    wait_for(|| {
        let seen = scratch.rows("SELECT count(*), sum(price) FROM items");
        assert!(seen == json!([[1, 0]]) || seen == json!([[5_001, 5_001]]), "{seen}");
        if seen == json!([[1, 0]]) { Err(seen.to_string()) } else { Ok(()) }
    });
    assert_eq!(scratch.rows("SELECT count(DISTINCT _at) FROM changes('items') WHERE _id >= 0"), json!([[1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_drop_empties_the_table_and_a_collection_renamed_in_is_copied_by_difference() {
    let mongo = Mongo::shared();
    mongo.insert([doc! {"_id": 1, "price": 1}]);
    let scratch = mongo.scratch(PRICED, "");
    scratch.run_once(0);
    mongo.update(1, doc! {"$set": {"price": 2}});
    mongo.command(doc! {"drop": "items"});
    let dropped = quiet_instant();
    mongo.insert((2..=4).map(|id| doc! {"_id": id, "price": id}));
    assert!(scratch.run_once(0).contains("the collection is gone"));
    assert_eq!(scratch.rows(&format!("SELECT * FROM items {dropped}")), json!([]));
    assert_eq!(scratch.rows(PRESENT), json!([[2, 2], [3, 3], [4, 4]]));

    let service = serve(&scratch);
    let next = [doc! {"_id": 2, "price": 2}, doc! {"_id": 3, "price": 30}, doc! {"_id": 5, "price": 5}];
    mongo.wait(mongo.collection("next").insert_many(next)).unwrap();
    let rename =
        |from, to| doc! {"renameCollection": mongo.namespace(from), "to": mongo.namespace(to), "dropTarget": true};
    mongo.admin(rename("next", "items")).unwrap();
    mongo.update(5, doc! {"$set": {"price": 50}});
    scratch.await_rows(PRESENT, &json!([[2, 2], [3, 30], [5, 50]]));
    let versions = "SELECT _id, count(*) FROM versions('items') GROUP BY _id ORDER BY _id";
    assert_eq!(scratch.rows(versions), json!([[1, 2], [2, 1], [3, 2], [4, 1], [5, 2]]));
    service.await_log("has taken this one's name");

    mongo.admin(rename("items", "away")).unwrap();
    scratch.await_rows(PRESENT, &json!([]));
    mongo.insert([doc! {"_id": 6, "price": 6}]);
    scratch.await_rows(PRESENT, &json!([[6, 6]]));
    mongo.command(doc! {"dropDatabase": 1});
    mongo.insert([doc! {"_id": 7, "price": 7}]);
    scratch.await_rows(PRESENT, &json!([[7, 7]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_new_column_is_filled_in_from_the_collection() {
    let mongo = Mongo::shared();
    mongo.insert([doc! {"_id": 1, "price": 1, "title": "one"}]);
    let scratch = mongo.scratch(PRICED, "");
    scratch.run_once(0);
    scratch.write("pipeline.sql", mongo.pipeline("(_id INT PRIMARY KEY, price INT, title STRING)", ""));
    scratch.run_once(0);
    assert_eq!(scratch.rows(PRESENT), json!([[1, 1, "one"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_document_that_does_not_fit_is_set_aside_as_text() {
    let mongo = Mongo::shared();
    mongo.insert([doc! {"_id": 1, "price": 1}, doc! {"_id": 2, "price": "dear"}, doc! {"_id": "1", "price": 3}]);
    let scratch = mongo.scratch(PRICED, "");
    scratch.run_once(3);
    assert_eq!(scratch.rows(PRESENT), json!([[1, 1]]));
    let rejects = scratch.rows("SELECT reason, record FROM system.rejects ORDER BY reason");
    assert!(rejects[0][0].as_str().unwrap().contains("declare a key of mixed types as JSON"), "{rejects}");
    assert!(rejects[1][1].as_str().unwrap().contains(r#"{"_id":2,"price":"dear"}"#), "{rejects}");
}

#[test]
#[ignore = "needs tests/servers"]
fn a_document_that_is_mended_catches_up_with_what_was_set_aside() {
    let mongo = Mongo::shared();
    mongo.insert([doc! {"_id": 1, "price": 1, "title": "old"}, doc! {"_id": 2, "price": "dear", "title": "two"}]);
    let scratch = mongo.scratch("(_id INT PRIMARY KEY, price INT, title STRING)", "");
    scratch.run_once(3);
    mongo.update(1, doc! {"$set": {"price": "dear", "title": "new"}});
    mongo.update(2, doc! {"$set": {"price": 2}});
    scratch.run_once(3);
    assert_eq!(scratch.rows(PRESENT), json!([[1, 1, "old"], [2, 2, "two"]]));
    let _service = serve(&scratch);
    mongo.update(1, doc! {"$set": {"price": 3}});
    scratch.await_rows(PRESENT, &json!([[1, 3, "new"], [2, 2, "two"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn undeclared_fields_go_to_the_rest_column() {
    let mongo = Mongo::shared();
    mongo.insert((1..=2).map(|id| doc! {"_id": id, "price": 1, "size": {"w": 1_i64}, "old": true}));
    let scratch = mongo.scratch(PRICED, ", REST = 'rest'");
    scratch.run_once(0);
    mongo.update(1, doc! {"$set": {"size.h": 2}, "$unset": {"old": 1}});
    mongo.replace(2, doc! {"price": 1, "size": {"w": 1, "h": 2}});
    scratch.run_once(0);
    let rest = r#"{"size":{"h":2,"w":1}}"#;
    assert_eq!(scratch.rows(PRESENT), json!([[1, 1, rest], [2, 1, rest]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn columns_are_inferred_from_a_sample_once() {
    let (mongo, id) = (Mongo::shared(), ObjectId::new());
    mongo.insert([
        doc! {"_id": id, "price": 1, "tags": ["a"], "at": DateTime::from_millis(0), "details": {"b": 1, "a": 2}},
    ]);
    let scratch = mongo.scratch("", "");
    scratch.run_once(0);
    assert_eq!(scratch.rows(PRESENT), json!([[id.to_hex(), 1, ["a"], "1970-01-01T00:00:00Z", r#"{"a":2,"b":1}"#]]));
    // Another sample would give other columns, which the store would refuse.
    mongo.command(doc! {"delete": "items", "deletes": [{"q": {}, "limit": 0}]});
    mongo.insert([doc! {"_id": "next", "price": 2, "other": 1}]);
    scratch.run_once(0);
    assert_eq!(scratch.rows(PRESENT), json!([["next", 2, null, null, null]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn snapshot_from_copies_the_collection_and_then_takes_only_later_messages() {
    let (mongo, topic) = (Mongo::shared(), Topic::new(1));
    mongo.insert([doc! {"_id": 1, "price": 1}, doc! {"_id": 2, "price": 2}]);
    let mut events = mongo.wait(mongo.collection("items").watch()).unwrap();
    // What Debezium sends for the update, with the event's own times.
    let mut set_price = |price: i32| {
        mongo.update(1, doc! {"$set": {"price": price}});
        let event = wait_for(|| mongo.wait(events.next_if_any())?.ok_or("no event".into()));
        let (time, wall) = (event.cluster_time.unwrap(), event.wall_time.unwrap().timestamp_millis());
        let source = json!({"connector": "mongodb", "ts_ms": i64::from(time.time) * 1_000, "ord": time.increment, "wallTime": wall});
        let description = json!({"updatedFields": json!({"price": price}).to_string()});
        let value = json!({"op": "u", "updateDescription": description, "source": source}).to_string();
        topic.send([Message { key: Some(r#"{"id":"1"}"#.into()), value: Some(value), ..Message::default() }]);
    };
    set_price(10);
    set_price(11);
    let scratch = Scratch::new(&format!(
        "SET 'mongodb.url' = '{}'; SET 'kafka.bootstrap.servers' = '{}';
         CREATE TABLE items {PRICED} WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON', SNAPSHOT_FROM = '{}');",
        mongo.url,
        topic.broker,
        topic.name,
        mongo.namespace("items"),
    ));
    scratch.run_once(0);
    set_price(12);
    scratch.run_once(0);
    let versions = scratch.rows("SELECT _id, price FROM versions('items') ORDER BY _id, _valid_from");
    assert_eq!(versions, json!([[1, 11], [1, 12], [2, 2]]));
    // The driver closes a cursor on its runtime.
    let _runtime = mongo.runtime.enter();
    drop(events);
}
