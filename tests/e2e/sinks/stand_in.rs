//! One index in this process, for tests that must be quicker than a server. It knows bulks and external versions.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::proxy::{Request, serve_http};

pub struct StandIn {
    address: SocketAddr,
    index: Arc<Mutex<Index>>,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub id: String,
    pub version: i64,
    /// `None` deletes it.
    pub document: Option<Value>,
}

#[derive(Default)]
struct Index {
    held: BTreeMap<String, Write>,
    received: Vec<Write>,
    /// Of requests that their sender has given up. They land later.
    stalled: Vec<Write>,
    /// One for each of the next bulks.
    faults: Vec<Fault>,
    is_closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Refuse,
    RefuseItems,
    LoseReply,
    Stall,
}

impl StandIn {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stand_in = Self { address: listener.local_addr().unwrap(), index: Arc::default() };
        let index = Arc::clone(&stand_in.index);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !index.lock().is_closed) {
                let index = Arc::clone(&index);
                std::thread::spawn(move || serve_http(&client, |request| index.lock().answer(&request)));
            }
        });
        stand_in
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn fail_next(&self, bulks: usize, random: &mut Rng) {
        let faults = [Fault::Refuse, Fault::RefuseItems, Fault::LoseReply, Fault::Stall];
        self.index.lock().faults = (0..bulks).filter_map(|_| random.choice(faults)).collect();
    }

    /// Once the stalled requests have landed.
    pub fn documents(&self) -> Vec<Value> {
        let mut index = self.index.lock();
        std::mem::take(&mut index.stalled).into_iter().for_each(|write| _ = index.apply(write));
        index.held.values().filter_map(|write| write.document.clone()).collect()
    }

    pub fn received(&self) -> Vec<Write> {
        self.index.lock().received.clone()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.index.lock().is_closed = true;
        _ = TcpStream::connect(self.address);
    }
}

impl Index {
    fn answer(&mut self, request: &Request) -> Option<(u16, Vec<u8>)> {
        if !request.path.contains("/_bulk") {
            return Some((200, if request.path.contains("/_") { b"{}".to_vec() } else { Vec::new() }));
        }
        let (writes, fault) = (writes_of(&request.body), self.faults.pop());
        self.received.extend_from_slice(&writes);
        match fault {
            Some(Fault::Refuse) => return Some((503, b"{}".to_vec())),
            Some(Fault::Stall) => {
                self.stalled.extend(writes);
                return None;
            }
            _ => {}
        }
        let item = |(at, write): (usize, Write)| match fault {
            Some(Fault::RefuseItems) if at.is_multiple_of(2) => json!({"index": {"status": 429, "error": "busy"}}),
            _ => json!({"index": self.apply(write)}),
        };
        let reply = json!({"items": writes.into_iter().enumerate().map(item).collect::<Value>()});
        (fault != Some(Fault::LoseReply)).then(|| (200, reply.to_string().into_bytes()))
    }

    fn apply(&mut self, write: Write) -> Value {
        if let Some(held) = self.held.get(&write.id).filter(|held| held.version > write.version) {
            return json!({"status": 409, "error": {"reason": format!("current version [{}]", held.version)}});
        }
        self.held.insert(write.id.clone(), write);
        json!({"status": 200})
    }
}

fn writes_of(bulk: &[u8]) -> Vec<Write> {
    let mut lines = serde_json::Deserializer::from_slice(bulk).into_iter::<Value>().map(Result::unwrap);
    let next = || {
        let action = lines.next()?;
        let (name, head) = action.as_object()?.iter().next()?;
        let document = (name != "delete").then(|| lines.next().unwrap());
        Some(Write { id: head["_id"].as_str()?.to_owned(), version: head["version"].as_i64()?, document })
    };
    std::iter::from_fn(next).collect()
}
