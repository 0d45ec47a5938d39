//! Random writes from several sessions, with crashes, a failover and a purged log. MySQL's own join is the answer.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{Db, numbers};
use crate::harness::{Scratch, Service, wait_for};
use crate::servers::{OwnServer, variable};
use crate::topic::{Message, Topic};

const PRODUCTS: usize = 12_000;
const PIPELINE: &str = "
    CREATE TABLE sellers WITH (MYSQL_TABLE = '@.sellers');
    CREATE TABLE products WITH (MYSQL_TABLE = '@.products');
    CREATE TABLE catalog AS SELECT p.id, p.stock, p.note, s.sold FROM products p LEFT JOIN sellers s ON p.seller = s.id;";
const MYSQL_JOIN: &str = "FROM products p LEFT JOIN sellers s ON p.seller = s.id ORDER BY p.id";

struct Shop {
    db: Db,
    scratch: Scratch,
    /// Quiet instants, with the join's rows at each.
    instants: Vec<(String, Value)>,
}

impl Shop {
    fn new(mut db: Db, products: usize) -> Self {
        db.run(&format!(
            "CREATE TABLE sellers (id INT PRIMARY KEY, sold INT);
             CREATE TABLE products (id INT PRIMARY KEY, seller INT, stock INT, note INT DEFAULT 0);
             INSERT INTO sellers SELECT n, 0 FROM {};
             INSERT INTO products SELECT n * 2, n % 200, 0, 0 FROM {}",
            numbers(190),
            numbers(products)
        ));
        let scratch = Scratch::new(&db.pipeline(PIPELINE));
        Self { db, scratch, instants: Vec::new() }
    }

    fn start(&self) -> Service {
        self.scratch.start(&["run", "pipeline.sql"])
    }

    /// Two sessions write for as long as `meanwhile` takes, or until each has tried `most` transactions.
    fn write_during(&self, settings: &str, most: usize, meanwhile: impl FnOnce()) {
        let (has_ended, seed) = (AtomicBool::new(false), fastrand::u64(..));
        println!("seed {seed}");
        std::thread::scope(|scope| {
            for writer in 0..2 {
                let (mut session, has_ended) = (self.db.session(&self.db.url), &has_ended);
                session.run(settings);
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed ^ writer);
                    for _ in (0..most).take_while(|&done| done < 20 || !has_ended.load(Ordering::Relaxed)) {
                        // A deadlock or a key that is taken only rolls the transaction back.
                        if session.try_run(&transaction(&mut random)).is_err() {
                            session.run("ROLLBACK");
                        }
                    }
                });
            }
            meanwhile();
            has_ended.store(true, Ordering::Relaxed);
        });
    }

    fn note_instant(&mut self) {
        self.instants.push((self.db.as_of_now(), self.db.rows("p.id, p.stock, p.note, s.sold", MYSQL_JOIN)));
    }

    fn await_copy(&self, rows: usize) {
        self.scratch.await_rows(&format!("SELECT count(*) > {rows} FROM products"), &json!([[true]]));
    }

    #[track_caller]
    fn check(&mut self) {
        self.note_instant();
        self.scratch.run_once(0);
        let present = (String::new(), self.instants.last().unwrap().1.clone());
        for (as_of, expected) in self.instants.iter().chain([&present]) {
            let rows = self.scratch.rows(&format!("SELECT * FROM catalog {as_of} ORDER BY id"));
            let (rows, expected) = (rows.as_array().unwrap(), expected.as_array().unwrap());
            let differing = rows.iter().zip(expected).find(|(row, expected)| row != expected);
            assert_eq!((differing, rows.len()), (None, expected.len()), "{as_of}");
        }
    }
}

fn transaction(random: &mut fastrand::Rng) -> String {
    let mut id = || if random.bool() { random.usize(..40) * 500 } else { random.usize(..PRODUCTS * 2) };
    let (id, other, seller) = (id(), id(), random.usize(1..200));
    match random.u8(..8) {
        0 => format!("INSERT INTO products (id, seller, stock) VALUES ({id}, {seller}, 0)"),
        1 => format!("DELETE FROM products WHERE id = {id}"),
        2 => format!("UPDATE products SET id = {other} WHERE id = {id}"),
        3 => format!("UPDATE products SET note = note + 1 WHERE id BETWEEN {id} AND {id} + 9"),
        4 => format!("UPDATE products SET seller = {seller} WHERE id = {id}"),
        _ => format!(
            "BEGIN; UPDATE products SET stock = stock + 1 WHERE id = {id};
             UPDATE sellers SET sold = sold + 1 WHERE id = {seller}; COMMIT"
        ),
    }
}

const FULL: &str = "SET binlog_row_image = FULL";

#[test]
#[ignore = "needs tests/servers"]
fn the_past_is_right_across_crashes_in_the_copy_and_in_the_log() {
    let mut shop = Shop::new(Db::new(), PRODUCTS);
    // Each new lock lets the copy take one step, so the crash falls right after its first chunk.
    let mut lock = shop.db.session(&shop.db.url);
    lock.run("LOCK TABLES products WRITE");
    let service = shop.start();
    let fetched = "SELECT CAST(COUNT_FETCH AS CHAR) FROM performance_schema.table_io_waits_summary_by_table
        WHERE OBJECT_SCHEMA = DATABASE() AND OBJECT_NAME = 'products' AND COUNT_FETCH > 0";
    wait_for(|| {
        lock.run("LOCK TABLES products WRITE");
        shop.db.texts(fetched).pop().ok_or_else(|| service.log())
    });
    shop.await_copy(0);
    drop(service);
    println!("copied before the crash: {}", shop.scratch.rows("SELECT count(*) FROM products"));
    lock.run("UNLOCK TABLES");
    shop.write_during(FULL, 400, || {});
    shop.note_instant();
    for rows in [PRODUCTS / 4, PRODUCTS * 9 / 10, 0] {
        let service = shop.start();
        shop.write_during(FULL, 400, || shop.await_copy(rows));
        drop(service);
        shop.note_instant();
    }
    shop.check();
    let steps_back = "SELECT count(*) FROM changes('sellers')
        WHERE _op = 'update' AND CAST(_new AS INT) <> CAST(_old AS INT) + 1";
    assert_eq!(shop.scratch.rows(steps_back), json!([[0]]), "each change is there once");
}

#[test]
#[ignore = "needs tests/servers"]
fn a_copy_under_partial_images_ends_right() {
    let mut shop = Shop::new(Db::new(), PRODUCTS);
    shop.write_during("SET binlog_row_image = MINIMAL", 5_000, || _ = shop.scratch.run_once(0));
    shop.check();
}

#[test]
#[ignore = "needs tests/servers"]
fn tables_of_one_server_share_a_connection_and_each_commit() {
    let server = OwnServer::start("mysql");
    let mut db = Db::on(&server.variable("MYSQL_URL"));
    db.run("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (0); INSERT INTO b VALUES (0)");
    let scratch = db.follow(&["a", "b"]);
    scratch.run_once(0);
    let service = scratch.start(&["run", "pipeline.sql"]);
    let counts = "SELECT (SELECT count(*) FROM a) a, (SELECT count(*) FROM b) b";
    for round in 0..10 {
        (1..=20).for_each(|at| {
            db.run(&format!("BEGIN; INSERT a VALUE ({0}); INSERT b VALUE ({0}); COMMIT", round * 20 + at))
        });
        let rows = scratch.rows(counts);
        assert_eq!(rows[0][0], rows[0][1]);
    }
    scratch.await_rows(counts, &json!([[201, 201]]));

    server.stop();
    service.await_log("will try MySQL again");
    server.resume();
    let mut db = Db::connect(&db.url, &db.name);
    db.run(&format!("INSERT INTO {}.a VALUES (-1)", db.name));
    scratch.await_rows(counts, &json!([[202, 201]]));
    assert_eq!(db.texts("SELECT 'one' FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'"), ["one"]);
}

#[test]
#[ignore = "needs tests/servers"]
fn a_failover_loses_nothing_and_a_purged_log_is_healed() {
    let [primary, replica] = [(); 2].map(|()| OwnServer::start("mysql"));
    let (url, replica_url) = (primary.variable("MYSQL_URL"), replica.variable("MYSQL_URL"));
    let mut admin = Db::connect(&replica_url, "");
    admin.run(&format!(
        "SET GLOBAL server_id = 2; FLUSH BINARY LOGS;
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root',
             SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1;
         START REPLICA",
        url::Url::parse(&url).unwrap().port().unwrap()
    ));
    let mut shop = Shop::new(Db::on(&url), 1_000);
    shop.scratch.run_once(0);
    let service = shop.start();
    shop.write_during(FULL, 100, || service.await_log("running on"));
    shop.note_instant();
    drop(service);
    shop.write_during(FULL, 100, || {});
    shop.note_instant();

    let executed = shop.db.texts("SELECT @@GLOBAL.gtid_executed").remove(0);
    admin.run(&format!("DO WAIT_FOR_EXECUTED_GTID_SET('{executed}'); STOP REPLICA; RESET REPLICA ALL"));
    drop(primary);
    shop.db = shop.db.session(&replica_url);
    shop.scratch.write("pipeline.sql", shop.db.pipeline(PIPELINE));
    shop.write_during(FULL, 100, || {});
    shop.check();

    shop.write_during(FULL, 100, || {});
    shop.db.run("DELETE FROM products WHERE id > 500");
    purge(&mut shop.db);
    let stopped = shop.scratch.run_once(1);
    assert!(stopped.contains("has purged") && stopped.contains("afterimage resnapshot"), "{stopped}");
    let ran = shop.scratch.call(&["resnapshot", "pipeline.sql"]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    shop.check();
    let gaps = "SELECT relation FROM system.rejects WHERE reason LIKE 'a gap was healed%purged%' ORDER BY 1";
    assert_eq!(shop.scratch.rows(gaps), json!([["products"], ["sellers"]]));
}

/// A file that a reader still has open stays, so it may take several tries.
fn purge(db: &mut Db) {
    wait_for(|| {
        db.run("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY");
        let left = db.texts("SELECT GTID_SUBTRACT(@@GLOBAL.gtid_executed, @@GLOBAL.gtid_purged)").remove(0);
        if left.is_empty() { Ok(()) } else { Err(left) }
    });
}

#[test]
#[ignore = "needs tests/servers"]
fn resnapshot_beside_a_writer_finds_what_the_log_did_not_tell() {
    let mut db = Db::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5)");
    let scratch = db.follow(&["t"]);
    let _service = scratch.start(&["run", "pipeline.sql"]);
    scratch.await_rows("SELECT count(*) FROM t", &json!([[5]]));
    db.run("SET sql_log_bin = 0; DELETE FROM t WHERE id > 2; UPDATE t SET n = 9 WHERE id = 2; SET sql_log_bin = 1");
    let ran = scratch.call(&["resnapshot", "pipeline.sql", "t"]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    scratch.await_rows("SELECT * FROM t ORDER BY id", &json!([[1, 1], [2, 9]]));
    assert_eq!(scratch.rows("SELECT count(*) FROM versions('t') WHERE id = 1"), json!([[1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_topic_goes_on_from_the_copy_of_its_table() {
    let (mut db, topic) = (Db::new(), Topic::new(1));
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 1)");
    // Makes the change, and gives Debezium's message for it.
    let change = |db: &mut Db, id: i32, n: Option<i32>| {
        db.run(&n.map_or(format!("DELETE FROM t WHERE id = {id}"), |n| format!("REPLACE t VALUES ({id}, {n})")));
        let own = "SELECT CONCAT(@@server_uuid, ':', REGEXP_SUBSTR(@@GLOBAL.gtid_executed, '[0-9]+$'))";
        let source = json!({ "gtid": db.texts(own)[0], "file": "binlog.000001", "pos": 4, "ts_us": afterimage_model::time::now() });
        let (op, after) = n.map_or(("d", json!(null)), |n| ("u", json!({ "id": id, "n": n })));
        let value = json!({ "op": op, "before": { "id": id }, "after": after, "source": source });
        Message { key: Some(json!({ "id": id }).to_string()), value: Some(value.to_string()), ..Message::default() }
    };
    let (deleted, again) = (change(&mut db, 2, None), [change(&mut db, 2, Some(2)), change(&mut db, 2, Some(3))]);
    let scratch = Scratch::new(&db.pipeline(&format!(
        "SET 'kafka.bootstrap.servers' = '{}';
         CREATE TABLE t (id INT PRIMARY KEY, n INT)
         WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON', SNAPSHOT_FROM = '@.t');",
        variable("KAFKA"),
        topic.name
    )));
    scratch.run_once(0);

    // Debezium lags, so what the copy already has comes after it.
    let tombstone = Message { key: deleted.key.clone(), ..Message::default() };
    topic.send([deleted, tombstone].into_iter().chain(again).chain([change(&mut db, 1, Some(4))]));
    scratch.run_once(0);
    let versions = "SELECT id, n, _valid_to IS NULL FROM versions('t') ORDER BY id, _valid_from";
    assert_eq!(scratch.rows(versions), json!([[1, 1, false], [1, 4, true], [2, 3, true]]));

    topic.send([change(&mut db, 2, None)]);
    topic.delete_before(0, 6);
    assert!(scratch.run_once(1).contains("there is a gap"));
    let ran = scratch.call(&["resnapshot", "pipeline.sql"]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_eq!(scratch.rows("SELECT * FROM t"), json!([[1, 4]]));
    assert_eq!(scratch.rows("SELECT position FROM system.rejects"), json!([["gap"]]));
}
