//! `afterimage compact` and `afterimage erase`, which the running writer does if there is one.

use std::sync::Arc;

use afterimage_engine::Budget;
use afterimage_history::{Reply, Request, Store};

use crate::globals::{Globals, newest};
use crate::outcome::{Outcome, WrongCall};

#[derive(clap::Args)]
pub struct EraseArgs {
    /// A source table
    table: String,
    /// One value for each column of its key
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
}

pub fn compact(globals: &Globals) -> anyhow::Result<Outcome> {
    let store = globals.store()?;
    newest(&store)?;
    ask(&store, Request::Compact, globals)
}

pub fn erase(args: &EraseArgs, globals: &Globals) -> anyhow::Result<Outcome> {
    let store = globals.store()?;
    // Without it, the values would stay in a cache that this command cannot find.
    globals.state_folder(&store)?;
    let catalog = Arc::clone(newest(&store)?.catalog());
    let relation = catalog.find(&args.table).filter(|relation| relation.is_source()).ok_or_else(|| {
        WrongCall::new(format!("there is no source table {}; derived tables follow their sources", args.table))
    })?;
    let key = afterimage_query::parse_key(relation, &args.key)?.to_vec();
    ask(&store, Request::Erase { relation: relation.id, key }, globals)
}

fn ask(store: &Store, request: Request, globals: &Globals) -> anyhow::Result<Outcome> {
    let state = globals.state_folder(store).ok();
    print_replies(afterimage_engine::ask(store, request, state.as_deref(), &Budget::within(globals.memory_bytes()))?)
}

/// There is one for each shard.
pub fn print_replies(replies: Vec<Reply>) -> anyhow::Result<Outcome> {
    for (shard, reply) in replies.iter().enumerate() {
        let from = if replies.len() > 1 { format!("shard {shard}: ") } else { String::new() };
        eprintln!("{from}{}", reply.as_ref().map_err(|reason| anyhow::anyhow!("{from}{reason}"))?);
    }
    Ok(Outcome::Done)
}
