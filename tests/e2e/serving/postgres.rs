//! The Postgres protocol, through psql, psycopg and the JDBC driver.

use std::process::Command;

use super::{Api, ENDLESS, make_certificate, served_shop, shop, succeed};
use crate::harness::{Ran, Scratch, Service};
use crate::servers::variable;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

fn psql(url: &str, statement: &str) -> Command {
    let mut psql = Command::new(variable("PSQL"));
    psql.args([url, "--no-psqlrc", "--no-password", "--command", statement]);
    psql
}

/// What psql prints, with each run of blanks as one.
#[track_caller]
fn printed(url: &str, statement: &str) -> String {
    succeed(&mut psql(url, statement)).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs tests/servers"]
fn psql_queries_and_describes() {
    let (_scratch, service) = served_shop(&[]);
    let url = service.url("postgres");
    for (statement, expected) in [
        ("SELECT price FROM catalog FOR SYSTEM_TIME AS OF TIMESTAMP '2026-03-03' WHERE id = 'lamp'", "12.25 (1 row)"),
        ("BEGIN; SELECT since, true FROM sellers; COMMIT", "2026-01-01 00:00:00+00 | t (1 row) COMMIT"),
        ("SHOW TABLES", "catalog | derived | id"),
        ("SELECT version()", "PostgreSQL 16.0 (afterimage"),
        ("SELECT count(*) FROM pg_catalog.pg_trigger", "0 (1 row)"),
        (r"\dt", "public | Stock | table |"),
        (r"\dt+ sellers", "iB |"),
        (r"\d", "public | sellers | table |"),
        (r"\d products", "price | numeric(12,2) | | | tags | text[] | | | size | json |"),
        (
            r#"\d "Stock""#,
            r#"not null | units | integer | | | Indexes: "Stock_pkey" PRIMARY KEY, afterimage (shelf, bin)"#,
        ),
        (r"\d+ catalog", "seller | text |"),
        (r"\dn", "public |"),
        (r"\l", "afterimage |"),
    ] {
        let found = printed(&url, statement);
        assert!(found.contains(expected), "{statement}: {found}");
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_stream_is_described_by_the_columns_that_it_shows() {
    let scratch = Scratch::new("CREATE STREAM clicks (page STRING) WITH (FILE = 'clicks', VALUE_FORMAT = 'JSON');");
    scratch.write("clicks", "{\"page\": \"home\"}\n");
    scratch.run_once(0);
    let service = scratch.start(&["serve"]);
    for (statement, expected) in
        [("SELECT * FROM clicks", "page ------ home (1 row)"), (r"\d clicks", "- page | text | | |")]
    {
        let found = printed(&service.url("postgres"), statement);
        assert!(found.ends_with(expected), "{statement}: {found}");
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn psycopg_sends_and_reads_every_type() {
    let (_scratch, service) = served_shop(&[]);
    succeed(
        Command::new(variable("TEST_PYTHON")).arg(format!("{CLIENTS}/with_psycopg.py")).arg(service.url("postgres")),
    );
}

#[test]
#[ignore = "needs tests/servers"]
fn jdbc_reads_metadata_and_prepared_queries() {
    let (_scratch, service) = served_shop(&[]);
    let url = format!("jdbc:{}/afterimage", service.url("postgres").replace("postgres:", "postgresql:"));
    let flags = ["-Duser.timezone=Asia/Kolkata", "-XX:TieredStopAtLevel=1", "-cp", &variable("JDBC_CLASSPATH")];
    succeed(Command::new("java").args(flags).arg(format!("{CLIENTS}/WithJdbc.java")).arg(url));
}

/// The forms of SQL that Grafana's Postgres source uses to fill its query builder, and that its macros expand to.
#[test]
#[ignore = "needs tests/servers"]
fn queries_like_grafanas_are_answered() {
    let (_scratch, service) = served_shop(&[]);
    let url = service.url("postgres");
    let path = "string_to_array(current_setting('search_path'), ',')";
    let is_on_path = format!(
        r#"quote_ident(table_schema) IN (SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
           FROM generate_series(array_lower({path}, 1), array_upper({path}, 1)) AS i, {path} s)"#
    );
    let tables = format!(
        r#"SELECT CASE WHEN {is_on_path} THEN quote_ident(table_name)
             ELSE table_schema || '.' || table_name END AS "table"
           FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
           ORDER BY CASE WHEN {is_on_path} THEN 0 ELSE 1 END, 1"#
    );
    let columns = format!(
        r#"SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
           WHERE CASE WHEN array_length(parse_ident('sellers'), 1) = 2
             THEN quote_ident(table_name) = (parse_ident('sellers'))[2]
             ELSE quote_ident(table_name) = 'sellers' AND {is_on_path} END"#
    );
    let series = r#"SELECT floor(extract(epoch from _valid_from) / 86400) * 86400 AS "time", max(price)
           FROM versions('catalog') WHERE _valid_from BETWEEN '2026-03-02T00:00:00Z' AND '2026-03-03T00:00:00.5Z'
           GROUP BY 1 ORDER BY 1"#;
    for (statement, expected) in [
        ("-- ping", ""),
        ("SELECT current_setting('server_version_num')::int / 100 AS version", "1600 (1 row)"),
        ("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'", "(0 rows)"),
        (&tables, r#""Stock" catalog products sellers (4 rows)"#),
        (&columns, "id | bigint name | text since | timestamp with time zone (3 rows)"),
        (series, "1772409600.0 | 12.25 (1 row)"),
    ] {
        let found = printed(&url, statement);
        assert!(found.ends_with(expected), "{statement}: {found}");
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn a_password_is_checked_by_scram_over_tls() {
    let scratch = shop();
    scratch.run_once(0);
    make_certificate(&scratch);
    let service = scratch.start(&["serve", "--password", "sesame", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let url = |options: &str| format!("{}/afterimage?{options}", service.url("postgres"));
    let verified = format!("sslmode=verify-full&sslrootcert={}", scratch.path("cert.pem").display());
    let strict = format!("{verified}&password=sesame&require_auth=scram-sha-256&channel_binding=require");
    assert!(printed(&url(&strict), "SELECT name FROM sellers").contains("Acme"));
    for (options, words) in [
        ("password=sesam&sslmode=require", "authentication failed"),
        ("sslmode=require", "no password supplied"),
        ("password=sesame&sslmode=disable", "speaks only TLS"),
    ] {
        let ran = Ran::of(&mut psql(&url(options), "SELECT name FROM sellers"));
        assert!(ran.status != 0 && ran.stderr.contains(words), "{options}: {}", ran.stderr);
    }
    assert!(!service.log().contains("sesam"));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_client_that_dies_takes_its_query_with_it() {
    let (scratch, service) = served_shop(&["--query-timeout", "1h"]);
    let api = Api::of(&service);
    let client = Service::start(&mut psql(&service.url("postgres"), ENDLESS), scratch.path("psql.log"));
    api.await_running(1.0);
    drop(client);
    api.await_running(0.0);
}
