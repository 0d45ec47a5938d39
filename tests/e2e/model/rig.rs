//! Runs the engine in this process, with tiny budgets, and stops it in every way that it can stop.

use afterimage_engine::{Budget, Engine, EngineError, Mode, Options, Step};
use afterimage_history::Store;
use afterimage_query::{Format, Service};
use afterimage_sql::Pipeline;
use fastrand::Rng;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::disk::Disk;
use crate::harness::{Scratch, row_of};

pub struct Rig {
    pub scratch: Scratch,
    open_store: Box<dyn Fn() -> Store>,
    random: Rng,
    /// One for the whole run, so that its caches are tested too.
    queries: Service,
    runtime: Runtime,
}

impl Rig {
    pub fn new(random: Rng) -> Self {
        let scratch = Scratch::new("");
        let folder = scratch.path("data");
        Self::with(scratch, Box::new(move || Store::open(&folder.to_string_lossy()).unwrap()), random)
    }

    /// Its store is out of the binary's reach.
    pub fn on(disk: &Disk, random: Rng) -> Self {
        let disk = disk.clone();
        Self::with(Scratch::new(""), Box::new(move || disk.lasting_store()), random)
    }

    fn with(scratch: Scratch, open_store: Box<dyn Fn() -> Store>, random: Rng) -> Self {
        let queries = Service::new(open_store(), 1 << 30).unwrap();
        Self { scratch, open_store, random, queries, runtime: Runtime::new().unwrap() }
    }

    pub fn store(&self) -> Store {
        (self.open_store)()
    }

    pub fn parse(&self, pipeline: &str) -> Result<Pipeline, EngineError> {
        Ok(Pipeline::parse(pipeline, &self.scratch.path(""), &|_| None)?)
    }

    pub fn open(&mut self, pipeline: &str, store: &Store) -> Result<Engine, EngineError> {
        Engine::open(self.parse(pipeline)?, store, &self.options())
    }

    /// Budgets of a few rows put commits, slices, saves and evictions everywhere.
    pub fn options(&mut self) -> Options {
        let mut either =
            |small: usize, large: usize| if self.random.u8(..3) == 0 { large } else { self.random.usize(1..=small) };
        let budget = Budget {
            read: either(3_000, 1 << 20),
            commit: either(8_000, 1 << 20),
            state: either(40_000, 1 << 30),
            slice_rows: either(4, 1_000),
            ..Budget::within(1 << 27)
        };
        Options { state: self.scratch.path("state"), mode: Mode::Once, budget }
    }

    /// Runs the pipeline to its end, through crashes, stops and lost state.
    pub fn run_with_upsets(&mut self, pipeline: &str) {
        loop {
            if self.random.u8(..5) == 0 {
                _ = std::fs::remove_dir_all(self.scratch.path("state"));
            }
            let mut engine = self.open(pipeline, &self.store()).unwrap();
            let steps = if self.random.bool() { usize::MAX } else { self.random.usize(..12) };
            let has_ended = (0..steps).any(|_| engine.step().unwrap() == Step::Ended);
            if self.random.bool() {
                let stopped: Vec<_> =
                    engine.close().unwrap().into_iter().filter_map(|table| table.status.error).collect();
                assert_eq!(stopped, [""; 0]);
            }
            if has_ended {
                return;
            }
        }
    }

    /// The query's rows, in a fixed order.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Value> {
        let mut lines = Vec::new();
        let answer = async { self.queries.query(query, &[]).await?.write(Format::Json, &mut lines).await };
        self.runtime.block_on(answer).unwrap_or_else(|error| panic!("{query}: {error:?}"));
        sorted(std::str::from_utf8(&lines).unwrap().lines().map(row_of))
    }
}

pub fn sorted(rows: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_cached_key(Value::to_string);
    rows
}
