//! One sink's loop: what to send next, and when to save the cursor.
//!
//! New commits are sent at once if they are small. A large one is owed instead, and worked off in short stints in
//! key order, between which new commits go first. So a fill or a fan-out holds up no live change, each stint reads
//! the newest commit, and a stalled sink pins no files.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use afterimage_history::{
    Cursor, Fresh, HistoryError, KeyRange, SinkLog, SinkState, Snapshot, Span, Store, Subscription, Table,
};
use afterimage_model::{Key, Relation, with_causes};
use itertools::Itertools;

use crate::delivery::{Delivery, Reached, Tally, back_off, pause};
use crate::error::{Result, SinkError};
use crate::feed::{Feed, Recent, ranges_of};
use crate::service::{Plan, Report, newest};
use crate::shape::{Form, Shape};
use crate::target::{self, Target};

/// New commits that change more keys than this are owed.
const FEW_KEYS: usize = 8192;
/// So are those in which a join has fanned a change out to more rows than this.
const FEW_FANNED_OUT: usize = 512;
/// A stint's length while there are live changes to come back for, and its longest otherwise.
const BRIEF_STINT: Duration = Duration::from_millis(150);
const LONG_STINT: Duration = Duration::from_secs(5);
/// How long after a live change another is expected.
const LIVELY: Duration = Duration::from_secs(2);
/// A sink that is further behind than this reads the store.
const RECENT_BYTES: usize = 48 << 20;
const LEAST_CHUNK: usize = 128;
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// How often a target is asked whether it is still the same.
const IDENTITY_INTERVAL: Duration = Duration::from_secs(3);
/// Bounds the memory for keys that were sent ahead of their span. One that is forgotten is only sent twice.
const MOST_AHEAD: usize = 1 << 16;

pub(crate) struct Worker {
    pub plan: Plan,
    store: Store,
    log: SinkLog,
    state: SinkState,
    saved: SinkState,
    saved_at: Instant,
    confirmed_at: Instant,
    link: Option<Arc<Link>>,
    /// See [`Target::identity`].
    identity: Option<Vec<u8>>,
    identified_at: Instant,
    tally: Arc<Tally>,
    report: Report,
    doubt_through: u64,
    /// The keys of a brief stint.
    quota: usize,
    live_at: Option<Instant>,
    /// Keys that have overtaken the owed span which ends at this commit.
    ahead: HashMap<Key, u64>,
}

/// A target that is ready for rows of one shape.
struct Link {
    shape: Arc<Shape>,
    target: Box<dyn Target>,
    subscription: Option<Subscription>,
}

/// What one turn of the loop works with.
struct Turn {
    snapshot: Arc<Snapshot>,
    table: Table,
    link: Arc<Link>,
    stop: Arc<AtomicBool>,
}

impl Worker {
    /// Takes the sink over and fixes where it starts. The target is not touched.
    pub fn open(plan: Plan, pipeline: &str, store: &Store) -> Result<Self> {
        let snapshot = store.snapshot()?;
        let (log, state) = SinkLog::seize(store, &plan.spec.name, |state| {
            (state.destination, state.pipeline) = (plan.spec.description.clone(), pipeline.to_owned());
            (state.retired, state.error) = (false, None);
            if let Some((snapshot, relation)) = snapshot.as_ref().and_then(|it| Some((it, plan.relation_in(it).ok()?)))
            {
                align(&mut state.cursor, &plan, relation, snapshot, plan.spec.starts_now);
            }
        })?;
        let has_run = state.sent > 0 || !state.cursor.owed.is_empty() || state.cursor.through > 0;
        Ok(Self {
            report: Report { name: plan.spec.name.clone(), ..Report::default() },
            doubt_through: snapshot.filter(|_| has_run).map_or(0, |snapshot| snapshot.number()),
            saved: state.clone(),
            saved_at: Instant::now(),
            confirmed_at: Instant::now(),
            store: store.clone(),
            link: None,
            identity: None,
            identified_at: Instant::now(),
            tally: Arc::new(Tally::resume(&plan.spec, store)?),
            quota: LEAST_CHUNK,
            live_at: None,
            ahead: HashMap::new(),
            plan,
            log,
            state,
        })
    }

    /// Follows the store until `stop` is set, or once `drains` is, until the target has it all or stays out of reach.
    pub fn run(mut self, drains: &AtomicBool, stop: &Arc<AtomicBool>) -> Report {
        let (mut failures, mut failing_since) = (0, None);
        let poll = self.store.poll_interval();
        let ending = loop {
            let (started, sent, once) = (Instant::now(), self.state.sent, drains.load(Ordering::Acquire));
            let turn = self.turn(stop).and_then(|is_behind| self.save_if_due().map(|()| is_behind));
            if turn.is_ok() || self.state.sent > sent {
                (failures, failing_since) = (0, None);
            }
            let wait = match turn {
                Ok(false) if once => break Ok(()),
                Ok(false) => poll.max(self.plan.spec.tuning.linger.saturating_sub(started.elapsed())),
                Ok(true) => Duration::ZERO,
                Err(error @ (SinkError::Stopped | SinkError::History(HistoryError::Fenced { .. }))) => {
                    break Err(error);
                }
                Err(error) => {
                    self.note(&error);
                    let waited = failing_since.get_or_insert(started).elapsed();
                    if once && (matches!(error, SinkError::Setup(_)) || waited >= self.plan.spec.tuning.timeout) {
                        break Err(error);
                    }
                    failures += 1;
                    back_off(failures)
                }
            };
            if let Err(stopped) = pause(wait, stop) {
                break Err(stopped);
            }
        };
        let once = drains.load(Ordering::Acquire);
        let ending =
            ending.or_else(|error| if !once && matches!(error, SinkError::Stopped) { Ok(()) } else { Err(error) });
        if let (Err(error), false) = (&ending, once) {
            tracing::error!("the sink {} has stopped: {error}", self.plan.spec.name);
        }
        let saved = self.save();
        Report { error: ending.and(saved).err().map(|error| with_causes(&error)), ..self.report }
    }

    /// Sends what is new and some of what is owed. True if there is more to do at once.
    fn turn(&mut self, stop: &Arc<AtomicBool>) -> Result<bool> {
        let snapshot = newest(&self.store)?;
        let relation = self.plan.relation_in(&snapshot)?;
        if self.confirmed_at.elapsed() > SAVE_INTERVAL {
            self.log.confirm()?;
            self.follow_refills()?;
            self.confirmed_at = Instant::now();
        }
        self.follow_identity()?;
        // A relation that has come since the sink was opened had no rows to skip.
        align(&mut self.state.cursor, &self.plan, relation, &snapshot, false);
        let (link, table) = (self.link(&snapshot, relation)?, snapshot.table(relation.id)?);
        let turn = Turn { snapshot, table, link, stop: Arc::clone(stop) };
        self.send_new(&turn).and_then(|()| self.send_owed(&turn)).inspect_err(|_| {
            self.doubt_through = turn.snapshot.number();
        })?;
        self.follow_erasures(&turn)?;
        if self.state.error.take().is_some() {
            tracing::info!("the sink {} is sending again", self.plan.spec.name);
        }
        let is_behind = !self.state.cursor.owed.is_empty();
        // An idle sink saves nothing.
        if !is_behind && self.state != self.saved {
            let status = turn.snapshot.checkpoint().status.get(&turn.link.shape.relation.id);
            self.state.complete_through = status.and_then(|status| status.complete_through);
        }
        Ok(is_behind)
    }

    fn link(&mut self, snapshot: &Snapshot, relation: &Relation) -> Result<Arc<Link>> {
        if let Some(link) = self.link.as_ref().filter(|link| link.shape.relation == *relation) {
            return Ok(Arc::clone(link));
        }
        let shape = Arc::new(self.plan.shape_in(snapshot)?);
        let target = target::open(&self.plan.spec, &shape)?;
        let exists = target.exists()?;
        let names = relation.schema.columns.iter().map(|column| column.name.clone()).collect_vec();
        self.follow_refills()?;
        let cursor = &mut self.state.cursor;
        if !exists && !cursor.columns.is_empty() && !self.store.shard().is_alone() {
            cursor.refill_mark = self.store.call_for_refill(&self.plan.spec.name)?;
        }
        // A dropped column makes no version, yet whole documents must lose it.
        let has_lost_column = cursor.columns.iter().any(|old| !names.contains(old));
        let is_outdated = (has_lost_column && !self.plan.spec.destination.takes_patches())
            || (self.identity.is_some() && self.identity != target.identity()?);
        if !exists && !self.plan.spec.starts_now {
            (cursor.through, cursor.owed) = (0, Vec::new());
        } else if is_outdated && !shape.is_log() && !self.plan.spec.starts_now {
            cursor.owe_all(snapshot.number(), snapshot.committed_at());
        }
        cursor.columns = names;
        self.save()?;
        target.prepare(exists)?;
        // A log's index may be rolled over.
        self.identity = if shape.is_log() { None } else { target.identity()? };
        let subscription = (shape.form == Form::Present).then(|| self.store.subscribe(relation.id, RECENT_BYTES));
        Ok(Arc::clone(self.link.insert(Arc::new(Link { shape, target, subscription }))))
    }

    /// A write makes a missing index or collection again, so no error would tell that its rows are gone.
    fn follow_identity(&mut self) -> Result<()> {
        let is_due = self.identity.is_some() && self.identified_at.elapsed() > IDENTITY_INTERVAL;
        if let Some(link) = self.link.as_ref().filter(|_| is_due) {
            self.identified_at = Instant::now();
            if link.target.identity()? != self.identity {
                self.link = None;
            }
        }
        Ok(())
    }

    fn follow_refills(&mut self) -> Result<()> {
        if self.store.shard().is_alone() {
            return Ok(());
        }
        let (mark, cursor) = (self.store.refill_mark(&self.plan.spec.name)?, &mut self.state.cursor);
        if std::mem::replace(&mut cursor.refill_mark, mark) != cursor.refill_mark && !self.plan.spec.starts_now {
            (cursor.through, cursor.owed) = (0, Vec::new());
        }
        Ok(())
    }

    fn delivery<'a>(&'a self, turn: &'a Turn, recent: Option<&'a Recent>) -> Delivery<'a> {
        Delivery {
            spec: &self.plan.spec,
            store: &self.store,
            feed: Feed { shape: &turn.link.shape, table: &turn.table, recent },
            target: &*turn.link.target,
            as_of: turn.snapshot.committed_at(),
            doubt_through: self.doubt_through,
            tally: &self.tally,
            stop: &turn.stop,
        }
    }

    fn send_new(&mut self, turn: &Turn) -> Result<()> {
        let (after, through) = (self.state.cursor.through, turn.snapshot.number());
        let fresh = turn.link.subscription.as_ref().and_then(|it| it.changes(&turn.snapshot, after));
        if after == through || !turn.table.may_have_changed_after(after) {
            return Ok(());
        }
        let commits = after + 1..=through;
        let may_overtake = after > 0 && !turn.link.shape.is_log();
        let may_send = may_overtake || (after > 0 && self.state.cursor.owed.is_empty());
        let revisions = |fresh: Vec<Arc<Fresh>>| {
            fresh.iter().flat_map(|it| it.revisions()).map(|it| (it.key.clone(), it)).collect()
        };
        let recent: Option<Recent> = fresh.map(revisions);
        let few = match &recent {
            _ if !may_send => None,
            Some(recent) => (recent.len() <= self.most_keys()).then(|| recent.keys().cloned().collect()),
            None => self.few_keys(&turn.table, after, everything())?,
        };
        let is_large = few.as_ref().is_none_or(|keys| keys.len() > FEW_FANNED_OUT);
        let own = if is_large && may_overtake { self.own_keys(turn, after)? } else { None };
        if let Some(keys) = few.filter(|keys| own.as_ref().is_none_or(|own| keys.len() <= own.len() + FEW_FANNED_OUT)) {
            self.send_few(turn, &keys, after, recent.as_ref())?;
            self.state.cursor.through = through;
            return Ok(());
        }
        let Some(since) = turn.table.first_changed_after(after)? else {
            self.state.cursor.through = through;
            return Ok(());
        };
        self.state.cursor.owe(Span { after, through, from_key: Vec::new(), since });
        if after == 0 {
            // A fill does not look at what a row was before, so it must not grow after a crash.
            return self.save();
        }

        // A row's own changes go before those that a join has fanned out to it.
        let Some(keys) = own else { return Ok(()) };
        self.send_few(turn, &keys, after, recent.as_ref())?;
        let is_alone = self.state.cursor.owed.last().is_some_and(|span| span.commits() == commits);
        if is_alone && self.ahead.len() < MOST_AHEAD {
            self.ahead.extend(keys.into_iter().map(|key| (key, through)));
        }
        Ok(())
    }

    /// The rows of a join whose root rows have changed after a commit, unless they are many.
    fn own_keys(&self, turn: &Turn, after: u64) -> Result<Option<Vec<Key>>> {
        let Some(root) = self.plan.root.as_ref().and_then(|root| turn.snapshot.catalog().find(root)) else {
            return Ok(None);
        };
        let roots = self.few_keys(&turn.snapshot.table(root.id)?, after, everything())?;
        roots.map_or(Ok(None), |roots| self.few_keys(&turn.table, after, ranges_of(&roots)))
    }

    /// The keys in `ranges` that have changed after a commit, unless they are many.
    fn few_keys(&self, table: &Table, after: u64, ranges: Vec<KeyRange>) -> Result<Option<Vec<Key>>> {
        let most = self.most_keys();
        let changed = table.keys_changed(after + 1..=u64::MAX, ranges).take(most + 1);
        let keys: Vec<_> = changed.map_ok(|(key, _)| key).try_collect()?;
        Ok((keys.len() <= most).then_some(keys))
    }

    fn most_keys(&self) -> usize {
        self.plan.spec.tuning.rows_per_second.map_or(FEW_KEYS, |rate| FEW_KEYS.min(rate.get() as usize))
    }

    fn send_few(&mut self, turn: &Turn, keys: &[Key], after: u64, recent: Option<&Recent>) -> Result<()> {
        // A row that overtakes a span leaves all its old keys now, since an erasure may take them from the store.
        let mut owed = self.state.cursor.owed.iter().map(|span| span.after);
        let after = owed.find(|&after| after > 0 && turn.link.shape.moves_rows()).unwrap_or(after);
        let delivery = self.delivery(turn, recent);
        let chunk = keys.len().div_ceil(delivery.lanes()).max(LEAST_CHUNK).min(delivery.batch_rows());
        let reached =
            delivery.run(keys.iter().cloned().map(Ok), &(after + 1..=turn.snapshot.number()), chunk, &|| true);
        self.count();
        if !keys.is_empty() {
            self.live_at = Some(Instant::now());
        }
        reached.outcome
    }

    fn send_owed(&mut self, turn: &Turn) -> Result<()> {
        let Some(span) = self.state.cursor.owed.first() else { return Ok(()) };
        let (delivery, started) = (self.delivery(turn, None), Instant::now());
        let (rest, through) = (vec![KeyRange { start: Key::from_slice(&span.from_key), end: None }], span.through);
        let keys = turn.table.keys_changed(span.commits(), rest).map(|key| Ok(key?.0));
        let keys = keys.filter_ok(|key| self.ahead.get(key) != Some(&through));

        let is_log = turn.link.shape.is_log();
        let is_brief = !is_log && self.live_at.is_some_and(|at| at.elapsed() < LIVELY);
        let (lanes, full) = (delivery.lanes(), delivery.batch_rows());
        let chunk = if is_brief { (self.quota / lanes).max(LEAST_CHUNK).min(full) } else { full };
        let taken = AtomicUsize::new(chunk * lanes);
        let go_on = || match is_brief {
            true => taken.fetch_add(chunk, Ordering::Relaxed) < self.quota,
            false => started.elapsed() < LONG_STINT && (is_log || !self.has_news(turn)),
        };
        let Reached { next_key, outcome } = delivery.run(keys, &span.commits(), chunk, &go_on);

        if is_brief && next_key.is_some() {
            let fit = BRIEF_STINT.div_duration_f64(started.elapsed()).clamp(0.5, 2.0);
            self.quota = ((self.quota as f64 * fit) as usize).max(LEAST_CHUNK);
        }
        let owed = &mut self.state.cursor.owed;
        match next_key {
            Some(key) => owed[0].from_key = key.to_vec().max(std::mem::take(&mut owed[0].from_key)),
            None => {
                owed.remove(0);
                self.ahead.retain(|_, span_end| *span_end > through);
            }
        }
        self.count();
        outcome
    }

    /// It waits until nothing is owed, so that no change to an erased key is sent afterwards.
    fn follow_erasures(&mut self, turn: &Turn) -> Result<()> {
        let (cursor, shape) = (&mut self.state.cursor, &turn.link.shape);
        if cursor.erased_in == turn.snapshot.erased_in() || !cursor.owed.is_empty() {
            return Ok(());
        }
        let prefixes = turn.snapshot.erased_since(cursor.erased_in, cursor.relation)?;
        // A batch that was under way during the erasure may have been refused after it.
        let is_erased = |key: &[u8]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        self.store
            .drop_refusals(|it| it.sink == self.state.name && it.relation == cursor.relation && is_erased(&it.key))?;
        if shape.form == Form::Cells {
            for keys in &turn.table.keys_changed(0..=u64::MAX, KeyRange::with_prefixes(prefixes)).chunks(LEAST_CHUNK) {
                let rows: Vec<_> = keys.map_ok(|(key, _)| shape.row_of_key(&key)).try_collect()?;
                turn.link.target.remove(&turn.link.target.find(&rows)?, turn.snapshot.committed_at())?;
            }
        }
        cursor.erased_in = turn.snapshot.erased_in();
        Ok(())
    }

    /// The next turn meets any error again, and reports it.
    fn has_news(&self, turn: &Turn) -> bool {
        let table = newest(&self.store).ok().and_then(|newest| newest.table(turn.link.shape.relation.id).ok());
        table.is_none_or(|table| table.may_have_changed_after(turn.snapshot.number()))
    }

    fn count(&mut self) {
        let [sent, rejected] = [&self.tally.sent, &self.tally.rejected].map(|count| count.swap(0, Ordering::Relaxed));
        (self.state.sent, self.state.rejected) = (self.state.sent + sent, self.state.rejected + rejected);
        (self.report.sent, self.report.rejected) = (self.report.sent + sent, self.report.rejected + rejected);
    }

    /// Shows the trouble in the log and the sink's status, and makes the next turn connect afresh.
    fn note(&mut self, error: &SinkError) {
        let reason = with_causes(error);
        if self.state.error.as_ref() != Some(&reason) {
            tracing::warn!("the sink {} is held up: {reason}", self.plan.spec.name);
        }
        self.link = None;
        self.state.error = Some(reason);
        if let Err(error) = self.save() {
            tracing::debug!(%error, "could not save a sink's status");
        }
    }

    fn save_if_due(&mut self) -> Result<()> {
        if self.saved_at.elapsed() >= SAVE_INTERVAL { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        if self.state != self.saved {
            self.log.save(&self.state)?;
            self.saved.clone_from(&self.state);
            (self.saved_at, self.confirmed_at) = (Instant::now(), Instant::now());
        }
        Ok(())
    }
}

/// Starts the cursor afresh if it was made for another relation or layout, or by a future that the store has lost.
fn align(cursor: &mut Cursor, plan: &Plan, relation: &Relation, snapshot: &Snapshot, skips_rows: bool) {
    if cursor.relation != relation.id || cursor.layout != plan.layout || cursor.through > snapshot.number() {
        let through = if skips_rows { snapshot.number() } else { 0 };
        let (layout, holds_retention) = (plan.layout.clone(), plan.holds_retention());
        *cursor = Cursor { relation: relation.id, layout, through, holds_retention, ..Cursor::default() };
    }
}

fn everything() -> Vec<KeyRange> {
    vec![KeyRange::default()]
}
