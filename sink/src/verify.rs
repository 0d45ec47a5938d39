//! Compares a sink's target with its table, and mends it.
//!
//! The target's ids and digests are held in memory, a share of them at a time, and the table is read past them.
//! It needs no hold on the sink: rows that change meanwhile are left to it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afterimage_history::{KeyRange, Snapshot, Store};
use afterimage_model::{Key, Micros, Op};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::delivery::{Delivery, Tally};
use crate::error::{Result, SinkError};
use crate::feed::{Feed, ranges_of};
use crate::service::{Plan, newest};
use crate::shape::{Item, Shape};
use crate::target::{self, Id, Target};

/// About what one row of the target takes in memory.
const ENTRY_BYTES: u64 = 256;
/// How long a running sink is given to send what the store holds.
const CATCH_UP: Duration = Duration::from_secs(2);
const EXAMPLES: usize = 10;
const MEND_ROWS: usize = 1000;
/// A row that changes during every round will soon be sent by the sink again.
const MEND_ROUNDS: usize = 10;

#[derive(Debug, Default)]
pub struct Verified {
    pub equal: u64,
    pub missing: u64,
    pub different: u64,
    /// In the target and not in the table.
    pub extra: u64,
    /// The first few of those three kinds, for people.
    pub examples: Vec<String>,
    /// The repairs that the target refused.
    pub rejected: u64,
}

enum Finding {
    /// The target holds a row with this digest, and no row of the table has claimed it yet.
    Extra(u64),
    Different(u64, Key, String),
    Missing(Key, String),
    Equal,
    /// It changed while the target was read.
    Moving,
}

struct Verifier<'a> {
    plan: &'a Plan,
    store: &'a Store,
    shape: Arc<Shape>,
    target: Box<dyn Target>,
    exists: bool,
    tally: Tally,
}

pub fn verify(plan: &Plan, store: &Store, repair: bool, memory_bytes: u64) -> Result<Verified> {
    let first = newest(store)?;
    let relation = plan.relation_in(&first)?;
    let shape = Arc::new(plan.shape_in(&first)?);
    if shape.is_append_only() {
        return Err(SinkError::Setup("it sends a log, which has no present rows to compare".to_owned()));
    }
    let target = target::open(&plan.spec, &shape)?;
    let exists = target.exists()?;
    if repair {
        target.prepare(exists)?;
    }
    let verifier = Verifier { plan, store, shape, target, exists, tally: Tally::default() };
    let rows = first.checkpoint().status.get(&relation.id).map_or(0, |status| status.rows);
    let shares = (rows * ENTRY_BYTES).div_ceil(memory_bytes.max(1)).max(1);
    let mut verified = Verified::default();
    for share in 0..shares {
        let (findings, compared) = verifier.compare(&|id| xxh3_64(id) % shares == share)?;
        findings.iter().for_each(|(id, finding)| verified.count(finding, || verifier.target.describe(id)));
        if repair {
            verifier.mend(findings, compared)?;
        }
    }
    Ok(Verified { rejected: verifier.tally.rejected.load(Ordering::Relaxed), ..verified })
}

impl Verifier<'_> {
    fn compare(&self, is_in_share: &dyn Fn(&[u8]) -> bool) -> Result<(HashMap<Id, Finding>, Arc<Snapshot>)> {
        let before = newest(self.store)?;
        before.parts().iter().try_for_each(|part| self.await_sink(part))?;
        let mut findings = HashMap::new();
        if self.exists {
            self.target.list(&mut |id, digest| match digest {
                Some(digest) if is_in_share(&id) => _ = findings.insert(id, Finding::Extra(digest)),
                _ => _ = findings.remove(&id),
            })?;
        }
        let after = newest(self.store)?;
        for (before, after) in before.parts().into_iter().zip(after.parts()) {
            let table = after.table_as(&self.shape.relation).uncached();
            for item in (Feed { shape: &self.shape, table: &table, recent: None })
                .present(vec![KeyRange::default()])
                .flatten_ok()
            {
                let item = item?;
                let (id, digest) = self.target.identify(&item);
                let (key, name) = (|| item.origin.key.clone(), || self.shape.id(&item));
                let finding = match findings.get(&id) {
                    _ if !is_in_share(&id) => continue,
                    _ if item.origin.commit > before.number() => Finding::Moving,
                    _ if item.op == Op::Delete => continue,
                    Some(&(Finding::Extra(held) | Finding::Different(held, ..))) if held == digest => Finding::Equal,
                    Some(&Finding::Extra(held)) => Finding::Different(held, key(), name()),
                    None => Finding::Missing(key(), name()),
                    Some(_) => continue,
                };
                findings.insert(id, finding);
            }
        }
        Ok((findings, after))
    }

    fn await_sink(&self, snapshot: &Snapshot) -> Result<()> {
        let (table, started) = (snapshot.table_as(&self.shape.relation), Instant::now());
        while let Some(state) = snapshot.store().sink(&self.plan.spec.name)?.filter(|_| started.elapsed() < CATCH_UP) {
            if state.cursor.owed.is_empty() && table.first_changed_after(state.cursor.through)?.is_none() {
                break;
            }
            std::thread::sleep(CATCH_UP / 20);
        }
        Ok(())
    }

    fn mend(&self, findings: HashMap<Id, Finding>, compared: Arc<Snapshot>) -> Result<()> {
        let (mut extra, mut keys, mut mended) = (Vec::new(), Vec::new(), HashSet::new());
        for (id, finding) in findings {
            match finding {
                Finding::Equal | Finding::Moving => continue,
                Finding::Extra(_) => extra.push(id.clone()),
                Finding::Different(_, key, _) | Finding::Missing(key, _) => keys.push(key),
            }
            mended.insert(id);
        }
        extra.chunks(MEND_ROWS).try_for_each(|ids| self.target.remove(ids, compared.committed_at()))?;
        keys.sort_unstable();

        // A repair may have landed on top of a newer write by the sink, so what has changed since is sent again.
        let (mut snapshot, is_mended) = (compared, |item: &Item| mended.contains(&self.target.identify(item).0));
        for round in 0..MEND_ROUNDS {
            let (parts, as_of) = (snapshot.parts(), snapshot.committed_at());
            let sent: Vec<_> = parts.iter().map(|part| self.send(part, as_of, &keys, &is_mended)).try_collect()?;
            if !sent.contains(&true) && round > 0 {
                break;
            }
            (snapshot, keys) = (newest(self.store)?, Vec::new());
            for (before, now) in parts.iter().zip(snapshot.parts()) {
                let table = now.table_as(&self.shape.relation);
                for changed in table.keys_changed(before.number() + 1..=u64::MAX, vec![KeyRange::default()]) {
                    keys.push(changed?.0);
                }
            }
            keys.sort_unstable();
        }
        Ok(())
    }

    /// Sends the present state of those keys that are `wanted`. False if there are none.
    fn send(&self, shard: &Snapshot, as_of: Micros, keys: &[Key], wanted: &dyn Fn(&Item) -> bool) -> Result<bool> {
        let table = shard.table_as(&self.shape.relation);
        let delivery = Delivery {
            spec: &self.plan.spec,
            store: shard.store(),
            feed: Feed { shape: &self.shape, table: &table, recent: None },
            target: &*self.target,
            as_of,
            doubt_through: 0,
            tally: &self.tally,
            stop: &AtomicBool::new(false),
        };
        let mut has_sent = false;
        for items in delivery.feed.present(ranges_of(keys)) {
            let items = items?.into_iter().filter(wanted).collect_vec();
            has_sent |= !items.is_empty();
            items.chunks(delivery.batch_rows().min(MEND_ROWS)).try_for_each(|items| delivery.send(items))?;
        }
        Ok(has_sent)
    }
}

impl Verified {
    pub fn differences(&self) -> u64 {
        self.missing + self.different + self.extra
    }

    fn count(&mut self, finding: &Finding, id: impl Fn() -> String) {
        let (count, example) = match finding {
            Finding::Moving => return,
            Finding::Equal => (&mut self.equal, None),
            Finding::Missing(_, name) => (&mut self.missing, Some(format!("missing: {name}"))),
            Finding::Different(.., name) => (&mut self.different, Some(format!("different: {name}"))),
            Finding::Extra(_) => (&mut self.extra, Some(format!("extra: {}", id()))),
        };
        *count += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.extend(example.map(|text| text.replace(char::is_control, "?")));
        }
    }
}
