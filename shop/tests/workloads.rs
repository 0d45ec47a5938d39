//! Each workload keeps the promise that the benchmarks rely on.
#![cfg(test)]

use afterimage_shop::{Config, Event, Shape, Table, Workload};
use serde_json::{Map, Value};

const PRODUCTS: usize = 1_500;
type Row = Map<String, Value>;

fn shop(workload: Workload) -> Config {
    Config { products: PRODUCTS as u32, sellers: 50, categories: 10, workload, ..Config::default() }
}

fn envelope(event: &Event) -> Value {
    serde_json::from_str(&event.value).unwrap()
}

fn rows(config: Config, table: Table) -> Vec<Row> {
    let row = |event: Event| match envelope(&event)["after"].take() {
        Value::String(document) => serde_json::from_str(&document).unwrap(),
        object => serde_json::from_value(object).unwrap(),
    };
    config.events().filter(|event| event.table == table).map(row).collect()
}

fn edited<'a>(old: &Row, new: &'a Row) -> Vec<&'a str> {
    let names = new.keys().map(String::as_str);
    names.filter(|name| !["synced_at", "updated_by"].contains(name) && old[*name] != new[*name]).collect()
}

#[test]
fn the_seed_decides_every_byte() {
    let config = shop(Workload::Nightly { nights: 2 });
    assert!(config.events().eq(config.events()));
    assert_ne!(rows(config, Table::Sellers), rows(Config { seed: 2, ..config }, Table::Sellers));
}

#[test]
fn a_night_edits_one_product_in_ten_and_resyncs_all() {
    let products = rows(shop(Workload::Nightly { nights: 2 }), Table::Products);
    let mut changed = 0;
    for (old, new) in products.iter().zip(&products[PRODUCTS..]) {
        assert_ne!(old["synced_at"], new["synced_at"]);
        match edited(old, new).len() {
            0 => assert_eq!(old["updated_by"], new["updated_by"]),
            1..=3 => changed += 1,
            more => panic!("{more} fields changed"),
        }
    }
    assert!((110..190).contains(&changed), "{changed}");
}

#[test]
fn a_sale_changes_every_price_and_nothing_else() {
    let products = rows(shop(Workload::Sale), Table::Products);
    assert_eq!(products.len(), 2 * PRODUCTS);
    assert!(products.iter().zip(&products[PRODUCTS..]).all(|(old, new)| edited(old, new) == ["price"]));
}

#[test]
fn the_renamed_seller_holds_a_third_of_the_products() {
    let sellers = rows(shop(Workload::FanOut), Table::Sellers);
    assert_eq!(edited(&sellers[0], &sellers[50]), ["name"]);
    let products = rows(shop(Workload::FanOut), Table::Products);
    let held = products.iter().filter(|product| product["seller_id"] == sellers[50]["id"]).count();
    assert!((440..560).contains(&held), "{held}");
}

#[test]
fn both_shapes_carry_the_same_sixty_fields() {
    let mysql = rows(shop(Workload::Load), Table::Products);
    let mongodb = rows(Config { shape: Shape::MongoDb, ..shop(Workload::Load) }, Table::Products);
    for (row, document) in mysql.iter().zip(&mongodb) {
        assert_eq!((row.len(), document.len()), (60, 60));
        assert_eq!(document["_id"]["$oid"].as_str().unwrap().len(), 24);
        for (name, value) in row.iter().filter(|(name, _)| *name != "id") {
            let field = &document[name];
            assert_eq!(field.get("$numberDecimal").or(field.get("$date")).unwrap_or(field), value);
        }
    }
}

#[test]
fn times_and_binlog_positions_increase() {
    let place = |event: Event| ["ts_us", "pos"].map(|field| envelope(&event)["source"][field].as_u64().unwrap());
    let places: Vec<_> = shop(Workload::Sale).events().map(place).collect();
    assert!(places.is_sorted_by(|a, b| a[0] < b[0] && a[1] < b[1]));
}

#[test]
fn each_table_and_round_gets_a_file() {
    let folder = tempfile::tempdir().unwrap();
    shop(Workload::FanOut).write(folder.path()).unwrap();
    let lines = |name| std::fs::read_to_string(folder.path().join(name)).unwrap().lines().count();
    let files = ["categories-0000.jsonl", "sellers-0000.jsonl", "products-0000.jsonl", "sellers-0001.jsonl"];
    assert_eq!(files.map(lines), [10, 50, PRODUCTS, 1]);
}
