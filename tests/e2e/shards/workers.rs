//! Workers that come and go, on a real broker and a real S3 server.

use std::collections::BTreeSet;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Market, QUERIES};
use crate::harness::{Ran, Service, row_of, wait_for};
use crate::market::files_holding;
use crate::servers::{unique, variable};
use crate::sinks::targets::Index;

/// The shards that a worker's log says it has.
fn shards_of(worker: &Service) -> BTreeSet<u32> {
    let mut shards = BTreeSet::new();
    for line in worker.log().lines() {
        let number = |words| line.split_once(words).and_then(|(_, rest): (_, &str)| rest.get(..1)?.parse::<u32>().ok());
        shards.extend(number("took shard "));
        number("left shard ").map(|shard| shards.remove(&shard));
    }
    shards
}

/// Keeps changes coming until these workers all have shards, and each shard has one of them.
#[track_caller]
fn trade_until_shared(market: &mut Market, workers: &[&Service]) {
    wait_for(|| {
        market.trade(20);
        let shards: Vec<_> = workers.iter().map(|worker| shards_of(worker)).collect();
        let all: Vec<_> = shards.iter().flatten().collect();
        let is_shared =
            all.len() == 4 && BTreeSet::from_iter(all).len() == 4 && shards.iter().all(|own| !own.is_empty());
        is_shared.then_some(()).ok_or_else(|| workers.iter().map(|worker| worker.log()).collect())
    });
}

#[test]
#[ignore = "needs tests/servers"]
fn workers_that_are_added_killed_and_paused_write_a_single_workers_history() {
    let index = Index::new();
    let mut market = Market::new("");
    let single = std::fs::read_to_string(market.scratch.path("pipeline.sql")).unwrap();
    let sink = format!(
        "SET 'elasticsearch.url' = '${{ELASTICSEARCH_URL}}'; SET 'kafka.session.timeout.ms' = '6000';
         CREATE SINK search FROM catalog WITH (ELASTICSEARCH_INDEX = '{}');",
        index.name
    );
    market.scratch.write("workers.sql", single + &sink);
    let store = format!("s3://{}/{}", variable("S3_BUCKET"), unique("store"));
    let start = |market: &Market, name: &str| {
        let mut command = market.command(&store, &["run", "workers.sql", "--shards", "4", "--state", name]);
        Service::start(&mut command, market.scratch.path(format!("{name}.log")))
    };

    let (first, second) = (start(&market, "first"), start(&market, "second"));
    trade_until_shared(&mut market, &[&first, &second]);
    let mut third = start(&market, "third");
    trade_until_shared(&mut market, &[&first, &second, &third]);
    drop(first);
    second.signal(Signal::STOP);
    trade_until_shared(&mut market, &[&third]);
    second.signal(Signal::CONT);
    trade_until_shared(&mut market, &[&second, &third]);
    assert_eq!(third.stop(), 0, "{}", third.log());
    trade_until_shared(&mut market, &[&second]);

    market.run_once("single");
    wait_for(|| market.difference(&store, &QUERIES));
    let document = |row: &String| {
        let row: Value = serde_json::from_str(row).unwrap();
        (row[0].to_string(), json!({"id": row[0], "price": row[1], "seller": row[2]}))
    };
    let expected = market.answers("single", &["SELECT * FROM catalog"])[0].iter().map(document).collect();
    let await_index =
        || wait_for(|| (index.held() == expected).then_some(()).ok_or_else(|| "the index differs".to_owned()));
    await_index();
    market.done(&store, &["verify", "search"]);

    // One shard makes a lost index again, and all must fill it.
    index.call(Method::DELETE, "{}", Value::Null);
    drop(second);
    market.done(&store, &["run", "workers.sql", "--once", "--role", "sinks"]);
    await_index();
}

#[test]
#[ignore = "needs tests/servers"]
fn workers_erase_a_key_from_every_shard_and_push_queries_follow_them_all() {
    let mut market =
        Market::new("CREATE TABLE firsts AS SELECT price, min(seller) AS seller FROM catalog GROUP BY price;");
    let text = std::fs::read_to_string(market.scratch.path("pipeline.sql")).unwrap();
    let lines: Vec<_> = text.lines().filter(|line| !line.contains("CREATE STREAM named")).collect();
    market.scratch.write("pipeline.sql", lines.join("\n"));
    market.trade(300);
    let secret = |id| json!({"id": id, "name": "A Secret Name", "city": "x"});
    let renames = market.changes(vec![secret(3), secret(3)], 1);
    market.sellers.send(renames);
    market.done("cut", &["run", "pipeline.sql", "--once", "--shards", "2"]);
    assert!(!files_holding(&market.scratch.path("cut/shards/0001"), "A Secret Name").is_empty());
    let refused = Ran::of(&mut market.command("cut", &["erase", "products", "100000"]));
    assert!(refused.status == 1 && refused.stderr.contains("only while workers run"), "{}", refused.stderr);

    let mut worker =
        Service::start(&mut market.command("cut", &["run", "pipeline.sql"]), market.scratch.path("worker.log"));
    wait_for(|| (shards_of(&worker).len() == 2).then_some(()).ok_or_else(|| worker.log()));
    market.done("cut", &["erase", "sellers", "3"]);
    let visitors = "SELECT visitor, ROWTIME FROM views";
    let push = format!("SET 'auto.offset.reset' = 'earliest'; {visitors} EMIT CHANGES LIMIT 350;");
    let pushed = std::thread::scope(|scope| {
        let mut command = market.command("cut", &["sql", "--format", "json", &push]);
        let pushed = scope.spawn(move || Ran::of(&mut command));
        market.trade(50);
        pushed.join().unwrap()
    });
    let mut pushed: Vec<_> = pushed.stdout.lines().map(|line| row_of(line).to_string()).collect();
    pushed.sort();
    assert_eq!(pushed, market.answers("cut", &[visitors])[0]);
    assert_eq!(worker.stop(), 0, "{}", worker.log());
    assert_eq!(files_holding(&market.scratch.path("cut"), "A Secret Name"), Vec::<std::path::PathBuf>::new());

    for store in ["single", "cut"] {
        market.run_once(store);
    }
    market.done("single", &["erase", "sellers", "3"]);
    market
        .difference("cut", &["SELECT * FROM versions('catalog')", "SELECT * FROM parity", "SELECT * FROM firsts"])
        .unwrap();
}
