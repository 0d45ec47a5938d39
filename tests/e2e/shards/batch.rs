//! `--once` on shards, edits, `reshard`, and what is refused.

use serde_json::json;

use super::{Market, PARTITIONS, QUERIES};
use crate::harness::Ran;
use crate::topic::Message;

const NAMED: &str = "SELECT * FROM named";

fn refusal(market: &Market, store: &str, args: &[&str]) -> String {
    let ran = Ran::of(&mut market.command(store, args));
    assert!([1, 2].contains(&ran.status), "{args:?}: {}", ran.stderr);
    ran.stderr
}

#[test]
#[ignore = "needs tests/servers"]
fn shards_give_a_single_writers_answers_through_edits_and_truncates() {
    let mut market = Market::new(
        "CREATE STREAM steps AS SELECT visitor, LAG(seller_id) OVER (PARTITION BY visitor) AS came_from FROM views;",
    );
    market.trade(1500);
    market.done("cut", &["run", "pipeline.sql", "--once", "--shards", "4"]);
    market.assert_like_single("cut", &[NAMED, "SELECT * FROM steps"]);
    assert!(market.answers("cut", &QUERIES).iter().all(|rows| !rows.is_empty()));

    let truncate = json!({"op": "t", "source": market.next_place()}).to_string();
    market.products.send([Message { partition: 2, value: Some(truncate), ..Message::default() }]);
    market.assert_like_single("cut", &[]);
    assert_eq!(market.answers("cut", &["SELECT * FROM catalog"]), [Vec::<String>::new()]);

    market.trade(400);
    std::fs::remove_dir_all(market.scratch.path("cut/state")).unwrap();
    market.assert_like_single("cut", &[NAMED, "SELECT * FROM steps"]);

    // The edit needs new mirrors, and no row may go and come back while they load.
    let deletes = "SELECT changed FROM system.status WHERE relation IN ('catalog', 'turnover')";
    let before = market.answers("cut", &[deletes]);
    market.edit(
        "ON p.seller_id = s.id;\n    CREATE TABLE turnover",
        "ON p.seller_id = s.id WHERE s.city <> '';\n    CREATE TABLE turnover",
    );
    market.edit("FROM products GROUP BY", "FROM products WHERE editor <> '' GROUP BY");
    market.assert_like_single("cut", &[]);
    assert_eq!(market.answers("cut", &[deletes]), before);
    market.done("cut", &["compact"]);
    market.difference("cut", &QUERIES).unwrap();
}

#[test]
#[ignore = "needs tests/servers"]
fn inserted_and_widened_streams_are_grouped_across_shards() {
    let mut market = Market::new(
        "CREATE STREAM notes (seller_id INT) WITH (FILE = 'notes', VALUE_FORMAT = 'JSON');
         CREATE STREAM steps AS SELECT seller_id, LAG(visitor) OVER (PARTITION BY visitor) AS again FROM views;
         CREATE STREAM wide AS SELECT 0 AS a, 1 AS b, 2 AS c, 3 AS d, 4 AS e, seller_id FROM steps;
         CREATE TABLE by_last AS SELECT seller_id, count(*) FROM wide GROUP BY seller_id;
         CREATE TABLE noted AS SELECT seller_id, count(*) FROM notes GROUP BY seller_id;
         INSERT INTO notes SELECT seller_id FROM steps;
         INSERT INTO notes SELECT s.id FROM views v JOIN sellers s ON v.visitor = s.id;",
    );
    market.scratch.write("notes", "{\"seller_id\": 1}\n{\"seller_id\": 99}\n");
    market.trade(200);
    market.done("cut", &["run", "pipeline.sql", "--once", "--shards", "4"]);
    market.assert_like_single("cut", &["SELECT * FROM by_last", "SELECT * FROM noted"]);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_store_is_resharded_and_goes_on() {
    let mut market = Market::new("");
    market.trade(800);
    market.run_once("one");
    for (from, to, shards) in [("one", "four", "4"), ("four", "two", "2"), ("two", "again", "1")] {
        market.done(from, &["reshard", "pipeline.sql", "--shards", shards, "--to", to]);
        market.trade(300);
        market.assert_like_single(to, &["SELECT count(*) FROM named WHERE ROWTIME IS NULL"]);
        let kept = "SELECT visitor, name, ROWTIME FROM named";
        let (old, new) = (market.answers(from, &[kept]).remove(0), market.answers(to, &[kept]).remove(0));
        assert!(new.len() > old.len() && old.iter().all(|row| new.binary_search(row).is_ok()));
        assert!(new.windows(2).all(|pair| pair[0] != pair[1]));
    }
    assert!(
        refusal(&market, "one", &["reshard", "pipeline.sql", "--shards", "2", "--to", "two"]).contains("not empty")
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn what_shards_cannot_do_rightly_is_refused_with_the_remedy() {
    let mut market = Market::new("");
    let once = |shards| ["run", "pipeline.sql", "--once", "--shards", shards];
    assert!(refusal(&market, "cut", &once("3")).contains("choose a number of shards that divides 4"));
    market.trade(100);
    market.done("cut", &once("2"));
    assert!(refusal(&market, "cut", &once("4")).contains("it has 2 shards, not 4; `afterimage reshard`"));

    market.edit(
        "SELECT p.id, p.price, s.name AS seller FROM products p",
        "SELECT p.id, p.price, s.name AS seller FROM pages0 p",
    );
    market.edit(
        "CREATE TABLE catalog",
        "CREATE TABLE pages0 AS SELECT p.* FROM products p JOIN options o ON p.id = o.id; CREATE TABLE catalog",
    );
    assert!(refusal(&market, "cut", &once("2")).contains("this edit would move them"));
    market.edit("FROM pages0 p", "FROM products p");

    let sink = "CREATE SINK by_price FROM catalog WITH (KAFKA_TOPIC = 'unused', KEY = 'price');";
    market.scratch.append("pipeline.sql", sink);
    assert!(refusal(&market, "cut", &once("2")).contains("could have the same KEY"));
    market.edit(sink, "");

    market.products.grow_to(6);
    assert!(refusal(&market, "cut", &once("2")).contains("now has 6 partitions and had 4"));
    let reshard = |shards, to| ["reshard", "pipeline.sql", "--shards", shards, "--to", to];
    assert!(refusal(&market, "cut", &reshard("4", "four")).contains("divides"));
    market.done("cut", &reshard("2", "grown"));
    market.trade(100);
    market.assert_like_single("grown", &[]);

    // One key through two partitions is noticed, and a single shard makes one past of its two.
    let mut strays = market.changes(vec![json!({"id": 1000, "price": 1}), json!({"id": 1000, "price": 2})], PARTITIONS);
    strays[1].partition += 1;
    let keyless = Message { key: None, ..market.changes(vec![json!({"id": 1001})], PARTITIONS).remove(0) };
    market.products.send(strays);
    market.run_once("grown");
    assert!(refusal(&market, "grown", &["sql", "SELECT * FROM products"]).contains("a key has changes in two shards"));
    market.products.send([keyless]);
    assert!(refusal(&market, "grown", &once("2")).contains("a message with no key"));
    market.done("grown", &reshard("1", "whole"));
    market.run_once("whole");
    assert_eq!(market.answers("whole", &["SELECT price FROM versions('products') WHERE id = 1000"]), [["[1]", "[2]"]]);
}
