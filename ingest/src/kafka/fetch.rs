//! The thread that drains the consumer into batches, waits out outages, and finds new partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use afterimage_model::Shard;
use afterimage_model::time::MILLISECOND;
use afterimage_sql::Start;
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::Client;
use super::sharing::{Counts, require_same};
use super::topic_id::topic_id;
use super::{MARK_HEADER, Offsets};
use crate::feed::{BATCH_BYTES, Batch, Frame};
use crate::{IngestError, Mode};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_TIMEOUT: Duration = Duration::from_millis(50);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long `--once` tries a broker that it has never reached, whose address is probably wrong.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Fetched {
    /// The topic has this many partitions.
    Partitions(usize),
    /// Messages, and the offsets after them.
    Batch(Batch, Offsets),
    End,
    Failed(IngestError),
}

/// What to read of a topic.
pub(super) struct Order {
    pub topic: String,
    /// For the partitions that the topic has when the source is new. Later ones are read from their start.
    pub start: Start,
    pub next: Offsets,
    pub shard: Shard,
    pub counts: Counts,
    pub mode: Mode,
    /// Messages that bear it are passed over.
    pub mark: Option<String>,
}

pub(super) struct Fetcher {
    client: Arc<Client>,
    topic: String,
    start: Start,
    next: Offsets,
    shard: Shard,
    counts: Counts,
    /// The offsets that went with the last batch.
    sent: Offsets,
    /// The shard's own among this many partitions are being read.
    partition_count: usize,
    /// In [`Mode::Once`], the end of each partition that has not been reached.
    goals: BTreeMap<i32, i64>,
    mode: Mode,
    mark: Option<String>,
    /// The topic is missing, and the pipeline's own sink will make it.
    is_yet_to_be_made: bool,
    batch: Batch,
    output: Sender<Fetched>,
    stopped: Receiver<()>,
    warned_at: Option<Instant>,
}

impl Fetcher {
    pub fn new(client: Arc<Client>, order: Order, output: Sender<Fetched>, stopped: Receiver<()>) -> Self {
        let Order { topic, start, next, shard, counts, mode, mark } = order;
        let start = if next.is_empty() { start } else { Start::Earliest };
        let (sent, (partition_count, goals, batch, warned_at)) = (next.clone(), Default::default());
        Self {
            client,
            topic,
            start,
            next,
            shard,
            counts,
            sent,
            partition_count,
            goals,
            mode,
            mark,
            is_yet_to_be_made: false,
            batch,
            output,
            stopped,
            warned_at,
        }
    }

    pub fn run(mut self) {
        let outcome = self.fetch();
        self.send_batch();
        _ = self.output.send(outcome.map_or_else(Fetched::Failed, |()| Fetched::End));
    }

    fn fetch(&mut self) -> Result<(), IngestError> {
        let (client, started) = (Arc::clone(&self.client), Instant::now());
        let mut discover_at = started;
        while self.stopped.try_recv() == Err(TryRecvError::Empty) {
            let has_grown = client.context().partition_count.swap(0, Ordering::Relaxed) > self.partition_count;
            if (has_grown || discover_at <= Instant::now()) && (self.mode == Mode::Tail || self.partition_count == 0) {
                let found = self.discover()?;
                discover_at = Instant::now() + if found { DISCOVERY_INTERVAL } else { RETRY_INTERVAL };
            }
            if self.mode == Mode::Once && self.goals.is_empty() {
                if self.partition_count > 0 || self.is_yet_to_be_made {
                    break;
                } else if started.elapsed() > FIRST_CONTACT_TIMEOUT {
                    return Err(IngestError::Setup("could not reach Kafka; check 'kafka.bootstrap.servers'".into()));
                }
            }
            let mut timeout = POLL_TIMEOUT;
            while self.batch.bytes.len() + self.batch.frames.len() * size_of::<Frame>() < BATCH_BYTES {
                match client.poll(std::mem::take(&mut timeout)) {
                    Some(Ok(message)) => self.add(&message),
                    Some(Err(error)) => self.handle(error)?,
                    None => break,
                }
            }
            self.send_batch();
            let trouble = client.context().trouble.lock().take();
            match trouble {
                Some((reason, true)) => {
                    return Err(IngestError::Setup(format!("Kafka refused the connection: {reason}")));
                }
                Some((reason, false)) => self.warn(&reason),
                None => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, message: &BorrowedMessage<'_>) {
        let (partition, offset) = (message.partition(), message.offset());
        self.next.insert(partition, offset + 1);
        if self.goals.get(&partition).is_some_and(|&goal| offset + 1 >= goal) {
            self.goals.remove(&partition);
        }
        if self.mark.as_ref().is_some_and(|mark| bears(message, mark)) {
            return;
        }
        if self.batch.bytes.capacity() == 0 {
            self.batch.bytes.reserve(BATCH_BYTES + BATCH_BYTES / 8);
        }
        let frame = Frame {
            key: message.key().map(|key| self.batch.append(key)),
            value: message.payload().map(|value| self.batch.append(value)),
            time: message.timestamp().to_millis().map(|millis| millis.saturating_mul(MILLISECOND)),
            partition: Some(partition),
            offset: Some(offset),
            place: offset.cast_unsigned(),
            problem: None,
        };
        self.batch.frames.push(frame);
    }

    fn handle(&mut self, error: KafkaError) -> Result<(), IngestError> {
        use RDKafkaErrorCode as Code;
        let topic = &self.topic;
        match (&error, error.rdkafka_error_code()) {
            (KafkaError::PartitionEOF(partition), _) => {
                self.goals.remove(partition);
                // The markers of transactions take offsets too.
                let position = self.client.position().ok();
                if let Some(Offset::Offset(offset)) =
                    position.and_then(|all| Some(all.find_partition(topic, *partition)?.offset()))
                {
                    self.next.entry(*partition).and_modify(|next| *next = offset.max(*next));
                }
            }
            (_, Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation)) => return Err(self.gap()),
            (KafkaError::MessageConsumptionFatal(_), _)
            | (
                _,
                Some(Code::TopicAuthorizationFailed | Code::BadMessage | Code::BadCompression | Code::NotImplemented),
            ) => {
                return Err(IngestError::Setup(format!("could not read the topic {topic}: {error}")));
            }
            _ => tracing::debug!(topic, %error),
        }
        Ok(())
    }

    fn gap(&self) -> IngestError {
        let lost = self.next.iter().find_map(|(&partition, &next)| {
            let (first, end) = self.client.fetch_watermarks(&self.topic, partition, REQUEST_TIMEOUT).ok()?;
            let lost = format!(": partition {partition} was read up to offset {next}, and now holds {first} to {end}");
            (!(first..=end).contains(&next)).then_some(lost)
        });
        self.gap_because(&format!("no longer holds the next message{}", lost.unwrap_or_default()))
    }

    fn gap_because(&self, what_happened: &str) -> IngestError {
        IngestError::Gap(format!(
            "the topic {} {what_happened}; snapshot the table again into a new topic, and name that in KAFKA_TOPIC, \
             or give SNAPSHOT_FROM and run `afterimage resnapshot`",
            self.topic
        ))
    }

    /// Starts reading the partitions that are new. `false` if that must be tried again soon.
    fn discover(&mut self) -> Result<bool, IngestError> {
        let Ok(metadata) = self.client.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT) else { return Ok(false) };
        let Some(topic) = metadata.topics().first() else { return Ok(false) };
        match topic.error().map(RDKafkaErrorCode::from) {
            None => {}
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) if self.mark.is_some() && self.next.is_empty() => {
                (self.start, self.is_yet_to_be_made) = (Start::Earliest, true);
                return Ok(false);
            }
            // Debezium makes a table's topic only when it has a row to send.
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) if self.mode == Mode::Tail => {
                self.start = Start::Earliest;
                self.warn("the topic does not exist yet");
                return Ok(false);
            }
            Some(RDKafkaErrorCode::LeaderNotAvailable) => return Ok(false),
            Some(code) => return Err(IngestError::Setup(format!("could not read the topic {}: {code}", self.topic))),
        }
        let Some(id) = topic_id(&self.client, &self.topic, REQUEST_TIMEOUT) else { return Ok(false) };
        if !id.is_nil() && *self.client.context().topic_id.get_or_init(|| id) != id {
            return Err(self.gap_because("was deleted and made anew, so the offsets read so far mean nothing in it"));
        }
        let count = topic.partitions().len();
        if count <= self.partition_count {
            return Ok(true);
        } else if !self.shard.is_alone() {
            require_same(&self.topic, &self.counts, count)?;
        }
        let new = (self.partition_count..count).filter(|&partition| self.shard.owns(partition as u64));
        let new: Vec<_> = new.map(|partition| partition as i32).collect();
        if !new.is_empty() && self.assign(&new).is_err() {
            return Ok(false);
        }
        self.partition_count = count;
        self.counts.insert(count);
        _ = self.output.send(Fetched::Partitions(count));
        Ok(true)
    }

    fn assign(&mut self, partitions: &[i32]) -> KafkaResult<()> {
        let offsets_at = |place: Offset| -> KafkaResult<Offsets> {
            let mut list = TopicPartitionList::new();
            partitions.iter().try_for_each(|&partition| list.add_partition_offset(&self.topic, partition, place))?;
            let list = self.client.offsets_for_times(list, REQUEST_TIMEOUT)?;
            let found =
                list.elements().into_iter().map(|found| Ok((found.error()?, found.partition(), found.offset())));
            let found = found.collect::<KafkaResult<Vec<_>>>()?.into_iter();
            Ok(found
                .filter_map(|((), partition, offset)| Some((partition, offset.to_raw().filter(|&raw| raw >= 0)?)))
                .collect())
        };
        let ends = offsets_at(Offset::End)?;
        let starts = match self.start {
            Start::Earliest => offsets_at(Offset::Beginning)?,
            Start::Latest => Offsets::new(),
            Start::At(time) => offsets_at(Offset::Offset(time.max(0) / MILLISECOND))?,
        };
        let (mut list, mut next) = (TopicPartitionList::new(), self.next.clone());
        for partition in partitions {
            let start = starts.get(partition).or(ends.get(partition));
            let start = *start.ok_or(KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable))?;
            list.add_partition_offset(
                &self.topic,
                *partition,
                Offset::Offset(*next.entry(*partition).or_insert(start)),
            )?;
        }
        self.client.incremental_assign(&list)?;
        if self.mode == Mode::Once {
            // An offset past the end is a goal too, so that the fetch runs into it and reports the gap.
            self.goals.extend(ends.iter().filter(|(partition, end)| next.get(partition) != Some(end)));
        }
        self.client.context().ends.lock().extend(ends);
        (self.next, self.start) = (next, Start::Earliest);
        Ok(())
    }

    fn send_batch(&mut self) {
        if self.next != self.sent {
            self.sent.clone_from(&self.next);
            _ = self.output.send(Fetched::Batch(std::mem::take(&mut self.batch), self.next.clone()));
        }
    }

    fn warn(&mut self, reason: &str) {
        if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!(topic = self.topic, "waiting for Kafka: {reason}");
        }
    }
}

fn bears(message: &BorrowedMessage<'_>, mark: &str) -> bool {
    let mut headers = message.headers().into_iter().flat_map(Headers::iter);
    headers.any(|header| header.key == MARK_HEADER && header.value == Some(mark.as_bytes()))
}
