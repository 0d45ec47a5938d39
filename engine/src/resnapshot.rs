//! Has sources copy their tables again, when another command asks.

use afterimage_history::{Reply, Request, Ticket};
use afterimage_ingest::Mode;
use afterimage_model::{Checkpoint, RelationId};
use afterimage_sql::Body;

use crate::Engine;
use crate::error::Result;
use crate::sources::Sources;

impl Engine {
    /// For an engine that has not read yet. The reply is given once the request is part of a commit.
    pub(crate) fn resnapshot(&mut self, ticket: &Ticket, mode: Mode) -> Result<()> {
        let Request::Resnapshot { relations } = &ticket.request else { return Ok(()) };
        let mut checkpoint = self.snapshot().checkpoint().clone();
        let names: Result<Vec<_>, _> = relations.iter().map(|&id| self.mark(id, &mut checkpoint)).collect();
        if names.is_ok() {
            self.sources =
                Sources::open(&self.pipeline, self.snapshot().store(), &checkpoint, mode, &mut self.dataflow)?;
            self.commit()?;
            self.await_commit()?;
        }
        Ok(ticket.reply(names.map(|names| format!("the running pipeline is copying {} again", names.join(", "))))?)
    }

    /// Gives the table's name.
    fn mark(&self, id: RelationId, checkpoint: &mut Checkpoint) -> Reply {
        let table = self.pipeline.tables.iter().find(|table| table.relation.id == id);
        let Some((name, Body::Source(spec))) = table.map(|table| (&table.relation.name, &table.body)) else {
            return Err("the running pipeline does not read that table".to_owned());
        };
        let asked = afterimage_ingest::ask_for_snapshot(spec, checkpoint.sources.get(&id));
        checkpoint.sources.insert(id, asked.map_err(|error| format!("{name}: {error}"))?);
        Ok(name.clone())
    }
}
