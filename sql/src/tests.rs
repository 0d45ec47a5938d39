//! Whole pipeline files: what is planned, and what is refused with which words.

use afterimage_model::Catalog;

use crate::{Body, Change, Pipeline, SqlError};

const SHOP: &str = "
CREATE TABLE Products (id INT PRIMARY KEY, Seller_Id BIGINT, price DECIMAL(8,2), d STRUCT<Origin STRING, t ARRAY<INT>>)
WITH (FILE = 'p', VALUE_FORMAT = 'JSON');
CREATE TABLE sellers (id INT PRIMARY KEY, name STRING) WITH (FILE = 's', VALUE_FORMAT = 'JSON');
";

fn parse(text: &str) -> Result<Pipeline, SqlError> {
    Pipeline::parse(text, ".".as_ref(), &|name| (name == "PASSWORD").then(|| "hunter2".to_owned()))
}

fn refusal(text: &str) -> String {
    parse(text).err().expect("the pipeline is refused").to_string()
}

/// The root table, and the names of the key columns.
fn plan(select: &str) -> (String, Vec<String>) {
    let pipeline = parse(&format!("{SHOP} CREATE TABLE t AS {select};")).unwrap();
    let Body::Derived(derivation) = &pipeline.tables[2].body else { panic!("t is derived") };
    (derivation.join.inputs[0].table.clone(), derivation.schema.key_columns().map(|key| key.name.clone()).collect())
}

#[test]
fn the_side_with_the_foreign_key_gives_the_key() {
    for from in ["sellers s JOIN products p ON s.id = p.seller_id", "sellers s, products p WHERE p.seller_id = s.id"] {
        assert_eq!(plan(&format!("SELECT s.name, p.ID FROM {from}")), ("Products".into(), vec!["id".into()]));
    }
}

#[test]
fn a_join_that_multiplies_rows_extends_the_key() {
    let select = "SELECT p.id AS product, s.id FROM sellers s LEFT JOIN products p ON p.seller_id = s.id";
    assert_eq!(plan(select), ("sellers".into(), vec!["id".into(), "product".into()]));
}

#[test]
fn names_match_in_any_case_and_print_as_declared() {
    let select =
        "SELECT ID, `SELLER_ID`, P.D->ORIGIN AS o, d->t FROM (SELECT * FROM PRODUCTS) p WHERE d->origin = 'KR'";
    let pipeline = parse(&format!("{SHOP} CREATE TABLE t AS {select};")).unwrap();
    let names: Vec<_> = pipeline.tables[2].relation.schema.columns.iter().map(|column| column.name.as_str()).collect();
    assert_eq!(names, ["id", "Seller_Id", "o", "t"]);
}

#[test]
fn a_refusal_shows_the_line_and_the_remedy() {
    let cases = [
        ("SELECT id,\n now() AS at FROM products", "line 6, column 2: now() is not repeatable"),
        ("SELECT name FROM sellers", "add sellers.id to the SELECT"),
        ("SELECT id FROM seller", "did you mean sellers?"),
        ("SELECT id,\nnam FROM sellers", "line 6, column 1"),
        ("SELECT id FROM sellers LIMIT 1", "LIMIT cannot be kept up"),
        ("SELECT p.id FROM products p JOIN sellers s ON p.seller_id < s.id", "each join needs an equality"),
        ("SELECT id FROM sellers FOR SYSTEM_TIME AS OF '2026-01-01'", "reads the present"),
        ("SELECT id FROM sellers WHERE name = '${PASSWORD}'", "kept in the store"),
    ];
    for (select, words) in cases {
        let message = refusal(&format!("{SHOP}CREATE TABLE t AS {select};"));
        assert!(message.contains(words), "{message}");
    }
    let source = |columns: &str, options: &str| refusal(&format!("CREATE TABLE t ({columns}) WITH ({options});"));
    assert!(source("id INT PRIMARY KEY", "FILE = 'x', VALUE_FROMAT = 'JSON'").contains("did you mean VALUE_FORMAT?"));
    assert!(source("id STRNG PRIMARY KEY", "FILE = 'x'").contains("did you mean STRING?"));
    assert!(source("id INT", "FILE = 'x', FORMAT = 'JSON'").contains("mark a column PRIMARY KEY"));
    assert!(source("id INT PRIMARY KEY", "FILE = '${NOWHERE}'").contains("NOWHERE is not set"));
}

const CLICKS: &str = "CREATE STREAM c (k INT KEY, v INT, l ARRAY<INT>) WITH (FILE = 'c', VALUE_FORMAT = 'JSON');";

#[test]
fn what_cannot_be_kept_up_is_refused() {
    let cases = [
        ("TABLE t AS SELECT k FROM c", "write CREATE STREAM"),
        ("STREAM t AS SELECT k, COUNT(*) FROM c GROUP BY k", "write CREATE TABLE"),
        ("TABLE t AS SELECT COUNT(*) FROM c", "needs GROUP BY"),
        ("TABLE t AS SELECT k, COUNT(*) FROM c GROUP BY k EMIT FINAL", "needs a WINDOW"),
        ("TABLE t AS SELECT id, COUNT(*) FROM sellers WINDOW SESSION (1 DAY) GROUP BY id", "this reads a table"),
        ("TABLE t AS SELECT k, MAX(WINDOWEND) FROM c WINDOW SESSION (1 DAY) GROUP BY k", "outside of aggregates"),
        ("TABLE t AS SELECT k FROM c WINDOW HOPPING (SIZE 1 DAY, ADVANCE BY 2 DAYS) GROUP BY k", "at most SIZE"),
        ("TABLE t AS SELECT k FROM c WINDOW TUMBLING (SIZE 1 WEEK) GROUP BY k", "HOURS or DAYS"),
        ("TABLE t AS SELECT name, LATEST_BY_OFFSET(id) FROM sellers GROUP BY name", "is for streams"),
        ("TABLE t AS SELECT id, EXPLODE(d->t) FROM products", "SELECT list of a stream"),
        ("STREAM t AS SELECT v FROM c PARTITION BY k + 1", "add what follows PARTITION BY"),
        ("STREAM t AS SELECT LEAD(v) OVER (PARTITION BY k) FROM c", "other than LAG"),
        ("STREAM t AS SELECT LAG(v) OVER (ORDER BY v) FROM c", "order of arrival"),
        ("STREAM t AS SELECT a.v FROM c a JOIN c b ON a.k = b.k", "WITHIN 1 HOUR"),
        ("STREAM t AS SELECT v FROM c JOIN sellers s WITHIN 1 HOUR ON k = s.id", "two streams"),
        ("STREAM t AS SELECT v FROM c JOIN products p ON k = p.seller_id", "on its whole key"),
        ("STREAM t AS SELECT v FROM sellers s JOIN c ON k = s.id", "name the stream first"),
        ("STREAM t AS SELECT UNIX_TIMESTAMP() FROM c", "not repeatable"),
        ("STREAM t (k INT PRIMARY KEY) WITH (FILE = 't', VALUE_FORMAT = 'JSON')", "write KEY"),
        ("STREAM t (k INT) WITH (FILE = 't', VALUE_FORMAT = 'DEBEZIUM_JSON')", "make a TABLE"),
    ];
    for (statement, words) in cases {
        let message = refusal(&format!("{SHOP} {CLICKS} CREATE {statement};"));
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn an_operator_is_rebuilt_only_when_what_it_reads_changes() {
    let text = format!(
        "{CLICKS} CREATE TABLE t AS SELECT k, SUM(v) AS n FROM c GROUP BY k; CREATE STREAM big AS SELECT k FROM c WHERE k > 9;
         CREATE STREAM s AS SELECT LAG(k) OVER (PARTITION BY k) AS last FROM c;"
    );
    let stored = parse(&text).unwrap().bind(&Catalog::default()).unwrap().catalog;
    let edit = |from: &str, to: &str| parse(&text.replace(from, to)).unwrap().bind(&stored);
    let plan = |from, to| edit(from, to).unwrap().changes.iter().map(Change::to_string).collect::<Vec<_>>();
    assert_eq!(plan("v INT", "w INT, v INT"), ["add the column c.w"]);
    assert_eq!(plan("GROUP BY k", "/* by key */ GROUP BY k"), [""; 0]);
    assert_eq!(plan("SUM(v)", "SUM(2 * v)"), ["rebuild t from the store"]);
    assert_eq!(plan("> 9", "> 99"), ["keep the records of big, and make new ones by its new query"]);
    assert!(edit("LAG(k)", "LAG(k, 2)").err().unwrap().to_string().contains("would forget"));
}

#[test]
fn unsafe_kafka_settings_are_refused() {
    for (name, value) in [("acks", "0"), ("topic.acks", "1"), ("isolation.level", "read_uncommitted")] {
        assert!(refusal(&format!("SET 'kafka.{name}' = '{value}'; {SHOP}")).contains("remove the setting"));
    }
    assert!(parse(&format!("SET 'kafka.acks' = 'all'; {SHOP}")).is_ok());
}

#[test]
fn secrets_reach_no_message_and_no_catalog() {
    for statement in [
        "SET 'kafak.sasl.password' = 'hunter2';",
        "SET 'kafka.sasl.password' 'hunter2';",
        "SET 'kafka.sasl.password'\n'hunter2';",
        "SET\n'kafka.sasl.password' = 'hunter2' and more;",
        "DEFINE password 'hunter2';",
        "DEFINE password =\n'hunter2",
    ] {
        assert!(!refusal(statement).contains("hunter2"));
    }
    let text = "SET 'kafka.sasl.password' = '${PASSWORD}';
        CREATE TABLE t (id INT PRIMARY KEY) WITH (FILE = '${PASSWORD}', VALUE_FORMAT = 'JSON');";
    let mut pipeline = parse(text).unwrap();
    assert!(!format!("{:?}", pipeline.bind(&Catalog::default()).unwrap().catalog).contains("hunter2"));
}

#[test]
fn an_edit_keeps_ids_and_never_loses_history() {
    let text = format!("{SHOP} CREATE TABLE t AS SELECT id, name FROM sellers;");
    let stored = parse(&text).unwrap().bind(&Catalog::default()).unwrap().catalog;
    let edit = |from: &str, to: &str| parse(&text.replace(from, to)).unwrap().bind(&stored);

    let same = edit("", "").unwrap();
    assert_eq!((same.catalog, same.changes, same.rebuilt), (stored.clone(), vec![], vec![]));

    let widened = edit("price DECIMAL(8,2)", "note STRING, price DECIMAL(10,3)").unwrap();
    assert_eq!(widened.catalog.relations[0].schema.columns[3].id, stored.relations[0].schema.columns[2].id);
    let plan: Vec<_> = widened.changes.iter().map(Change::to_string).collect();
    assert_eq!(plan, ["widen Products.price to DECIMAL(10,3)", "add the column Products.note"]);
    assert_eq!(edit("id, name FROM", "id, upper(name) AS name FROM").unwrap().rebuilt, [stored.relations[2].id]);

    for (from, to) in
        [("(8,2)", "(8,3)"), ("Origin STRING, ", ""), ("Seller_Id BIGINT", "Seller_Id BIGINT PRIMARY KEY")]
    {
        assert!(edit(from, to).err().unwrap().to_string().contains("would lose its history"));
    }
}
