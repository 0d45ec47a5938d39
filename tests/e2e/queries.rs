//! The forms of a table, the output formats and the HTTP service.

use std::fs::File;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::harness::{Ran, Scratch};
use crate::market::{at, event, market, product};

#[test]
fn a_derived_row_has_a_version_for_each_input_change_that_shows() {
    let shop = market();
    assert_eq!(
        shop.rows("SELECT price, seller, _valid_from, _valid_to, _actor FROM versions('catalog') WHERE id = 1"),
        json!([
            [12.0, "Hanbit", at(1), at(10), "import"],
            [9.0, "Hanbit", at(10), at(15), "minji"],
            [9.0, "Hanbit Co", at(15), at(30), "owner"],
            [9.0, "Sakura", at(30), null, "haruto"],
        ])
    );
    assert_eq!(
        shop.rows("SELECT id, _at, _op, _actor, _old, _new FROM changes('cheap') WHERE id > 1"),
        json!([[2, at(5), "update", "import", null, "Sakura"], [2, at(20), "delete", "bot", null, null]])
    );
}

#[test]
fn a_diff_runs_in_either_direction() {
    let shop = market();
    let diff = |from, to| shop.rows(&format!("SELECT * FROM diff('cheap', '{}', '{}')", at(from), at(to)));
    assert_eq!(diff(6, 31), json!([[1, "insert", "seller", null, "Sakura"], [2, "delete", null, null, null]]));
    assert_eq!(diff(31, 6), json!([[1, "delete", null, null, null], [2, "insert", "seller", null, "Sakura"]]));
    assert_eq!(diff(6, 6), json!([]));
}

#[test]
fn published_follows_commits_and_not_source_time() {
    let shop = market();
    let between = shop.rows("SELECT now()")[0][0].as_str().unwrap().to_owned();
    shop.append("products.jsonl", product(35, 1, 2, "Teapot", Some("7.00"), "late"));
    shop.run_once(0);
    for table in ["products", "catalog"] {
        let price = |time: &str| shop.rows(&format!("SELECT price FROM published('{table}', {time}) WHERE id = 1"));
        assert_eq!(price(&format!("'{between}'")), json!([[9.0]]));
        assert_eq!(price("now()"), json!([[7.0]]));
        assert_eq!(price("now() - INTERVAL '1 day'"), json!([]));
    }
}

#[test]
fn keys_reach_the_scan_and_unread_joins_are_dropped() {
    let shop = market();
    let plan = |columns: &str, filter: &str| {
        shop.rows(&format!("EXPLAIN SELECT {columns} FROM catalog FOR SYSTEM_TIME AS OF now() {filter}")).to_string()
    };
    assert!(plan("seller", "WHERE id IN (1, 3)").contains("reads=products+sellers, key_ranges=2"));
    assert!(plan("price", "").contains("reads=products, key_ranges=all"));
}

#[test]
fn filters_on_a_composite_key_lose_no_row() {
    let scratch = Scratch::new(
        "CREATE TABLE t (a STRING, b BIGINT, n INT, PRIMARY KEY (a, b))
         WITH (FILE = 't.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON');",
    );
    let keys = itertools::iproduct!(["", "a", "a\0", "ab", "é"], [-300, -1, 0, 255, 256]);
    scratch.write("t.jsonl", keys.map(|(a, b)| event(0, json!({"a": a, "b": b, "n": 1}))).collect::<String>());
    scratch.run_once(0);
    let filters = [
        "a = 'a'",
        "a = 'a' AND b > -1 AND b <= 255",
        "a IN ('', 'ab', 'x', NULL) AND b IN (255, -300)",
        "a > 'a'",
        "a <= 'a' AND b = 0",
        "a BETWEEN 'a' AND 'ab'",
        "a = 'a' OR b = 0",
        "a NOT IN ('a', 'é')",
        "a > 'b' AND a < 'a'",
        "a = 'ab' AND b < 0.5",
    ];
    // A filter in an aggregate never reaches the scan.
    let counts = filters.map(|filter| {
        format!("(SELECT count(*) FROM t WHERE {filter}) - (SELECT count(*) FILTER (WHERE {filter}) FROM t)")
    });
    assert_eq!(scratch.rows(&format!("SELECT [{}]", counts.join(", "))), json!([[vec![0; filters.len()]]]));
}

#[test]
fn wrong_queries_exit_with_2_and_change_nothing() {
    let shop = market();
    let wrong = [
        ("SELECT * FROM versions('nope')", "no table nope"),
        ("SELECT * FROM diff('catalog', now())", "diff('table', from_time, to_time)"),
        ("SELECT * FROM catalog FOR SYSTEM_TIME AS OF 5", "is not a time"),
        ("SELECT * FROM catalog FOR SYSTEM_TIME AS OF CAST(NULL AS TIMESTAMP)", "is not a time"),
        ("SELECT * FROM system.status FOR SYSTEM_TIME AS OF now()", "has no past"),
        ("COPY catalog TO 'out.csv'", ""),
        ("EXPLAIN ANALYZE DELETE FROM catalog", "read-only"),
        ("SELECT * INTO other FROM catalog", "DDL not supported"),
        ("SELECT * FROM 'products.jsonl'", "not found"),
    ];
    for (query, words) in wrong {
        let Ran { status, stderr, .. } = shop.call(&["sql", query]);
        assert!(status == 2 && stderr.contains(words), "{query}: {status} {stderr}");
    }
    assert!(!shop.path("out.csv").exists());
}

#[test]
fn stored_text_stays_text_in_every_format() {
    let shop = market();
    let query = "SELECT '=1+1' AS a, '' AS b, NULL AS c, '-5' AS d, 'x,\"' || chr(27) AS e, INTERVAL '1 day' AS f";
    let print = |format| shop.call(&["sql", "--format", format, query]).stdout;
    assert_eq!(print("csv"), "a,b,c,d,e,f\n'=1+1,\"\",,-5,\"x,\"\"\x1b\",1 days\n");
    assert!(print("table").contains("| =1+1 |   | NULL | -5 | x,\"\\u{1b} | 1 days |"));
    assert_eq!(
        print("json"),
        "{\"a\":\"=1+1\",\"b\":\"\",\"c\":null,\"d\":\"-5\",\"e\":\"x,\\\"\\u001b\",\"f\":\"1 days\"}\n"
    );
}

#[test]
fn a_script_on_standard_input_lists_and_describes_tables() {
    let shop = market();
    shop.write("script.sql", "SHOW TABLES; -- all; of them\nDESCRIBE\n  Cheap");
    let ran = Ran::of(shop.command(&["sql", "--format", "csv"]).stdin(File::open(shop.path("script.sql")).unwrap()));
    let tables = "name,kind,key\nproducts,source,id\nsellers,source,id\ncatalog,derived,id\ncheap,derived,id\n";
    assert_eq!(ran.stdout, format!("{tables}name,type,key\nid,INT,true\nseller,STRING,false\n"));
}

#[test]
fn the_service_sees_new_commits_and_answers_only_this_machine() {
    let shop = market();
    let mut service = shop.start(&["serve", "--http", "127.0.0.1:0"]);
    service.await_log("http://");
    let address = service.log().split("http://").nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
    let client = Client::builder().no_proxy().build().unwrap();
    let post = |query: &str| client.post(format!("http://{address}/v1/sql")).body(query.to_owned());
    let price = || post("SELECT price FROM catalog WHERE id = 1").send().unwrap().text().unwrap();

    assert_eq!(price(), "{\"price\":9.00}\n");
    shop.append("products.jsonl", product(50, 1, 2, "Teapot", Some("7.00"), "minji"));
    shop.run_once(0);
    assert_eq!(price(), "{\"price\":7.00}\n");
    let many = post("SELECT * FROM generate_series(1, 100000)").send().unwrap().text().unwrap();
    assert_eq!(many.lines().count(), 100_000);
    let wrong = post("SELECT nope FROM catalog").send().unwrap();
    assert_eq!(wrong.status(), 400);
    assert!(wrong.json::<Value>().unwrap()["error"].as_str().unwrap().contains("nope"));
    assert_eq!(post("SELECT 1").header("Origin", "http://shop.example").send().unwrap().status(), 403);
    assert_eq!(post("SELECT 1").header("Host", "shop.example").send().unwrap().status(), 403);
    assert_eq!(service.stop(), 0);
}
