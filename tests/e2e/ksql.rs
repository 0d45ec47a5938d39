//! What ksqlDB's statements need beyond the cases: `INSERT INTO`, lambdas, and its own meaning of shared names.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::harness::Scratch;
use crate::market::files_holding;
use crate::operations::assert_no_trace;

const TOPIC: &str = "WITH (KAFKA_TOPIC = 'unused', VALUE_FORMAT = 'AVRO', PARTITIONS = 3)";

/// Selects each expression from a stream of one record, and compares.
#[track_caller]
fn check(columns: &str, values: &str, status: i32, cases: &[(&str, Value)]) {
    let scratch = Scratch::new(&format!(
        "CREATE STREAM s ({columns}) {TOPIC}; CREATE STREAM out AS SELECT {} FROM s; INSERT INTO s VALUES ({values});",
        cases.iter().map(|(expression, _)| expression).join(", ")
    ));
    scratch.run_once(status);
    let rows = scratch.rows("SELECT * FROM out");
    for (at, (expression, expected)) in cases.iter().enumerate() {
        assert_eq!(&rows[0][at], expected, "{expression}");
    }
}

#[test]
fn lambdas_work_on_arrays_and_maps() {
    check(
        "sizes ARRAY<INT>, stock MAP<STRING, ARRAY<INT>>, none ARRAY<INT>, least INT",
        "ARRAY[4, 0, 6], MAP('tea' := ARRAY[1, 2], 'rice' := ARRAY[9]), NULL, 3",
        3,
        &[
            ("TRANSFORM(sizes, X => x * least)", json!([12, 0, 18])),
            ("TRANSFORM(sizes, x => 12 / x)", json!([3, null, 2])),
            ("TRANSFORM(none, x => x)", json!(null)),
            ("FILTER(sizes, least => least > 4)", json!([6])),
            ("FILTER(stock, (k, v) => LEN(k) > least)", json!({"rice": [9]})),
            (
                "TRANSFORM(stock, (k, v) => UCASE(k), (k, v) => REDUCE(v, 0, (s, x) => s + x))",
                json!({"RICE": 9, "TEA": 3}),
            ),
            ("REDUCE(stock, '', (s, k, v) => s + k)", json!("ricetea")),
            ("REDUCE(none, 5, (s, x) => s + x)", json!(5)),
            (
                "REDUCE(sizes, STRUCT(n := 0, last := 0), (s, x) => STRUCT(n := s->n + 1, last := x))",
                json!({"n": 3, "last": 6}),
            ),
        ],
    );
}

#[test]
fn shared_names_have_the_meaning_of_ksqldb() {
    check(
        "d DOUBLE, price DECIMAL(4,2), n INT, word STRING, at TIMESTAMP, m MAP<STRING, INT>, p STRUCT<a INT, b INT>",
        "-2.5, 9.95, 25, ' ab-cd ef\t', '2026-03-01T09:00:00Z', MAP('x' := 1), STRUCT(a := 1)",
        3,
        &[
            ("ROUND(d)", json!(-2)),
            ("ROUND(d * 0.5, 1)", json!(-1.2)),
            ("ROUND(price, 1)", json!(10.0)),
            ("ROUND(n, -1)", json!(30)),
            ("FLOOR(n / 2)", json!(12)),
            ("CEIL(price)", json!(10.0)),
            ("LOG(EXP(2))", json!(2.0)),
            ("GENERATE_SERIES(2, 0)", json!([2, 1, 0])),
            ("ARRAY_CONTAINS(ARRAY[n], 25)", json!(true)),
            ("INITCAP(TRIM(word))", json!("Ab-cd Ef")),
            ("SUBSTRING(word, 0, 3)", json!(" ab")),
            ("LPAD('7', 4, 'ab')", json!("aba7")),
            ("RPAD('7', 4, '')", json!(null)),
            ("REGEXP_REPLACE('a1 b2', '(.)(\\d)', '$2x$1\\$')", json!("1xa$ 2xb$")),
            ("CAST(at AS STRING)", json!("2026-03-01T09:00:00.000")),
            ("CAST(d * 4e7 AS STRING)", json!("-1.0E8")),
            ("CAST(m AS STRING) + CAST(p AS STRING)", json!("{x=1}Struct{a=1}")),
            ("CAST(m AS MAP<STRING, STRING>)", json!({"x": "1"})),
            ("FORMAT_TIMESTAMP(at, 'HH', 'GMT+2')", json!("11")),
            ("IFNULL(CAST(PARSE_DATE(word, 'yyyy') AS STRING), 'never')", json!("never")),
            ("JSON_CONCAT('{\"a\": 1}', '{\"b\": 2}')", json!(r#"{"a":1,"b":2}"#)),
            ("JSON_RECORDS('{\"a\": \"x\"}')", json!({"a": "\"x\""})),
            ("JSON_ITEMS('[ {\"a\": 0.12345678901234567891} ]')", json!([r#"{"a":0.12345678901234567891}"#])),
            (r#"EXTRACTJSONFIELD('{"a": [1.10, "\" x"]}', '$.a')"#, json!(r#"[1.10,"\" x"]"#)),
            (r#"JSON_CONCAT('{"b": 1, "a": 2}', '{"b": 1.10}')"#, json!(r#"{"b":1.10,"a":2}"#)),
            ("JSON_CONCAT('[1.10]', '{}')", json!("[1.10,{}]")),
            ("p->*", json!(1)),
        ],
    );
}

#[test]
fn casts_and_patterns_follow_java() {
    check(
        "at TIMESTAMP, month STRING, path STRING",
        r"'2026-03-01T09:00:07.250Z', '2026-04', 'C:\50%'",
        0,
        &[
            ("CAST(CAST(month AS DATE) AS STRING)", json!("2026-04-01")),
            ("at BETWEEN '2026' AND '2026-03-01T19+0900'", json!(true)),
            ("at < month", json!(true)),
            (
                "ARRAY[CAST(' Ye' AS BOOLEAN), CAST(month AS BOOLEAN), CAST('1' AS BOOLEAN)]",
                json!([true, false, false]),
            ),
            (r"path LIKE 'C:\5%'", json!(true)),
            ("ARRAY[path LIKE '%0!%' ESCAPE '!', path LIKE '%5!%' ESCAPE '!']", json!([true, false])),
            ("FORMAT_TIMESTAMP(at, 'ss.S SS SSSS X', 'Asia/Seoul')", json!("07.2 25 2500 +09")),
            ("FORMAT_TIMESTAMP(at, 'X XX', 'Asia/Kolkata')", json!("+0530 +0530")),
            ("FORMAT_TIMESTAMP(at, 'h ''o''''clock''[ XXX]')", json!("9 o'clock Z")),
            ("STRINGTOTIMESTAMP('00:01', 'HH:mm[:ss[.SSS]][X]')", json!(60_000)),
            ("STRINGTOTIMESTAMP('01:01:02+01', 'HH:mm[:ss[.SSS]][X]')", json!(62_000)),
        ],
    );
}

#[test]
fn arrays_numbers_and_bytes_give_the_results_of_ksqldb() {
    check(
        "sizes ARRAY<INT>, d DOUBLE, raw BYTES",
        "ARRAY[4, 6], -2.789, TO_BYTES('00000102', 'hex')",
        0,
        &[
            ("ARRAY_INTERSECT(sizes, ARRAY[6, 5, 4])", json!([4, 6])),
            ("SLICE(sizes, 2, NULL)", json!([6])),
            ("SLICE(sizes, 1, 3)", json!(null)),
            ("ARRAY[d * 1e30, 0.5][2]", json!(0.5)),
            ("TRUNC(d)", json!(-2)),
            ("TRUNC(d, 2)", json!(-2.78)),
            ("MAP_UNION(AS_MAP(ARRAY['a'], sizes), MAP('b' := 1))", json!({"a": 4, "b": 1})),
            ("ARRAY_CONTAINS(ARRAY[STRUCT(n := sizes[1])], STRUCT(n := 4))", json!(true)),
            ("SUBSTRING('tea', 1, sizes[1] - 5)", json!("")),
            ("ENCODE('z', 'utf8', 'hex')", json!("7a")),
            ("LEN(TO_BYTES('é', 'utf8'))", json!(2)),
            ("INT_FROM_BYTES(raw)", json!(0x0102)),
            ("INT_FROM_BYTES(raw, 'LITTLE_ENDIAN')", json!(0x0201_0000)),
        ],
    );
}

#[test]
fn a_script_may_define_variables_and_clear_its_way() {
    let scratch = Scratch::new(&format!(
        "DEFINE Name = 'cubes'; DEFINE least = '9'; DEFINE least = '2';
         SET 'kafka.bootstrap.servers' = 'unused'; UNSET 'kafka.bootstrap.servers';
         DROP STREAM IF EXISTS s DELETE TOPIC;
         CREATE STREAM s (a INT, b INT) {TOPIC};
         CREATE STREAM ${{name}} AS SELECT CUBE_EXPLODE(ARRAY[a, b]) FROM s WHERE a >= ${{least}};
         INSERT INTO s VALUES (1, 1), (2, 3), (4, NULL);"
    ));
    scratch.run_once(0);
    assert_eq!(
        scratch.rows("SELECT * FROM cubes ORDER BY _row"),
        json!([[[null, null]], [[null, 3]], [[2, null]], [[2, 3]], [[null, null]], [[4, null]]])
    );
}

#[test]
fn what_could_only_fail_is_refused_at_planning() {
    for (statement, words) in [
        ("CREATE STREAM t AS SELECT FORMAT_TIMESTAMP(at, 'QQQ') FROM s", "cannot hold QQQ"),
        ("CREATE STREAM t AS SELECT FORMAT_TIMESTAMP(at, 'HH', 'Mars') FROM s", "not a time zone"),
        ("CREATE STREAM t AS SELECT REGEXP_REPLACE('a', 'a(?=b)', '') FROM s", "look-around"),
        ("CREATE STREAM t AS SELECT REDUCE(l, 0, (s, x) => s + x) FROM s", "CAST its first state"),
        ("CREATE STREAM t AS SELECT * FROM s; INSERT INTO s SELECT * FROM t", "its own records"),
        ("CREATE STREAM t AS SELECT at FROM s; INSERT INTO t SELECT l FROM s", "add a CAST"),
        ("CREATE STREAM t AS SELECT LPAD(TO_BYTES('é', 'utf8'), 3, ' ') FROM s", "with FROM_BYTES"),
        (
            "CREATE TABLE t AS SELECT at, COUNT(*) FROM (SELECT at FROM s UNION ALL SELECT at FROM s) u GROUP BY at;
             INSERT INTO t SELECT at, 1 FROM s",
            "t is a table",
        ),
        (
            "SET 'kafka.bootstrap.servers' = 'unused'; SET 'processing.guarantee' = 'exactly_once_v2';
             CREATE STREAM t WITH (KAFKA_TOPIC = 't') AS SELECT at FROM s",
            "can hold a record twice",
        ),
        ("DROP STREAM IF EXISTS s", "take its CREATE out"),
        ("INSERT INTO s (at) VALUES (now())", "not repeatable"),
    ] {
        let scratch = Scratch::new(&format!(
            "CREATE STREAM s (at TIMESTAMP, l ARRAY<DOUBLE>) {TOPIC}; INSERT INTO s VALUES (0, NULL); {statement};"
        ));
        let refusal = scratch.run_once(2);
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn inserts_feed_a_stream_that_is_already_read() {
    let script = format!(
        "CREATE STREAM paid (ts BIGINT, sum INT, who STRING KEY) WITH (KAFKA_TOPIC = 'p', FORMAT = 'JSON', TIMESTAMP = 'ts');
         CREATE STREAM ledger AS SELECT who, sum FROM paid;
         CREATE TABLE balances AS SELECT SUM(sum) AS total, 1 AS k FROM ledger GROUP BY 1;
         CREATE STREAM refunds (who STRING, sum INT) {TOPIC};
         INSERT INTO ledger SELECT 0 - sum AS sum, who FROM refunds;
         INSERT INTO paid SELECT 9 AS ts, 1 AS sum, 'fee' AS who FROM refunds;
         INSERT INTO paid VALUES ('ann', 5, 30), ('bo', 6, 12);
         INSERT INTO refunds (ROWTIME, sum, who) VALUES (7, 10, 'ann');"
    );
    let scratch = Scratch::new(&script);
    scratch.run_once(0);
    let ledger = json!([[5, "ann", 30], [6, "bo", 12], [7, "ann", -10], [9, "fee", 1]]);
    assert_eq!(scratch.rows("SELECT ROWTIME, * FROM ledger ORDER BY 1"), ledger);

    scratch.append("pipeline.sql", "INSERT INTO refunds VALUES ('bo', 2);");
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT total FROM balances"), json!([[32]]));
    scratch.write("pipeline.sql", script);
    assert!(scratch.run_once(1).contains("add new ones after them"));
}

const PEOPLE: &str = "
CREATE TABLE people (id INT PRIMARY KEY, team INT, name STRING, hours INT) WITH (FILE = 'people', VALUE_FORMAT = 'JSON');
CREATE TABLE teams (id INT PRIMARY KEY, budget INT) WITH (FILE = 'teams', VALUE_FORMAT = 'JSON');";

fn people(derived: &str) -> Scratch {
    let scratch = Scratch::new(&format!("{PEOPLE} {derived}"));
    for (id, team, name, hours) in [(1, 1, "Zebulon", 0), (2, 1, "Ann", 4), (3, 2, "Bo", 0)] {
        scratch.append("people", format!("{}\n", json!({"id": id, "team": team, "name": name, "hours": hours})));
    }
    scratch.write("teams", "{\"id\": 1, \"budget\": 12}\n{\"id\": 2, \"budget\": 6}\n");
    scratch
}

#[test]
fn what_fails_is_null_in_the_present_and_the_past() {
    let cases = [
        ("p.id, budget / hours FROM people p JOIN teams t ON team = t.id", json!([[1, null], [2, 3], [3, null]])),
        (
            "t.id AS team, p.id, 12 / hours FROM teams t LEFT JOIN people p ON team = t.id",
            json!([[1, 1, null], [1, 2, 3], [2, 3, null]]),
        ),
        (
            "t.id AS team, p.id FROM teams t LEFT JOIN people p ON team = t.id AND budget / hours > 1",
            json!([[1, 2], [2, null]]),
        ),
        (
            "p.id, budget FROM people p LEFT JOIN teams t ON COALESCE(4 / hours, 2) = t.id",
            json!([[1, 6], [2, 12], [3, 6]]),
        ),
        (
            "team, COUNT(*), SUM(budget / hours) FROM people JOIN teams t ON team = t.id GROUP BY team",
            json!([[1, 2, 3], [2, 1, null]]),
        ),
        (
            "8 / hours AS k, COUNT(*) FROM people GROUP BY 8 / hours HAVING COUNT(*) / MIN(hours) IS NULL",
            json!([[null, 2]]),
        ),
    ];
    let scratch = people(
        &cases.iter().enumerate().map(|(at, (query, _))| format!("CREATE TABLE t{at} AS SELECT {query};")).join("\n"),
    );
    scratch.run_once(3);
    for (at, (query, expected)) in cases.iter().enumerate() {
        for time in ["", "FOR SYSTEM_TIME AS OF now()"] {
            assert_eq!(&scratch.rows(&format!("SELECT * FROM t{at} {time} ORDER BY 1, 2")), expected, "{query} {time}");
        }
    }
    assert_eq!(scratch.rows("SELECT team, id FROM versions('t2') WHERE _valid_to IS NULL ORDER BY 1"), cases[2].1);
}

/// Each query must give these rows by itself, as a table, and as that table's past.
#[track_caller]
fn check_three_ways(status: i32, cases: &[(&str, Value)]) -> Scratch {
    let tables = cases.iter().enumerate().map(|(at, (query, _))| format!("CREATE TABLE t{at} AS {query};"));
    let scratch = people(&tables.format("\n").to_string());
    scratch.append("teams", "{\"id\": 7, \"budget\": 2000000000}\n");
    scratch.run_once(status);
    for (at, (query, expected)) in cases.iter().enumerate() {
        for from in [format!("({query}) q"), format!("t{at}"), format!("t{at} FOR SYSTEM_TIME AS OF now()")] {
            assert_eq!(&scratch.rows(&format!("SELECT * FROM {from} ORDER BY 1")), expected, "{query}: {from}");
        }
    }
    scratch
}

#[test]
fn a_column_of_using_has_the_value_of_either_side() {
    let scratch = check_three_ways(
        0,
        &[
            (
                "SELECT ID, hours, budget FROM people FULL JOIN teams USING (id) WHERE id > 1",
                json!([[2, 4, 6], [3, 0, null], [7, null, 2_000_000_000]]),
            ),
            ("SELECT id, hours FROM people RIGHT JOIN teams USING (id)", json!([[1, 0], [2, 4], [7, null]])),
        ],
    );
    let all = "SELECT * FROM teams LEFT JOIN people USING (id) WHERE name IS NULL";
    assert_eq!(scratch.rows(all), json!([[7, 2_000_000_000, null, null, null]]));
    let ordered = "SELECT budget FROM people FULL JOIN teams USING (id) ORDER BY id DESC LIMIT 2";
    assert_eq!(scratch.rows(ordered), json!([[2_000_000_000], [null]]));
    let thrice = "SELECT COUNT(*) FROM people a FULL JOIN teams b USING (id) FULL JOIN teams c USING (id)";
    assert_eq!(scratch.rows(thrice), json!([[4]]));
    for (from, words) in [("people NATURAL FULL JOIN teams", "with ON"), ("people TABLESAMPLE (1)", "random()")] {
        let refusal = scratch.try_rows(&format!("SELECT * FROM {from}")).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn floats_and_percentiles_are_the_same_in_tables_and_queries() {
    check_three_ways(
        0,
        &[
            (
                "SELECT 0.5 AS x FROM teams WHERE id = 1 UNION ALL SELECT id * 1e-20 FROM teams WHERE id = 1",
                json!([[1e-20], [0.5]]),
            ),
            ("SELECT id, CASE id * 1e-20 WHEN 0.0 THEN 1 ELSE 2 END AS x FROM teams WHERE id = 1", json!([[1, 2]])),
            (
                "SELECT team, PERCENTILE_CONT(0.25) WITHIN GROUP (ORDER BY hours DESC) AS x FROM people GROUP BY team",
                json!([[1, 3.0], [2, 0.0]]),
            ),
        ],
    );
}

#[test]
fn a_float_that_meets_a_decimal_in_a_query_is_not_rounded() {
    let scratch = people("");
    scratch.run_once(0);
    let (tiny, zero) = ("SELECT id * 1e-20 FROM teams WHERE id = 1", "SELECT 0.0 FROM teams");
    for (query, expected) in [
        ("SELECT * FROM (VALUES (-1e-20), (0.5)) v".to_owned(), json!([[-1e-20], [0.5]])),
        (format!("SELECT id FROM teams WHERE id * 1e-20 IN ({zero})"), json!([])),
        (format!("SELECT id FROM teams WHERE id * 0.0 IN ({tiny})"), json!([])),
        (format!("{tiny} EXCEPT {zero}"), json!([[1e-20]])),
        (format!("{zero} INTERSECT {tiny}"), json!([])),
    ] {
        assert_eq!(scratch.rows(&query), expected, "{query}");
    }
}

#[test]
fn listed_bytes_keep_their_value_at_any_depth() {
    let values = "TO_BYTES('tea', 'utf8'), ARRAY[TO_BYTES('tea', 'utf8')]";
    let cases = ["FROM_BYTES(one, 'utf8')", "FROM_BYTES(many[1], 'utf8')"].map(|text| (text, json!("tea")));
    check("one BYTES, many ARRAY<BYTES>", values, 0, &cases);
}

#[test]
fn integers_do_not_wrap_around() {
    let scratch = people("CREATE TABLE t AS SELECT id, budget * budget AS square FROM teams;");
    scratch.append("teams", "{\"id\": 2, \"budget\": 2000000000}\n");
    scratch.run_once(3);
    for time in ["", "FOR SYSTEM_TIME AS OF now()"] {
        assert_eq!(scratch.rows(&format!("SELECT * FROM t {time} ORDER BY 1")), json!([[1, 144], [2, null]]));
    }
    let huge = "9223372036854775807";
    for value in ["budget + budget".to_owned(), format!("SUM({huge})"), format!("SUM({huge}) OVER ()")] {
        let failure = scratch.try_rows(&format!("SELECT {value} FROM teams")).unwrap_err();
        assert!(failure.contains("verflow") || failure.contains("out of range"), "{failure}");
    }
    let sums = "SELECT 3 * (9 - id) / 2 % 7, SUM(id * 2), SUM(SUM(id * 2)) OVER () FROM teams
        GROUP BY ROLLUP (3 * (9 - id) / 2 % 7) ORDER BY 2";
    assert_eq!(scratch.rows(sums), json!([[5, 2, 12], [3, 4, 12], [null, 6, 12]]));
}

#[test]
fn a_column_may_have_the_name_of_a_pseudo_column() {
    let scratch = people(
        "CREATE TABLE named AS SELECT id, name AS rowkey, CAST(id AS STRING) AS rowtime FROM people;
         CREATE TABLE t AS SELECT n.id, rowkey FROM named n JOIN teams ON n.id = teams.id WHERE rowtime < '2000';",
    );
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT * FROM t ORDER BY 1"), json!([[1, "Zebulon"], [2, "Ann"]]));
    assert_eq!(scratch.rows("SELECT id FROM named WHERE rowtime > '2000'"), json!([[3]]));
}

#[test]
fn an_erasure_reaches_aggregates_and_what_is_made_of_them() {
    let scratch = people(
        "CREATE TABLE crews AS SELECT team, COLLECT_LIST(name) AS names, MAX(name) FROM people GROUP BY team;
         CREATE TABLE namesakes AS SELECT name, SUM(budget) FROM people JOIN teams t ON team = t.id GROUP BY name;
         CREATE TABLE pages AS SELECT t.id, names FROM teams t LEFT JOIN crews ON team = t.id;
         CREATE TABLE labels AS SELECT name FROM people UNION ALL SELECT CAST(id AS STRING) FROM teams;",
    );
    scratch.run_once(0);
    assert!(files_holding(&scratch.path("data"), "Zebulon").len() > 4);
    let erased = scratch.call(&["erase", "people", "1"]);
    assert_eq!(erased.status, 0, "{}", erased.stderr);
    assert_no_trace(&scratch, &["Zebulon"]);
    assert_eq!(scratch.rows("SELECT * FROM pages ORDER BY 1"), json!([[1, ["Ann"]], [2, ["Bo"]]]));
    assert_eq!(scratch.rows("SELECT * FROM labels ORDER BY 1"), json!([["1"], ["2"], ["Ann"], ["Bo"]]));

    scratch.append("people", "{\"id\": 2, \"team\": 2, \"name\": \"Bo\"}\n");
    assert!(!scratch.run_once(0).contains("rebuild"));
    assert_eq!(scratch.rows("SELECT * FROM crews"), json!([[2, ["Bo", "Bo"], "Bo"]]));
    assert_eq!(scratch.rows("SELECT * FROM namesakes"), json!([["Bo", 12]]));

    scratch.append(
        "pipeline.sql",
        "CREATE STREAM visits (id INT) WITH (FILE = 'teams', VALUE_FORMAT = 'JSON');
         CREATE STREAM seen AS SELECT name FROM visits v JOIN people p ON v.id = p.id;",
    );
    scratch.run_once(0);
    assert!(scratch.call(&["erase", "people", "2"]).stderr.contains("seen would keep values"));
}
