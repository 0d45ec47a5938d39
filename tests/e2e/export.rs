//! What other engines read: exports, and the history in place.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Ran, Scratch};
use crate::market::{at, files_under, market, product, seller};
use crate::operations::documented;
use crate::servers::variable;

const DUCKDB: &str = "
import duckdb, json, sys
print(json.dumps(duckdb.connect().execute(sys.argv[1]).fetchall(), default=str))";

const SPARK: &str = "
import json, sys
from pyspark.sql import SparkSession
session = SparkSession.builder.master('local[1]').config('spark.ui.enabled', 'false')
session = session.config('spark.driver.host', '127.0.0.1').config('spark.sql.session.timeZone', 'UTC').getOrCreate()
print(json.dumps([session.sql(query).collect() for query in sys.argv[1:]], default=str))";

#[track_caller]
fn python(scratch: &Scratch, interpreter: &str, program: &str, queries: &[&str]) -> Value {
    let mut command = Command::new(variable(interpreter));
    command.args(["-c", program]).args(queries).current_dir(scratch.path("")).env("SPARK_LOCAL_IP", "127.0.0.1");
    // Java reads the names of files in the locale's encoding.
    let ran = Ran::of(command.env("LC_ALL", "C.UTF-8"));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    serde_json::from_str(ran.stdout.lines().last().unwrap()).unwrap()
}

/// With a seller whose name is no fit for a folder's.
fn exported() -> Scratch {
    let shop = market();
    shop.append("sellers.jsonl", seller(50, 2, "../さくら 100%=", "", "owner"));
    shop.run_once(0);
    let exports: [&[&str]; 3] = [
        &["products", "--to", "present"],
        &["catalog", "--as-of", &at(2), "--to", "past"],
        &["catalog", "--versions", "--partition-by", "seller", "--to", "versions"],
    ];
    for args in exports {
        let ran = shop.call(&[&["export"], args].concat());
        assert_eq!(ran.status, 0, "{}", ran.stderr);
    }
    shop
}

/// Three queries, each of one export, and their answers.
fn checks(read: impl Fn(&str) -> String) -> ([String; 3], Value) {
    let queries = [
        format!("SELECT id, price, tags FROM {} ORDER BY id", read("present")),
        format!("SELECT id, seller FROM {} ORDER BY id", read("past")),
        format!("SELECT seller, second(_valid_from), _actor FROM {} WHERE id = 2 ORDER BY 2", read("versions")),
    ];
    let answers = json!([
        [[1, "9.00", ["new"]], [2, null, ["new"]]],
        [[1, "Hanbit"], [2, null], [3, null]],
        [[null, 1, "import"], ["Sakura", 5, "import"], ["Sakura", 20, "bot"], ["../さくら 100%=", 50, "owner"]],
    ]);
    (queries, answers)
}

#[test]
#[ignore = "needs tests/servers"]
fn duckdb_reads_exports() {
    let shop = exported();
    let (queries, answers) = checks(|folder| format!("read_parquet('{folder}/**/*.parquet')"));
    assert_eq!(Value::from_iter(queries.map(|query| python(&shop, "TEST_PYTHON", DUCKDB, &[&query]))), answers);
}

#[test]
#[ignore = "needs tests/servers"]
fn spark_reads_exports() {
    let shop = exported();
    let (queries, answers) = checks(|folder| format!("parquet.`{}`", shop.path(folder).display()));
    assert_eq!(python(&shop, "SPARK_PYTHON", SPARK, &queries.each_ref().map(String::as_str)), answers);
}

#[test]
#[ignore = "needs tests/servers"]
fn duckdb_reads_the_raw_history_as_documented() {
    let shop = market();
    assert_eq!(shop.call(&["compact"]).status, 0);
    shop.append("products.jsonl", product(22, 4, 1, "Tray", None, "") + &product(24, 4, 1, "Tin", Some("2.50"), ""));
    shop.run_once(0);
    let script = documented("format.md", "## Reading it without afterimage", "sql");
    let mut rows = python(&shop, "TEST_PYTHON", DUCKDB, &[&script]);
    rows.as_array_mut().unwrap().sort_by_key(|row| row[0].as_i64());
    assert_eq!(rows, json!([[1, "Teapot", "9.00"], [2, "Whisk", null], [3, "Kettle", "30.00"], [4, "Tin", "2.50"]]));
}

#[test]
fn an_export_stays_in_its_folder_and_overwrites_nothing() {
    let shop = exported();
    assert_eq!(files_under(&shop.path("versions")).len(), 6);
    assert_eq!(shop.call(&["export", "sellers", "--to", "present"]).status, 2);
    assert_eq!(shop.call(&["export", "sellers", "--partition-by", "nope", "--to", "new"]).status, 2);
    assert_eq!(shop.call(&["export", "sellers", "--as-of", "2001-01-01", "--to", "new"]).status, 0);
    assert_eq!(files_under(&shop.path("new")).len(), 2);
}
