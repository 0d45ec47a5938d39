//! Editing a pipeline, and `retry` after a fix.

use serde_json::json;

use crate::harness::Scratch;

const STOCK: &str = "CREATE TABLE stock (id INT PRIMARY KEY, n INT) WITH (FILE = 'stock.jsonl', VALUE_FORMAT = 'JSON');
                     CREATE TABLE shelf AS SELECT id, 12 / n AS share FROM stock WHERE n <> 3;";

fn feed(scratch: &Scratch, rows: &[(i64, i64)]) {
    rows.iter()
        .for_each(|(id, n)| scratch.append("stock.jsonl", format!("{}\n", json!({"id": id, "n": n, "note": "x"}))));
}

#[test]
fn an_edit_needs_no_reread_and_publishes_only_the_difference() {
    let scratch = Scratch::new(STOCK);
    feed(&scratch, &[(1, 1), (2, 2), (3, 3)]);
    scratch.run_once(0);
    scratch.write("pipeline.sql", STOCK.replace("n <> 3", "n <> 2").replace("n INT", "note STRING, n INT"));
    let plan = scratch.call(&["check", "pipeline.sql"]).stdout;
    assert!(plan.contains("add the column stock.note") && plan.contains("rebuild shelf"), "{plan}");

    let summary = scratch.run_once(0);
    assert!(
        summary.contains("stock  0 read") && summary.contains("shelf  3 read, 1 unchanged, 2 changed"),
        "{summary}"
    );
    assert_eq!(scratch.rows("SELECT * FROM shelf ORDER BY id"), json!([[1, 12], [3, 4]]));

    feed(&scratch, &[(1, 1)]);
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT * FROM stock WHERE id < 3 ORDER BY id"), json!([[1, "x", 1], [2, null, 2]]));

    scratch.write("pipeline.sql", STOCK);
    assert!(scratch.run_once(2).contains("the column stock.note is gone"));
}

#[test]
fn a_row_whose_expression_fails_has_null_and_is_noted() {
    let scratch = Scratch::new(STOCK);
    feed(&scratch, &[(1, 1), (2, 0), (4, 4)]);
    scratch.run_once(3);
    assert_eq!(scratch.rows("SELECT * FROM shelf ORDER BY id"), json!([[1, 12], [2, null], [4, 3]]));
    assert_eq!(scratch.rows("SELECT relation, position FROM system.rejects"), json!([["shelf", "stock 2"]]));
    feed(&scratch, &[(2, 2)]);
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT share FROM shelf WHERE id = 2"), json!([[6]]));
}

#[test]
fn retry_applies_what_no_later_record_has_overtaken() {
    const BIG: i64 = 1 << 40;
    let scratch = Scratch::new(STOCK);
    feed(&scratch, &[(1, 1), (2, 2), (3, 3), (1, BIG), (1, BIG + 1), (2, BIG), (3, BIG), (BIG, 1), (2, 4)]);
    scratch.append("stock.jsonl", "not JSON\n");
    scratch.run_once(3);
    // The record that overtakes changes nothing, and comes after the state was lost.
    std::fs::remove_dir_all(scratch.path("data/state")).unwrap();
    feed(&scratch, &[(3, 3)]);
    scratch.run_once(0);

    scratch.write("pipeline.sql", STOCK.replace(" INT", " BIGINT"));
    let ran = scratch.call(&["retry", "pipeline.sql"]);
    assert!(
        ran.status == 0 && ran.stderr.contains("3 applied, 2 overtaken by later records, 1 still bad"),
        "{}",
        ran.stderr
    );
    assert_eq!(scratch.rows("SELECT * FROM stock ORDER BY id"), json!([[1, BIG + 1], [2, 4], [3, 3], [BIG, 1]]));
    assert_eq!(scratch.rows("SELECT count(*) FROM system.rejects"), json!([[3]]));
    assert_eq!(scratch.rows("SELECT id FROM shelf ORDER BY id"), json!([[1], [2], [BIG]]));
}

#[test]
fn retry_asks_the_running_writer() {
    let scratch = Scratch::new(STOCK);
    feed(&scratch, &[(1, 1 << 40)]);
    scratch.run_once(3);
    scratch.write("pipeline.sql", STOCK.replace("n INT", "n BIGINT"));
    let mut service = scratch.start(&["run", "pipeline.sql"]);
    service.await_log("running on");
    assert!(scratch.call(&["retry"]).stderr.contains("1 applied"));
    assert_eq!(scratch.rows("SELECT * FROM shelf"), json!([[1, 0]]));
    assert_eq!(service.stop(), 0);
}

#[test]
fn a_redelivered_bad_record_is_listed_once_and_can_still_be_retried() {
    const BIG: i64 = 1 << 40;
    let pipeline =
        "CREATE TABLE stock (id INT PRIMARY KEY, n INT) WITH (FILE = 'stock.jsonl', VALUE_FORMAT = 'DEBEZIUM_JSON');";
    let scratch = Scratch::new(pipeline);
    // An unchanged record comes before a bad one, and two bad ones share a position.
    let changes =
        [(1, 1, 1), (2, 1, 1), (3, 1, BIG), (4, 2, BIG), (4, 2, BIG + 1), (5, 3, BIG), (6, 3, 3), (7, BIG, 1)];
    let deliver = |handled_ms: i64| {
        for (pos, id, n) in changes {
            let source = json!({"ts_ms": pos, "server_id": 1, "file": "binlog.000001", "pos": pos});
            let event = json!({"op": "u", "after": {"id": id, "n": n}, "source": source, "ts_ms": handled_ms});
            scratch.append("stock.jsonl", format!("{event}\n"));
        }
    };
    deliver(10);
    deliver(11);
    scratch.run_once(3);
    deliver(12);
    scratch.run_once(0);
    std::fs::remove_dir_all(scratch.path("data/state")).unwrap();
    deliver(13);
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT count(*) FROM system.rejects"), json!([[5]]));

    scratch.write("pipeline.sql", pipeline.replace(" INT", " BIGINT"));
    let said = scratch.call(&["retry", "pipeline.sql"]).stderr;
    assert!(said.contains("4 applied, 1 overtaken by later records, 0 still bad"), "{said}");
    assert_eq!(scratch.rows("SELECT * FROM stock ORDER BY id"), json!([[1, BIG], [2, BIG + 1], [3, 3], [BIG, 1]]));
}
