//! Asking the writer for an operation, through files in the store, so that it works from any machine.
//!
//! `ID.json` is the request. The writer adds `ID.taken` when it has seen it, and replaces both with `ID.answer`.
//! A request outlives a crash of either side, and the next writer starts it again.

use std::time::{Duration, Instant};

use afterimage_model::{RelationId, time};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::chain::COMMITS;
use crate::manifest::as_hex;
use crate::{Hold, Result, Store};

const REQUESTS: &str = "requests";
const POLL: Duration = Duration::from_millis(50);
const REMOTE_POLL: Duration = Duration::from_millis(500);
/// Where no lock tells whether a writer runs, one that has not taken a request by now is not there.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The writer does this by itself. All others wait for its owner, in [`crate::Writer::take_requests`].
    Compact,
    Retry,
    Erase {
        relation: RelationId,
        #[serde(with = "as_hex")]
        key: Vec<u8>,
    },
    /// The steps of an erasure in a store with shards, each of which all shards take before the next.
    Delete {
        relation: RelationId,
        #[serde(with = "as_hex")]
        key: Vec<u8>,
    },
    CatchUp,
    ErasePast {
        relation: RelationId,
        #[serde(with = "as_hex")]
        key: Vec<u8>,
        was_known: bool,
    },
    Resnapshot {
        relations: Vec<RelationId>,
    },
}

/// What was done, or why not, in words for the person who asked.
pub type Reply = Result<String, String>;

/// One request, as either side holds it.
#[derive(Clone)]
pub struct Ticket {
    pub request: Request,
    store: Store,
    id: String,
}

impl Store {
    pub fn ask(&self, request: Request) -> Result<Ticket> {
        let id = format!("{:020}-{}", time::now(), Uuid::new_v4().simple());
        let ticket = Ticket { request, store: self.clone(), id };
        self.create(&ticket.path("json"), &serde_json::to_vec(&ticket.request)?.into())?;
        Ok(ticket)
    }

    /// Asks the writer of each shard.
    pub fn ask_each(&self, request: &Request) -> Result<Vec<Ticket>> {
        self.parts()?.iter().map(|part| part.ask(request.clone())).collect()
    }

    /// The requests that `is_new` picks by their ids, oldest first.
    pub(crate) fn requests(&self, mut is_new: impl FnMut(&str) -> bool) -> Result<Vec<Ticket>> {
        let mut names = self.list(REQUESTS)?;
        names.sort_unstable();
        let mut tickets = Vec::new();
        for name in &names {
            let path = format!("{REQUESTS}/{name}");
            let made_at = name.split_once('-').and_then(|(made_at, _)| made_at.parse::<i64>().ok());
            match name.strip_suffix(".json") {
                Some(id) if is_new(id) => {
                    let Some(bytes) = self.read(&path)? else { continue };
                    let ticket = |request| Ticket { request, store: self.clone(), id: id.to_owned() };
                    match serde_json::from_slice(&bytes) {
                        Ok(request) => tickets.push(ticket(request)),
                        Err(_) => ticket(Request::Compact).reply(Err("the writer is too old for this".to_owned()))?,
                    }
                }
                // Whoever asked has gone.
                None if made_at.is_some_and(|made_at| made_at < time::now() - 7 * time::DAY) => self.remove(&path)?,
                _ => {}
            }
        }
        Ok(tickets)
    }
}

impl Ticket {
    /// Waits for the reply. `None` means that no writer is running, so the caller should open one.
    pub fn wait(&self) -> Result<Option<Reply>> {
        let (store, asked) = (&self.store, Instant::now());
        loop {
            // Judged first, so that a writer which replies and exits is not missed.
            let has_writer = match Hold::is_taken(store.backend(), COMMITS) {
                Some(is_taken) => is_taken,
                None => asked.elapsed() < PATIENCE || store.read(&self.path("taken"))?.is_some(),
            };
            if let Some(reply) = store.read(&self.path("answer"))? {
                let reply =
                    serde_json::from_slice(&reply).map_err(|error| store.damaged(&self.path("answer"), error))?;
                return self.remove(["json", "taken", "answer"]).map(|()| Some(reply));
            }
            if !has_writer {
                return Ok(None);
            }
            std::thread::sleep(if store.local_path().is_some() { POLL } else { REMOTE_POLL });
        }
    }

    pub fn reply(&self, reply: Reply) -> Result<()> {
        self.store.create(&self.path("answer"), &serde_json::to_vec(&reply)?.into())?;
        self.remove(["json", "taken"])
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn mark_taken(&self) -> Result<()> {
        self.store.replace(&self.path("taken"), Vec::new())
    }

    fn remove<const N: usize>(&self, kinds: [&str; N]) -> Result<()> {
        kinds.iter().try_for_each(|kind| self.store.remove(&self.path(kind)))
    }

    fn path(&self, kind: &str) -> String {
        format!("{REQUESTS}/{}.{kind}", self.id)
    }
}
