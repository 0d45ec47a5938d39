//! Operations that other commands ask of the writer, and that cannot run beside capture.

use std::path::Path;

use afterimage_history::{Reply, Request, Store, Ticket, Writer};
use afterimage_join::Dataflow;
use afterimage_model::with_causes;

use crate::error::Result;
use crate::state;

/// Does all that has been asked. The local state must be closed, and is removed: it holds the erased values too.
/// Gives the requests that only a running pipeline can take.
pub(crate) fn serve(writer: &Writer, state: Option<&Path>, memory_bytes: usize) -> Result<Vec<Ticket>> {
    let mut left = Vec::new();
    for ticket in writer.take_requests() {
        let Request::Erase { relation, key } = &ticket.request else {
            left.push(ticket);
            continue;
        };
        state.map(Dataflow::discard).transpose()?;
        let reply = afterimage_query::erase(writer, *relation, key, memory_bytes).map_err(|error| with_causes(&error));
        match &reply {
            Ok(_) => tracing::info!("a key has been erased"),
            Err(error) => tracing::error!("an erasure has failed, and must be asked for again: {error}"),
        }
        ticket.reply(reply)?;
    }
    Ok(left)
}

/// Has the running writer of each shard do `request`, or does it here where there is none.
pub fn ask(store: &Store, request: Request, state: Option<&Path>, memory_bytes: usize) -> Result<Vec<Reply>> {
    store.ask_each(&request)?.iter().map(|ticket| await_reply(ticket, state, memory_bytes)).collect()
}

fn await_reply(ticket: &Ticket, state: Option<&Path>, memory_bytes: usize) -> Result<Reply> {
    loop {
        if let Some(reply) = ticket.wait()? {
            return Ok(reply);
        }
        let state = state.filter(|folder| folder.exists());
        let _lock = state.map(state::lock).transpose()?;
        let writer = Writer::open(ticket.store())?;
        serve(&writer, state, memory_bytes)?;
        let reply = ticket.wait()?;
        writer.close()?;
        if let Some(reply) = reply {
            return Ok(reply);
        }
    }
}
