//! Running a store that is cut into shards: as one worker of a group, or all shards at once as a batch.

mod batch;
mod worker;

use std::fs::File;
use std::path::{Path, PathBuf};

use afterimage_engine::{Budget, Engine, EngineError, Mode, Options, agree, lock_state};
use afterimage_history::Store;
use afterimage_model::Shard;
use afterimage_sink::{Plan, Sinks};
use afterimage_sql::Pipeline;
use anyhow::Context;
use clap::builder::RangedI64ValueParser;
use uuid::Uuid;

use crate::commands::run::Role;
use crate::globals::Globals;
use crate::outcome::WrongCall;

const MOST_SHARDS: i64 = 1024;

pub struct Sharded {
    pipeline: Pipeline,
    path: PathBuf,
    plans: Vec<Plan>,
    root: Store,
    id: Uuid,
    count: u32,
    role: Option<Role>,
    memory_bytes: usize,
    /// This process's own folder, with one in it for each shard's state. There is none for sinks alone.
    state: Option<(PathBuf, File)>,
}

/// For `--shards`.
pub fn count_parser() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=MOST_SHARDS)
}

/// The number of shards with which to run, or `None` for a single writer. A store that has shards keeps them.
pub fn count(given: Option<u32>, store: &Store) -> anyhow::Result<Option<u32>> {
    Ok(given.or(store.shard_count()?.filter(|&count| count > 1)))
}

impl Sharded {
    /// Makes the store if need be, and commits any edit of the pipeline for all shards.
    pub fn open(
        pipeline: Pipeline,
        path: &Path,
        (root, count): (Store, u32),
        role: Option<Role>,
        globals: &Globals,
    ) -> anyhow::Result<Self> {
        if pipeline.kafka_settings().is_none() {
            let reason = "workers share shards through Kafka; read a topic, or SET 'kafka.bootstrap.servers'";
            return Err(WrongCall::new(reason).into());
        }
        let state = (role != Some(Role::Sinks)).then(|| own_folder(&globals.state_folder(&root)?)).transpose()?;
        let (pipeline, id) = agree(pipeline, &root, count).with_context(|| path.display().to_string())?;
        let (path, plans, memory_bytes) = (path.to_owned(), Plan::all(&pipeline), globals.memory_bytes());
        Ok(Self { pipeline, path, plans, root, id, count, role, memory_bytes, state })
    }

    pub fn shards(&self) -> impl Iterator<Item = Store> {
        Shard::all(self.count).map(|shard| self.root.part(shard))
    }

    /// `among` is how many shards share this process's memory.
    pub fn open_engine(&self, shard: &Store, mode: Mode, among: usize) -> anyhow::Result<Option<Engine>> {
        let Some(state) = self.state_of(shard.shard().index) else { return Ok(None) };
        Ok(Some(Engine::open(self.pipeline.clone(), shard, &Options { state, mode, budget: self.budget(among) })?))
    }

    fn open_sinks(&self, shard: &Store) -> anyhow::Result<Option<Sinks>> {
        Ok((self.role != Some(Role::Pipeline)).then(|| Sinks::open(&self.plans, &self.path, shard)).transpose()?)
    }

    fn state_of(&self, shard: u32) -> Option<PathBuf> {
        self.state.as_ref().map(|(folder, _)| folder.join(format!("shard-{shard}")))
    }

    fn budget(&self, among: usize) -> Budget {
        Budget::within(self.memory_bytes / among.max(1))
    }
}

/// Workers on one machine may be given the same folder, so each takes the first one in it that is free.
fn own_folder(state: &Path) -> anyhow::Result<(PathBuf, File)> {
    for folder in (0..).map(|number| state.join(format!("worker-{number}"))) {
        match lock_state(&folder) {
            Err(EngineError::Busy(_)) => {}
            locked => return Ok((folder, locked?)),
        }
    }
    unreachable!("there is always another folder")
}
