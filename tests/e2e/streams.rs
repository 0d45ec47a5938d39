//! Streams beyond what the cases show: push queries, generated sources, and topics at both ends.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::harness::{Scratch, wait_for};
use crate::topic::{Message, Topic};

const CLICKS: &str = "
CREATE STREAM clicks (page STRING) WITH (FILE = 'clicks.jsonl', VALUE_FORMAT = 'JSON');
CREATE TABLE rare AS SELECT page, COUNT(*) AS n FROM clicks GROUP BY page HAVING COUNT(*) < 2;";
const FROM_START: &str = "SET 'auto.offset.reset' = 'earliest';";

fn click(scratch: &Scratch, page: &str) {
    scratch.append("clicks.jsonl", format!("{}\n", json!({ "page": page })));
    scratch.run_once(0);
}

#[test]
fn a_push_query_follows_commits_until_its_limit() {
    let scratch = Scratch::new(CLICKS);
    click(&scratch, "home");
    let mut follower = scratch.start(&["sql", "--format", "csv", "SELECT * FROM rare EMIT CHANGES LIMIT 2"]);
    follower.await_log("page,n,_op");
    click(&scratch, "cart");
    click(&scratch, "home");
    assert_eq!(follower.await_exit(), 0);
    assert_eq!(follower.log(), "page,n,_op\ncart,1,insert\nhome,1,delete\n");

    let query = format!("{FROM_START} SELECT UCASE(page) FROM clicks WHERE page <> 'cart' EMIT CHANGES LIMIT 2;");
    assert_eq!(scratch.rows(&query), json!([["HOME"], ["HOME"]]));
    let refusal = scratch.try_rows("SELECT page, COUNT(*) FROM clicks GROUP BY page EMIT CHANGES").unwrap_err();
    assert!(refusal.contains("add it to the pipeline"), "{refusal}");
    assert!(scratch.try_rows("SELECT * FROM clicks a NATURAL JOIN clicks b").unwrap_err().contains("with ON"));
}

#[test]
fn a_push_query_tells_of_a_row_that_stops_matching() {
    let scratch = Scratch::new(&CLICKS.replace("< 2", "< 9"));
    click(&scratch, "home");
    let mut follower =
        scratch.start(&["sql", "--format", "csv", "SELECT * FROM rare WHERE n < 3 EMIT CHANGES LIMIT 3"]);
    follower.await_log("page,n,_op");
    ["home", "home", "home", "cart"].into_iter().for_each(|page| click(&scratch, page));
    assert_eq!(follower.await_exit(), 0);
    assert_eq!(follower.log(), "page,n,_op\nhome,2,update\nhome,2,delete\ncart,1,insert\n");
}

#[test]
fn totals_are_not_worked_out_again_from_what_retention_has_left() {
    let script = CLICKS.replace("'JSON'", "'JSON', RETENTION = '1 day'");
    let scratch = Scratch::new(&script);
    click(&scratch, "home");
    click(&scratch, "cart");
    let refusal = scratch.try_rows("SELECT * FROM rare FOR SYSTEM_TIME AS OF now()").unwrap_err();
    assert!(refusal.contains("published('rare'"), "{refusal}");
    scratch.write("pipeline.sql", script.replace("< 2", "< 3"));
    assert!(scratch.run_once(2).contains("the RETENTION of clicks"));
    scratch.write("pipeline.sql", script.replace("< 2", "< 3").replace("rare", "rarer"));
    scratch.run_once(0);
}

#[test]
fn a_stream_that_is_read_ahead_makes_no_record_of_another_late() {
    let source = |name| {
        format!("CREATE STREAM {name} (k INT, ts BIGINT) WITH (FILE = '{name}', FORMAT = 'JSON', TIMESTAMP = 'ts');")
    };
    let scratch = Scratch::new(&["a", "b"].map(source).concat());
    let at = |hour: i64| format!("{}\n", json!({"k": 1, "ts": hour * 3_600_000}));
    scratch.write("a", at(1) + &at(100));
    scratch.write("b", at(2) + &at(101));
    scratch.run_once(0);
    // A new stream reads all of one input before the next.
    scratch.append(
        "pipeline.sql",
        "CREATE STREAM mixed AS SELECT * FROM a;
         CREATE TABLE hours AS SELECT k, COUNT(*) AS n FROM mixed WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY k;
         CREATE STREAM met AS SELECT b.k FROM mixed m JOIN b WITHIN 1 SECOND ON m.k = b.k;
         INSERT INTO mixed SELECT * FROM b;",
    );
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT SUM(n), (SELECT COUNT(*) FROM met) FROM hours"), json!([[4, 2]]));
    scratch.append("b", at(3));
    scratch.run_once(3);
}

#[test]
fn a_push_query_over_http_outlasts_the_time_limit_of_others() {
    let scratch = Scratch::new(CLICKS);
    click(&scratch, "home");
    let mut command = scratch.command(&["serve", "--http", "127.0.0.1:0", "--query-timeout", "1ms"]);
    let server = crate::harness::Service::start(command.env("AFTERIMAGE_PG", "127.0.0.1:0"), scratch.path("log"));
    let address = wait_for(|| {
        let (log, is_address) = (server.log(), |letter: &char| letter.is_ascii_digit() || ".:".contains(*letter));
        let line =
            log.split_inclusive('\n').filter(|line| line.ends_with('\n')).find_map(|line| line.split_once("http://"));
        line.map(|(_, rest)| rest.chars().take_while(is_address).collect::<String>()).ok_or(log.clone())
    });
    let (mut connection, body) =
        (TcpStream::connect(&address).unwrap(), "SELECT page FROM clicks EMIT CHANGES LIMIT 1");
    let head =
        format!("POST /v1/sql HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {}", body.len());
    write!(connection, "{head}\r\n\r\n{body}").unwrap();
    let mut lines = BufReader::new(connection).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
    click(&scratch, "cart");
    assert_eq!(lines.filter(|line| line.starts_with('{')).collect_vec(), [r#"{"page":"cart"}"#]);
}

#[test]
fn the_sessions_example_runs_on_generated_views() {
    let scratch = Scratch::new(include_str!("../../examples/sessions/pipeline.sql"));
    scratch.run_once(0);
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT SUM(views) FROM sessions"), json!([[10_000]]));
    // A session starts at each view that follows a long enough pause.
    let starts = scratch.rows("SELECT COUNT(*) FROM pauses WHERE pause_ms IS NULL OR pause_ms > 60000");
    assert_eq!(scratch.rows("SELECT COUNT(*) FROM sessions"), starts);
}

#[test]
fn a_generated_table_brings_its_columns() {
    let scratch = Scratch::new("CREATE TABLE sellers WITH (DATAGEN = 'shop.sellers');");
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT COUNT(name), MAX(id) FROM sellers"), json!([[50, 50]]));
}

#[test]
fn a_push_query_looks_rows_up_in_tables() {
    let scratch = Scratch::new(&format!(
        "{CLICKS} CREATE TABLE pages (id STRING PRIMARY KEY, title STRING) WITH (FILE = 'pages', VALUE_FORMAT = 'JSON');"
    ));
    scratch.write("pages", r#"{"id": "home", "title": "Welcome"}"#);
    ["cart", "home", "help"].into_iter().for_each(|page| click(&scratch, page));
    let query = "SELECT c.page, p.title FROM clicks c LEFT JOIN pages p ON c.page = p.id EMIT CHANGES LIMIT 3";
    assert_eq!(
        scratch.rows(&format!("{FROM_START} {query}")),
        json!([["cart", null], ["home", "Welcome"], ["help", null]])
    );
}

/// The number of entries in the state of a relation's operator.
fn remembered(scratch: &Scratch, relation: &str) -> u64 {
    let store = afterimage_history::Store::open(&scratch.path("data").to_string_lossy()).unwrap();
    let snapshot = store.snapshot().unwrap().unwrap();
    let state = snapshot.catalog().relations.iter().find(|state| state.name == format!("{relation}$state")).unwrap();
    snapshot.checkpoint().status[&state.id].rows
}

#[test]
fn state_does_not_grow_with_the_stream() {
    let results = "k, COUNT_DISTINCT(ts), ARRAY_AGG(ts ORDER BY ts)";
    let scratch = Scratch::new(&format!(
        "CREATE STREAM s (k INT, ts BIGINT) WITH (FILE = 's', VALUE_FORMAT = 'JSON', TIMESTAMP = 'ts');
         CREATE TABLE hops AS SELECT {results} FROM s
           WINDOW HOPPING (SIZE 4 SECONDS, ADVANCE BY 2 SECONDS, RETENTION 10 SECONDS, GRACE PERIOD 1 SECOND) GROUP BY k;
         CREATE TABLE bursts AS SELECT {results} FROM s WINDOW SESSION (1 SECOND, GRACE PERIOD 5 SECONDS) GROUP BY k;
         CREATE STREAM met AS SELECT a.k FROM s a FULL JOIN s b WITHIN 2 SECONDS GRACE PERIOD 1 SECOND ON a.k = b.k + 1;
         CREATE STREAM gaps AS SELECT LAG(ts, 2) OVER (PARTITION BY k) FROM s;"
    ));
    let sizes = [0..60, 60..600].map(|seconds| {
        let lines = seconds.map(|second| format!("{}\n", json!({"k": second % 3, "ts": second * 1_000})));
        scratch.append("s", lines.collect::<String>());
        scratch.run_once(0);
        ["hops", "bursts", "met", "gaps"].map(|relation| remembered(&scratch, relation))
    });
    assert!(sizes[0] == sizes[1] && sizes[0].iter().all(|size| (1..30).contains(size)), "{sizes:?}");
    assert_eq!(scratch.rows("SELECT COUNT(*) FROM bursts"), json!([[600]]));
    assert_eq!(scratch.rows("SELECT MIN(WINDOWSTART) FROM hops"), json!([[590_000]]));
    for form in ["versions('hops')", "changes('bursts')", "diff('hops', now(), now())"] {
        let refusal = scratch.try_rows(&format!("SELECT * FROM {form}")).unwrap_err();
        assert!(refusal.contains("published("), "{refusal}");
    }
}

#[test]
fn a_delimited_value_lacks_the_key_columns() {
    let scratch = Scratch::new(
        "CREATE STREAM s (a INT, k STRING KEY, ts BIGINT)
         WITH (FILE = 's', FILE_FORMAT = 'KCAT', VALUE_FORMAT = 'DELIMITED', TIMESTAMP = 'ts');",
    );
    scratch.write("s", "{\"key\": \"x\", \"payload\": \"1,5\"}\n{\"key\": null, \"payload\": \"2,6\"}\n");
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT a, k, ROWTIME FROM s ORDER BY a"), json!([[1, "x", 5], [2, null, 6]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn inserted_records_are_published_in_the_formats_of_their_stream() {
    let input = Topic::new(1);
    let [merged, copied] = [(); 2].map(|()| Topic::named_on(&input.broker));
    let scratch = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '{}';
         CREATE STREAM notes (id STRING KEY, note STRING) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON');
         CREATE STREAM merged (id STRING KEY, note STRING, n INT, none INT)
           WITH (KAFKA_TOPIC = '{}', KEY_FORMAT = 'JSON', VALUE_FORMAT = 'DELIMITED', PARTITIONS = 1);
         CREATE STREAM copied WITH (KAFKA_TOPIC = '{}') AS SELECT * FROM merged;
         INSERT INTO merged SELECT id, note, 7 AS n, CAST(NULL AS INT) AS none FROM notes;",
        input.broker, input.name, merged.name, copied.name
    ));
    let (key, value) = (Some("ann".to_owned()), Some(json!({"note": "a, \"b\""}).to_string()));
    input.send([Message { partition: 0, key, value, time_ms: None }]);
    scratch.run_once(0);
    scratch.run_once(0);
    for topic in [merged, copied] {
        let sent = topic.messages().into_iter().map(|sent| (sent.key.unwrap(), sent.value.unwrap())).collect_vec();
        assert_eq!(sent, [(r#""ann""#.into(), r#""a, ""b""",7,"#.into())]);
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_stream_has_what_is_inserted_and_what_others_produce_once_each() {
    let input = Topic::new(2);
    let shared = Topic::named_on(&input.broker);
    let scratch = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '{}';
         CREATE STREAM notes (n INT) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON');
         CREATE STREAM merged (n INT) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON', PARTITIONS = 2, RETENTION_MS = 987654321);
         CREATE TABLE seen AS SELECT n, COUNT(*) FROM merged GROUP BY n;
         INSERT INTO merged SELECT n FROM notes;",
        input.broker, input.name, shared.name
    ));
    let note = |n: i32| Message { partition: n % 2, value: Some(json!({ "n": n }).to_string()), ..Message::default() };
    let call = |store: &str, args: &[&str]| {
        let ran = scratch.call(&[args, &["--data", store]].concat());
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
        ran.stdout.lines().skip(1).join(" ")
    };
    let seen_after_run = |store: &str| {
        call(store, &["run", "pipeline.sql", "--once"]);
        call(store, &["sql", "--format", "csv", "SELECT * FROM seen ORDER BY n"])
    };
    input.send([note(1)]);
    call("data", &["check", "pipeline.sql"]);
    assert_eq!(seen_after_run("data"), "1,1");
    shared.send([note(2)]);
    input.send([note(3)]);
    assert_eq!(seen_after_run("data"), "1,1 2,1 3,1");

    call("data", &["reshard", "pipeline.sql", "--shards", "2", "--to", "cut"]);
    shared.send([note(4), note(5)]);
    input.send([note(6), note(7)]);
    assert_eq!(seen_after_run("cut"), "1,1 2,1 3,1 4,1 5,1 6,1 7,1");
    assert_eq!(seen_after_run("cut"), "1,1 2,1 3,1 4,1 5,1 6,1 7,1");
    assert_eq!((shared.messages().len(), shared.kept_for_ms().as_deref()), (7, Some("987654321")));
    // To another store, the first is one more producer.
    assert_eq!(seen_after_run("another"), "1,2 2,1 3,2 4,1 5,1 6,2 7,2");
}

#[test]
#[ignore = "needs tests/servers"]
fn derived_relations_are_published_as_ksqldb_does() {
    let input = Topic::new(1);
    let [loud, windowed, plain] = [(); 3].map(|()| Topic::named_on(&input.broker));
    let scratch = Scratch::new(&format!(
        "SET 'kafka.bootstrap.servers' = '{}';
         CREATE STREAM clicks (id STRING KEY, page STRING) WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'JSON');
         CREATE STREAM loud WITH (KAFKA_TOPIC = '{}') AS SELECT id, UCASE(page) AS page FROM clicks EMIT CHANGES;
         CREATE TABLE visits WITH (KAFKA_TOPIC = '{}') AS
           SELECT id, COUNT(*) AS n FROM clicks WINDOW SESSION (10 SECONDS) GROUP BY id;
         CREATE SINK latest FROM visits WITH (KAFKA_TOPIC = '{}', KEY = 'id');",
        input.broker, input.name, loud.name, windowed.name, plain.name
    ));
    let start = afterimage_model::time::now() / 1_000 - 60_000;
    let click = |seconds: i64| {
        let (key, value) = (Some("ann".to_owned()), Some(json!({"page": "home"}).to_string()));
        input.send([Message { partition: 0, key, value, time_ms: Some(start + seconds * 1_000) }]);
        scratch.run_once(0);
    };
    [0, 20, 10].into_iter().for_each(click);

    let records =
        loud.messages().into_iter().map(|sent| (sent.key.unwrap(), sent.value.unwrap(), sent.time_ms.unwrap() - start));
    assert_eq!(
        records.collect_vec(),
        [0, 20_000, 10_000].map(|time| ("ann".into(), r#"{"page":"HOME"}"#.into(), time))
    );
    let values = windowed.messages().into_iter().map(|sent| sent.value.unwrap_or_default()).sorted().collect_vec();
    assert_eq!(values, ["", "", r#"{"n":1}"#, r#"{"n":1}"#, r#"{"n":3}"#]);
    let last: Value = serde_json::from_str(&plain.messages().pop().unwrap().value.unwrap()).unwrap();
    assert_eq!(last, json!({"id": "ann", "WINDOWSTART": start, "WINDOWEND": start + 20_000, "n": 3}));
}
