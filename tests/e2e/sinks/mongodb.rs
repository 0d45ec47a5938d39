//! Collections that sinks share with other programs.

use mongodb::bson::oid::ObjectId;
use mongodb::bson::{DateTime, Decimal128, doc};
use serde_json::json;

use super::targets::Collection;
use super::{ITEMS, assert_found_and_mended, item, send};
use crate::harness::Scratch;
use crate::servers::variable;

fn writing(table: &str, options: &str) -> (Scratch, Collection) {
    let collection = Collection::new();
    let sink = format!("CREATE SINK shop FROM items WITH (MONGODB_COLLECTION = '{}'{options});", collection.name());
    (Scratch::new(&format!("SET 'mongodb.url' = '{}'; {table} {sink}", variable("MONGODB_URL"))), collection)
}

#[test]
#[ignore = "needs tests/servers"]
fn only_changed_columns_are_written() {
    let (scratch, collection) = writing(ITEMS, "");
    send(&scratch, "items", "c", (1..5).map(|id| item(id, "a", id)));
    scratch.run_once(0);
    collection.wait(collection.documents.update_many(doc! {}, doc! {"$set": {"shop": "by hand", "likes": 7}}));
    collection.wait(collection.documents.delete_one(doc! {"_id": 4}));
    send(&scratch, "items", "u", [item(1, "a", 10), json!({"id": 2, "shop": "a"}), item(4, "a", 40)]);
    send(&scratch, "items", "d", [json!({"id": 3})]);
    scratch.run_once(0);
    assert_eq!(
        json!(collection.all()),
        json!([
            {"_id": 1, "id": 1, "shop": "by hand", "price": 10, "likes": 7},
            {"_id": 2, "id": 2, "shop": "by hand", "likes": 7},
            {"_id": 4, "id": 4, "shop": "a", "price": 40},
        ])
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn the_seller_feed_example_writes_one_row_in_ten() {
    let read = |name: &str| {
        std::fs::read_to_string(format!("{}/examples/seller-feed/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let collection = Collection::new();
    let scratch = Scratch::new(&read("pipeline.sql").replace("shop.offers", &collection.name()));
    std::fs::create_dir(scratch.path("feeds")).unwrap();
    scratch.write("feeds/acme-1.csv", read("feeds/acme-1.csv"));
    assert!(scratch.run_once(0).contains("sink shop: 10 sent"));
    scratch.write("feeds/acme-2.csv", read("next-day/acme-2.csv"));
    assert!(scratch.run_once(0).contains("sink shop: 1 sent"));
    let saw = collection.wait(collection.documents.find_one(doc! {"seller": "acme", "sku": "A-02"})).unwrap();
    assert_eq!(saw.get_decimal128("price").unwrap().to_string(), "19.90");
}

#[test]
#[ignore = "needs tests/servers"]
fn values_keep_their_types_and_stay_data() {
    let table = "CREATE TABLE items (_id STRING PRIMARY KEY, price DECIMAL(9,2), at TIMESTAMP, note STRING, extra JSON)
                 WITH (FILE = 'items.jsonl', VALUE_FORMAT = 'JSON');";
    let ((scratch, collection), id) = (writing(table, ""), ObjectId::new());
    collection.wait(collection.documents.insert_one(doc! {"_id": id, "likes": 7}));
    let row = json!({"_id": id.to_hex(), "price": 0.1, "at": 1500, "note": "$likes", "extra": {"$inc": [1]}});
    scratch.write("items.jsonl", row.to_string());
    scratch.run_once(0);
    let (price, at) = ("0.10".parse::<Decimal128>().unwrap(), DateTime::from_millis(1500));
    let expected = doc! {"_id": id, "likes": 7, "at": at, "extra": {"$inc": [1_i64]}, "note": "$likes", "price": price};
    assert_eq!(collection.all(), [expected]);
    assert_eq!(scratch.call(&["verify", "shop"]).status, 0);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_document_that_fails_validation_is_set_aside() {
    let (scratch, collection) = writing(ITEMS, ", KEY = 'shop, id'");
    collection.command(doc! {"create": collection.documents.name(), "validator": {"price": {"$gt": 0}}});
    send(&scratch, "items", "c", [item(1, "a", 1), item(2, "a", -2), item(3, "a", 3)]);
    assert!(scratch.call(&["check", "pipeline.sql"]).stdout.contains("no index leads with one of shop, id"));
    scratch.run_once(3);
    assert_eq!(collection.all().len(), 2);
    assert_eq!(
        scratch.rows("SELECT position FROM system.rejects WHERE reason LIKE '%failed validation'"),
        json!([[r#"["a",2]"#]])
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn what_a_refused_update_changed_is_sent_with_the_next_one() {
    let (scratch, collection) = writing(ITEMS, "");
    collection.command(doc! {"create": collection.documents.name(), "validator": {"price": {"$gt": 0}}});
    for (row, status) in [(item(1, "old", 1), 0), (item(1, "new", -1), 3), (item(1, "new", 2), 0)] {
        send(&scratch, "items", "u", [row]);
        scratch.run_once(status);
    }
    assert_eq!(json!(collection.all()), json!([{"_id": 1, "id": 1, "shop": "new", "price": 2}]));

    collection.wait(collection.documents.update_one(doc! {}, doc! {"$set": {"shop": "by hand"}}));
    send(&scratch, "items", "u", [item(1, "new", 3)]);
    scratch.run_once(0);
    assert_eq!(json!(collection.all()), json!([{"_id": 1, "id": 1, "shop": "by hand", "price": 3}]));
}

#[test]
#[ignore = "needs tests/servers"]
fn verify_mends_a_collection_and_leaves_other_fields() {
    let (scratch, collection) = writing(ITEMS, "");
    send(&scratch, "items", "c", (1..4).map(|id| item(id, "a", id)));
    scratch.run_once(0);
    let documents = &collection.documents;
    collection.wait(documents.delete_one(doc! {"_id": 1}));
    collection.wait(documents.update_one(doc! {"_id": 2}, doc! {"$set": {"price": 0, "likes": 7}}));
    collection.wait(documents.update_one(doc! {"_id": 3}, doc! {"$set": {"price": 3.0, "likes": 7}}));
    collection.wait(documents.insert_one(doc! {"_id": 9}));
    assert_found_and_mended(&scratch, "shop");
    assert_eq!(json!(collection.all()[1]), json!({"_id": 2, "id": 2, "shop": "a", "price": 2, "likes": 7}));
}
