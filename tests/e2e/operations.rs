//! Compaction, retention, erasure, backup and damage, through the commands.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Ran, Scratch};
use crate::market::{PIPELINE, at, event, files_holding, files_under, inputs, market, product, seller};

const EVERYTHING: &str = "SELECT * FROM changes('catalog') ORDER BY id, _at, _column";

#[track_caller]
fn done(scratch: &Scratch, args: &[&str]) -> String {
    let ran = scratch.call(args);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    ran.stderr
}

#[test]
fn compact_changes_no_answer_with_or_without_a_writer() {
    let shop = market();
    shop.append("products.jsonl", product(50, 1, 2, "Teapot", Some("7.00"), "minji"));
    shop.run_once(0);
    let before = shop.rows(EVERYTHING);
    done(&shop, &["compact"]);
    assert_eq!(shop.rows(EVERYTHING), before);
    assert_eq!(files_under(&shop.path("data/data")).len(), 4);

    let mut writer = shop.start(&["run", "pipeline.sql"]);
    for (price, id) in [("1.00", 8), ("2.00", 9)] {
        shop.append("products.jsonl", product(55, id, 1, "Cup", Some(price), "minji"));
        shop.await_rows("SELECT max(id) FROM catalog", &json!([[id]]));
        done(&shop, &["compact"]);
        assert_eq!(shop.rows("SELECT max(runs) FROM system.status"), json!([[1]]));
    }
    assert_eq!(writer.stop(), 0);
}

#[test]
fn retention_keeps_present_rows_and_refuses_the_time_before() {
    let shop = inputs(&PIPELINE.replacen("ACTOR = 'editor'", "ACTOR = 'editor', RETENTION = '30 days'", 1));
    let yesterday =
        (chrono::Utc::now() - at(0).parse::<chrono::DateTime<chrono::Utc>>().unwrap()).num_seconds() - 86_400;
    shop.append("products.jsonl", product(yesterday, 1, 2, "Teapot", Some("5.00"), "recent"));
    shop.run_once(0);
    let answers = || {
        [
            "SELECT * FROM products",
            "SELECT id, price, seller FROM catalog FOR SYSTEM_TIME AS OF now() - INTERVAL '2 days'",
            "SELECT id, _actor, _old, _new FROM changes('catalog')",
            "SELECT id, _valid_from FROM versions('products') WHERE _actor <> 'recent'",
        ]
        .map(|query| shop.rows(query))
    };
    let before = answers();
    assert_eq!(before[1], json!([[1, 9.0, "Sakura"], [2, null, "Sakura"]]));
    assert_eq!(before[2], json!([[1, "recent", "9.00", "5.00"]]));
    assert_eq!(before[3], json!([[1, at(30)], [2, at(20)]]));
    done(&shop, &["compact"]);
    assert_eq!(answers(), before);
    assert_no_trace(&shop, &["minji"]);

    shop.write("pipeline.sql", PIPELINE);
    shop.run_once(0);
    for table in ["products", "cheap"] {
        let error = shop.try_rows(&format!("SELECT * FROM {table} FOR SYSTEM_TIME AS OF '{}'", at(15))).unwrap_err();
        assert!(error.contains("before the horizon"), "{error}");
    }
}

#[track_caller]
pub fn assert_no_trace(shop: &Scratch, texts: &[&str]) {
    for text in texts {
        let files = files_holding(&shop.path("data"), text);
        assert!(files.is_empty(), "{text} is in {files:?}");
    }
}

#[test]
fn an_erased_product_leaves_no_trace_and_stays_away() {
    let shop = market();
    let bad = event(45, json!({"id": 1, "title": "Teapot", "price": "much"}));
    shop.append("products.jsonl", bad.clone() + &event(45, json!({"id": 2, "price": "little"})));
    shop.run_once(3);
    assert!(files_holding(&shop.path("data"), "Teapot").len() >= 3);
    let others = shop.rows("SELECT * FROM changes('catalog') WHERE id <> 1 ORDER BY id, _at, _column");

    done(&shop, &["erase", "products", "1"]);
    assert_no_trace(&shop, &["Teapot", "minji", "haruto"]);
    assert_eq!(shop.rows(EVERYTHING), others);

    shop.append("products.jsonl", product(50, 1, 2, "Teapot", Some("1.00"), "minji") + &bad);
    shop.run_once(0);
    assert_no_trace(&shop, &["Teapot"]);
    assert_eq!(shop.rows("SELECT count(*) FROM system.rejects"), json!([[1]]));
    assert_eq!(shop.rows("SELECT rows FROM system.status"), json!([[1], [2], [1], [0]]));
}

#[test]
fn an_erased_seller_leaves_the_joined_rows_while_the_writer_runs_on() {
    let shop = market();
    shop.append("products.jsonl", product(45, 4, 1, "Tray", Some("3.00"), "import"));
    let mut writer = shop.start(&["run", "pipeline.sql"]);
    shop.await_rows("SELECT seller FROM cheap WHERE id = 4", &json!([["Hanbit Co"]]));

    done(&shop, &["erase", "sellers", "1"]);
    assert_no_trace(&shop, &["Hanbit", "555-0101", "555-0103"]);
    assert_eq!(shop.rows("SELECT id, seller FROM cheap"), json!([[1, "Sakura"], [4, null]]));
    assert_eq!(shop.rows("SELECT seller FROM versions('cheap') WHERE id = 1"), json!([[null], ["Sakura"]]));

    shop.append("sellers.jsonl", seller(50, 1, "Hanbit", "555-0101", "import") + &seller(50, 2, "Ume", "", "owner"));
    shop.await_rows("SELECT id, seller FROM cheap", &json!([[1, "Ume"], [4, null]]));
    assert_eq!(writer.stop(), 0);
    assert_no_trace(&shop, &["Hanbit"]);
}

#[test]
fn erase_refuses_what_names_no_source_key() {
    let shop = market();
    let before = shop.rows(EVERYTHING);
    for args in [&["catalog", "1"][..], &["products", "one"], &["products", "1.5"], &["products", "1", "2"]] {
        assert_eq!(shop.call(&[&["erase"], args].concat()).status, 2, "{args:?}");
    }
    assert_eq!(shop.rows(EVERYTHING), before);
}

/// The first block of a language in a page of the docs, after a heading.
pub fn documented(page: &str, heading: &str, language: &str) -> String {
    let page = fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (_, rest) = page.split_once(heading).unwrap().1.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.replace("afterimage-data", "data")
}

#[test]
fn the_documented_backup_restores_and_catches_up() {
    let shop = market();
    let script = documented("storage.md", "## Backup and restore", "sh");
    assert_eq!(Ran::of(Command::new("sh").args(["-ec", &script]).current_dir(shop.path(""))).status, 0);
    shop.append("products.jsonl", product(50, 1, 2, "Teapot", Some("7.00"), "minji"));
    shop.run_once(0);
    let complete: Value = shop.rows("SELECT * FROM published('catalog', now())");

    // The cache is ahead of the backup, and must not make that last record look unchanged.
    fs::rename(shop.path("data/state"), shop.path("backup/state")).unwrap();
    fs::remove_dir_all(shop.path("data")).unwrap();
    fs::rename(shop.path("backup"), shop.path("data")).unwrap();
    assert_eq!(shop.rows("SELECT price FROM catalog WHERE id = 1"), json!([[9.0]]));
    shop.run_once(0);
    assert_eq!(shop.rows("SELECT * FROM catalog"), complete);
}

#[test]
fn a_query_names_the_file_that_is_missing() {
    let shop = market();
    files_under(&shop.path("data/data")).iter().for_each(|file| fs::remove_file(file).unwrap());
    for query in ["SELECT count(*) FROM catalog", "SELECT seller, count(*) FROM versions('catalog') GROUP BY 1"] {
        let Ran { status, stdout, stderr } = shop.call(&["sql", query]);
        assert!(status == 1 && stdout.is_empty() && stderr.contains(".parquet is missing"), "{stderr}");
    }
}
