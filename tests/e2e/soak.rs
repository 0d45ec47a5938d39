//! Kills, a full disk, a second writer and a clock that steps back, on real servers, against a ledger of the writes.
//!
//! `SOAK_KILLS=200` is the full size. From 50 on it has servers of its own, restarts them, and checks that memory,
//! files and commits stay level.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use afterimage_history::Store;
use afterimage_model::time;
use fastrand::Rng;
use itertools::Itertools;
use mongodb::bson::doc;
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::harness::{Scratch, Service};
use crate::market::files_under;
use crate::mysql::Db;
use crate::servers::{OwnServer, variable};
use crate::sinks::targets::{Collection, Index, compacted};
use crate::topic::{Message, Topic};

const RUN: &[&str] = &["run", "pipeline.sql"];
const TABLES: [&str; 3] = ["in_mysql", "in_mongodb", "in_kafka"];
const KEYS: i64 = 40;
const LONG_FROM: usize = 50;
/// A long soak has a calm spell after this many kills.
const SPELL_EVERY: usize = 25;
/// The writer cleans up every ten seconds.
const SPELL: Duration = Duration::from_secs(11);

/// The three sources, and every write that they have acknowledged.
struct Sources {
    random: Rng,
    mysql: Db,
    mongodb: Collection,
    kafka: Topic,
    /// Each table's keys, with the number that each write gave them, or `None` for a delete.
    ledger: [BTreeMap<i64, Vec<Option<i64>>>; 3],
    writes: i64,
    bad_records: usize,
}

/// As measured in one calm spell.
#[derive(Debug)]
struct Level {
    peak_kib: u64,
    runs: u64,
    /// With those that wait out their grace period.
    files: usize,
    manifest_bytes: u64,
    /// The median time from a write until a commit has it.
    freshness: Duration,
}

fn note(n: i64) -> String {
    format!("{n} 한 {}", "x".repeat(n as usize % 50))
}

impl Sources {
    fn write(&mut self) {
        let mut messages = Vec::new();
        for table in (0..TABLES.len()).cycle().take(15) {
            self.writes += 1;
            let (id, n) = (self.random.i64(0..KEYS), self.writes);
            let writes = self.ledger[table].entry(id).or_default();
            let deletes = matches!(writes.last(), Some(Some(_))) && self.random.u8(..6) == 0;
            writes.push((!deletes).then_some(n));
            let documents = &self.mongodb.documents;
            match (TABLES[table], deletes) {
                ("in_mysql", true) => self.mysql.run(&format!("DELETE FROM t WHERE id = {id}")),
                ("in_mysql", false) => self.mysql.run(&format!(
                    "INSERT INTO t VALUES ({id}, {n}, '{}') AS new ON DUPLICATE KEY UPDATE n = new.n, note = new.note",
                    note(n)
                )),
                ("in_mongodb", true) => _ = self.mongodb.wait(documents.delete_one(doc! {"_id": id})),
                ("in_mongodb", false) => {
                    let set = doc! {"$set": {"n": n, "note": note(n)}};
                    self.mongodb.wait(documents.update_one(doc! {"_id": id}, set).upsert(true));
                }
                _ => {
                    messages.push((id, n, if deletes { "d" } else { "u" }, json!({"id": id, "n": n, "note": note(n)})))
                }
            }
        }
        (self.writes, self.bad_records) = (self.writes + 1, self.bad_records + 1);
        messages.push((0, self.writes, "u", json!({"id": 0, "n": "bad"})));
        let now = time::now() / time::MILLISECOND;
        let message = |(id, pos, op, row): &(i64, i64, &str, Value)| {
            let source = json!({"ts_ms": now, "server_id": 1, "file": "binlog.000001", "pos": pos});
            let event = json!({"op": op, if *op == "d" { "before" } else { "after" }: row, "source": source});
            let key = Some(json!({"id": id}).to_string());
            Message { partition: *id as i32 % 2, key, value: Some(event.to_string()), time_ms: None }
        };
        // The connector sends some of them again.
        self.kafka.send(messages.iter().chain(&messages[self.random.usize(..=messages.len())..]).map(message));
    }

    fn present(&self, table: usize, id: i64) -> Option<i64> {
        *self.ledger[table].get(&id)?.last()?
    }

    /// Waits until the store has as many versions as there were writes.
    fn await_all(&self, store: &Store, service: &Service) {
        let started = Instant::now();
        let is_whole = || {
            let snapshot = store.snapshot().unwrap().unwrap();
            TABLES.iter().zip(&self.ledger).all(|(name, keys)| {
                let changed = snapshot.checkpoint().status[&snapshot.catalog().find(name).unwrap().id].changed;
                changed >= keys.values().map(Vec::len).sum::<usize>() as u64
            })
        };
        while !is_whole() {
            assert!(started.elapsed() < Duration::from_secs(120), "writes are missing: {}", service.log());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn check(&self, scratch: &Scratch, index: &Index, published: &Topic) {
        for (name, keys) in TABLES.iter().zip(&self.ledger) {
            let key = if *name == "in_mongodb" { "_id" } else { "id" };
            let all = || keys.iter().flat_map(|(id, writes)| writes.iter().map(move |n| (id, *n)));
            let changes = format!(
                "SELECT {key}, CAST(_new AS BIGINT) FROM changes('{name}') WHERE _column = 'n' OR _op = 'delete' ORDER BY 1, _seq"
            );
            assert_eq!(scratch.rows(&changes), json!(all().collect_vec()), "{name}");
            let versions = all().filter_map(|(id, n)| Some((id, n?, note(n?)))).collect_vec();
            assert_eq!(
                scratch.rows(&format!("SELECT {key}, n, note FROM versions('{name}') ORDER BY 1, 2")),
                json!(versions)
            );
        }
        assert_eq!(scratch.rows("SELECT count(*) FROM system.rejects"), json!([[self.bad_records]]));
        let joined = (0..KEYS)
            .filter_map(|id| Some(json!([id, self.present(0, id)?, self.present(1, id), self.present(2, id)])));
        let joined: Value = joined.collect();
        assert_eq!(scratch.rows("SELECT * FROM joined ORDER BY id"), joined);
        for held in [index.held(), compacted(published)] {
            let rows = held.values().map(|row| json!([row["id"], row["a"], row["b"], row["c"]]));
            assert_eq!(rows.sorted_by_key(|row| row[0].as_i64()).collect::<Value>(), joined);
        }
    }

    fn calm_spell(&mut self, scratch: &Scratch, store: &Store, service: &Service) -> Level {
        let (started, mut waits) = (Instant::now(), Vec::new());
        while started.elapsed() < SPELL {
            self.write();
            let written = Instant::now();
            self.await_all(store, service);
            waits.push(written.elapsed());
        }
        waits.sort();
        let status = fs::read_to_string(format!("/proc/{}/status", service.pid().as_raw_nonzero())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        let manifests = files_under(&scratch.path("data/commits"));
        Level {
            peak_kib: peak.parse().unwrap(),
            runs: scratch.rows("SELECT sum(runs) FROM system.status")[0][0].as_u64().unwrap(),
            files: files_under(&scratch.path("data")).len(),
            manifest_bytes: manifests.iter().filter_map(|path| Some(path.metadata().ok()?.len())).max().unwrap(),
            freshness: waits[waits.len() / 2],
        }
    }
}

#[test]
#[ignore = "needs tests/servers"]
fn nothing_is_lost_repeated_or_bent() {
    let kills = std::env::var("SOAK_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let own =
        ["mysql", "mongodb", "kafka"].into_iter().filter(|_| kills >= LONG_FROM).map(OwnServer::start).collect_vec();
    let url = |at: usize, name| own.get(at).map_or_else(|| variable(name), |server| server.variable(name));
    let (mysql, mongodb, kafka) = (url(0, "MYSQL_URL"), url(1, "MONGODB_URL"), url(2, "KAFKA"));
    let (mut database, index, published) = (Db::on(&mysql), Index::new(), Topic::named_on(&kafka));
    database.run("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT, note TEXT)");
    let mut sources = Sources {
        random: Rng::with_seed(1),
        mysql: database.session(&mysql),
        mongodb: Collection::on(&mongodb),
        kafka: Topic::named_on(&kafka).created(2),
        ledger: Default::default(),
        writes: 0,
        bad_records: 0,
    };
    sources.mongodb.command(doc! {"create": sources.mongodb.documents.name()});
    let scratch = Scratch::new(&format!(
        "SET 'mysql.url' = '{mysql}'; SET 'mongodb.url' = '{mongodb}'; SET 'kafka.bootstrap.servers' = '{kafka}';
         SET 'elasticsearch.url' = '{}';
         CREATE TABLE in_mysql (id BIGINT PRIMARY KEY, n BIGINT, note STRING) WITH (MYSQL_TABLE = '{}.t');
         CREATE TABLE in_mongodb (_id BIGINT PRIMARY KEY, n BIGINT, note STRING) WITH (MONGODB_COLLECTION = '{}');
         CREATE TABLE in_kafka (id BIGINT PRIMARY KEY, n BIGINT, note STRING)
         WITH (KAFKA_TOPIC = '{}', VALUE_FORMAT = 'DEBEZIUM_JSON');
         CREATE TABLE joined AS SELECT a.id, a.n AS a, b.n AS b, c.n AS c
           FROM in_mysql a LEFT JOIN in_mongodb b ON a.id = b._id LEFT JOIN in_kafka c ON a.id = c.id;
         CREATE SINK search FROM joined WITH (ELASTICSEARCH_INDEX = '{}');
         CREATE SINK published FROM joined WITH (KAFKA_TOPIC = '{}');",
        variable("ELASTICSEARCH_URL"),
        database.name,
        sources.mongodb.name(),
        sources.kafka.name,
        index.name,
        published.name,
    ));
    scratch.run_once(0);
    let (store, mut random) = (Store::open(&scratch.path("data").to_string_lossy()).unwrap(), Rng::with_seed(2));
    let start = |command: &mut _| {
        let service = scratch.start_command(command);
        service.await_log("running on");
        service
    };

    let mut levels = Vec::new();
    for kill in 1..=kills {
        let service = match kill % 10 {
            // It dies while it starts.
            1 | 6 => scratch.start(RUN),
            2 => {
                // No file may grow past a size that the log stays under, and no commit does.
                let mut full = start(&mut scratch.command_after("trap '' XFSZ", RUN));
                let limit = Some(random.u64(1_500..2_500));
                prlimit(Some(full.pid()), Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
                sources.write();
                assert!(full.await_exit() == 1 && full.log().contains("File too large"), "{}", full.log());
                start(&mut scratch.command(RUN))
            }
            3 => {
                let mut first = start(&mut scratch.command(RUN));
                let second = scratch.start(&["run", "pipeline.sql", "--state", "other-state"]);
                sources.write();
                second.await_log("running on");
                sources.write();
                assert!(first.await_exit() == 1 && first.log().contains("has taken over"), "{}", first.log());
                second
            }
            4 => {
                let mut command = scratch.command(RUN);
                command
                    .env("LD_PRELOAD", variable("LIBFAKETIME"))
                    .env("FAKETIME_TIMESTAMP_FILE", scratch.path("clock"));
                scratch.write("clock", "+0");
                let service = start(command.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]));
                scratch.write("next-clock", "-2d");
                fs::rename(scratch.path("next-clock"), scratch.path("clock")).unwrap();
                sources.write();
                sources.await_all(&store, &service);
                service
            }
            _ => start(&mut scratch.command(RUN)),
        };
        if !own.is_empty() && kill % SPELL_EVERY == 0 {
            sources.await_all(&store, &service);
            levels.push(sources.calm_spell(&scratch, &store, &service));
            eprintln!("after {kill} kills: {:?}", levels.last().unwrap());
            sources.write();
            let server = &own[levels.len() % own.len()];
            server.stop();
            server.resume();
            sources.mysql = sources.mysql.session(&mysql);
            sources.write();
            sources.await_all(&store, &service);
        }
        sources.write();
        std::thread::sleep(Duration::from_millis(random.u64(..300)));
        drop(service);
    }
    sources.write();
    scratch.run_once(3);
    sources.check(&scratch, &index, &published);
    eprintln!("{} writes through {kills} kills", sources.writes);

    if let [first, .., last] = &levels[..] {
        assert!(
            last.peak_kib < first.peak_kib * 3 / 2 && last.manifest_bytes < first.manifest_bytes * 3,
            "{levels:#?}"
        );
        assert!(last.runs <= 24 * 4, "{levels:#?}");
        assert!(last.files < 3 * levels[levels.len() / 2].files, "{levels:#?}");
        eprintln!("a write reached a commit in {:?} at first, and in {:?} at last", first.freshness, last.freshness);
    }
}
