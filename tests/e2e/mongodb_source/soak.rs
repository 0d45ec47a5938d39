//! Under random writes and kills, the join as of each quiet instant is what the database held then.

use mongodb::bson::doc;
use serde_json::json;

use super::cluster::{ReplicaSet, Sharded};
use super::shop::{PRODUCTS, REGIONS, Shop};
use super::{Mongo, serve};
use crate::harness::{Scratch, Service, wait_for};

/// Too slow to finish within a test's deadline.
const CRAWL: &str = ", SNAPSHOT_RATE = 5";

/// Kills the service twice in the middle of its snapshot, then starts one that may finish it.
fn copy_with_kills(shop: &mut Shop, options: &str) -> (Scratch, Service) {
    let scratch = Scratch::new(&shop.pipeline(&format!("{CRAWL}{options}")));
    let copied = || scratch.try_rows("SELECT count(*) FROM items").map(|rows| rows[0][0].as_i64().unwrap());
    for _ in 0..2 {
        let (before, service) = (copied().unwrap_or(0), serve(&scratch));
        wait_for(|| if copied()? > before { Ok(()) } else { Err(service.log()) });
        scratch.await_rows("SELECT count(*) > 0 FROM sellers", &json!([[true]]));
        shop.burst(|_| ());
        shop.burst(|_| drop(service));
    }
    assert!(copied().unwrap() < PRODUCTS / 2);
    scratch.write("pipeline.sql", shop.pipeline(&format!(", SNAPSHOT_RATE = 1000{options}")));
    let service = serve(&scratch);
    (0..3).for_each(|_| shop.burst(|_| ()));
    shop.await_present(&scratch);
    (scratch, service)
}

fn tail_with_kills(shop: &mut Shop, scratch: &Scratch, mut service: Service) {
    for _ in 0..2 {
        shop.burst(|_| ());
        shop.burst(|_| drop(service));
        service = serve(scratch);
        shop.await_present(scratch);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn the_join_with_mysql_is_whole_from_the_first_instant_of_a_copy_in_one_turn() {
    let mut shop = Shop::open(Mongo::shared()).with_sellers_in_mysql();
    let (scratch, service) = copy_with_kills(&mut shop, ", SNAPSHOT_TURN = '4 minutes'");
    tail_with_kills(&mut shop, &scratch, service);
    shop.assert_past(&scratch, 0);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_copy_beside_the_stream_never_shows_a_wrong_row() {
    let mut shop = Shop::open(Mongo::shared());
    let (scratch, service) = copy_with_kills(&mut shop, ", SNAPSHOT_TURN = '1ms'");
    let first_whole = shop.instants.len();
    tail_with_kills(&mut shop, &scratch, service);
    shop.assert_past(&scratch, first_whole);
}

#[test]
#[ignore = "needs tests/servers"]
fn elections_lose_nothing() {
    let mut set = ReplicaSet::start("three", 3, &[]);
    let mut shop = Shop::open(Mongo::at(&format!("{}&w=majority", set.url())));
    let scratch = Scratch::new(&shop.pipeline(", SNAPSHOT_RATE = 200, SNAPSHOT_TURN = '4 minutes'"));
    let mut service = serve(&scratch);
    for table in ["items", "sellers"] {
        scratch.await_rows(&format!("SELECT count(*) > 0 FROM {table}"), &json!([[true]]));
    }
    shop.burst(|mongo| _ = wait_for(|| mongo.admin(doc! {"replSetStepDown": 30})));
    shop.burst(|_| ());
    shop.await_present(&scratch);
    shop.burst(|_| drop(set.nodes.remove(set.primary())));
    shop.burst(|_| ());
    shop.await_present(&scratch);
    assert_eq!(service.stop(), 0, "{}", service.log());
    shop.assert_past(&scratch, 0);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_sharded_collection_is_followed_through_migrations_and_new_shard_keys() {
    let cluster = Sharded::start();
    let mongo = Mongo::at(&cluster.url());
    let items = mongo.namespace("items");
    let move_to = |mongo: &Mongo, region: i64, shard: &str| {
        wait_for(|| mongo.admin(doc! {"moveChunk": &items, "find": {"region": region}, "to": shard}));
    };
    mongo.admin(doc! {"enableSharding": &mongo.database, "primaryShard": "east"}).unwrap();
    mongo.admin(doc! {"shardCollection": &items, "key": {"region": 1}}).unwrap();
    (1..REGIONS).for_each(|region| _ = mongo.admin(doc! {"split": &items, "middle": {"region": region}}).unwrap());
    move_to(&mongo, 0, "west");
    let mut shop = Shop::open(mongo);
    let (scratch, service) = copy_with_kills(&mut shop, ", SNAPSHOT_TURN = '4 minutes'");
    // It leaves orphans behind on the old shard.
    shop.burst(|mongo| move_to(mongo, 1, "west"));
    tail_with_kills(&mut shop, &scratch, service);
    shop.assert_past(&scratch, 0);

    // In both directions, so that either shard's event can come first.
    let collection = shop.mongo.collection("items");
    let documents = shop.mongo.all("items").unwrap().into_iter();
    for document in documents.filter(|document| document.get_i64("region").unwrap() % 2 == 0).take(40) {
        let (id, region) = (document.get_i64("_id").unwrap(), document.get_i64("region").unwrap());
        let moved = doc! {"$set": {"region": (region + 2) % REGIONS}};
        let outcome = shop.mongo.wait(collection.update_one(doc! {"_id": id, "region": region}, moved));
        // A document cannot move onto an orphan of its own.
        assert!(outcome.err().is_none_or(|refusal| refusal.contains("orphan")));
    }
    shop.burst(|_| ());
    let afresh = Scratch::new(&shop.pipeline(""));
    for scratch in [&scratch, &afresh] {
        scratch.run_once(0);
        shop.await_present(scratch);
    }
}
