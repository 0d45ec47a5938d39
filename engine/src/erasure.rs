//! Erasing a key from a store with shards.
//!
//! No shard can work its derived rows out alone, so the running workers do it: the key is deleted as by its source,
//! that change goes through every mirror, and only then is the past purged. Each step can be done again.

use afterimage_history::{Reply, Request, Store, Ticket};
use afterimage_model::{RelationId, with_causes};

use crate::Engine;
use crate::error::Result;

/// Gives what was done, or why not.
pub(crate) fn erase(store: &Store, relation: RelationId, key: Vec<u8>) -> Result<Reply> {
    let survey = store.snapshot()?.map(|snapshot| afterimage_query::survey_erasure(snapshot, (relation, &key)));
    let (was_known, mirrors) = match survey.transpose() {
        Ok(survey) => survey.unwrap_or_default(),
        Err(error) => return Ok(Err(with_causes(&error))),
    };
    let steps = std::iter::once(Request::Delete { relation, key: key.clone() })
        .chain(std::iter::repeat_n(Request::CatchUp, mirrors))
        .chain([Request::ErasePast { relation, key, was_known }]);
    let mut done = Vec::new();
    for step in steps {
        done.clear();
        for ticket in store.ask_each(&step)? {
            let absent =
                || Err("a store with shards erases only while workers run on all; start them, and ask again".into());
            match ticket.wait()?.unwrap_or_else(absent) {
                Ok(lines) => done.extend(lines.lines().map(str::to_owned)),
                Err(reason) => return Ok(Err(reason)),
            }
        }
    }
    let mut told = std::collections::HashSet::new();
    done.retain(|line| line.starts_with("rejects") || told.insert(line.clone()));
    Ok(Ok(done.join("\n")))
}

impl Engine {
    /// Follows [`Request::Delete`] or [`Request::CatchUp`]. The reply is given once all that follows is committed.
    pub(crate) fn take_erasure_step(&mut self, ticket: &Ticket) -> Result<()> {
        if let Request::Delete { relation, key } = &ticket.request {
            self.dataflow.erase(*relation, key)?;
        }
        // A mirror that is loading holds back what is made from it.
        while self.sources.read_mirrors(&mut self.dataflow)? {
            self.commit_and_save()?;
            self.replay()?;
        }
        self.commit()?;
        self.replay()?;
        self.finish_backlog()?;
        self.await_commit()?;
        Ok(ticket.reply(Ok(String::new()))?)
    }
}
