//! Servers that lack something, or have lost something.

use mongodb::bson::{Timestamp, doc};
use serde_json::json;

use super::cluster::{Node, ReplicaSet};
use super::{Mongo, serve};
use crate::harness::{Scratch, wait_for};

const PRICED: &str = "(_id INT PRIMARY KEY, price INT)";
const PRESENT: &str = "SELECT * FROM items ORDER BY _id";

#[track_caller]
fn check(pipeline: &str, status: i32) -> String {
    // `check` waits only seconds for a server, which a busy machine can take to log in.
    let ran = wait_for(|| {
        let ran = Scratch::new(pipeline).call(&["check", "pipeline.sql"]);
        let is_slow = ["no answer", "could not reach"].iter().any(|words| ran.stdout.contains(words));
        if is_slow { Err(ran.stdout) } else { Ok(ran) }
    });
    assert_eq!(ran.status, status, "{}{}", ran.stdout, ran.stderr);
    ran.stdout + &ran.stderr
}

#[test]
#[ignore = "needs tests/servers"]
fn check_names_what_is_missing() {
    let mongo = Mongo::shared();
    assert!(check(&mongo.pipeline(PRICED, ""), 1).contains("does not exist"));
    mongo.command(doc! {"create": "items", "viewOn": "other"});
    assert!(check(&mongo.pipeline(PRICED, ""), 1).contains("it is a view"));
    assert!(check(&mongo.pipeline("(sku INT PRIMARY KEY)", ""), 2).contains("key is its _id"));
    let alone = Node::mongod(&[]);
    assert!(check(&alone.direct().pipeline(PRICED, ""), 1).contains("--replSet"));
}

#[test]
#[ignore = "needs tests/servers"]
fn check_names_the_missing_right_and_never_the_password() {
    let set = ReplicaSet::start("guarded", 1, &["--auth"]);
    let url = |login: &str| set.url().replace("//", &format!("//{login}@"));
    Mongo::at(&set.url()).admin(doc! {"createUser": "root", "pwd": "root", "roles": ["root"]}).unwrap();
    let mut mongo = Mongo::at(&url("root:root"));
    mongo.insert([doc! {"_id": 1, "price": 1}]);
    let privilege =
        doc! {"resource": {"db": &mongo.database, "collection": ""}, "actions": ["find", "listCollections"]};
    mongo.admin(doc! {"createRole": "finder", "privileges": [privilege], "roles": []}).unwrap();
    mongo.admin(doc! {"createUser": "reader", "pwd": "hunter2", "roles": ["finder"]}).unwrap();
    for (login, words) in [
        ("reader:hunter2", "db.grantRolesToUser"),
        ("reader:hunter22", "refused the login"),
        ("reader:hunter2/x", "percent-encode"),
    ] {
        mongo.url = url(login);
        let printed = check(&mongo.pipeline(PRICED, ""), 1);
        assert!(printed.contains(words) && !printed.contains("hunter"), "{printed}");
    }
    mongo.admin(doc! {"grantRolesToUser": "reader", "roles": [{"role": "read", "db": &mongo.database}]}).unwrap();
    mongo.url = url("reader:hunter2");
    assert!(check(&mongo.pipeline(PRICED, ""), 0).contains("ok, 1 records sampled"));
}

/// Writes to another collection until the oplog has lost all that it holds now.
fn roll_oplog(mongo: &Mongo) {
    let oplog = mongo.client.database("local").collection::<mongodb::bson::Document>("oplog.rs");
    let end = |direction: i32| -> Timestamp {
        let entry = wait_for(|| mongo.wait(oplog.find_one(doc! {}).sort(doc! {"$natural": direction})));
        entry.unwrap().get_timestamp("ts").unwrap()
    };
    let last = end(-1);
    wait_for(|| {
        mongo.wait(mongo.collection("noise").insert_one(doc! {"noise": "x".repeat(100_000)}))?;
        mongo.admin(doc! {"fsync": 1})?;
        if end(1) > last { Ok(()) } else { Err("the oplog has not rolled over".into()) }
    });
}

#[test]
#[ignore = "needs tests/servers"]
fn a_quiet_stream_outlives_the_oplog_and_resnapshot_heals_a_lost_change() {
    let set = ReplicaSet::start("small", 1, &["--oplogSize", "1", "--syncdelay", "1"]);
    let mongo = Mongo::at(&set.url());
    mongo.insert((1..=3).map(|id| doc! {"_id": id, "price": id}));
    let scratch = mongo.scratch(PRICED, "");
    let mut service = serve(&scratch);
    scratch.await_rows("SELECT count(*) FROM items", &json!([[3]]));
    roll_oplog(&mongo);
    // The token that counts is one from after the roll, and only a commit shows that it has come.
    let commits =
        || std::fs::read_dir(scratch.path("data/commits")).unwrap().map(|file| file.unwrap().file_name()).max();
    for _ in 0..2 {
        let before = commits();
        wait_for(|| if commits() > before { Ok(()) } else { Err(service.log()) });
    }
    assert_eq!(service.stop(), 0);
    mongo.update(1, doc! {"$set": {"price": 10}});
    scratch.run_once(0);

    mongo.update(2, doc! {"$set": {"price": 20}});
    mongo.delete(3);
    roll_oplog(&mongo);
    mongo.insert([doc! {"_id": 4, "price": 4}]);
    for _ in 0..2 {
        let printed = scratch.run_once(1);
        assert!(printed.contains("there is a gap") && printed.contains("resnapshot"), "{printed}");
    }
    assert_eq!(scratch.rows(PRESENT), json!([[1, 10], [2, 2], [3, 3]]));

    let healed = scratch.call(&["resnapshot", "pipeline.sql"]);
    assert_eq!(healed.status, 0, "{}", healed.stderr);
    assert_eq!(scratch.rows(PRESENT), json!([[1, 10], [2, 20], [4, 4]]));
    assert_eq!(scratch.rows("SELECT count(*) FROM versions('items') WHERE _id = 1"), json!([[2]]));
    assert_eq!(scratch.rows("SELECT reason LIKE '%gap%' FROM system.rejects"), json!([[true]]));
    mongo.update(4, doc! {"$set": {"price": 40}});
    scratch.run_once(0);
    assert_eq!(scratch.rows(PRESENT), json!([[1, 10], [2, 20], [4, 40]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn another_server_under_the_same_name_is_a_gap() {
    let first = Mongo::shared();
    first.insert([doc! {"_id": 1, "price": 1}]);
    let set = ReplicaSet::start("restored", 1, &[]);
    let second = Mongo { database: first.database.clone(), ..Mongo::at(&set.url()) };
    second.insert([doc! {"_id": 2, "price": 2}]);
    let scratch = first.scratch(PRICED, "");
    scratch.run_once(0);
    second.update(2, doc! {"$set": {"price": 3}});
    second.insert([doc! {"_id": 3, "price": 3}]);
    scratch.write("pipeline.sql", second.pipeline(PRICED, ""));
    assert!(scratch.run_once(1).contains("there is a gap"));
    assert_eq!(scratch.rows(PRESENT), json!([[1, 1]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_copy_goes_on_when_its_time_has_become_too_old() {
    let set = ReplicaSet::start("forgetful", 1, &["--setParameter", "minSnapshotHistoryWindowInSeconds=2"]);
    let mongo = Mongo::at(&set.url());
    mongo.insert((0..1_000).map(|id| doc! {"_id": id, "price": 0}));
    let scratch = mongo.scratch(PRICED, ", SNAPSHOT_RATE = 5");
    let service = serve(&scratch);
    scratch.await_rows("SELECT count(*) > 0 FROM items", &json!([[true]]));
    drop(service);
    let now = mongo.command(doc! {"find": "items", "limit": 1}).get_timestamp("operationTime").unwrap();
    mongo.wait(mongo.collection("items").update_many(doc! {}, doc! {"$inc": {"price": 1}})).unwrap();
    wait_for(|| {
        let find = doc! {"find": "items", "limit": 1, "readConcern": {"level": "snapshot", "atClusterTime": now}};
        mongo.wait(mongo.client.database(&mongo.database).run_command(find)).err().ok_or("it can still be read".into())
    });
    scratch.write("pipeline.sql", mongo.pipeline(PRICED, ""));
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT count(*), sum(price) FROM items"), json!([[1_000, 1_000]]));
}

#[test]
#[ignore = "needs tests/servers"]
fn a_second_copy_that_is_killed_still_deletes_what_it_lacks() {
    let mongo = Mongo::shared();
    mongo.insert((0..1_000).map(|id| doc! {"_id": id, "price": 0}));
    let scratch = mongo.scratch(PRICED, "");
    scratch.run_once(0);
    mongo.wait(mongo.collection("next").insert_many((10..1_000).map(|id| doc! {"_id": id, "price": 1}))).unwrap();
    mongo
        .admin(doc! {"renameCollection": mongo.namespace("next"), "to": mongo.namespace("items"), "dropTarget": true})
        .unwrap();
    scratch.write("pipeline.sql", mongo.pipeline(PRICED, ", SNAPSHOT_RATE = 5"));
    let service = serve(&scratch);
    scratch.await_rows("SELECT sum(price) > 0 FROM items", &json!([[true]]));
    drop(service);
    scratch.write("pipeline.sql", mongo.pipeline(PRICED, ""));
    scratch.run_once(0);
    assert_eq!(scratch.rows("SELECT count(*), sum(price) FROM items"), json!([[990, 990]]));
}
