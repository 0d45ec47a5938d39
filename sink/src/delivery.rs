//! Sends the changes of many keys: in batches, side by side, at the allowed rate, and again where that may help.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use afterimage_history::{Refusal, Store};
use afterimage_model::{ColumnSet, Key, Micros, text, time};
use afterimage_sql::SinkSpec;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::{Result, SinkError};
use crate::feed::Feed;
use crate::shape::Item;
use crate::target::{Batch, Target, Verdict};

const BATCH_BYTES: usize = 4 << 20;
/// After this many attempts with no progress, the worker reports the trouble and starts afresh.
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const STOP_CHECK: Duration = Duration::from_millis(50);

/// Counts that the lanes share.
#[derive(Default)]
pub(crate) struct Tally {
    pub sent: AtomicU64,
    pub rejected: AtomicU64,
    /// When `MAX_RATE` allows the next batch.
    next_turn: Mutex<Option<Instant>>,
    /// The `_seq` of each refused version. The target lacks its changes, so the next one is sent whole.
    refused: Mutex<HashSet<i64>>,
}

impl Tally {
    /// Knows what the target has refused in earlier runs, where that matters.
    pub fn resume(spec: &SinkSpec, store: &Store) -> Result<Self> {
        let mut refused = HashSet::new();
        if spec.destination.takes_patches() {
            for refusal in store.refusals()?.flatten_ok() {
                let Refusal { sink, seq, .. } = refusal?;
                refused.extend((sink.to_lowercase() == spec.name.to_lowercase()).then_some(seq));
            }
        }
        Ok(Self { refused: refused.into(), ..Self::default() })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Delivery<'a> {
    pub spec: &'a SinkSpec,
    pub store: &'a Store,
    pub feed: Feed<'a>,
    pub target: &'a dyn Target,
    pub as_of: Micros,
    /// The versions of commits up to this one may have been sent before.
    pub doubt_through: u64,
    pub tally: &'a Tally,
    pub stop: &'a AtomicBool,
}

/// The keys that the lanes take their work from.
struct Queue<I: Iterator> {
    keys: std::iter::Peekable<I>,
    /// The least key of a failed batch, and why that failed.
    failure: Option<(Key, SinkError)>,
}

/// Where a delivery has ended.
pub(crate) struct Reached {
    /// All keys before this one are done; `None` if all are.
    pub next_key: Option<Key>,
    pub outcome: Result<()>,
}

impl Delivery<'_> {
    pub fn batch_rows(&self) -> usize {
        let tuning = &self.spec.tuning;
        let wanted = tuning.batch_rows.map_or(self.target.capacity().batch_rows, |rows| rows.get() as usize);
        tuning.rows_per_second.map_or(wanted, |rate| wanted.min(rate.get().div_ceil(10) as usize))
    }

    /// Rows that share a key in the target must not race.
    pub fn lanes(&self) -> usize {
        if self.feed.shape.is_rekeyed() && !self.feed.shape.is_append_only() { 1 } else { self.target.capacity().lanes }
    }

    /// Sends what `commits` did to `keys`, `chunk` keys at a time, for as long as `go_on` says after each chunk.
    pub fn run(
        &self,
        keys: impl Iterator<Item = Result<Key>> + Send,
        commits: &RangeInclusive<u64>,
        chunk: usize,
        go_on: &(dyn Fn() -> bool + Sync),
    ) -> Reached {
        let lanes = keys.size_hint().1.map_or(usize::MAX, |count| count.div_ceil(chunk)).min(self.lanes());
        let queue = Mutex::new(Queue { keys: keys.peekable(), failure: None });
        let lane = || {
            while let Some(keys) = self.take(&queue, chunk) {
                if let Err(error) = self.send_keys(&keys, commits) {
                    queue.lock().fail(keys[0].clone(), error);
                } else if !go_on() {
                    return;
                }
            }
        };
        std::thread::scope(|scope| {
            (1..lanes).for_each(|_| _ = scope.spawn(lane));
            lane();
        });
        let mut queue = queue.into_inner();
        match (queue.failure, queue.keys.next().transpose()) {
            (Some((key, error)), _) => Reached { next_key: Some(key), outcome: Err(error) },
            (None, Err(error)) => Reached { next_key: Some(Key::new()), outcome: Err(error) },
            (None, Ok(next_key)) => Reached { next_key, outcome: Ok(()) },
        }
    }

    fn take(&self, queue: &Mutex<Queue<impl Iterator<Item = Result<Key>>>>, count: usize) -> Option<Vec<Key>> {
        let mut queue = queue.lock();
        if queue.failure.is_some() {
            return None;
        }
        let keys: Result<Vec<_>> = queue.keys.by_ref().take(count).collect();
        keys.map_err(|error| queue.fail(Key::new(), error)).ok().filter(|keys| !keys.is_empty())
    }

    fn send_keys(&self, keys: &[Key], commits: &RangeInclusive<u64>) -> Result<()> {
        let (mut items, mut bytes, rows) = (Vec::new(), 0, self.batch_rows());
        let untraced = self.feed.read(keys, commits, &mut |mut item| {
            if item.origin.base_seq.is_some_and(|seq| self.tally.refused.lock().contains(&seq)) {
                item.changed = ColumnSet::all(self.feed.shape.sent.columns.len());
            }
            bytes += item.row.bytes().len();
            items.push(item);
            if items.len() >= rows || bytes >= BATCH_BYTES {
                self.send(&items)?;
                items.clear();
                bytes = 0;
            }
            Ok(())
        })?;
        self.send(&items)?;
        if untraced.is_empty() { Ok(()) } else { self.remove_strays(&untraced) }
    }

    /// Returns once the target has taken each item, or it has been set aside.
    pub fn send(&self, items: &[Item]) -> Result<()> {
        self.await_turn(items.len())?;
        let (mut waiting, mut failures) = (items.iter().collect_vec(), 0);
        let mut may_repeat = items.iter().any(|item| item.origin.commit <= self.doubt_through);
        while !waiting.is_empty() {
            let (count, started) = (waiting.len(), Instant::now());
            let verdicts = self.target.send(Batch { items: &waiting, as_of: self.as_of, may_repeat });
            let trouble = match verdicts {
                Ok(verdicts) => self.judge(&mut waiting, verdicts)?,
                Err(SinkError::Unreachable(reason)) => Some(reason),
                Err(lasting) => return Err(lasting),
            };
            let Some(reason) = trouble else { break };
            let is_stuck = waiting.len() == count;
            failures = if is_stuck { failures + 1 } else { 1 };
            if failures == ATTEMPTS || (is_stuck && started.elapsed() >= self.spec.tuning.timeout / 2) {
                return Err(SinkError::Unreachable(reason));
            }
            may_repeat = true;
            pause(back_off(failures), self.stop)?;
        }
        Ok(())
    }

    /// Leaves in `waiting` what must be sent again, and says why.
    fn judge(&self, waiting: &mut Vec<&Item>, verdicts: Vec<Verdict>) -> Result<Option<String>> {
        let newest = match verdicts.iter().any(|verdict| matches!(verdict, Verdict::Superseded(_))) {
            true => self.store.snapshot()?.map(|snapshot| snapshot.committed_at()),
            false => None,
        };
        let (mut refusals, mut trouble, mut taken) = (Vec::new(), None, 0);
        for (item, verdict) in std::mem::take(waiting).into_iter().zip(verdicts) {
            match verdict {
                Verdict::Taken => taken += 1,
                // Only a time that the store has reached proves that the other write was ours.
                Verdict::Superseded(time) if Some(time) <= newest => {}
                Verdict::Superseded(_) => {
                    refusals.push(self.refusal(item, "another writer has given it a higher version".to_owned()));
                }
                Verdict::Refused(reason) => refusals.push(self.refusal(item, reason)),
                Verdict::Later(reason) => {
                    waiting.push(item);
                    trouble = Some(reason);
                }
            }
        }
        self.store.add_refusals(&refusals)?;
        if self.spec.destination.takes_patches() {
            self.tally.refused.lock().extend(refusals.iter().map(|refusal| refusal.seq));
        }
        self.tally.sent.fetch_add(taken, Ordering::Relaxed);
        self.tally.rejected.fetch_add(refusals.len() as u64, Ordering::Relaxed);
        Ok(trouble)
    }

    fn refusal(&self, item: &Item, reason: String) -> Refusal {
        let (shape, mut record) = (self.feed.shape, Vec::new());
        text::write_object(&mut record, item.row.bytes(), &shape.sent.columns);
        Refusal {
            sink: self.spec.name.clone(),
            position: shape.id(item),
            reason,
            record: String::from_utf8(record).unwrap_or_default(),
            refused_at: time::now(),
            relation: shape.relation.id,
            key: item.origin.key.to_vec(),
            seq: item.origin.seq,
        }
    }

    fn await_turn(&self, rows: usize) -> Result<()> {
        let (now, mut wait) = (Instant::now(), Duration::ZERO);
        if let Some(rate) = self.spec.tuning.rows_per_second {
            let mut next_turn = self.tally.next_turn.lock();
            wait = next_turn.map_or(wait, |turn| turn.saturating_duration_since(now));
            *next_turn = Some(now + wait + Duration::from_secs(rows as u64) / rate.get());
        }
        pause(wait, self.stop)
    }
}

impl<I: Iterator> Queue<I> {
    fn fail(&mut self, key: Key, error: SinkError) {
        if self.failure.as_ref().is_none_or(|(least, _)| key < *least) {
            self.failure = Some((key, error));
        }
    }
}

/// Doubles with each failure, and is spread out so that lanes do not come back together.
pub(crate) fn back_off(failures: u32) -> Duration {
    (FIRST_PAUSE * 2_u32.pow(failures.min(10))).min(LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub(crate) fn pause(length: Duration, stop: &AtomicBool) -> Result<()> {
    let started = Instant::now();
    while !stop.load(Ordering::Relaxed) {
        match length.checked_sub(started.elapsed()).filter(|left| !left.is_zero()) {
            Some(left) => std::thread::sleep(left.min(STOP_CHECK)),
            None => return Ok(()),
        }
    }
    Err(SinkError::Stopped)
}
