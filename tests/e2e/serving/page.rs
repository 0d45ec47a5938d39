//! The web page, in Chromium.

use std::process::Command;

use super::{Api, make_certificate, shop, succeed};
use crate::harness::{Scratch, wait_for};
use crate::servers::variable;

#[test]
#[ignore = "needs tests/servers"]
fn the_page_shows_the_dataflow_a_rows_past_and_answers() {
    let scratch = shop();
    scratch.run_once(0);
    make_certificate(&scratch);
    let service = scratch.start(&["run", "pipeline.sql"]);
    let guarded = scratch.start(&["serve", "--token", "sesame", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/web/page.js")).arg(variable("CHROMIUM"));
    succeed(node.args([service.url("http"), guarded.url("https")]).arg(scratch.path("products.jsonl")));
}

#[test]
fn the_demo_prints_its_page_and_keeps_changing() {
    let scratch = Scratch::new("");
    let mut demo = scratch.start(&["demo"]);
    let api = Api::of(&demo);
    demo.await_log(&format!("{}/#table=catalog&key=", api.url));
    let changes = || api.metric("afterimage_table_changes_total{table=\"catalog\"}");
    let at_first = changes();
    wait_for(|| if changes() > at_first { Ok(()) } else { Err(demo.log()) });
    assert_eq!(demo.stop(), 0, "{}", demo.log());
}
