//! What `docs/limits.md` states: input within a limit works, and input past it is refused, under a cap on memory and
//! on processor time.

use std::fs::{self, File};

use itertools::Itertools;
use serde_json::json;

use crate::feeds::gzip;
use crate::harness::{Ran, Scratch};
use crate::servers::variable;

/// KiB of address space that can be written, which is well over what is touched, and seconds of a debug build.
const CAPS: &str = "ulimit -d 2500000 -t 40";
const ONCE: &[&str] = &["run", "pipeline.sql", "--once", "--memory", "128MiB"];
const T: &str = "CREATE TABLE t (id STRING PRIMARY KEY, v INT, j JSON) WITH (FILE = 't*', VALUE_FORMAT = 'JSON');";
const REASONS: &str = "SELECT reason FROM system.rejects ORDER BY position";

#[track_caller]
fn run(scratch: &Scratch, status: i32) -> String {
    let ran = Ran::of(&mut scratch.command_after(CAPS, ONCE));
    assert_eq!(ran.status, status, "{:.1000}", ran.stderr);
    ran.stderr
}

#[track_caller]
fn assert_reasons(scratch: &Scratch, expected: &[&str]) {
    let reasons = scratch.rows(REASONS);
    let reasons = reasons.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()).collect_vec();
    assert!(reasons.len() == expected.len(), "{reasons:?}");
    assert!(reasons.iter().zip(expected).all(|(reason, words)| reason.contains(words)), "{reasons:?}");
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn a_record_past_a_limit_is_set_aside_and_its_neighbours_are_read() {
    let scratch = Scratch::new(T);
    let row = |id: &str, j: &str| format!("{{\"id\":\"{id}\",\"j\":{j}}}\n");
    let text = |mib: usize| format!("\"{}\"", "x".repeat(mib << 20));
    let lines = [
        row("large", &text(16)),
        row("too large", &text(64)),
        row("deep", &nested(128)),
        row("too deep", &nested(100_000)),
        row(&"k".repeat(4_000), "1"),
        row(&"k".repeat(5_000), "1"),
    ];
    scratch.write("t1", lines.concat());
    // 16 GiB with no line break.
    scratch.write("t2", gzip("x".repeat(1 << 20)).repeat(16 << 10));
    scratch.write("t3", row("last", "1"));
    run(&scratch, 3);
    assert_reasons(&scratch, &["over 64 MiB", "over 128 levels", "over 4096 bytes", "does not end"]);
    assert_eq!(scratch.rows("SELECT octet_length(j) FROM t ORDER BY id"), json!([[256], [1], [(16 << 20) + 2], [1]]));
}

#[test]
fn an_update_takes_time_in_proportion_to_its_size() {
    let scratch = Scratch::new(&T.replace("'JSON'", "'DEBEZIUM_JSON'"));
    let update = |fields: String| json!({"op": "u", "filter": r#"{"id": "k"}"#, "updateDescription": {"updatedFields": format!("{{{fields}}}")}});
    let events = [
        json!({"op": "c", "after": json!({"id": "k", "j": vec![[0]; 20_000]}).to_string()}),
        update((0..20_000).map(|at| format!(r#""j.{at}.0":1"#)).join(",")),
        update((0..20_000).map(|at| format!(r#""j.{at}.1000000":2"#)).join(",")),
        update(format!(r#""j{}":3"#, ".a".repeat(100_000))),
    ];
    scratch.write("t", events.iter().join("\n"));
    run(&scratch, 3);
    assert_reasons(&scratch, &["over 2000000 nulls", "over 128 levels"]);
    assert_eq!(scratch.rows("SELECT j FROM t"), json!([[json!(vec![[1]; 20_000]).to_string()]]));
}

fn chain(operators: usize) -> String {
    format!("SELECT id, v{} AS v FROM t", "+1".repeat(operators))
}

fn joins(tables: usize) -> String {
    format!("SELECT t.id FROM t {}", (1..tables).map(|at| format!("LEFT JOIN t a{at} ON t.id = a{at}.id")).join(" "))
}

fn wide(columns: usize) -> String {
    T.replace("v INT, j JSON", &(1..columns).map(|at| format!("c{at} INT")).join(", "))
}

#[test]
fn a_pipeline_past_a_limit_is_refused() {
    let types = |inside: &dyn Fn(usize) -> String| {
        format!(
            "CREATE TYPE t0 AS INT; {}",
            (0..40).map(|at| format!("CREATE TYPE t{} AS {};", at + 1, inside(at))).join("")
        )
    };
    for (pipeline, words) in [
        (wide(4_097), "at most 4096 columns"),
        (T.replace("JSON)", &format!("{}INT{})", "ARRAY<".repeat(100_000), ">".repeat(100_000))), "at most 32 deep"),
        (types(&|at| format!("ARRAY<t{at}>")), "at most 32 deep"),
        (types(&|at| format!("STRUCT<a t{at}, b t{at}>")), "at most 16384 fields"),
        (format!("{T} CREATE TABLE d AS {}", chain(100_000)), "10000 keywords"),
        (format!("{T} CREATE TABLE d AS {}", chain(9_000)), "chain 1024 operators"),
        (format!("{T} CREATE TABLE d AS {}", joins(129)), "join 128 tables"),
    ] {
        let said = run(&Scratch::new(&pipeline), 2);
        assert!(said.contains(words), "{said:.1000}");
    }
    let endless = Ran::of(&mut Scratch::new("").command_after(CAPS, &["check", "/dev/zero"]));
    assert!(endless.status == 2 && endless.stderr.contains("over 4 MiB"), "{}", endless.stderr);
}

#[test]
fn a_pipeline_within_the_limits_runs() {
    // Each table reads the one before it twice.
    let ladder = (0..40)
        .map(|at| format!("CREATE TABLE d{} AS SELECT a.id, b.v FROM d{at} a JOIN d{at} b ON a.id = b.id;", at + 1));
    let scratch = Scratch::new(&format!(
        "{T} {} CREATE TABLE joined AS {}; CREATE TABLE d0 AS {}; {}",
        wide(4_096).replace("TABLE t", "TABLE wide"),
        joins(64),
        chain(200),
        ladder.format("")
    ));
    scratch.write("t", r#"{"id": "k", "v": 1, "c4095": 5}"#);
    run(&scratch, 0);
    assert_eq!(scratch.rows("SELECT c4095, v FROM wide, d40, joined"), json!([[5, 201]]));
}

#[test]
fn a_query_is_answered_within_the_limits_and_refused_past_them() {
    let scratch = Scratch::new(T);
    scratch.write("t", r#"{"id": "k", "v": 1}"#);
    run(&scratch, 0);
    let union = |selects| format!("SELECT count(*) AS n FROM ({})", vec!["SELECT 1"; selects].join(" UNION ALL "));
    let with = |queries: usize, reads: usize| {
        let query =
            |at| format!(", a{} AS ({})", at + 1, vec![format!("SELECT x FROM a{at}"); reads].join(" UNION ALL "));
        format!("WITH a0 AS (SELECT 1 AS x){} SELECT * FROM a{queries}", (0..queries).map(query).join(""))
    };
    for (query, words) in [
        (union(999), "999"),
        (union(3_000), "1000 SELECTs"),
        (with(100, 1), "| 1 |"),
        (with(40, 2), "1000 SELECTs"),
        (format!("SELECT 1 FROM {}", (0..3_000).map(|at| format!("t a{at}")).join(",")), "join 128 tables"),
        (format!("SELECT {}1{}", "(".repeat(3_000), ")".repeat(3_000)), "nested too deeply"),
        (format!("SELECT id FROM t WHERE v IN ({})", (0..15_000).join(",")), "| k "),
        (chain(9_000), "chain 1024 operators"),
        (" ".repeat(5 << 20), "over 4 MiB"),
    ] {
        scratch.write("query.sql", &query);
        let ran = Ran::of(scratch.command_after(CAPS, &["sql"]).stdin(File::open(scratch.path("query.sql")).unwrap()));
        let said = if ran.status == 2 { &ran.stderr } else { &ran.stdout };
        assert!(said.contains(words), "{query:.80}: {:.1000}", ran.stderr);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn commits_forget_a_file_that_has_been_gone_for_a_week() {
    let scratch = Scratch::new(T);
    let run_on_day = |day: u8| {
        scratch.write(&format!("t-day-{day}"), format!("{{\"id\": \"k\", \"v\": {day}}}\n"));
        let mut command = scratch.command(ONCE);
        command.env("LD_PRELOAD", variable("LIBFAKETIME")).env("FAKETIME", format!("+{day}d"));
        assert_eq!(Ran::of(command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1")).status, 0);
        fs::remove_file(scratch.path(format!("t-day-{day}"))).unwrap();
        let newest = glob::glob(&scratch.path("data/commits/*.json").to_string_lossy()).unwrap().last().unwrap();
        fs::read_to_string(newest.unwrap()).unwrap().matches("t-day-").count()
    };
    assert_eq!([0, 1, 5, 9, 30].map(run_on_day), [1, 2, 3, 3, 2]);
}
