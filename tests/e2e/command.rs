//! The command line: exit statuses, messages, signals and files.

use serde_json::json;

use crate::harness::Scratch;

const STOCK: &str = "CREATE TABLE stock (id INT PRIMARY KEY, n INT, note STRING)
                     WITH (FILE = 'stock-*.jsonl', VALUE_FORMAT = 'JSON');";
const ALL: &str = "SELECT id, n FROM stock ORDER BY id";

#[test]
fn wrong_sql_exits_with_2_and_writes_nothing() {
    let scratch = Scratch::new(&STOCK.replace("VALUE_FORMAT", "VALUE_FROMAT"));
    let message = scratch.run_once(2);
    assert!(message.contains("pipeline.sql: line 2") && message.contains("did you mean VALUE_FORMAT?"), "{message}");
    assert!(!scratch.path("data").exists());
}

#[test]
fn a_bad_record_is_set_aside_whole_and_the_rest_goes_on() {
    let scratch = Scratch::new(STOCK);
    scratch.write("stock-1.jsonl", "\u{feff}{\"id\":1,\"n\":1}\r\n\r\n{\"id\":2,\"n\":1.5}\r\n{\"id\":3,\"n\":3}");
    assert!(scratch.run_once(3).contains("3 read, 0 unchanged, 2 changed, 1 rejected"));
    assert_eq!(scratch.rows(ALL), json!([[1, 1], [3, 3]]));
    assert_eq!(
        scratch.rows("SELECT relation, position, reason, record FROM system.rejects"),
        json!([["stock", "stock-1.jsonl:3", "n: 1.5 does not fit INT", "{\"id\":2,\"n\":1.5}"]])
    );
}

#[test]
fn the_service_tails_files_and_stops_cleanly() {
    let scratch = Scratch::new(STOCK);
    scratch.write("stock-5.jsonl", "{\"id\":1,\"n\":1}\n{\"id\":2,");
    let mut service = scratch.start(&["run", "pipeline.sql"]);
    scratch.await_rows(ALL, &json!([[1, 1]]));
    assert!(scratch.run_once(1).contains("another afterimage is running"));

    scratch.append("stock-5.jsonl", "\"n\":2}\n");
    scratch.write("stock-1.jsonl", "{\"id\":3,\"n\":3}\n");
    scratch.await_rows(ALL, &json!([[1, 1], [2, 2], [3, 3]]));
    assert_eq!(service.stop(), 0);
    assert!(service.log().contains("3 read, 0 unchanged, 3 changed, 0 rejected"), "{}", service.log());
}

#[test]
fn a_rewritten_file_is_a_gap() {
    let scratch = Scratch::new(STOCK);
    scratch.write("stock-1.jsonl", "{\"id\":1,\"n\":1}\n");
    scratch.run_once(0);
    scratch.write("stock-1.jsonl", "{\"id\":1,\"n\":7}\n{\"id\":2,\"n\":2}\n");
    assert!(scratch.run_once(1).contains("stock-1.jsonl was rewritten"));
    assert_eq!(scratch.rows(ALL), json!([[1, 1]]));
}

#[test]
fn a_second_writer_fences_the_first() {
    let scratch = Scratch::new(STOCK);
    scratch.write("stock-1.jsonl", "{\"id\":1,\"n\":1}\n");
    let mut first = scratch.start(&["run", "pipeline.sql"]);
    scratch.await_rows(ALL, &json!([[1, 1]]));
    let second = scratch.start(&["run", "pipeline.sql", "--state", "other-state"]);
    second.await_log("running on");
    scratch.append("stock-1.jsonl", "{\"id\":1,\"n\":2}\n");
    assert_eq!(first.await_exit(), 1);
    assert!(first.log().contains("another writer has taken over"));
    scratch.await_rows("SELECT n FROM versions('stock') ORDER BY n", &json!([[1], [2]]));
}

#[test]
fn check_names_what_is_never_found_and_writes_nothing() {
    let scratch = Scratch::new(STOCK);
    scratch.write("stock-1.jsonl", "{\"id\":1,\"n\":1,\"notes\":\"x\"}\n");
    let ran = scratch.call(&["check", "pipeline.sql"]);
    assert_eq!(ran.status, 0);
    assert!(ran.stdout.contains("add stock") && ran.stdout.contains("always NULL: note"), "{}", ran.stdout);
    assert!(!scratch.path("data").exists());
}

#[test]
fn the_demo_runs_with_no_server_and_leaves_other_stores_alone() {
    let scratch = Scratch::new(STOCK);
    let ran = scratch.call(&["demo", "--once", "--data", "shop"]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert!(ran.stdout.contains("Who changed this price") && ran.stdout.contains("2025-01-"), "{}", ran.stdout);
    assert_eq!(scratch.call(&["demo", "--once", "--data", "shop"]).stdout, ran.stdout);
    assert!(scratch.call(&["status", "--data", "shop"]).stdout.contains("catalog"));

    scratch.write("stock-1.jsonl", "{\"id\":1}\n");
    scratch.run_once(0);
    assert_eq!(scratch.call(&["demo", "--once"]).status, 2);
}

#[test]
#[cfg(not(feature = "cluster"))]
fn a_build_without_the_cluster_says_how_to_get_it() {
    let (scratch, scheduler) = (Scratch::new(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let scheduler = scheduler.local_addr().unwrap().to_string();
    for args in [&["scheduler", "--listen", "127.0.0.1:0"][..], &["executor"], &["serve"], &["sql", "SELECT 1"]] {
        let ran = crate::harness::Ran::of(scratch.command(args).env("AFTERIMAGE_CLUSTER", &scheduler));
        assert!(ran.status == 2 && ran.stderr.contains("--features cluster"), "{args:?}: {}", ran.stderr);
    }
}

#[test]
fn a_number_that_names_nothing_is_refused() {
    let scratch = Scratch::new(&STOCK.replace("id INT", "id DECIMAL(9,2)"));
    scratch.write("stock-1.jsonl", "{\"id\":1.23,\"n\":1}\n");
    scratch.run_once(0);
    assert_eq!(scratch.call(&["check", "pipeline.sql", "--shards", "0", "--data", "new"]).status, 2);
    assert_eq!(scratch.call(&["erase", "stock", "1.234"]).status, 2);
    assert_eq!(scratch.rows(ALL), json!([[1.23, 1]]));
    assert_eq!(scratch.call(&["erase", "stock", "1.230"]).status, 0);
    assert_eq!(scratch.rows(ALL), json!([]));
}
