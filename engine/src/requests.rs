//! Operations that other commands ask of the writer, and that cannot run beside capture.

use std::path::Path;

use afterimage_history::{Reply, Request, Store, Ticket, Writer};
use afterimage_join::Dataflow;
use afterimage_model::with_causes;

use crate::error::Result;
use crate::rebuild::rebuild;
use crate::{Budget, erasure, state};

/// Does all that has been asked. The local state must be closed, and is removed: it holds the erased values too.
/// Gives the requests that only a running pipeline can take.
pub(crate) fn serve(writer: &Writer, state: Option<&Path>, budget: &Budget) -> Result<Vec<Ticket>> {
    let mut left = Vec::new();
    for ticket in writer.take_requests() {
        let (Request::Erase { relation, key } | Request::ErasePast { relation, key, .. }) = &ticket.request else {
            left.push(ticket);
            continue;
        };
        state.map(Dataflow::discard).transpose()?;
        let rebuild = |tables: &[_]| {
            let scratch = tempfile::tempdir().map_err(|error| with_causes(&error))?;
            rebuild(writer, tables, state.unwrap_or(scratch.path()), budget).map_err(|error| with_causes(&error))
        };
        let reply = match ticket.request {
            Request::ErasePast { was_known, .. } => afterimage_query::erase_past(writer, (*relation, key), was_known),
            _ => afterimage_query::erase(writer, (*relation, key), budget.state, &rebuild),
        };
        let reply = reply.map_err(|error| with_causes(&error));
        state.map(Dataflow::discard).transpose()?;
        match &reply {
            Ok(_) => tracing::info!("a key has been erased"),
            Err(error) => tracing::error!("an erasure has failed, and must be asked for again: {error}"),
        }
        ticket.reply(reply)?;
    }
    Ok(left)
}

/// Has the running writer of each shard do `request`, or does it here where there is none.
pub fn ask(store: &Store, request: Request, state: Option<&Path>, budget: &Budget) -> Result<Vec<Reply>> {
    match request {
        Request::Erase { relation, key } if store.shard_count()? > Some(1) => {
            Ok(vec![erasure::erase(store, relation, key)?])
        }
        _ => store.ask_each(&request)?.iter().map(|ticket| await_reply(ticket, state, budget)).collect(),
    }
}

fn await_reply(ticket: &Ticket, state: Option<&Path>, budget: &Budget) -> Result<Reply> {
    loop {
        if let Some(reply) = ticket.wait()? {
            return Ok(reply);
        }
        let state = state.filter(|folder| folder.exists());
        let _lock = state.map(state::lock).transpose()?;
        let writer = Writer::open(ticket.store())?;
        serve(&writer, state, budget)?;
        let reply = ticket.wait()?;
        writer.close()?;
        if let Some(reply) = reply {
            return Ok(reply);
        }
    }
}
