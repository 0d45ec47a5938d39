//! A Kafka topic. Offsets live in the store's commits; the consumer group only mirrors them, for lag tools.

mod client;
mod fetch;
mod group;
mod retention;
mod sharing;
mod topic_id;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afterimage_model::{Relation, Shard, Target};
use afterimage_sql::{Settings, Start};
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use rayon::prelude::*;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};
use uuid::Uuid;

use self::client::{Client, connect};
pub use self::client::{Context as KafkaContext, create as kafka_client};
use self::fetch::{Fetched, Fetcher, Order};
pub use self::group::{Group, Release};
pub(crate) use self::retention::log_end;
use self::sharing::{COUNTS, Counts, describe_place, keyless};
pub use self::sharing::{partition_count, partition_of, share_progress};
use crate::decoder::Event;
use crate::feed::{BATCH_BYTES, Batch, Feed};
use crate::source::resume;
use crate::{Flow, IngestError, Mode, Source};

/// Holds a source's mark, in the messages that its own pipeline has written.
pub const MARK_HEADER: &str = "afterimage.inserted";
const QUEUED_BATCHES: usize = 32;
/// How long a stop waits for the group to take the last offsets.
const MIRROR_TIMEOUT: Duration = Duration::from_secs(3);

/// The next offset of each partition.
type Offsets = BTreeMap<i32, i64>;

pub(crate) struct KafkaSource {
    topic: String,
    feed: Feed,
    client: Arc<Client>,
    fetched: Receiver<Fetched>,
    /// Dropping it stops the fetching thread.
    _running: Sender<()>,
    /// By topic, so that a table that moves to another topic starts that one afresh.
    offsets: BTreeMap<String, Offsets>,
    topic_ids: BTreeMap<String, Uuid>,
    shard: Shard,
    is_stream: bool,
    counts: Counts,
    /// That of the topic now, once it is known.
    partition_count: Option<usize>,
    mirrored: Option<Offsets>,
    mode: Mode,
    /// Batches whose schemas the registry has yet to give.
    undecodable: Vec<(Batch, Offsets)>,
    /// What came behind the last batches, and waits for the next read.
    ending: Option<Result<Flow, IngestError>>,
}

impl KafkaSource {
    pub fn open(
        relation: &Relation,
        (topic, start, shard): (&str, Start, Shard),
        settings: &Settings,
        feed: Feed,
        progress: Option<&Value>,
        mode: Mode,
    ) -> Result<Self, IngestError> {
        let offsets: BTreeMap<String, Offsets> = resume(progress, "topics")?;
        let client = Arc::new(connect(settings, &relation.name, shard)?);
        let topic_ids: BTreeMap<String, Uuid> = resume(progress, "topic_ids")?;
        if let Some(&id) = topic_ids.get(topic) {
            client.context().topic_id.get_or_init(|| id);
        }
        let (sender, fetched) = crossbeam_channel::bounded(QUEUED_BATCHES);
        let (_running, stopped) = crossbeam_channel::bounded(0);
        let (next, counts): (_, Counts) = (offsets.get(topic).cloned().unwrap_or_default(), resume(progress, COUNTS)?);
        let mark = relation.mark().map(str::to_owned);
        let order = Order { mark, topic: topic.to_owned(), start, next, shard, counts: counts.clone(), mode };
        let fetcher = Fetcher::new(Arc::clone(&client), order, sender, stopped);
        std::thread::spawn(move || fetcher.run());
        Ok(Self {
            topic: topic.to_owned(),
            feed,
            client,
            fetched,
            _running,
            offsets,
            topic_ids,
            shard,
            is_stream: relation.schema.is_stream(),
            counts,
            partition_count: None,
            mirrored: None,
            mode,
            undecodable: Vec::new(),
            ending: None,
        })
    }

    fn mirror(&self) -> Option<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in self.mirrored.as_ref()? {
            list.add_partition_offset(&self.topic, partition, Offset::Offset(offset)).ok()?;
        }
        Some(list)
    }
}

impl Source for KafkaSource {
    fn read(&mut self, table: &mut dyn Target, bytes: usize) -> Result<Flow, IngestError> {
        let mut batches = std::mem::take(&mut self.undecodable);
        while self.ending.is_none() && batches.len() <= bytes / BATCH_BYTES {
            match self.fetched.try_recv() {
                Ok(Fetched::Batch(batch, offsets)) => batches.push((batch, offsets)),
                Ok(Fetched::Partitions(count)) => {
                    self.counts.insert(*self.partition_count.insert(count));
                    if count > 1 {
                        self.feed.has_many_partitions();
                    }
                }
                Ok(Fetched::End) | Err(TryRecvError::Disconnected) => self.ending = Some(Ok(Flow::Finished)),
                Ok(Fetched::Failed(error)) => self.ending = Some(Err(error)),
                Err(TryRecvError::Empty) => break,
            }
        }
        if batches.is_empty() {
            return self.ending.take().unwrap_or(Ok(Flow::Idle));
        }
        let mut ready = 0;
        while ready < batches.len() && self.feed.has_schemas(&batches[ready].0, self.mode)? {
            ready += 1;
        }
        self.undecodable = batches.split_off(ready);
        if batches.is_empty() {
            return Ok(Flow::Idle);
        }
        let held = &*table;
        let decoded: Vec<_> = batches.par_iter().map(|(batch, _)| self.feed.decode(batch, held)).collect();
        for ((batch, offsets), decoded) in batches.into_iter().zip(decoded) {
            let (topic, is_shared) = (&self.topic, !self.shard.is_alone() && self.partition_count > Some(1));
            let is_keyless =
                |(at, event): &(usize, _)| matches!(event, Ok(Event::Change { .. })) && batch.frames[*at].key.is_none();
            if is_shared && !self.is_stream && decoded.iter().any(is_keyless) {
                return Err(keyless(topic));
            }
            self.feed.apply(&batch, decoded, table, &|frame| {
                describe_place(topic, frame.partition.unwrap_or(0), frame.place)
            })?;
            self.offsets.insert(topic.clone(), offsets);
        }
        self.topic_ids.extend(self.client.context().topic_id.get().map(|&id| (self.topic.clone(), id)));
        Ok(Flow::Read)
    }

    fn progress(&self) -> Value {
        let mut progress = self.feed.progress("topics", &self.offsets);
        progress["topic_ids"] = json!(self.topic_ids);
        progress[COUNTS] = json!(self.counts);
        progress
    }

    fn follow(&mut self, others: &[&Value], table: &mut dyn Target) -> Result<bool, IngestError> {
        self.feed.follow_truncates(others, table)
    }

    fn backlog(&self) -> Option<u64> {
        if self.partition_count.is_some_and(|count| count <= self.shard.index as usize) {
            return Some(0);
        }
        let ends = self.client.context().ends.lock();
        let behind = |(partition, next): (&i32, &i64)| Some(u64::try_from(ends.get(partition)? - next).unwrap_or(0));
        self.offsets.get(&self.topic)?.iter().map(behind).sum()
    }

    fn partitions(&self) -> Option<usize> {
        self.offsets.get(&self.topic).map(Offsets::len)
    }

    fn committed(&mut self, progress: &Value) {
        let offsets = resume::<BTreeMap<String, Offsets>>(Some(progress), "topics")
            .ok()
            .and_then(|mut all| all.remove(&self.topic));
        if offsets != self.mirrored {
            self.mirrored = offsets;
            if let Some(Err(error)) = self.mirror().map(|list| self.client.commit(&list, CommitMode::Async)) {
                tracing::debug!(%error, "could not mirror offsets to the consumer group");
            }
        }
    }
}

impl Drop for KafkaSource {
    /// A commit to a broker that is down blocks for a long time, so it is given a thread and a deadline.
    fn drop(&mut self) {
        let (client, list) = (Arc::clone(&self.client), self.mirror());
        let (done, waiting) = crossbeam_channel::bounded::<()>(0);
        std::thread::spawn(move || {
            list.map(|list| client.commit(&list, CommitMode::Sync));
            drop(done);
            // Closing a client takes long as well. If this is its last holder, nobody waits for that.
            std::thread::sleep(MIRROR_TIMEOUT);
        });
        _ = waiting.recv_deadline(Instant::now() + MIRROR_TIMEOUT);
    }
}
