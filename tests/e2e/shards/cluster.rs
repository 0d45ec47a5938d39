//! Distributed SQL on a store with shards, on S3.

use std::sync::atomic::Ordering::Relaxed;

use super::{Market, QUERIES};
use crate::cluster::Cluster;
use crate::servers::{unique, variable};
use crate::sinks::proxy::Proxy;

#[test]
#[ignore = "needs tests/servers"]
fn executors_read_all_shards_from_a_plan_that_holds_no_secret() {
    let (mut market, folder) = (Market::new(""), unique("store"));
    let store = format!("s3://{}/{folder}", variable("S3_BUCKET"));
    market.trade(600);
    market.done(&store, &["run", "pipeline.sql", "--once", "--shards", "2", "--state", "state"]);
    let mut cluster = Cluster::start(&market.scratch);
    cluster.add_executor(&market.scratch, &store);
    cluster.add_executor(&market.scratch, &store);

    // Each counts the client's writes that hold its mark. The first mark is in every manifest.
    let marks = ["checksum".to_owned(), folder, variable("AWS_SECRET_ACCESS_KEY"), variable("KAFKA")];
    let mut address = cluster.address.clone();
    let proxies = marks.map(|mark| {
        let proxy = Proxy::of_bytes(&address, mark.leak().as_bytes());
        address = proxy.address.to_string();
        proxy
    });

    for query in QUERIES.into_iter().filter(|query| !query.contains("system.status")) {
        let before = cluster.rows_read();
        let there = market.answers_with(&["--cluster", &address, "--partitions", "2"], &store, &[query]);
        assert_eq!(there, market.answers(&store, &[query]), "{query}");
        assert!(!there[0].is_empty() && cluster.rows_read() != before, "{query}");
    }
    assert_eq!(proxies.map(|proxy| proxy.faults.writes.load(Relaxed) > 0), [true, false, false, false]);
}
