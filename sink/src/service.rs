//! A pipeline's sinks, each on a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use afterimage_history::{SinkLog, Snapshot, Store};
use afterimage_model::Relation;
use afterimage_sql::{Body, Destination, Pipeline, SinkSpec, Topic};
use itertools::Itertools;

use crate::error::{Result, SinkError};
use crate::shape::Shape;
use crate::target;
use crate::worker::Worker;

/// How long a stop waits for batches that are under way. Leaving them is as safe as a crash.
const STOP_GRACE: Duration = Duration::from_secs(3);
const WAIT_STEP: Duration = Duration::from_millis(2);

/// All that a sink needs of its pipeline.
#[derive(Clone)]
pub struct Plan {
    pub spec: SinkSpec,
    declared: Relation,
    /// The source table whose keys begin those of a derived one.
    pub(crate) root: Option<String>,
    /// See [`afterimage_history::Cursor::layout`].
    pub(crate) layout: String,
}

/// One sink's part of a run.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub name: String,
    pub sent: u64,
    pub rejected: u64,
    /// Why it ended before its time.
    pub error: Option<String>,
}

/// Dropping it is as safe as a crash.
pub struct Sinks {
    waiting: Vec<(String, Worker)>,
    running: Vec<(String, JoinHandle<Report>)>,
    stop: Arc<AtomicBool>,
    /// No more is to come, so each ends once its target has it all.
    drains: Arc<AtomicBool>,
}

impl Plan {
    pub fn all(pipeline: &Pipeline) -> Vec<Self> {
        let find = |name: &str| pipeline.tables.iter().find(|table| table.relation.name == name);
        let plan = |spec: &SinkSpec| {
            let table = find(&spec.from)?;
            let chain = std::iter::successors(Some(table), |table| match &table.body {
                Body::Derived(derivation) => find(&derivation.join.inputs[0].table),
                _ => None,
            });
            let root = chain.skip(1).last().map(|root| root.relation.name.clone());
            let mut plan = Self { spec: spec.clone(), declared: table.relation.clone(), root, layout: String::new() };
            plan.layout = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(plan.describe_layout().as_bytes()));
            Some(plan)
        };
        pipeline.sinks.iter().filter_map(plan).collect()
    }

    /// Stored cursors depend on these words. A server's address is not among them, since a server may move.
    fn describe_layout(&self) -> String {
        let place = match &self.spec.destination {
            Destination::Index { index: name } | Destination::DataStream { stream: name } => format!("index {name}"),
            Destination::Topic(topic) => {
                format!("topic {} {:?} {:?}", topic.name, topic.key_format, topic.value_format)
            }
            Destination::Collection { database, collection } => {
                format!("collection {database}.{collection} {}", self.spec.key_is_given)
            }
        };
        format!("{place} {:?} {}", self.spec.feed, self.key_names().join(","))
    }

    fn key_names(&self) -> Vec<String> {
        self.spec.key.iter().map(|&column| self.declared.schema.columns[column].name.clone()).collect()
    }

    fn declared_shape(&self) -> Result<Shape> {
        Shape::new(&self.spec, &self.key_names(), &self.declared, 0)
    }

    pub(crate) fn is_log(&self) -> bool {
        self.declared_shape().is_ok_and(|shape| shape.is_log())
    }

    pub(crate) fn holds_retention(&self) -> bool {
        self.declared_shape().is_ok_and(|shape| shape.is_log() || shape.moves_rows())
    }

    pub(crate) fn relation_in<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a Relation> {
        let missing = || SinkError::Setup(format!("the store has no table {} yet; run the pipeline", self.spec.from));
        snapshot.catalog().find(&self.spec.from).ok_or_else(missing)
    }

    pub(crate) fn shape_in(&self, snapshot: &Snapshot) -> Result<Shape> {
        let log_id = snapshot.stamp().store.as_fields().0;
        let mut shape = Shape::new(&self.spec, &self.key_names(), self.relation_in(snapshot)?, log_id)?;
        if let Destination::Topic(Topic { read_by: Some(source), .. }) = &self.spec.destination {
            shape.mark = snapshot.catalog().find(source).and_then(Relation::mark).map(str::to_owned);
        }
        Ok(shape)
    }
}

pub(crate) fn newest(store: &Store) -> Result<Arc<Snapshot>> {
    store.snapshot()?.ok_or_else(|| SinkError::Setup(format!("there is no store at {} yet", store.location())))
}

/// Tests a sink's target, and gives what was found. It writes nothing.
pub fn check(plan: &Plan) -> Result<Vec<String>> {
    let target = target::open(&plan.spec, &Arc::new(plan.declared_shape()?))?;
    let found = if target.exists()? { "ok, it exists" } else { "ok, it will be created" };
    let warnings = target.warnings()?.into_iter().map(|warning| format!("warning: {warning}"));
    Ok([found.to_owned()].into_iter().chain(warnings).collect())
}

impl Sinks {
    /// Takes these sinks over from any other process and retires the rest. `START = 'NOW'` is this moment.
    pub fn open(plans: &[Plan], pipeline: &Path, store: &Store) -> Result<Self> {
        let is_declared = |name: &str| plans.iter().any(|plan| plan.spec.name.to_lowercase() == name.to_lowercase());
        for gone in store.sinks()?.iter().filter(|state| !state.retired && !is_declared(&state.name)) {
            SinkLog::seize(store, &gone.name, |state| state.retired = true)?;
        }
        let pipeline = std::path::absolute(pipeline).unwrap_or_else(|_| pipeline.to_owned());
        let open =
            |plan: &Plan| Ok((plan.spec.name.clone(), Worker::open(plan.clone(), &pipeline.to_string_lossy(), store)?));
        Ok(Self {
            waiting: plans.iter().map(open).collect::<Result<_>>()?,
            running: Vec::new(),
            stop: Arc::default(),
            drains: Arc::default(),
        })
    }

    /// Makes each follow the store in the background, until [`Sinks::stop`].
    pub fn start(&mut self) {
        self.spawn(|_| true);
    }

    /// Starts those that send every change anyway. The others send less if they wait for a batch's end.
    pub fn start_logs(&mut self) {
        self.spawn(Plan::is_log);
    }

    /// Whether one has given up, as it does when another process takes it over.
    pub fn has_ended(&self) -> bool {
        self.running.iter().any(|(_, thread)| thread.is_finished())
    }

    /// Sends all that the store holds, unless `interrupt` is set first. A target that stays out of reach for its
    /// sink's `TIMEOUT` is given up.
    pub fn drain(mut self, interrupt: &AtomicBool) -> Vec<Report> {
        self.drains.store(true, Ordering::Release);
        self.start();
        self.wait_while(|| !interrupt.load(Ordering::Relaxed));
        self.finish(Some(SinkError::Stopped.to_string()))
    }

    pub fn stop(self) -> Vec<Report> {
        self.finish(None)
    }

    fn spawn(&mut self, is_due: impl Fn(&Plan) -> bool) {
        for (name, worker) in self.waiting.extract_if(.., |(_, worker)| is_due(&worker.plan)) {
            let (stop, drains) = (Arc::clone(&self.stop), Arc::clone(&self.drains));
            self.running.push((name, std::thread::spawn(move || worker.run(&drains, &stop))));
        }
    }

    fn wait_while(&self, condition: impl Fn() -> bool) {
        while condition() && self.running.iter().any(|(_, thread)| !thread.is_finished()) {
            std::thread::sleep(WAIT_STEP);
        }
    }

    fn finish(mut self, if_abandoned: Option<String>) -> Vec<Report> {
        self.stop.store(true, Ordering::Relaxed);
        let started = Instant::now();
        self.wait_while(|| started.elapsed() < STOP_GRACE);
        let report = |(name, thread): (String, JoinHandle<Report>)| match thread.is_finished() {
            true => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            false => Report { name, error: if_abandoned.clone(), ..Report::default() },
        };
        self.running.drain(..).map(report).collect_vec()
    }
}

impl Drop for Sinks {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
