//! The hash-diff of a source table: decides whether a record is a repeat, no change, or a new version.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use afterimage_model::time::SECOND;
use afterimage_model::{
    BoxError, ColumnSet, Edit, Erased, Key, Micros, Outcome, Position, Probe, Record, Reject, Row, RowBuilder, Shard,
    SnapshotState, Status, Target,
};
use serde::{Deserialize, Serialize};

use crate::dataflow::Pending;
use crate::delta::Delta;
use crate::error::Result;
use crate::groups::Groups;
use crate::head::Head;
use crate::purge::{Cause, HexKey, Purge};
use crate::rows::Rows;

const MAX_KEY_BYTES: usize = 4096;

/// What a source table remembers beside its heads. It is part of every commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    /// Live keys whose last record was a repeated delete, so that its tombstone must do nothing either.
    awaiting_tombstone: BTreeSet<HexKey>,
    /// The latest position that each partition has brought.
    high_water: BTreeMap<i32, Position>,
    /// The time of the latest snapshot row.
    snapshot_time: Option<Micros>,
    snapshot: Option<Snapshot>,
    /// The latest truncate. Another partition may still bring changes from before it.
    truncated: Option<(Micros, Position)>,
    purges: Vec<Purge>,
    epoch: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Snapshot {
    /// What its end will do; `None` if that is nothing.
    purge: Option<Purge>,
    forgotten: bool,
    /// The rows that were there before it, and that no record has named since.
    unnamed: u64,
}

impl Memory {
    /// The heads' epochs are not in history, so whatever rests on them alone cannot go on after they are lost.
    pub fn forget_epochs(&mut self, table: &str) {
        let purges = self.purges.len();
        self.purges.retain(|purge| purge.cause != Cause::Snapshot);
        if self.snapshot.as_ref().is_some_and(|snapshot| snapshot.purge.is_some()) || self.purges.len() < purges {
            tracing::warn!(table, "a snapshot was interrupted; rows that it lacks stay until the next one");
            self.snapshot = Some(Snapshot { purge: None, forgotten: true, unnamed: 0 });
        }
    }

    /// Nothing is under way for which an unchanged record would matter.
    fn is_calm(&self) -> bool {
        let is_counting = self.snapshot.as_ref().is_some_and(|snapshot| snapshot.purge.is_some());
        self.purges.is_empty() && self.awaiting_tombstone.is_empty() && !is_counting
    }

    pub fn backlog(&self) -> usize {
        self.purges.len()
    }

    /// What a shard must remember that takes over keys from both. An unfinished purge starts over.
    pub fn and(mut self, other: Memory) -> Memory {
        self.awaiting_tombstone.extend(other.awaiting_tombstone);
        self.high_water.extend(other.high_water);
        self.snapshot_time = self.snapshot_time.max(other.snapshot_time);
        self.snapshot = self.snapshot.or(other.snapshot);
        self.truncated = self.truncated.into_iter().chain(other.truncated).max_by_key(|(time, _)| *time);
        self.purges.extend(other.purges.into_iter().map(|purge| Purge { after: None, ..purge }));
        self.epoch = self.epoch.max(other.epoch);
        self
    }
}

/// A source table while its source feeds it.
pub(crate) struct Capture<'a> {
    pub name: &'a str,
    pub width: usize,
    pub is_stream: bool,
    pub ignored: &'a ColumnSet,
    pub erased: &'a Erased,
    pub rows: &'a mut Rows,
    pub groups: Option<Groups<'a>>,
    pub memory: &'a mut Memory,
    pub status: &'a mut Status,
    pub pending: &'a mut Pending,
    pub ordinal: &'a mut u32,
    pub shard: Shard,
    pub partition: Option<i32>,
}

impl Probe for Capture<'_> {
    fn holds(&self, key: &[u8], hash: Option<u128>) -> bool {
        key.len() <= MAX_KEY_BYTES && self.rows.peek(key, hash)
    }
}

impl Target for Capture<'_> {
    fn apply(&mut self, record: Record) -> Result<Outcome, BoxError> {
        if record.key.len() > MAX_KEY_BYTES {
            return Ok(Outcome::Refused(format!("the key is over {MAX_KEY_BYTES} bytes long")));
        }
        let (time, snapshot, ordinal) = (record.time, record.snapshot, *self.ordinal);
        let reached = record.partition.zip(record.position);
        let outcome = if self.is_stream {
            self.append(record)
        } else if self.erased.contains(&record.key) {
            Outcome::Taken
        } else {
            self.diff(record)?
        };
        if outcome == Outcome::Taken {
            self.status.read += 1;
            self.status.unchanged += u64::from(*self.ordinal == ordinal);
            self.status.complete_through = self.status.complete_through.max(Some(time));
            if snapshot {
                self.memory.snapshot_time = self.memory.snapshot_time.max(Some(time));
            }
            if let Some((partition, position)) = reached {
                let high = self.memory.high_water.entry(partition).or_insert(position);
                if position.is_snapshot() || position.order(high) != Some(Ordering::Less) {
                    *high = position;
                }
            }
        }
        Ok(outcome)
    }

    fn reject(&mut self, reject: Reject) {
        self.status.read += 1;
        if reject.key.as_ref().is_some_and(|key| self.erased.contains(key)) {
            self.status.unchanged += 1;
            return;
        }
        // Its row may well be in the database. Unless that row is known, a snapshot no longer proves which are gone.
        let key = reject.key.as_ref().filter(|key| key.len() <= MAX_KEY_BYTES && self.memory.snapshot.is_some());
        let is_spared = key.is_some_and(|key| self.spare(key).is_ok());
        if let Some(snapshot) = self.memory.snapshot.as_mut().filter(|_| !is_spared) {
            snapshot.purge = None;
        }
        reject.key.as_ref().inspect(|key| _ = self.memory.awaiting_tombstone.remove(&key[..]));
        // If the state cannot be read, the record is kept twice rather than lost.
        if reject.change.is_some_and(|change| self.rows.has_reject(change).unwrap_or(false)) {
            self.status.unchanged += 1;
            return;
        }
        _ = self.note_reject(&reject);
        self.pending.reject(reject, self.status);
    }

    fn enter_partition(&mut self, partition: Option<i32>) {
        self.partition = partition;
    }

    fn group_keys(&self, group: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<Key>, BoxError> {
        Ok(self.groups.as_ref().map(|groups| groups.keys(group, after, limit)).transpose()?.unwrap_or_default())
    }

    fn truncate(&mut self, time: Micros, position: Option<Position>) {
        self.status.read += 1;
        if let Some(position) = position {
            let is_repeat = |(_, last): (Micros, Position)| position.order(&last).is_some_and(Ordering::is_le);
            if self.memory.truncated.is_some_and(|last| is_repeat(last) && !self.snapshot_between(last.0, time)) {
                self.status.unchanged += 1;
                return;
            }
            self.memory.truncated = Some((time, position));
        }
        let purge = self.next_purge(Cause::Truncate(position), time);
        self.memory.purges.push(purge);
    }

    fn begin_snapshot(&mut self, time: Micros) {
        let may_delete = self.status.rows > 0 && self.memory.snapshot_time < Some(time);
        let purge = may_delete.then(|| self.next_purge(Cause::Snapshot, time));
        self.memory.snapshot = Some(Snapshot { purge, forgotten: false, unnamed: self.status.rows });
    }

    fn snapshot_state(&self) -> SnapshotState {
        match &self.memory.snapshot {
            None => SnapshotState::None,
            Some(snapshot) if snapshot.forgotten => SnapshotState::Forgotten,
            Some(_) => SnapshotState::Running,
        }
    }

    fn end_snapshot(&mut self, max_share: f64) {
        let Some(Snapshot { purge: Some(purge), unnamed: unnamed @ 1.., .. }) = self.memory.snapshot.take() else {
            return;
        };
        if unnamed as f64 <= max_share * self.status.rows as f64 {
            self.memory.purges.push(purge);
        } else {
            tracing::warn!(table = self.name, rows = unnamed, "a snapshot may be partial; the rows that it lacks stay");
        }
    }
}

impl Capture<'_> {
    /// A stream holds no rows: each record is new.
    fn append(&mut self, record: Record) -> Outcome {
        if let Edit::Image { row: Some(cells), .. } = record.edit {
            let mut row = RowBuilder::with_capacity(cells.bytes().len() + size_of::<i128>() + 1);
            row.sequence(cells.bytes());
            let delta = Delta::appended(&mut row, self.status.next_record(self.shard, 0));
            let version = self.pending.change(delta, self.width, self.ordinal, self.status);
            (version.time, version.source_time) = (record.time, record.time);
        }
        Outcome::Taken
    }

    fn diff(&mut self, record: Record) -> Result<Outcome> {
        if let Edit::Image { hash, created: false, .. } = record.edit
            && self.memory.is_calm()
            && self.rows.has_cold_hash(&record.key, hash)
        {
            return Ok(Outcome::Taken);
        }
        let mut head = self.rows.head(&record.key)?;
        if !self.memory.purges.is_empty() {
            head = self.catch_up(&record.key, head)?;
        }
        let set_aside = head.rejected.then(|| self.rows.last_reject(&record.key)).transpose()?;
        let is_repeat = self.is_repeat(&head, &record) || set_aside.is_some_and(|last| self.is_repeat(&last, &record));
        let Record { key, time, position, edit, .. } = record;
        let awaited = !self.memory.awaiting_tombstone.is_empty() && self.memory.awaiting_tombstone.contains(&key[..]);
        match edit {
            Edit::Tombstone if awaited => return Ok(Outcome::Taken),
            Edit::Delete if is_repeat && (head.live || head.rejected) => {
                _ = self.memory.awaiting_tombstone.insert(HexKey(key.clone()))
            }
            _ if awaited => _ = self.memory.awaiting_tombstone.remove(&key[..]),
            _ => {}
        }
        let kept = self.name_key(&key, head);
        if is_repeat {
            return Ok(Outcome::Taken);
        }
        let overtaken = kept.rejected.then(|| Reject::overtaken(key.clone()));
        let outcome = self.edit(key, edit, kept, time, position)?;
        if let Some(note) = overtaken.filter(|_| outcome == Outcome::Taken) {
            self.note_reject(&note)?;
            self.pending.reject(note, self.status);
        }
        Ok(outcome)
    }

    pub fn note_reject(&mut self, reject: &Reject) -> Result<()> {
        self.rows.note_reject(reject, reject.key.as_deref().filter(|key| key.len() <= MAX_KEY_BYTES))
    }

    #[inline]
    fn edit(
        &mut self,
        key: Key,
        edit: Edit,
        mut kept: Head,
        time: Micros,
        position: Option<Position>,
    ) -> Result<Outcome> {
        let (hash, before, after) = match edit {
            Edit::Image { hash, created, .. } if kept.has_hash(hash) => {
                // An insert onto a live row means that a truncate is still on its way, and must spare this row.
                if created && position.is_some() {
                    self.rows.set_head(&key, Head { position, ..kept });
                }
                return Ok(Outcome::Taken);
            }
            Edit::Image { row: None, .. } => return Ok(Outcome::NeedsRow),
            Edit::Image { hash, row, .. } => (hash, self.held_row(&key, &kept)?, row),
            Edit::Patch(patch) => {
                let before = self.held_row(&key, &kept)?;
                match patch(before.as_ref()) {
                    Ok(after) => (None, before, Some(after)),
                    Err(reason) => return Ok(Outcome::Refused(reason)),
                }
            }
            Edit::Delete | Edit::Tombstone => (None, self.held_row(&key, &kept)?, None),
        };
        kept.set_hash(hash);
        let is_real = |delta: &Delta| delta.changed.is_empty() || !delta.changed.is_subset(self.ignored);
        match Delta::between(key.clone(), before, after).filter(is_real) {
            Some(delta) => {
                let head = self.record_change(delta, kept, time, position);
                self.apply_overtaking_truncate(&key, head)?;
            }
            None if hash.is_some() => self.rows.set_head(&key, kept),
            None => {}
        }
        Ok(Outcome::Taken)
    }

    /// Only what is provably seen is dropped: applying a change twice still ends at the right row.
    fn is_repeat(&self, head: &Head, record: &Record) -> bool {
        let Some((position, held)) = record.position.zip(head.position) else { return false };
        // A snapshot names no server, and may follow a log that has started over: the times must agree too.
        let is_later_in_time = if position.is_snapshot() {
            record.time > head.source_time
        } else {
            (held.is_snapshot() && record.time > head.source_time + SECOND)
                || self.snapshot_between(head.source_time, record.time)
        };
        !is_later_in_time
            && match position.order(&held) {
                Some(Ordering::Less) => true,
                // One transaction's changes can share a position. They repeat only once the log has moved past it.
                Some(Ordering::Equal) => {
                    let high = record.partition.and_then(|partition| self.memory.high_water.get(&partition));
                    high.is_some_and(|high| position.order(high) == Some(Ordering::Less))
                }
                _ => false,
            }
    }

    fn snapshot_between(&self, earlier: Micros, later: Micros) -> bool {
        self.memory.snapshot_time.is_some_and(|snapshot| earlier < snapshot && snapshot <= later)
    }

    fn held_row(&self, key: &[u8], head: &Head) -> Result<Option<Row>> {
        Ok(if head.live { self.rows.get(key)? } else { None })
    }

    fn record_change(&mut self, delta: Delta, old: Head, source_time: Micros, position: Option<Position>) -> Head {
        let head = Head { live: delta.after.is_some(), time: old.time.max(source_time), source_time, position, ..old };
        if let Some(groups) = &mut self.groups {
            groups.note(&delta.key, delta.before.as_ref(), delta.after.as_ref());
        }
        self.rows.set(delta.key.clone(), head, delta.after.clone());
        let version = self.pending.change(delta, self.width, self.ordinal, self.status);
        (version.time, version.source_time, version.position) = (head.time, source_time, position);
        version.partition = self.partition;
        head
    }

    fn delete(&mut self, key: &Key, mut head: Head, time: Micros, position: Option<Position>) -> Result<Head> {
        let delta = Delta::between(key.clone(), self.held_row(key, &head)?, None);
        head.set_hash(None);
        Ok(delta.map_or(head, |delta| self.record_change(delta, head, time, position)))
    }

    pub fn delete_now(&mut self, key: &Key) -> Result<()> {
        let head = self.rows.head(key)?;
        self.delete(key, head, afterimage_model::time::now(), None).map(drop)
    }

    /// Notes that a record has named the key since the running snapshot or purge began.
    fn name_key(&mut self, key: &[u8], head: Head) -> Head {
        let snapshot = self.memory.snapshot.as_mut().filter(|snapshot| snapshot.purge.is_some());
        let named = Head { epoch: self.memory.epoch, ..head };
        if head.live && head.epoch < named.epoch && (snapshot.is_some() || !self.memory.purges.is_empty()) {
            if let Some(Snapshot { purge: Some(purge), unnamed, .. }) = snapshot {
                *unnamed = unnamed.saturating_sub((head.epoch < purge.epoch).into());
            }
            self.rows.set_head(key, named);
        }
        named
    }

    fn spare(&mut self, key: &Key) -> Result<()> {
        let head = self.rows.head(key)?;
        let head = self.catch_up(key, head)?;
        self.name_key(key, head);
        Ok(())
    }

    fn next_purge(&mut self, cause: Cause, time: Micros) -> Purge {
        self.memory.epoch += 1;
        Purge { cause, time, epoch: self.memory.epoch, after: None }
    }

    fn catch_up(&mut self, key: &Key, head: Head) -> Result<Head> {
        match self.memory.purges.iter().find(|purge| purge.covers(&head)) {
            Some(purge) => self.delete(key, head, purge.time, purge.position(&head)),
            None => Ok(head),
        }
    }

    fn apply_overtaking_truncate(&mut self, key: &Key, head: Head) -> Result<()> {
        if let Some((time, truncate)) = self.memory.truncated
            && head.source_time <= time
            && head.position.is_some_and(|position| position.order(&truncate) == Some(Ordering::Less))
        {
            self.delete(key, head, time, Some(truncate))?;
        }
        Ok(())
    }

    /// Takes the oldest purge up to `keys` further.
    pub fn walk_purge(&mut self, keys: usize) -> Result<()> {
        let Some(purge) = self.memory.purges.first() else { return Ok(()) };
        let slice = self.rows.scan(purge.after.as_ref().map(|after| &after.0[..]), keys)?;
        for (key, head) in &slice {
            self.catch_up(key, *head)?;
        }
        match slice.last().filter(|_| slice.len() == keys) {
            Some((last, _)) => self.memory.purges[0].after = Some(HexKey(last.clone())),
            None => _ = self.memory.purges.remove(0),
        }
        Ok(())
    }
}
