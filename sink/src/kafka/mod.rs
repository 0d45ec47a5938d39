//! A Kafka topic. The producer is idempotent and waits for all replicas, so a key's messages keep their order.

mod avro;
mod context;
mod format;
mod listing;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use afterimage_ingest::{KafkaContext, MARK_HEADER, kafka_client};
use afterimage_model::time::MILLISECOND;
use afterimage_model::{Key, Micros, Op, Row};
use afterimage_sql::{Settings, SinkSpec, Topic};
use futures::executor::block_on;
use rayon::prelude::*;
use rdkafka::Message as _;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Header;
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};

use self::context::Context;
use self::format::Format;
use crate::error::{Result, SinkError};
use crate::shape::{Form, Item, Shape};
use crate::target::{Batch, Capacity, Id, Listing, Target, Verdict};

/// Short, so that a wrong password is told before the time is up.
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const DELIVERY_CHECK: Duration = Duration::from_micros(500);
const ASK_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Publisher {
    topic: Topic,
    shape: Arc<Shape>,
    settings: Settings,
    timeout: Duration,
    keys: Box<dyn Format>,
    values: Box<dyn Format>,
    producer: ThreadedProducer<Context>,
    /// Numbers the messages of all lanes.
    queued: AtomicUsize,
}

struct Message {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    time: Option<Micros>,
    /// One with its key and no value follows it.
    has_tombstone: bool,
    own_key: Option<Key>,
}

impl Publisher {
    pub fn open(spec: &SinkSpec, shape: &Arc<Shape>, topic: &Topic) -> Result<Self> {
        let timeout_ms = spec.tuning.timeout.as_millis().to_string();
        let defaults = [
            ("acks", "all"),
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("allow.auto.create.topics", "false"),
            ("delivery.report.only.error", "true"),
            ("linger.ms", "2"),
            ("queue.buffering.max.messages", "0"),
            ("message.timeout.ms", &timeout_ms),
            ("compression.type", spec.tuning.compression.unwrap_or("lz4")),
        ];
        Ok(Self {
            producer: kafka_client(&spec.settings, &defaults, Context::default())?,
            queued: AtomicUsize::new(0),
            keys: format::of_keys(topic, shape, &spec.settings)?,
            values: format::of_values(topic, shape, &spec.settings)?,
            topic: topic.clone(),
            shape: Arc::clone(shape),
            settings: spec.settings.clone(),
            timeout: spec.tuning.timeout,
        })
    }

    /// The numbers of the topic's partitions, or `None` if it is missing.
    fn partitions(&self) -> Result<Option<Vec<i32>>> {
        let started = Instant::now();
        loop {
            let metadata = self.producer.client().fetch_metadata(Some(&self.topic.name), ASK_TIMEOUT.min(self.timeout));
            let code = match metadata.as_ref().map(|metadata| metadata.topics().first()) {
                Ok(Some(topic)) => match topic.error().map(Code::from) {
                    None => return Ok(Some(topic.partitions().iter().map(|partition| partition.id()).collect())),
                    Some(Code::UnknownTopicOrPartition) => return Ok(None),
                    Some(code) => code,
                },
                Ok(None) => Code::UnknownTopic,
                Err(error) => code_of(error),
            };
            match self.failure(code) {
                SinkError::Unreachable(_) if started.elapsed() < self.timeout => std::thread::sleep(ASK_PAUSE),
                error => return Err(error),
            }
        }
    }

    fn create(&self) -> Result<()> {
        let admin: AdminClient<_> = kafka_client(&self.settings, &[], KafkaContext::default())?;
        let [partitions, replicas] =
            [self.topic.partitions, self.topic.replicas].map(|count| count.map_or(-1, |n| n.get().cast_signed()));
        let retention = self.topic.retention_millis.map(|millis| millis.to_string());
        let mut topic = NewTopic::new(&self.topic.name, partitions, TopicReplication::Fixed(replicas));
        if let Some(millis) = &retention {
            topic = topic.set("retention.ms", millis);
        }
        if !self.shape.is_log() {
            topic = topic.set("cleanup.policy", "compact");
        }
        let options = AdminOptions::new().request_timeout(Some(self.timeout)).operation_timeout(Some(self.timeout));
        match block_on(admin.create_topics([&topic], &options)).map_err(|error| self.failure(code_of(&error)))?.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => return Err(self.failure(code)),
            _ => {}
        }
        let started = Instant::now();
        while self.partitions()?.is_none() {
            if started.elapsed() > self.timeout {
                return Err(self.failure(Code::UnknownTopicOrPartition));
            }
            std::thread::sleep(ASK_PAUSE);
        }
        Ok(())
    }

    fn message(&self, item: &Item) -> Result<Message, String> {
        let (key, value) = (self.keys.encode(item)?, self.values.encode(item)?);
        // A broker drops messages with old times early, so only a stream's records keep theirs.
        let is_record = self.shape.is_append_only() && self.shape.form != Form::Cells;
        let time = is_record.then_some(item.origin.time).filter(|&time| time >= MILLISECOND);
        let has_tombstone = item.op == Op::Delete && value.is_some() && !self.shape.shares_keys();
        let own_key = (value.is_some() && self.shape.moves_rows()).then(|| item.origin.key.clone());
        Ok(Message { key, value, time, has_tombstone, own_key })
    }

    /// Waits for the fate of every message, and gives the first that has failed. One that is an error is left out.
    fn produce(&self, messages: &[Result<Message, String>]) -> Option<(usize, Code)> {
        let first = self.queued.fetch_add(messages.len(), Ordering::Relaxed);
        let queue = |(at, message): (usize, &Message)| {
            let mut values = [message.value.as_deref()].into_iter().chain(message.has_tombstone.then_some(None));
            values.find_map(|value| {
                let mut record = BaseRecord::<[u8], [u8], _>::with_opaque_to(&self.topic.name, first + at);
                (record.key, record.payload) = (message.key.as_deref(), value);
                record.timestamp = message.time.map(|time| time / MILLISECOND);
                record.headers = message.own_key.as_ref().map(listing::headers);
                if let Some(mark) = &self.shape.mark {
                    let mark = Header { key: MARK_HEADER, value: Some(mark) };
                    record.headers = Some(record.headers.take().unwrap_or_default().insert(mark));
                }
                self.producer.send(record).err().map(|(error, _)| (at, code_of(&error)))
            })
        };
        let unqueued = messages.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref().ok()?))).find_map(queue);
        // A failed message counts until its failure has been noted. `flush` would look only every 100 ms.
        while self.producer.in_flight_count() > 0 {
            std::thread::sleep(DELIVERY_CHECK);
        }
        let mut failures = self.producer.context().failures.lock();
        let own = failures.extract_if(.., |(number, _)| (first..first + messages.len()).contains(number));
        own.map(|(number, code)| (number - first, code)).chain(unqueued).min_by_key(|(at, _)| *at)
    }

    /// A broker refuses a whole batch for one message, and a later one may pass a failed one. So after a refusal
    /// the items go again from there, in halves, until the culprit is alone.
    fn send_in_order(&self, items: &[Result<Message, String>], verdicts: &mut Vec<Verdict>) -> Result<()> {
        let failed = self.produce(items);
        let (done, rest) = items.split_at(failed.map_or(items.len(), |(at, _)| at));
        verdicts.extend(
            done.iter().map(|item| item.as_ref().map_or_else(|why| Verdict::Refused(why.clone()), |_| Verdict::Taken)),
        );
        match failed {
            None => {}
            Some((_, code)) if !is_refusal(code) => return Err(self.failure(code)),
            Some((_, code)) if items.len() == 1 => verdicts.push(Verdict::Refused(code.to_string())),
            Some(_) => rest.chunks(rest.len().div_ceil(2)).try_for_each(|half| self.send_in_order(half, verdicts))?,
        }
        Ok(())
    }

    fn failure(&self, code: Code) -> SinkError {
        let is_lasting = matches!(
            code,
            Code::TopicAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::InvalidTopic
                | Code::InvalidPartitions
                | Code::InvalidReplicationFactor
                | Code::PolicyViolation
        );
        match &*self.producer.context().client.trouble.lock() {
            _ if is_lasting => SinkError::Setup(format!("Kafka refuses the topic: {code}")),
            Some((reason, true)) => SinkError::Setup(format!("Kafka refuses the connection: {reason}")),
            _ => SinkError::Unreachable(format!("could not reach Kafka: {code}")),
        }
    }
}

impl Target for Publisher {
    fn capacity(&self) -> Capacity {
        Capacity { lanes: if self.shape.is_log() { 1 } else { 2 }, batch_rows: 16_384 }
    }

    fn exists(&self) -> Result<bool> {
        self.keys.check()?;
        self.values.check()?;
        Ok(self.partitions()?.is_some())
    }

    fn warnings(&self) -> Result<Vec<String>> {
        let found = self.partitions()?.map(|partitions| partitions.len());
        let counts = found.zip(self.topic.partitions).filter(|(found, wanted)| *found != wanted.get() as usize);
        Ok(Vec::from_iter(counts.map(|(found, wanted)| format!("the topic has {found} partitions, not {wanted}"))))
    }

    fn prepare(&self, exists: bool) -> Result<()> {
        self.keys.prepare()?;
        self.values.prepare()?;
        if exists { Ok(()) } else { self.create() }
    }

    fn send(&self, batch: Batch<'_>) -> Result<Vec<Verdict>> {
        let (items, mut verdicts) =
            (batch.items.par_iter().with_min_len(1024).map(|item| self.message(item)), Vec::new());
        self.send_in_order(&items.collect::<Vec<_>>(), &mut verdicts)?;
        Ok(verdicts)
    }

    fn identify(&self, item: &Item) -> (Id, u64) {
        let [key, value] = [&self.keys, &self.values].map(|format| format.encode(item).ok().flatten());
        (key.unwrap_or_default(), self.values.digest(&value.unwrap_or_default()))
    }

    fn list(&self, each: Listing<'_>) -> Result<()> {
        self.read_all(&mut |key, message| each(key.to_vec(), message.payload().map(|value| self.values.digest(value))))
    }

    /// A log's messages stay for as long as the topic keeps them.
    fn find(&self, rows: &[Row]) -> Result<Vec<Id>> {
        if self.shape.is_log() { Ok(Vec::new()) } else { self.search_by_key(rows) }
    }

    fn remove(&self, ids: &[Id], _: Micros) -> Result<()> {
        let tombstones: Vec<_> = ids
            .iter()
            .map(|id| {
                Ok(Message { key: Some(id.clone()), value: None, time: None, has_tombstone: false, own_key: None })
            })
            .collect();
        self.produce(&tombstones).map_or(Ok(()), |(_, code)| Err(self.failure(code)))
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidTimestamp
    )
}
