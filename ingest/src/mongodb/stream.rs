//! One turn of the change stream: puts split events together, keeps transactions whole, and notes resume tokens.

use std::time::{Duration, Instant};

use afterimage_model::Micros;
use afterimage_model::time::MILLISECOND;

use super::bson::Value;
use super::change::{Change, Changes, Header, Op};
use super::fault::Fault;
use super::fetch::{Delivery, Fetcher};
use super::progress::{Bytes, ClusterTime, Copy, Place};
use super::server::{Server, documents, of_cursor};

/// A larger transaction is split between commits.
const MAX_TRANSACTION_BYTES: usize = 32 << 20;
/// How often a quiet stream's token is committed, so that it does not age out of the oplog.
const IDLE_TOKEN_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    AtGoal,
    /// The name now stands for another collection, or for none.
    Replaced,
}

/// The members of a change event that matter here.
struct Event<'a> {
    token: Value<'a>,
    operation: &'a str,
    cluster_time: ClusterTime,
    time: Micros,
    /// The collection's UUID, in a change to a document.
    identity: Option<&'a [u8]>,
    key: Value<'a>,
    body: Value<'a>,
    looked_up: Option<Value<'a>>,
    transaction: Option<u64>,
}

/// Changes that have not been sent, with the token and the time of the last.
#[derive(Default)]
struct Unsent {
    changes: Changes,
    token: Vec<u8>,
    time: Micros,
}

/// Holds back the latest transaction until it is known to be whole.
#[derive(Default)]
struct Gathered {
    whole: Unsent,
    open: Unsent,
    open_at: ClusterTime,
}

impl Fetcher {
    /// Reads the changes up to `goal` and no further; with none, for as long as the collection stays the same.
    pub async fn stream(&mut self, server: &Server, goal: Option<ClusterTime>) -> Result<Stop, Fault> {
        let place = self.progress.place.clone().ok_or_else(|| Fault::gap("the stored progress has no place"))?;
        if goal.is_some_and(|goal| place == Place::Through(goal)) {
            return Ok(Stop::AtGoal);
        }
        let mut cursor = server.watch(&place, self.looks_up).await?;
        let (mut gathered, mut fragments, mut idle_token_at) = (Gathered::default(), Vec::new(), Instant::now());
        loop {
            let reply = server.next(&mut cursor).await?;
            let reply = reply.ok_or_else(|| Fault::Passing("the server closed the change stream".into()))?;
            let reply = reply.as_raw_document();
            let mut is_empty = true;
            for fragment in documents(reply) {
                is_empty = false;
                let mut joined = Vec::new();
                let Some(raw) = join(fragment, &mut fragments, &mut joined) else { continue };
                let event = Event::parse(raw)?;
                if let Some(goal) = goal.filter(|&goal| event.cluster_time > goal) {
                    return Ok(self.reach(goal, gathered).await);
                }
                // Resharding gives a collection another identity, and its shards tell of that in no certain order.
                let identities = self.progress.identity.as_ref().zip(event.identity).filter(|_| !server.is_sharded);
                if identities.is_some_and(|(followed, met)| followed.0 != met) {
                    return Err(Fault::foreign());
                }
                match event.operation {
                    "insert" => gathered.add(&event, Op::Insert),
                    "replace" => gathered.add(&event, Op::Replace),
                    "update" => gathered.add(&event, Op::Update),
                    "delete" => gathered.add(&event, Op::Delete),
                    "drop" | "dropDatabase" | "rename" | "reshardCollection" | "invalidate" => {
                        return Ok(self.replace(&event, raw, gathered).await);
                    }
                    // Indexes, options and shard keys change no document.
                    _ => {}
                }
            }

            let token = of_cursor(reply, "postBatchResumeToken");
            let (token, reached) = token
                .and_then(|token| Some((token, ClusterTime::of_token(token)?)))
                .ok_or_else(|| Fault::lacks("postBatchResumeToken"))?;
            // A router can stand at a time while one of its shards has changes of that time to come.
            let is_drained = is_empty && fragments.is_empty() && !server.is_sharded;
            if let Some(goal) = goal.filter(|&goal| reached > goal || (reached == goal && is_drained)) {
                return Ok(self.reach(goal, gathered).await);
            }
            if is_empty || reached > gathered.open_at || gathered.open.changes.size() > MAX_TRANSACTION_BYTES {
                gathered.close();
            }
            let is_all = gathered.open.changes.is_empty() && fragments.is_empty();
            if !gathered.whole.changes.is_empty() || (is_all && idle_token_at.elapsed() > IDLE_TOKEN_INTERVAL) {
                if is_all {
                    gathered.whole.token = token.bytes.to_vec();
                }
                idle_token_at = Instant::now();
                let place = Place::Token(Bytes(std::mem::take(&mut gathered.whole.token)));
                self.send_changes(std::mem::take(&mut gathered.whole), place).await;
            }
        }
    }

    async fn send_changes(&mut self, unsent: Unsent, place: Place) {
        self.progress.time = self.progress.time.max(unsent.time);
        if self.progress.place.replace(place) != self.progress.place || !unsent.changes.is_empty() {
            self.send(Delivery::Changes(unsent.changes)).await;
        }
    }

    async fn reach(&mut self, goal: ClusterTime, mut gathered: Gathered) -> Stop {
        // A secondary that lags names a goal that has been passed already.
        if self.progress.place.as_ref().and_then(Place::time) <= Some(goal) {
            gathered.close();
            self.send_changes(gathered.whole, Place::Through(goal)).await;
        }
        Stop::AtGoal
    }

    /// Goes on after an event that gives the name to another collection, and so past the `invalidate` behind it.
    async fn replace(&mut self, event: &Event<'_>, raw: Value<'_>, mut gathered: Gathered) -> Stop {
        gathered.close();
        if !gathered.whole.changes.is_empty() {
            let place = Place::Token(Bytes(std::mem::take(&mut gathered.whole.token)));
            self.send_changes(gathered.whole, place).await;
        }
        let name = |member| raw.get("to")?.get(member)?.string();
        let is_arrival = (name("db"), name("coll")) == (Some(&*self.collection.database), Some(&*self.collection.name));
        let (progress, operation) = (&mut self.progress, event.operation);
        (progress.place, progress.identity) = (Some(Place::Through(event.cluster_time)), None);
        let collection = progress.namespace.clone();
        let delivery = if operation == "reshardCollection" {
            Delivery::Changes(Changes::default())
        } else if is_arrival || operation == "invalidate" {
            tracing::warn!(collection, "another collection has taken this one's name; copying it");
            progress.copy_again();
            progress.time = progress.time.max(event.time);
            Delivery::Changes(Changes::default())
        } else {
            tracing::warn!(collection, operation, "the collection is gone; its rows are deleted");
            if let Some(Copy::Running { parts, .. }) = &mut progress.copy {
                parts.clear();
            }
            progress.time = progress.time.max(event.time);
            Delivery::Emptied(progress.time, event.cluster_time.position())
        };
        self.send(delivery).await;
        Stop::Replaced
    }
}

/// A whole event: `fragment` itself, or the fields of all its fragments once the last has come.
fn join<'a>(fragment: Value<'a>, earlier: &mut Vec<u8>, joined: &'a mut Vec<u8>) -> Option<Value<'a>> {
    // The server puts this member first or right behind the token.
    let Some((_, split)) = fragment.fields().take(2).find(|(name, _)| *name == b"splitEvent") else {
        return Some(fragment);
    };
    earlier.extend_from_slice(fragment.fields().rest().split_last()?.1);
    let number = |name| split.get(name).and_then(Value::integer);
    (number("fragment") == number("of")).then(|| {
        *joined = [&[0; 4], &std::mem::take(earlier)[..], &[0]].concat();
        Value::document(joined)
    })
}

impl<'a> Event<'a> {
    /// Of two members with one name the last counts, so a joined event has its last fragment's token.
    fn parse(raw: Value<'a>) -> Result<Self, Fault> {
        let [mut token, mut operation, mut cluster_time, mut wall_time] = [Value::NULL; 4];
        let [mut key, mut identity, mut session, mut number] = [Value::NULL; 4];
        let (mut document, mut description) = (None, None);
        for (name, value) in raw.fields() {
            match name {
                b"_id" => token = value,
                b"operationType" => operation = value,
                b"clusterTime" => cluster_time = value,
                b"wallTime" => wall_time = value,
                b"documentKey" => key = value,
                b"fullDocument" if value != Value::NULL => document = Some(value),
                b"updateDescription" if value != Value::NULL => description = Some(value),
                b"collectionUUID" => identity = value,
                b"lsid" => session = value,
                b"txnNumber" => number = value,
                _ => {}
            }
        }
        let hash = |number: i64| xxhash_rust::xxh3::xxh3_64_with_seed(session.bytes, number.cast_unsigned());
        Ok(Self {
            token,
            operation: operation.string().ok_or_else(|| Fault::lacks("operationType"))?,
            cluster_time: ClusterTime::of(cluster_time).ok_or_else(|| Fault::lacks("clusterTime"))?,
            time: wall_time.integer().ok_or_else(|| Fault::lacks("wallTime"))?.saturating_mul(MILLISECOND),
            identity: identity.binary().filter(|_| key != Value::NULL).map(|(_, uuid)| uuid),
            key,
            body: description.or(document).unwrap_or(key),
            looked_up: description.and(document),
            transaction: number.integer().map(hash),
        })
    }
}

impl Gathered {
    fn add(&mut self, event: &Event<'_>, op: Op) {
        let Event { token, cluster_time, time, key, body, looked_up, transaction, .. } = *event;
        if transaction.is_none() || cluster_time != self.open_at {
            self.close();
        }
        self.open_at = cluster_time;
        let unsent = if transaction.is_some() { &mut self.open } else { &mut self.whole };
        let header = Header { op, time, position: Some(cluster_time.position()), transaction };
        unsent.changes.push(Change { header, key, body, looked_up });
        unsent.note(token.bytes, time);
    }

    fn close(&mut self) {
        if !self.open.changes.is_empty() {
            let open = std::mem::take(&mut self.open);
            open.changes.iter().for_each(|change| self.whole.changes.push(change));
            self.whole.note(&open.token, open.time);
        }
    }
}

impl Unsent {
    fn note(&mut self, token: &[u8], time: Micros) {
        token.clone_into(&mut self.token);
        self.time = self.time.max(time);
    }
}

#[cfg(test)]
mod tests {
    use mongodb::bson::{DateTime, Timestamp, rawdoc};

    use super::*;

    #[test]
    fn a_split_event_comes_whole_with_its_last_token() {
        let (key, document) = (rawdoc! {"_id": 1}, rawdoc! {"_id": 1, "price": 2});
        let first = rawdoc! {
            "_id": {"_data": "first"},
            "splitEvent": {"fragment": 1, "of": 2},
            "operationType": "insert",
            "clusterTime": Timestamp { time: 1, increment: 1 },
            "wallTime": DateTime::from_millis(7),
            "documentKey": key.clone(),
        };
        let second = rawdoc! {"_id": {"_data": "last"}, "splitEvent": {"fragment": 2, "of": 2}, "fullDocument": document.clone()};
        let (mut earlier, mut joined) = (Vec::new(), Vec::new());
        assert_eq!(join(Value::document(first.as_bytes()), &mut earlier, &mut joined), None);
        let whole = join(Value::document(second.as_bytes()), &mut earlier, &mut joined).unwrap();
        let event = Event::parse(whole).ok().unwrap();
        assert_eq!((event.key.bytes, event.body.bytes, event.time), (key.as_bytes(), document.as_bytes(), 7_000));
        assert_eq!(event.token.get("_data").and_then(Value::string), Some("last"));
        assert!(earlier.is_empty());
    }
}
