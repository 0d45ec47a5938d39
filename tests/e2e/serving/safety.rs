//! Who is let in, and what a query cannot do.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use reqwest::blocking::Client;
use serde_json::json;

use super::{Api, ENDLESS, lines, make_certificate, product, send, served_shop, shop};

#[test]
fn other_machines_are_not_served_without_credentials() {
    let scratch = shop();
    for (call, words) in [
        (&["serve", "--http", "0.0.0.0:0"][..], "AFTERIMAGE_TOKEN"),
        (&["serve", "--http", "[::]:0", "--password", "x"], "AFTERIMAGE_TOKEN"),
        (&["run", "pipeline.sql", "--pg", "0.0.0.0:0", "--token", "x"], "AFTERIMAGE_PASSWORD"),
        (&["serve", "--token", ""], "is empty"),
        (&["serve", "--tls-cert", "pipeline.sql", "--tls-key", "pipeline.sql"], "for TLS"),
    ] {
        let ran = scratch.call(call);
        assert!(ran.status == 2 && ran.stderr.contains(words), "{call:?}: {}", ran.stderr);
    }
}

#[test]
fn a_token_is_asked_for_over_tls() {
    let scratch = shop();
    scratch.run_once(0);
    make_certificate(&scratch);
    let service = scratch.start(&["serve", "--token", "sesame", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let url = service.url("https");
    let certificate = reqwest::Certificate::from_pem(&fs::read(scratch.path("cert.pem")).unwrap()).unwrap();
    let api = Api { client: Client::builder().no_proxy().add_root_certificate(certificate).build().unwrap(), url };

    for path in ["/metrics", "/v1/status", "/v1/tables/sellers/rows/1"] {
        assert_eq!(send(api.get(path)).0, 401);
        assert_eq!(send(api.get(path).bearer_auth("sesam")).0, 401);
        assert_eq!(send(api.get(path).bearer_auth("sesame").header("Host", "history.example")).0, 200);
    }
    assert_eq!(send(api.sql("SELECT 1")).0, 401);
    assert_eq!(send(api.get("/readyz")).0, 200);
    assert!(api.client.get(api.url.replace("https", "http")).send().is_err());
    assert!(!service.log().contains("sesame"));
}

#[test]
fn a_long_message_is_not_read_before_the_login() {
    let (_scratch, service) = served_shop(&["--password", "sesame"]);
    let body = vec![b' '; 64 << 20];
    for kind in [b'Q', b'p'] {
        let mut client = TcpStream::connect(service.url("postgres").trim_start_matches("postgres://")).unwrap();
        let startup = b"\0\0\0\x10\0\x03\0\0user\0a\0\0";
        client.write_all(&[&startup[..], &[kind], &(512_u32 << 20).to_be_bytes()].concat()).unwrap();
        assert!(client.write_all(&body).is_err());
    }
}

#[test]
fn a_page_of_another_site_reads_nothing() {
    let (_scratch, service) = served_shop(&[]);
    let api = Api::of(&service);
    for (name, value, status) in [
        ("Origin", api.url.as_str(), 200),
        ("Host", "localhost:1", 200),
        ("Origin", "http://shop.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Host", "rebound.example", 403),
        ("Host", "127.0.0.1.rebound.example", 403),
        ("Sec-Fetch-Site", "cross-site", 403),
    ] {
        for request in [api.sql("SELECT 1"), api.get("/metrics"), api.get("/v1/tables/sellers/rows/1")] {
            assert_eq!(send(request.header(name, value)).0, status, "{name}: {value}");
        }
    }
}

#[test]
fn no_statement_writes_reaches_a_file_or_ends_the_process() {
    let (scratch, service) = served_shop(&["--memory", "128MiB"]);
    let api = Api::of(&service);
    let too_long = format!("SELECT '{}'", "x".repeat(1 << 20));
    let too_deep = format!("SELECT 1{}", "+1".repeat(400_000));
    for (sql, status) in [
        ("COPY sellers TO 'copy.csv'", 400),
        ("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'pipeline.sql'", 400),
        ("SELECT * FROM 'sellers.jsonl'", 400),
        ("DELETE FROM sellers", 400),
        ("SET datafusion.runtime.memory_limit = '1G'", 400),
        (&too_long, 413),
        (&too_deep, 400),
        ("SELECT range(1000000000000 * id) FROM sellers", 422),
        ("SELECT repeat(name, 2000000000) FROM sellers", 422),
        ("SELECT array_agg(value) FROM generate_series(1, 1000000000)", 422),
    ] {
        let (found, body) = send(api.sql(sql));
        assert_eq!(found, status, "{:.80}: {body:.200}", sql);
    }
    assert!(!scratch.path("copy.csv").exists());
    let small = lines(api.sql("SELECT repeat('ab', 2) AS a, range(1, 6, 2) AS b, lpad('x', 2) AS c"));
    assert_eq!(small, [json!({"a": "abab", "b": [1, 3, 5], "c": " x"})]);
}

#[test]
fn a_query_ends_at_its_time_limit_even_if_nobody_reads() {
    let (_scratch, service) = served_shop(&["--query-timeout", "3s"]);
    let api = Api::of(&service);
    let unread = api.sql("SELECT * FROM generate_series(1, 9000000000000000)").send().unwrap();
    let (status, body) = send(api.sql(ENDLESS));
    assert!(status == 504 && body.contains("time limit of 3s"), "{body}");
    api.await_running(0.0);
    assert!(unread.status() == 504 || unread.bytes().is_err());
}

#[test]
fn capture_goes_on_while_queries_take_every_turn() {
    let scratch = shop();
    scratch.run_once(0);
    let service = scratch.start(&["run", "pipeline.sql", "--max-queries", "2", "--query-timeout", "1h"]);
    let api = Api::of(&service);
    let request = format!("POST /v1/sql HTTP/1.1\r\nContent-Length: {}\r\n\r\n{ENDLESS}", ENDLESS.len());
    let clients = [(); 4].map(|()| {
        let mut client = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
        client.write_all(request.as_bytes()).unwrap();
        client
    });
    api.await_running(4.0);
    scratch.append("products.jsonl", product("lamp", "Lamp", 1.0, "cy", 5));
    scratch.await_rows("SELECT price FROM catalog WHERE id = 'lamp'", &json!([[1.0]]));

    // A client that hangs up takes its query with it.
    drop(clients);
    api.await_running(0.0);
}
