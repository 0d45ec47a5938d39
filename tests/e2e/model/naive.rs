//! The pipeline, and its derived tables as nested loops.

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::logs::Row;

pub struct Source {
    pub name: &'static str,
    /// Each with how many values it takes. Changes to the last one are ignored.
    pub columns: &'static [(&'static str, i64)],
    /// The first ones.
    pub key_columns: usize,
}

pub static SOURCES: [Source; 5] = [
    Source {
        name: "products",
        columns: &[("id", 7), ("seller", 4), ("region", 2), ("price", 5), ("seen", 9)],
        key_columns: 1,
    },
    Source { name: "sellers", columns: &[("id", 3), ("country", 3), ("name", 4), ("seen", 9)], key_columns: 1 },
    Source { name: "countries", columns: &[("id", 2), ("label", 3), ("seen", 9)], key_columns: 1 },
    Source { name: "rates", columns: &[("country", 2), ("region", 2), ("rate", 3), ("seen", 9)], key_columns: 2 },
    Source { name: "options", columns: &[("product", 4), ("sku", 2), ("stock", 3), ("seen", 9)], key_columns: 2 },
];

impl Source {
    pub fn random_row(&self, random: &mut Rng) -> Row {
        let value = |(at, (_, values)): (usize, &(&str, i64))| {
            if at >= self.key_columns && random.u8(..7) == 0 { Value::Null } else { json!(random.i64(0..*values)) }
        };
        self.columns.iter().enumerate().map(value).collect()
    }

    pub fn key(&self, row: &Row) -> String {
        json!(row[..self.key_columns]).to_string()
    }
}

pub struct Derived {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    pub key_columns: usize,
    sql: String,
    pub rows: Box<dyn Fn(Tables<'_>) -> Vec<Row>>,
}

/// Gives a table's rows.
pub type Tables<'a> = &'a dyn Fn(&str) -> Vec<Row>;

/// An edit widens every source column, and changes a table that others read.
pub fn pipeline(edited: bool) -> String {
    let sources = SOURCES.iter().map(|Source { name, columns, key_columns }| {
        let names = || columns.iter().map(|(name, _)| name);
        let ty = if edited || *name == "products" { "BIGINT" } else { "INT" };
        format!(
            "CREATE TABLE {name} ({} {ty}, PRIMARY KEY ({})) WITH (FILE = '{name}.jsonl', FILE_FORMAT = 'KCAT',
             VALUE_FORMAT = 'DEBEZIUM_JSON', IGNORE_CHANGES = 'seen');",
            names().join(&format!(" {ty}, ")),
            names().take(*key_columns).join(", ")
        )
    });
    sources
        .chain(derived(edited).iter().map(|table| format!("CREATE TABLE {} AS {};", table.name, table.sql)))
        .join("\n")
}

pub fn derived(edited: bool) -> Vec<Derived> {
    let table =
        |name, columns, key_columns, sql: &str, rows| Derived { name, columns, key_columns, sql: sql.to_owned(), rows };
    let least_price = if edited { 2 } else { 1 };
    vec![
        table(
            "catalog",
            &["id", "price", "name", "label", "rate", "region"],
            1,
            "SELECT p.id, p.price, s.name, c.label, r.rate, p.region FROM products p
             LEFT JOIN sellers s ON p.seller = s.id LEFT JOIN countries c ON c.id = s.country AND c.label > 0
             LEFT JOIN rates r ON r.country = s.country AND r.region = p.region",
            Box::new(|rows| {
                let joined = left(rows("products"), rows("sellers"), 4, |r| equal(&r[1], &r[5]));
                let joined = left(joined, rows("countries"), 3, |r| equal(&r[9], &r[6]) && r[10].as_i64() > Some(0));
                let joined = left(joined, rows("rates"), 4, |r| equal(&r[12], &r[6]) && equal(&r[13], &r[2]));
                select(joined, &[0, 3, 7, 10, 14, 2])
            }),
        ),
        table(
            "on_sale",
            &["id", "name", "region", "total"],
            1,
            &format!(
                "SELECT p.id, s.name, p.region, p.price + coalesce(s.name, 10) AS total
                 FROM sellers s JOIN products p ON p.seller = s.id WHERE p.price >= {least_price}"
            ),
            Box::new(move |rows| {
                let joined = inner(rows("products"), rows("sellers"), |r| {
                    equal(&r[1], &r[5]) && r[3].as_i64() >= Some(least_price)
                });
                let total = |r: &Row| json!(r[3].as_i64().unwrap() + r[7].as_i64().unwrap_or(10));
                joined.iter().map(|r| vec![r[0].clone(), r[7].clone(), r[2].clone(), total(r)]).collect()
            }),
        ),
        table(
            "variants",
            &["id", "sku", "total", "stock"],
            2,
            "SELECT d.id, o.sku, d.total, o.stock FROM on_sale d
             LEFT JOIN (SELECT * FROM options WHERE stock > 0) o ON o.product = d.id",
            Box::new(|rows| {
                let joined =
                    left(rows("on_sale"), rows("options"), 4, |r| equal(&r[0], &r[4]) && r[6].as_i64() > Some(0));
                select(joined, &[0, 5, 3, 6])
            }),
        ),
        table(
            "namesakes",
            &["id", "other", "price"],
            2,
            "SELECT a.id, b.id AS other, b.price FROM on_sale a JOIN catalog b ON a.name = b.name AND a.id <> b.id",
            Box::new(|rows| {
                select(inner(rows("on_sale"), rows("catalog"), |r| equal(&r[1], &r[6]) && r[0] != r[4]), &[0, 4, 5])
            }),
        ),
    ]
}

fn equal(a: &Value, b: &Value) -> bool {
    !a.is_null() && a == b
}

fn inner(lefts: Vec<Row>, rights: Vec<Row>, on: impl Fn(&Row) -> bool) -> Vec<Row> {
    lefts.into_iter().cartesian_product(rights).map(|(left, right)| [left, right].concat()).filter(on).collect()
}

fn left(lefts: Vec<Row>, rights: Vec<Row>, width: usize, on: impl Fn(&Row) -> bool) -> Vec<Row> {
    let matches = lefts.into_iter().flat_map(|left| {
        let matches = inner(vec![left.clone()], rights.clone(), &on);
        if matches.is_empty() { vec![[left, vec![Value::Null; width]].concat()] } else { matches }
    });
    matches.collect()
}

fn select(rows: Vec<Row>, columns: &[usize]) -> Vec<Row> {
    rows.iter().map(|row| columns.iter().map(|&at| row[at].clone()).collect()).collect()
}
