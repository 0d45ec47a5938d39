//! The five promises, with the real engine and sinks in this process and faults in all that is around them.
//!
//! A seed fixes the changes and the faults, but not how threads interleave. `SIMULATION_SEEDS=0..10000` widens the
//! search.

use std::fs;
use std::panic::catch_unwind;
use std::sync::Arc;

use afterimage_engine::{Budget, Engine, EngineError, Mode, Options, Step};
use afterimage_history::{HistoryError, Request, Snapshot, Store, Ticket};
use afterimage_model::time;
use afterimage_sink::{Plan, Sinks};
use fastrand::Rng;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::Value;

use super::disk::{Connection, Disk, Faults};
use super::logs::Logs;
use super::naive::{self, SOURCES};
use super::rig::{Rig, sorted};
use super::{check, seeds_in};
use crate::sinks::stand_in::StandIn;

/// A seed spends much of its time in pauses, so there are more threads than cores.
const THREADS: usize = 12;
const ROUNDS: usize = 2;
/// What the state takes when nothing is held.
const EMPTY_STATE_BYTES: usize = 2_048;
/// A document's version is its commit's time, times this.
const VERSION_STEPS: i64 = 1_024;

struct World {
    random: Rng,
    disk: Disk,
    rig: Rig,
    logs: Logs,
    index: StandIn,
    pipeline: String,
    plans: Vec<Plan>,
    /// Which of two machines runs next. Each has its own local state.
    machine: bool,
    /// A writer on the other machine that is stopped, and will wake up.
    paused: Option<(Engine, Arc<Connection>)>,
    /// One that wakes up may leave a file of what it had read, which stays for the grace period.
    has_paused: bool,
    /// With a text that no file may hold once it is answered.
    erasure: Option<(Ticket, String)>,
}

#[test]
fn the_promises_hold_through_faults_in_the_store_the_sources_and_the_sink() {
    let (seeds, failed) = (Mutex::new(seeds_in("SIMULATION_SEEDS", 6)), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            if catch_unwind(|| World::new(seed).run()).is_err() {
                eprintln!("that was seed {seed}");
                failed.lock().push(seed);
            }
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, disk, index) = (Rng::with_seed(seed), Disk::default(), StandIn::start());
        let (rig, logs) = (Rig::on(&disk, random.fork()), Logs::new(random.fork()));
        let pipeline = format!(
            "SET 'elasticsearch.url' = '{}'; {}
             CREATE SINK search FROM catalog WITH (ELASTICSEARCH_INDEX = 'catalog', BATCH_SIZE = 3, COMPRESSION = 'none');",
            index.url(),
            naive::pipeline(false)
        );
        let (plans, machine, paused, has_paused, erasure) = Default::default();
        Self { random, disk, rig, logs, index, pipeline, plans, machine, paused, has_paused, erasure }
    }

    fn run(mut self) {
        for round in 0..ROUNDS {
            self.logs.deliver(&self.rig.scratch, 25);
            if round > 0 && self.random.u8(..3) == 0 {
                self.ask_for_erasure();
            }
            (0..self.random.u8(1..3)).for_each(|_| self.live_with_faults());
        }
        let is_erased = self.erasure.is_some();
        self.catch_up();
        while let Some((ticket, secret)) = self.erasure.take() {
            if ticket.wait().unwrap().unwrap().is_err() {
                self.erasure = Some((self.rig.store().ask(ticket.request).unwrap(), secret));
                self.catch_up();
            }
        }

        // Unchanged costs nothing.
        let work = self.work_so_far();
        self.logs.resend(&self.rig.scratch);
        self.catch_up();
        assert_eq!(self.work_so_far(), work);

        // Every change once, the past is right, and the sink converges.
        let catalog = check::sample(&self.rig, &self.logs, &mut self.random);
        assert_eq!(sorted(self.index.documents().iter().map(values)), sorted(catalog.into_iter().map(Value::Array)));

        // The sink has seen only what was committed. An erasure ends what the store can tell of that.
        if let Some(write) = self.random.choice(self.index.received()).filter(|_| !is_erased) {
            let at = time::format(write.version / VERSION_STEPS);
            let query = format!("SELECT * FROM published('catalog', TIMESTAMP '{at}') WHERE id = {}", write.id);
            assert_eq!(self.rig.rows(&query), write.document.iter().map(values).collect_vec());
        }
    }

    /// Each table's versions, the rows that joins have worked out, and the sink's writes.
    fn work_so_far(&self) -> (Vec<(u64, Option<u64>)>, usize) {
        let snapshot = self.rig.store().snapshot().unwrap().unwrap();
        let tables = snapshot.catalog().relations.iter().map(|relation| {
            let status = &snapshot.checkpoint().status[&relation.id];
            (status.changed, (!relation.is_source()).then_some(status.read))
        });
        (tables.collect(), self.index.received().len())
    }

    /// The newest commit, unless every run so far has died before it had made the tables.
    fn with_tables(&self) -> Option<Arc<Snapshot>> {
        self.rig.store().snapshot().unwrap().filter(|snapshot| !snapshot.catalog().relations.is_empty())
    }

    fn ask_for_erasure(&mut self) {
        let (store, Some(snapshot)) = (self.rig.store(), self.with_tables()) else { return };
        let (table, values, secret) = self.logs.erase_some_key();
        let relation = snapshot.catalog().find(table).unwrap();
        let key = afterimage_query::parse_key(relation, &values.iter().map(Value::to_string).collect_vec()).unwrap();
        self.erasure = Some((store.ask(Request::Erase { relation: relation.id, key: key.to_vec() }).unwrap(), secret));
    }

    /// The local state is the last run's, an older one, or gone.
    fn options(&mut self, mode: Mode) -> Options {
        self.machine ^= self.paused.is_some() || self.random.u8(..4) == 0;
        let state = self.rig.scratch.path(format!("state-{}", self.machine));
        if self.random.u8(..6) == 0 {
            _ = fs::remove_dir_all(&state);
        }
        Options { state, mode, ..self.rig.options() }
    }

    fn open(&mut self, store: &Store, options: &Options) -> Result<Engine, EngineError> {
        let pipeline = self.rig.parse(&self.pipeline)?;
        self.plans = Plan::all(&pipeline);
        let opened = Engine::open(pipeline, store, options);
        if let Some((mut paused, connection)) = self.paused.take() {
            let woken = (0..4).try_for_each(|_| paused.step().and_then(|_| paused.commit()));
            match woken.and_then(|()| paused.close()) {
                Ok(_) | Err(EngineError::History(HistoryError::Fenced { .. })) => {}
                Err(error) => assert!(connection.has_failed(), "{error:?}"),
            }
        }
        opened
    }

    /// One process, from its start to an end of some kind.
    fn live_with_faults(&mut self) {
        let mut random = self.random.fork();
        let steps_left = if random.bool() { random.usize(..120) } else { usize::MAX };
        let rate = random.choice([0, 5, 30]).unwrap();
        let connection = self.disk.connect(Faults { random: random.fork(), rate, steps_left });
        self.index.fail_next(random.usize(..4), &mut random);

        // A file is missing, or lacks its end: lines that are yet to come, half a line, or some that were read.
        let file = self.rig.scratch.path(format!("{}.jsonl", random.choice(&SOURCES).unwrap().name));
        let (whole, fault) = (fs::read(&file).unwrap(), random.u8(..5));
        match fault {
            0 => fs::remove_file(&file).unwrap(),
            1 | 2 => {
                let mut kept = &whole[..random.usize(..=whole.len())];
                // A paused batch run may wake up, and it takes half a line for a bad record.
                if self.paused.is_some() {
                    kept = &kept[..kept.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)];
                }
                fs::write(&file, kept).unwrap();
            }
            _ => {}
        }
        let (options, mut sinks) = (self.options(if fault < 3 { Mode::Tail } else { Mode::Once }), None);
        let outcome = self.work(&connection, &options, &mut sinks);
        fs::write(&file, whole).unwrap();
        let ended = outcome.and_then(|engine| match random.u8(..5) {
            0 | 1 => engine.close().map(drop),
            2 => {
                (self.paused, self.has_paused) = (Some((engine, Arc::clone(&connection))), true);
                Ok(())
            }
            _ => {
                connection.kill();
                Ok(())
            }
        });
        assert!(ended.is_ok() || connection.has_failed(), "{ended:?}");
        if random.u8(..3) == 0 {
            self.disk.lose_power(&mut random);
        }
        sinks.map(Sinks::stop);
        self.check_erasure();
        if random.bool() && self.with_tables().is_some() {
            self.drain();
        }
    }

    fn work(
        &mut self,
        connection: &Arc<Connection>,
        options: &Options,
        sinks: &mut Option<Sinks>,
    ) -> Result<Engine, EngineError> {
        let store = connection.store();
        let (mut engine, mut was_over) = (self.open(&store, options)?, false);
        let (steps, sinks_at) = (self.random.usize(..30), self.random.usize(..30));
        for step in 0..steps {
            if step == sinks_at {
                *sinks = Sinks::open(&self.plans, "pipeline.sql".as_ref(), &store).ok();
                sinks.iter_mut().for_each(Sinks::start);
            }
            match engine.step()? {
                Step::Working => {}
                Step::Asked => engine = engine.serve_requests()?,
                Step::Ended => break,
            }
            // Memory is bounded: what one step has taken beyond the budget, the next gives back.
            let is_over = engine.state_bytes() > options.budget.state + EMPTY_STATE_BYTES;
            assert!(!(was_over && is_over), "{} bytes are held under {:?}", engine.state_bytes(), options.budget);
            was_over = is_over;
            if self.random.u8(..4) == 0 {
                engine.commit()?;
            }
        }
        Ok(engine)
    }

    /// A run with no new fault, to the end of the sources and of what the sink is owed.
    fn catch_up(&mut self) {
        let (store, mut options) = (self.rig.store(), self.options(Mode::Once));
        options.budget = Budget::within(1 << 27);
        let mut engine = self.open(&store, &options).unwrap();
        while engine.step().unwrap() == Step::Working {}
        assert_eq!(engine.close().unwrap().into_iter().filter_map(|table| table.status.error).collect_vec(), [""; 0]);
        self.check_erasure();
        self.drain();
    }

    fn drain(&self) {
        let sinks = Sinks::open(&self.plans, "pipeline.sql".as_ref(), &self.rig.store()).unwrap();
        let report = sinks.drain(&Default::default()).remove(0);
        assert_eq!((report.error, report.rejected), (None, 0));
    }

    fn check_erasure(&self) {
        let is_answered = !self.disk.files_holding("its records will be dropped").is_empty();
        if let Some((_, secret)) = self.erasure.as_ref().filter(|_| is_answered && !self.has_paused) {
            assert_eq!(self.disk.files_holding(secret), [""; 0], "these hold an erased value");
        }
    }
}

/// A document as a row of `catalog`.
fn values(document: &Value) -> Value {
    naive::derived(false)[0].columns.iter().map(|name| document[name].clone()).collect()
}
