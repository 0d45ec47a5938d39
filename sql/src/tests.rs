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

#[test]
fn unsafe_kafka_settings_are_refused() {
    for (name, value) in [("acks", "0"), ("topic.acks", "1"), ("isolation.level", "read_uncommitted")] {
        assert!(refusal(&format!("SET 'kafka.{name}' = '{value}'; {SHOP}")).contains("remove the setting"));
    }
    assert!(parse(&format!("SET 'kafka.acks' = 'all'; {SHOP}")).is_ok());
}

#[test]
fn secrets_reach_no_message_and_no_catalog() {
    for statement in ["SET 'kafak.sasl.password' = 'hunter2';", "SET 'kafka.sasl.password' 'hunter2';"] {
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
