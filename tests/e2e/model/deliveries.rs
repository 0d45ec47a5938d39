//! Random whole deliveries, read through crashes, against a plain replay of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::json;

use super::rig::{Rig, sorted};
use crate::feeds::gzip;

const PIPELINE: &str = "CREATE TABLE feed (sku INT, seller INT, price INT, PRIMARY KEY (sku, seller))
                        WITH (FILE = '{seller}-*.csv', VALUE_FORMAT = 'CSV', COMPLETE_BY = 'seller');";

#[test]
fn every_delivery_is_applied_once_or_not_at_all() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let mut rig = Rig::new(random.fork());
        let mut sellers: [BTreeMap<usize, u8>; 2] = Default::default();
        let (mut versions, mut deletes, mut set_aside) = (0, 0, 0);
        for night in 0..5 {
            for (seller, held) in sellers.iter_mut().enumerate() {
                let share = random.u8(1..10);
                let rows = (0..200).filter_map(|sku| Some((sku, random.u8(..3))).filter(|_| random.u8(..10) < share));
                let rows: BTreeMap<_, _> = rows.collect();
                // The padding makes a file of many batches, between which a crash can fall.
                let lines = rows.iter().map(|(sku, price)| format!("{sku},{price},{:6000}\n", "x")).join("");
                let text = format!("sku,price,padding\n{lines}").into_bytes();
                rig.scratch.write(&format!("{seller}-{night}.csv"), if random.bool() { gzip(text) } else { text });
                let lacking = held.keys().filter(|sku| !rows.contains_key(sku)).count();
                if lacking * 2 > held.len() {
                    set_aside += 1;
                    continue;
                }
                versions += rows.iter().filter(|(sku, price)| held.get(sku) != Some(price)).count();
                (deletes, *held) = (deletes + lacking, rows);
            }
            rig.run_with_upsets(PIPELINE);
            let rows = sellers.iter().enumerate();
            let rows = rows.flat_map(|(seller, held)| held.iter().map(move |(sku, price)| json!([sku, seller, price])));
            assert_eq!(rig.rows("SELECT * FROM feed"), sorted(rows), "seed {seed}");
        }
        let counts = "SELECT (SELECT count(*) FROM versions('feed')) AS a, (SELECT count(*) FROM system.rejects) AS b,
                             (SELECT count(*) FROM changes('feed') WHERE _op = 'delete') AS c";
        assert_eq!(rig.rows(counts), [json!([versions, set_aside, deletes])], "seed {seed}");
    }
}

#[test]
fn no_file_comes_between_the_halves_of_an_interrupted_one() {
    let mut rig = Rig::new(Rng::with_seed(0));
    let file = |price: u8| {
        format!("sku,price,padding\n{}", (0..300).map(|sku| format!("{sku},{price},{:6000}\n", "x")).join(""))
    };
    rig.scratch.write("1-b.csv", file(2));
    let mut engine = rig.open(PIPELINE, &rig.store()).unwrap();
    while engine.progress()[0].status.rows == 0 {
        engine.step().unwrap();
    }
    assert!(engine.close().unwrap()[0].status.rows < 300);
    rig.scratch.write("1-a.csv", file(1));
    rig.run_with_upsets(PIPELINE);
    assert_eq!(rig.rows("SELECT price, count(*) FROM feed GROUP BY 1"), [json!([1, 300])]);
}
