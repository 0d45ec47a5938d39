//! A copy and the log give the same value, and it is the right one.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Db, numbers};
use crate::harness::Scratch;

/// Each a column's type, a value in SQL, and what it must read as.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    vec![
        ("TINYINT", "-128", json!(-128)),
        ("YEAR", "0", json!(0)),
        ("TINYINT UNSIGNED", "255", json!(255)),
        ("YEAR", "2155", json!(2155)),
        ("TINYINT(1)", "5", json!(5)),
        ("SMALLINT UNSIGNED", "65535", json!(65535)),
        ("MEDIUMINT", "-1", json!(-1)),
        ("MEDIUMINT UNSIGNED", "16777215", json!(16_777_215)),
        ("FLOAT", "1.2345678", json!(1.2345678)),
        ("INT UNSIGNED", "4294967295", json!(u32::MAX)),
        ("DOUBLE", "0.1e0 + 0.2e0", json!(0.1 + 0.2)),
        ("BIGINT", "-9223372036854775808", json!(i64::MIN)),
        ("DECIMAL(12,2)", "-0.05", json!(-0.05)),
        ("BIGINT UNSIGNED", "18446744073709551615", json!(u64::MAX)),
        ("DECIMAL(8,3) ZEROFILL", "1.5", json!(1.5)),
        ("DECIMAL(65,20)", "-1000000000000000000000000000000000000001.5", json!(format!("-1{:039}.5{:019}", 1, 0))),
        ("BIT(1)", "1", json!(true)),
        ("BIT(12)", "2049", json!(2049)),
        ("BIT(64)", "18446744073709551615", json!(u64::MAX)),
        ("DATE", "'1000-01-02'", json!("1000-01-02")),
        ("DATE", "'0000-00-00'", json!(null)),
        ("DATE", "'2024-00-15'", json!(null)),
        ("DATETIME", "'2024-05-00 10:00:00'", json!(null)),
        ("DATETIME(1)", "'1969-12-31 23:59:59.5'", json!("1969-12-31T23:59:59.500Z")),
        ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", json!("9999-12-31T23:59:59.999999Z")),
        ("TIMESTAMP(3)", "'2026-03-01 18:00:00.123'", json!("2026-03-01T09:00:00.123Z")),
        ("TIMESTAMP", "0", json!(null)),
        ("TIME", "'838:59:59'", json!("838:59:59")),
        ("TIME(1)", "'-00:00:01.5'", json!("-00:00:01.500000")),
        ("TIME(4)", "'-12:34:56.0001'", json!("-12:34:56.000100")),
        ("TIME(6)", "'-00:00:00.000001'", json!("-00:00:00.000001")),
        ("ENUM('a', 'it''s', 'b,c')", "'it''s'", json!("it's")),
        ("ENUM('a')", "'no such'", json!("")),
        ("ENUM('x', 'é') CHARSET latin1", "'é'", json!("é")),
        ("SET('a','b','c','d','e','f','g','h','한')", "'한,a'", json!("a,한")),
        ("GEOMETRY", "POINT(0, 0)", json!(format!("0000000001010000{:034}", 0))),
        ("CHAR(100)", "'🍵 '", json!("🍵")),
        ("VARCHAR(300)", "'a '", json!("a ")),
        ("VARCHAR(9) CHARSET latin1", "'€é'", json!("€é")),
        ("VARCHAR(9) CHARSET sjis", "'抹茶‖ｱ'", json!("抹茶‖ｱ")),
        ("VARCHAR(9) CHARSET ujis", "'抹é'", json!("抹é")),
        ("TINYTEXT CHARSET euckr", "'한빛'", json!("한빛")),
        ("TEXT CHARSET gb18030", "'茶🍵'", json!("茶🍵")),
        ("VARCHAR(9) CHARSET swe7", "'Å'", json!("Å")),
        ("CHAR(9) CHARSET utf16", "'🍵'", json!("🍵")),
        ("CHAR(9) CHARSET utf32", "'🍵'", json!("🍵")),
        ("LONGTEXT CHARSET ucs2", "'한'", json!("한")),
        ("BINARY(4)", "X'6100'", json!("61000000")),
        ("VARBINARY(4)", "X'FF00'", json!("ff00")),
        ("MEDIUMBLOB", "''", json!("")),
        ("JSON", "'null'", json!("null")),
        ("JSON", "NULL", json!(null)),
        (
            "JSON",
            r#"'{"bb": [1.0, -70000, 0.1, 18446744073709551615], "c": {"한": true}, "a": "\\n"}'"#,
            json!(r#"{"a":"\n","bb":[1,-70000,0.1,18446744073709551615],"c":{"한":true}}"#),
        ),
        (
            "JSON",
            "JSON_ARRAY(1.50, DATE '2024-01-02', TIME '-01:02:03.5', TIMESTAMP '2024-01-02 03:04:05', X'CAFE')",
            json!(r#"[1.5,"2024-01-02","-01:02:03.500000","2024-01-02 03:04:05.000000","base64:type15:yv4="]"#),
        ),
        ("JSON", "JSON_ARRAY(REPEAT('x', 70000), 70000)", json!(format!(r#"["{}",70000]"#, "x".repeat(70_000)))),
    ]
}

pub fn every_type_reads_alike(mut db: Db) {
    let cases = cases();
    let columns = cases.iter().enumerate().map(|(at, (ty, ..))| format!("c{at} {ty}")).join(", ");
    let values = cases.iter().map(|(_, value, _)| value).join(", ");
    db.run(&format!(
        "SET sql_mode = '', time_zone = '+09:00';
         CREATE TABLE t (id INT PRIMARY KEY, {columns}, hidden INT INVISIBLE, KEY ((c0 + 1)));
         INSERT INTO t VALUES (1, {values})"
    ));
    let scratch = db.follow(&["t"]);
    scratch.run_once(0);
    db.run(&format!("INSERT INTO t VALUES (2, {values})"));
    scratch.run_once(0);
    let rows = scratch.rows("SELECT * FROM t ORDER BY id");
    for (at, (ty, _, expected)) in cases.iter().enumerate() {
        let same = |row: &Value| row == expected || (row.is_f64() && row.as_f64() == expected.as_f64());
        let (copied, logged) = (&rows[0][at + 1], &rows[1][at + 1]);
        assert!(same(copied) && same(logged), "{ty}: copied {copied}, logged {logged}, not {expected}");
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn every_type_reads_alike_from_a_copy_and_from_the_log() {
    every_type_reads_alike(Db::new());
}

#[test]
#[ignore = "needs tests/servers"]
fn declared_columns_take_what_fits_and_set_the_rest_aside() {
    let mut db = Db::new();
    db.run(
        r#"CREATE TABLE t (ID INT PRIMARY KEY, open TINYINT(1), opens TIME, tags JSON, at DATETIME(3), synced INT);
           INSERT INTO t VALUES (1, 1, '09:30:00', '["a"]', '1970-01-01 00:00:01', 0), (2, 5, NULL, NULL, NULL, 0)"#,
    );
    let scratch = Scratch::new(&db.pipeline(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, open BOOLEAN, opens TIME, tags ARRAY<STRING>, at BIGINT, synced INT)
         WITH (MYSQL_TABLE = '@.t', IGNORE_CHANGES = 'synced');",
    ));
    scratch.run_once(3);
    db.run("UPDATE t SET synced = 1 WHERE id = 1; INSERT INTO t (id, opens) VALUES (3, '25:00:00')");
    scratch.run_once(3);
    assert_eq!(scratch.rows("SELECT * FROM t"), json!([[1, true, "09:30:00", ["a"], 1000, 0]]));
    assert_eq!(
        scratch.rows("SELECT reason FROM system.rejects ORDER BY reason"),
        json!([["open: 5 does not fit BOOLEAN"], ["opens: \"25:00:00\" does not fit TIME"]])
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn a_copy_pages_in_the_order_that_mysql_gives_its_keys() {
    let mut db = Db::new();
    let rows = numbers(700);
    db.run(&format!(
        "CREATE TABLE cased (k VARCHAR(9) CHARSET latin1 PRIMARY KEY);
         INSERT INTO cased SELECT CONCAT(ELT(n % 4 + 1, 'a', 'B', 'é', 'Z'), n) FROM {rows};
         CREATE TABLE mixed (e ENUM('z', 'm', 'a'), t DATETIME(3), b BINARY(3), f FLOAT, PRIMARY KEY (e, t DESC, b, f));
         INSERT INTO mixed SELECT n % 3 + 1, FROM_UNIXTIME(n % 2 + 0.5), CHAR(n % 5), n / 7 FROM {rows};
         CREATE TABLE keyless (k DECIMAL(30,2) NOT NULL UNIQUE);
         INSERT INTO keyless SELECT 1000000000000000000000000 + n / 100 FROM {rows}"
    ));
    let scratch = db.follow(&["cased", "mixed", "keyless"]);
    scratch.run_once(0);
    db.run("DELETE FROM mixed LIMIT 100");
    scratch.run_once(0);
    let counts =
        "SELECT (SELECT count(*) FROM cased) c, (SELECT count(*) FROM mixed) m, (SELECT count(*) FROM keyless) k";
    assert_eq!(scratch.rows(counts), json!([[700, 600, 700]]));
}
