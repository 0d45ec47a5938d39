//! Random writes to products and their sellers, and what the join of the two must then be.

use std::sync::atomic::{AtomicI64, Ordering};

use mongodb::bson::{Document, doc};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Mongo, quiet_instant};
use crate::harness::{Scratch, wait_for};
use crate::mysql::Db;

pub const PRODUCTS: i64 = 1_000;
pub const REGIONS: i64 = 4;
const SELLERS: i64 = 8;
const WRITERS: u64 = 3;
const WRITES_PER_BURST: usize = 25;
/// Most writes go to these, so that they collide.
const HOT_PRODUCTS: i64 = 20;

pub struct Shop {
    pub mongo: Mongo,
    /// Holds the sellers, where MongoDB does not.
    mysql: Option<Mutex<Db>>,
    last_id: AtomicI64,
    /// Each quiet instant, as a clause, with the rows that the join had.
    pub instants: Vec<(String, Vec<Value>)>,
    random: fastrand::Rng,
}

fn product(id: i64, random: &mut fastrand::Rng) -> Document {
    let (region, seller, price) = (random.i64(0..REGIONS), random.i64(0..SELLERS), random.i64(0..100));
    doc! {"_id": id, "region": region, "seller_id": seller, "price": price, "tags": [1, 2], "details": {"stock": 0}}
}

fn seller_write(random: &mut fastrand::Rng) -> String {
    match (random.i64(0..=SELLERS), random.u16(..)) {
        (id, name) if name % 4 == 0 => format!("DELETE FROM sellers WHERE _id = {id}"),
        (id, name) => format!("REPLACE INTO sellers VALUES ({id}, 'name {name}')"),
    }
}

impl Shop {
    pub fn open(mongo: Mongo) -> Self {
        let mut random = fastrand::Rng::new();
        println!("seed {}", random.get_seed());
        mongo.insert((0..PRODUCTS).map(|id| product(id, &mut random)));
        let sellers = (0..SELLERS).map(|id| doc! {"_id": id, "name": "first"});
        mongo.wait(mongo.collection("sellers").insert_many(sellers)).unwrap();
        Self { mongo, mysql: None, last_id: PRODUCTS.into(), instants: Vec::new(), random }
    }

    pub fn with_sellers_in_mysql(self) -> Self {
        let mut db = Db::new();
        db.run("CREATE TABLE sellers (_id BIGINT PRIMARY KEY, name TEXT)");
        (0..SELLERS).for_each(|id| db.run(&format!("INSERT INTO sellers VALUES ({id}, 'first')")));
        Self { mysql: Some(Mutex::new(db)), ..self }
    }

    pub fn pipeline(&self, options: &str) -> String {
        let columns = "(_id BIGINT PRIMARY KEY, region INT, seller_id BIGINT, price INT, tags ARRAY<INT>, \
                       details STRUCT<stock INT>)";
        let declared = "CREATE TABLE sellers (_id BIGINT PRIMARY KEY, name STRING)";
        let sellers = match &self.mysql {
            Some(db) => db.lock().pipeline(&format!("{declared} WITH (MYSQL_TABLE = '@.sellers');")),
            None => format!("{declared} WITH (MONGODB_COLLECTION = '{}');", self.mongo.namespace("sellers")),
        };
        format!(
            "{} {sellers}
             CREATE TABLE catalog AS SELECT i._id, i.region, i.price, i.tags, i.details->stock AS stock, s.name
             FROM items i LEFT JOIN sellers s ON i.seller_id = s._id;",
            self.mongo.pipeline(columns, options),
        )
    }

    /// Writes from several threads while `meanwhile` runs, then records a quiet instant.
    pub fn burst(&mut self, meanwhile: impl FnOnce(&Mongo)) {
        let (seed, shop) = (self.random.u64(..u64::MAX / 2), &*self);
        std::thread::scope(|scope| {
            for writer in 0..WRITERS {
                let mut random = fastrand::Rng::with_seed(seed + writer);
                // A write may fail, in a conflict or an election. The database says what came of it.
                scope.spawn(move || (0..WRITES_PER_BURST).for_each(|_| _ = shop.mongo.wait(shop.write(&mut random))));
            }
            if let Some(db) = &shop.mysql {
                let mut random = fastrand::Rng::with_seed(seed + WRITERS);
                scope.spawn(move || (0..WRITES_PER_BURST / 3).for_each(|_| db.lock().run(&seller_write(&mut random))));
            }
            meanwhile(&shop.mongo);
        });
        // Once this is on a majority, nothing before it can be rolled back.
        wait_for(|| self.mongo.wait(self.mongo.collection("barrier").insert_one(doc! {})));
        let rows = wait_for(|| self.join());
        self.instants.push((quiet_instant(), rows));
    }

    async fn write(&self, random: &mut fastrand::Rng) -> mongodb::error::Result<()> {
        let (items, sellers) = (self.mongo.collection("items"), self.mongo.collection("sellers"));
        let mut pick = || if random.bool() { random.i64(0..HOT_PRODUCTS) * 37 } else { random.i64(0..PRODUCTS) };
        let (id, other, small) = (pick(), pick(), random.i32(0..5));
        // With the shard key, which a write needs in order to change it.
        let placed = doc! {"_id": id, "region": random.i64(0..REGIONS)};
        let update = match random.u8(0..12) {
            0 => {
                return items.insert_one(product(self.last_id.fetch_add(1, Ordering::Relaxed), random)).await.map(drop);
            }
            1 => return items.delete_one(placed).await.map(drop),
            2 | 3 => return items.replace_one(placed, product(id, random)).await.map(drop),
            4 => {
                let rename = doc! {"$set": {"name": format!("name {}", random.u16(..))}};
                return sellers.update_one(doc! {"_id": id % SELLERS}, rename).await.map(drop);
            }
            5 => {
                let mut session = self.mongo.client.start_session().await?;
                session.start_transaction().await?;
                for (id, amount) in [(id, 5), (other, -5), (id, 1)] {
                    items.update_one(doc! {"_id": id}, doc! {"$inc": {"price": amount}}).session(&mut session).await?;
                }
                return session.commit_transaction().await;
            }
            6 => doc! {"$set": {"seller_id": random.i64(0..=SELLERS)}},
            7 => doc! {"$push": {"tags": small}},
            8 => doc! {"$pop": {"tags": 1}, "$inc": {"details.stock": 1}},
            9 => doc! {"$set": {format!("tags.{small}"): small}, "$unset": {"details.stock": 1}},
            _ => doc! {"$inc": {"price": 1}},
        };
        items.update_one(doc! {"_id": id}, update).await.map(drop)
    }

    fn join(&self) -> Result<Vec<Value>, String> {
        let plain =
            |name| -> Result<Vec<Value>, String> { Ok(self.mongo.all(name)?.iter().map(|row| json!(row)).collect()) };
        let sellers = match &self.mysql {
            Some(db) => {
                let rows = db.lock().texts("SELECT JSON_OBJECT('_id', _id, 'name', name) FROM sellers");
                rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect()
            }
            None => plain("sellers")?,
        };
        let joined = plain("items")?.into_iter().map(|item| {
            let name = sellers.iter().find(|seller| seller["_id"] == item["seller_id"]).map(|seller| &seller["name"]);
            json!([item["_id"], item["region"], item["price"], item["tags"], item["details"]["stock"], name])
        });
        Ok(joined.collect())
    }

    /// Waits until the present is that of the last instant.
    pub fn await_present(&self, scratch: &Scratch) {
        let (_, expected) = self.instants.last().unwrap();
        wait_for(|| difference(&scratch.try_rows("SELECT * FROM catalog ORDER BY _id")?, expected, true));
    }

    /// The instants before `first_whole` may lack products that had not been copied, but have no wrong ones.
    pub fn assert_past(&self, scratch: &Scratch, first_whole: usize) {
        for (at, (instant, expected)) in self.instants.iter().enumerate() {
            let rows = scratch.rows(&format!("SELECT * FROM catalog {instant} ORDER BY _id"));
            assert_eq!(difference(&rows, expected, at >= first_whole), Ok(()), "instant {at}");
        }
        assert_eq!(scratch.rows("SELECT * FROM system.rejects"), json!([]));
    }
}

fn difference(rows: &Value, expected: &[Value], must_be_whole: bool) -> Result<(), String> {
    let texts = |rows: &[Value]| rows.iter().map(Value::to_string).collect::<std::collections::BTreeSet<_>>();
    let (rows, expected) = (texts(rows.as_array().unwrap()), texts(expected));
    let wrong: Vec<_> = rows.difference(&expected).take(5).collect();
    let missing: Vec<_> = expected.difference(&rows).take(if must_be_whole { 5 } else { 0 }).collect();
    if wrong.is_empty() && missing.is_empty() { Ok(()) } else { Err(format!("wrong {wrong:?}, missing {missing:?}")) }
}
