//! Tables that are altered while they are followed. Each run reads a log that is older than the table's layout.

use serde_json::json;

use super::Db;
use crate::harness::Scratch;

const PIPELINE: &str = "CREATE TABLE t (id INT PRIMARY KEY, a STRING, b STRING) WITH (MYSQL_TABLE = '@.t');";
const ROWS: &str = "SELECT id, a, b FROM t ORDER BY id";

fn followed() -> (Db, Scratch) {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b ENUM('x', 'y')); INSERT INTO t VALUES (1, 'a1', 'x')");
    let scratch = Scratch::new(&db.pipeline(PIPELINE));
    scratch.run_once(0);
    (db, scratch)
}

#[test]
#[ignore = "needs tests/servers"]
fn rows_are_named_as_the_table_was_when_they_were_logged() {
    let (mut db, scratch) = followed();
    let mut instants = Vec::new();
    for step in [
        "ALTER TABLE t ADD c VARCHAR(9) FIRST; UPDATE t SET c = 'c', a = 'a2'",
        "ALTER TABLE t MODIFY b ENUM('새', 'y', 'x') AFTER id, ADD INDEX (a); UPDATE t SET b = '새'",
        "ALTER TABLE t DROP c; CREATE TABLE IF NOT EXISTS t (z INT); UPDATE t SET a = 'a3'",
        "ALTER TABLE t ADD d INT, RENAME TO u; ALTER TABLE u RENAME t; INSERT INTO t VALUES (2, 'y', 'a4', 0)",
    ] {
        db.run(step);
        instants.push((db.as_of_now(), db.rows("id, a, b", "FROM t ORDER BY id")));
    }
    scratch.run_once(0);
    for (as_of, rows) in instants {
        assert_eq!(scratch.rows(&format!("SELECT id, a, b FROM t {as_of} ORDER BY id")), rows);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_new_column_is_filled_for_the_rows_that_exist() {
    let (mut db, scratch) = followed();
    scratch.write("pipeline.sql", db.pipeline(&PIPELINE.replace("b STRING", "b STRING, c INT")));
    scratch.run_once(0);
    let before = db.as_of_now();
    db.run("ALTER TABLE t ADD c INT DEFAULT 5, ADD d INT DEFAULT 6");
    let after = db.as_of_now();
    scratch.run_once(0);
    assert_eq!(scratch.rows(&format!("SELECT c FROM t {before}")), json!([[null]]));
    assert_eq!(scratch.rows(&format!("SELECT c FROM t {after}")), json!([[5]]));
    scratch.write("pipeline.sql", db.pipeline(&PIPELINE.replace("b STRING", "b STRING, c INT, d INT")));
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT c, d FROM t"), json!([[5, 6]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_table_swapped_as_gh_ost_does_loses_no_change() {
    let (mut db, scratch) = followed();
    db.run(
        "INSERT INTO t VALUES (2, 'gone', 'x');
         CREATE /* gh-ost */ TABLE _t_gho LIKE t; ALTER /* gh-ost */ TABLE _t_gho ADD c INT AFTER id",
    );
    scratch.run_once(0);
    db.run(
        "INSERT INTO _t_gho (id, a, b) SELECT * FROM t WHERE id = 1;
         RENAME /* gh-ost */ TABLE t TO _t_del, _t_gho TO t; UPDATE t SET a = 'a2'; UPDATE t SET a = 'a3';
         UPDATE _t_del SET a = 'old'; DROP TABLE _t_del",
    );
    scratch.run_once(0);
    assert_eq!(scratch.rows(ROWS), json!([[1, "a3", "x"]]));
    let versions = scratch.rows("SELECT a FROM versions('t') WHERE id = 1 ORDER BY _valid_from");
    assert_eq!(versions, json!([["a1"], ["a2"], ["a3"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn rows_that_cannot_be_named_are_recorded_and_copied() {
    let (mut db, scratch) = followed();
    db.run(
        "CREATE TABLE fresh (b CHAR(9), a CHAR(9), id INT PRIMARY KEY); RENAME TABLE t TO old, fresh TO t;
         INSERT INTO t VALUES ('b', 'a', 2)",
    );
    scratch.run_once(3);
    assert_eq!(scratch.rows(ROWS), json!([[2, "a", "b"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_dropped_table_keeps_its_rows_until_it_is_back() {
    let (mut db, scratch) = followed();
    db.run("DROP TABLE t");
    assert!(scratch.run_once(1).contains("was dropped"));
    assert_eq!(scratch.rows(ROWS), json!([[1, "a1", "x"]]));
    db.run("CREATE TABLE t (PRIMARY KEY (id)) SELECT 'b' b, 2 id, 'a' a");
    scratch.run_once(0);
    assert_eq!(scratch.rows(ROWS), json!([[2, "a", "b"]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn inferred_columns_grow_with_the_table_and_never_shrink() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, gone INT, n INT); INSERT INTO t VALUES (1, 2, 3)");
    let scratch = db.follow(&["t"]);
    scratch.run_once(0);
    let before = db.as_of_now();
    db.run("ALTER TABLE t DROP gone, MODIFY n BIGINT, ADD new INT DEFAULT 4 FIRST; UPDATE t SET n = 1 << 40");
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT * FROM t"), json!([[1, null, 1_u64 << 40, 4]]));
    assert_eq!(scratch.rows(&format!("SELECT * FROM t {before}")), json!([[1, 2, 3, null]]));
    db.run("DROP TABLE t");
    assert!(scratch.run_once(1).contains("was dropped"));
}
