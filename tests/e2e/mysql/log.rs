//! What a session can put into the log.

use serde_json::json;

use super::{Db, numbers};
use crate::harness::Scratch;
use crate::servers::OwnServer;

const VERSIONS: &str = "SELECT id, n FROM versions('t') ORDER BY _valid_from, id, n";

fn followed(mut db: Db) -> (Db, Scratch) {
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)");
    let scratch = db.follow(&["t"]);
    scratch.run_once(0);
    (db, scratch)
}

#[test]
#[ignore = "needs tests/servers"]
fn every_change_after_an_empty_copy_is_kept_at_its_commit_time() {
    let (mut db, scratch) = followed(Db::new());
    let mut instants = Vec::new();
    for step in [
        "INSERT INTO t VALUES (1, 1), (2, 1)",
        "UPDATE t SET id = 3 WHERE id = 1",
        "SET binlog_transaction_compression = ON; BEGIN; UPDATE t SET n = 2; DELETE FROM t WHERE id = 2; COMMIT",
        "BEGIN; UPDATE t SET n = 9; ROLLBACK",
        "SET binlog_transaction_compression = OFF; BEGIN; UPDATE t SET n = 3;
         SAVEPOINT s; UPDATE t SET n = 9; CREATE TEMPORARY TABLE x (n INT); ROLLBACK TO s; COMMIT",
        "TRUNCATE t; INSERT INTO t VALUES (4, 4)",
    ] {
        db.run(step);
        instants.push((db.as_of_now(), db.rows("id, n", "FROM t ORDER BY id")));
    }
    scratch.run_once(0);
    for (as_of, rows) in instants {
        assert_eq!(scratch.rows(&format!("SELECT id, n FROM t {as_of} ORDER BY id")), rows, "{as_of}");
    }
    assert_eq!(scratch.rows(VERSIONS), json!([[1, 1], [2, 1], [3, 1], [2, 2], [3, 2], [3, 3], [4, 4]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn partial_images_and_json_edits_give_whole_rows() {
    let mut db = Db::new();
    db.run(
        r#"CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL DEFAULT 7, s TEXT, other JSON, doc JSON,
               tea VARCHAR(5) DEFAULT '🍵', twice INT AS (n * 2));
           INSERT INTO t (id, s, doc) VALUES (1, 'long', JSON_OBJECT('a b', JSON_ARRAY(1, 2, 3), 'pad', REPEAT('x', 99)))"#,
    );
    let scratch = db.follow(&["t"]);
    scratch.run_once(0);
    let mut instants = Vec::new();
    for step in [
        "SET binlog_row_image = NOBLOB; UPDATE t SET n = 1",
        "SET binlog_row_image = FULL, binlog_row_value_options = PARTIAL_JSON;
         UPDATE t SET doc = JSON_REPLACE(doc, '$.\"a b\"[last]', 4)",
        "SET binlog_row_image = MINIMAL; UPDATE t SET doc = JSON_REMOVE(doc, '$.\"a b\"[0]')",
        "UPDATE t SET doc = JSON_SET(doc, '$.pad', 'y', '$.\"a b\"[0]', 5), s = NULL",
        "INSERT INTO t (id) VALUES (2)",
        "UPDATE t SET id = 3, n = 2 WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
    ] {
        db.run(step);
        instants.push((db.as_of_now(), db.rows("id, n, s, tea, twice, doc", "FROM t ORDER BY id")));
    }
    scratch.run_once(0);
    for (as_of, expected) in instants {
        let mut rows = scratch.rows(&format!("SELECT id, n, s, tea, twice, doc FROM t {as_of} ORDER BY id"));
        for row in rows.as_array_mut().unwrap() {
            row[5] = serde_json::from_str(row[5].as_str().unwrap_or("null")).unwrap();
        }
        assert_eq!(rows, expected, "{as_of}");
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_row_that_the_log_does_not_tell_is_recorded_and_read_again() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, mood ENUM('plain', '😀'))");
    let scratch = db.follow(&["t"]);
    scratch.run_once(0);
    db.run("INSERT INTO t VALUES ('it''s', '😀')");
    scratch.run_once(3);
    assert_eq!(scratch.rows("SELECT * FROM t"), json!([["it's", "😀"]]));
    assert!(scratch.rows("SELECT reason FROM system.rejects").to_string().contains("binlog_row_metadata = FULL"));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_change_logged_as_a_statement_stops_its_table_alone() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE u LIKE t");
    let scratch = db.follow(&["t", "u"]);
    scratch.run_once(0);
    db.run("INSERT INTO t VALUES (1, 1); SET binlog_format = STATEMENT; UPDATE t SET n = 2");
    db.run("SET binlog_format = ROW; INSERT INTO t VALUES (2, 2); INSERT INTO u VALUES (1, 1)");
    for _ in 0..2 {
        assert!(scratch.run_once(1).contains("logged as a statement"));
        assert_eq!(scratch.rows(VERSIONS), json!([[1, 1]]));
        assert_eq!(scratch.rows("SELECT * FROM u"), json!([[1, 1]]));
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_transaction_too_large_to_hold_is_taken_once_across_a_crash() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT, pad MEDIUMBLOB)");
    let scratch = Scratch::new(&db.pipeline("CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (MYSQL_TABLE = '@.t');"));
    scratch.run_once(0);
    let rows = numbers(30);
    db.run(&format!(
        "BEGIN; INSERT INTO t SELECT n, 0, REPEAT('x', 1000000) FROM {rows}; UPDATE t SET n = 1; DELETE FROM t WHERE id > 20;
         COMMIT"
    ));
    let service = scratch.start(&["run", "pipeline.sql", "--once"]);
    scratch.await_rows("SELECT count(*) > 0 FROM t", &json!([[true]]));
    drop(service);
    scratch.run_once(0);
    let changes = "SELECT _op, count(*) FROM changes('t') GROUP BY _op ORDER BY _op";
    assert_eq!(scratch.rows(changes), json!([["delete", 10], ["insert", 30], ["update", 30]]));
}

/// These are seen by every reader of a server, so they have one of their own.
#[test]
#[ignore = "needs tests/servers"]
fn xa_tags_holes_and_full_metadata_are_followed() {
    let server = OwnServer::start("mysql");
    let (mut db, scratch) = followed(Db::on(&server.variable("MYSQL_URL")));
    let mut other = db.session(&db.url);
    db.run("XA START 'a'; INSERT INTO t VALUES (1, 1); XA END 'a'; XA PREPARE 'a'");
    other.run("XA START 'b'; INSERT INTO t VALUES (2, 2); XA END 'b'; XA PREPARE 'b'; XA ROLLBACK 'b'");
    other.run("XA START 'c'; INSERT INTO t VALUES (3, 3); XA END 'c'; XA COMMIT 'c' ONE PHASE");
    scratch.run_once(0);
    let started_late = db.follow(&["t"]);
    started_late.run_once(0);
    assert_eq!(scratch.rows(VERSIONS), json!([[3, 3]]));
    db.run("XA COMMIT 'a'");
    for scratch in [&scratch, &started_late] {
        scratch.run_once(0);
        assert_eq!(scratch.rows(VERSIONS), json!([[3, 3], [1, 1]]));
    }

    let origin = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
    for (n, gtid) in [format!("{origin}:9"), "AUTOMATIC:nightly".to_owned(), format!("{origin}:4")].iter().enumerate() {
        db.run(&format!("SET gtid_next = '{gtid}'; UPDATE t SET n = 1{n} WHERE id = 1; SET gtid_next = AUTOMATIC"));
        scratch.run_once(0);
    }
    assert_eq!(scratch.rows(VERSIONS), json!([[3, 3], [1, 1], [1, 10], [1, 11], [1, 12]]));

    db.run("SET GLOBAL binlog_row_metadata = FULL, GLOBAL binlog_checksum = NONE, GLOBAL time_zone = '-03:00'");
    super::values::every_type_reads_alike(Db::on(&db.url));
}

#[test]
#[ignore = "needs tests/servers"]
fn what_a_foreign_key_cascades_is_found_by_a_new_copy() {
    let mut db = Db::new();
    db.run(
        "CREATE TABLE shops (id INT PRIMARY KEY);
         CREATE TABLE sellers (name TEXT, id INT PRIMARY KEY, shop INT,
           FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE);
         CREATE TABLE t (id INT PRIMARY KEY, seller INT, twin INT,
           FOREIGN KEY (seller) REFERENCES sellers (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO shops VALUES (1), (2);
         INSERT INTO sellers VALUES ('a', 1, 1), ('b', 2, 2), ('c', 3, 2), ('d', 4, 2), ('e', 5, 2);
         INSERT INTO t SELECT id, id, NULL FROM sellers",
    );
    let scratch = db.follow(&["t"]);
    scratch.run_once(0);

    // A change that cannot cascade costs no copy.
    db.run("UPDATE sellers SET name = 'z'; INSERT INTO shops VALUES (3)");
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT read FROM system.status"), json!([[5]]));

    let expected = |db: &mut Db| db.rows("id, seller, twin", "FROM t ORDER BY id");
    for change in [
        "DELETE FROM shops WHERE id = 1",
        "UPDATE sellers SET id = 20 WHERE id = 2",
        "ALTER TABLE sellers ADD rating INT FIRST",
        "SET binlog_row_image = MINIMAL; UPDATE sellers SET id = 21 WHERE id = 20",
        "ALTER TABLE t ADD FOREIGN KEY (twin) REFERENCES t (id) ON DELETE SET NULL; UPDATE t SET twin = 3 WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
    ] {
        db.run(change);
        scratch.run_once(0);
        assert_eq!(scratch.rows("SELECT * FROM t ORDER BY id"), expected(&mut db), "{change}");
    }
    let _service = scratch.start(&["run", "pipeline.sql"]);
    for seller in [4, 5] {
        db.run(&format!("DELETE FROM sellers WHERE id = {seller}"));
        scratch.await_rows("SELECT * FROM t ORDER BY id", &expected(&mut db));
    }
    assert_eq!(expected(&mut db), json!([[2, 21, null]]));
}
