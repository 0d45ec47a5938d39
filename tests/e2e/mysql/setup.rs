//! What `check` says of a server that is not ready.

use super::Db;
use crate::harness::Scratch;
use crate::servers::OwnServer;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY) WITH (MYSQL_TABLE = '@.t');";

#[test]
#[ignore = "needs tests/servers"]
fn check_prints_statements_that_make_the_server_ready() {
    let server = OwnServer::start("mysql");
    let mut db = Db::on(&server.variable("MYSQL_URL"));
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE USER reader IDENTIFIED BY 'hunter2';
         SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE; SET GLOBAL gtid_mode = OFF;
         SET GLOBAL enforce_gtid_consistency = OFF, GLOBAL binlog_format = MIXED",
    );
    let scratch = Scratch::new(&db.pipeline(TABLE).replace("root@", "reader:hunter2@"));
    let ran = scratch.call(&["check", "pipeline.sql"]);
    assert_eq!(ran.status, 1, "{}", ran.stdout);
    assert!(!format!("{}{}{}", ran.stdout, ran.stderr, scratch.run_once(1)).contains("hunter2"));
    let remedies = ran.stdout.lines().filter(|line| line.ends_with(';')).filter_map(|line| line.rsplit(": ").next());
    remedies.for_each(|statements| db.run(statements));
    db.run("INSERT INTO t VALUES (1)");
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT * FROM t"), serde_json::json!([[1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn check_names_a_wrong_key_a_missing_table_and_a_cascade() {
    let mut db = Db::new();
    let scratch = Scratch::new(&db.pipeline(TABLE));
    let check = |status| {
        let ran = scratch.call(&["check", "pipeline.sql"]);
        assert_eq!(ran.status, status, "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    };
    assert!(check(1).contains("doesn't exist"));
    db.run("CREATE TABLE t (id INT, n INT NOT NULL)");
    assert!(check(1).contains("has no primary key"));
    db.run("ALTER TABLE t ADD PRIMARY KEY (n, id)");
    assert!(check(1).contains("whose key is (n, id)"));
    db.run(
        "CREATE TABLE parent (n INT PRIMARY KEY);
         ALTER TABLE t ADD UNIQUE (id), ADD CONSTRAINT up FOREIGN KEY (n) REFERENCES parent (n) ON DELETE CASCADE",
    );
    assert!(check(0).contains(&format!("cascades from {}.parent", db.name)));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_server_is_read_over_tls_and_its_certificate_checked() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY)");
    let authority = db.texts("SELECT CONCAT(@@datadir, 'ca.pem')").remove(0);
    let check = |options: &str| {
        let pipeline = db.pipeline(TABLE).replace(&db.url, &format!("{}?{options}", db.url));
        Scratch::new(&pipeline).call(&["check", "pipeline.sql"])
    };
    assert!(check("require_ssl=true").stdout.contains("UnknownIssuer"));
    // The certificate that a server makes for itself names no host, which shows once its authority is trusted.
    let named = check(&format!("ssl_ca={authority}")).stdout;
    assert!(named.contains("certificate not valid for name"), "{named}");
    let trusted = check("require_ssl=true&verify_ca=false");
    assert_eq!(trusted.status, 0, "{}{}", trusted.stdout, trusted.stderr);
}
