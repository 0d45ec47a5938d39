//! A topic on a real broker, as its producers and administrators see it.

use std::collections::HashSet;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};

use crate::harness::wait_for;
use crate::servers::{unique, variable};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Topic {
    pub broker: String,
    pub name: String,
}

#[derive(Default)]
pub struct Message {
    pub partition: i32,
    pub key: Option<String>,
    pub value: Option<String>,
    pub time_ms: Option<i64>,
}

impl Topic {
    /// A new topic on the shared broker.
    pub fn new(partitions: i32) -> Self {
        Self::named_on(&variable("KAFKA")).created(partitions)
    }

    /// A topic that does not exist yet.
    pub fn named_on(broker: &str) -> Self {
        Self { broker: broker.to_owned(), name: unique("topic") }
    }

    pub fn created(self, partitions: i32) -> Self {
        // Captures keep their timestamps, whatever this machine's clock says.
        let any_time = i64::MAX.to_string();
        let topic = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1))
            .set("message.timestamp.after.max.ms", &any_time);
        block_on(self.admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_leader(partitions - 1);
        self
    }

    /// Deletes the topic, and makes an empty one of the same name.
    pub fn recreated(self) -> Self {
        let admin = self.admin();
        block_on(admin.delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_for(|| {
            let metadata = admin.inner().fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
            metadata.topics()[0].error().ok_or_else(|| "the topic is still there".to_owned())
        });
        self.created(1)
    }

    pub fn keep_for_ms(&self, millis: u64) {
        let (admin, millis, topic) = (self.admin(), millis.to_string(), ResourceSpecifier::Topic(&self.name));
        let change = AlterConfig::new(topic).set("retention.ms", &millis);
        block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_for(|| self.kept_for_ms().filter(|kept| *kept == millis).ok_or("the broker has the old setting".into()));
    }

    pub fn kept_for_ms(&self) -> Option<String> {
        let (admin, topic) = (self.admin(), ResourceSpecifier::Topic(&self.name));
        let now = block_on(admin.describe_configs([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        now.get("retention.ms").and_then(|entry| entry.value.clone())
    }

    pub fn grow_to(&self, partitions: usize) {
        let wanted = NewPartitions::new(&self.name, partitions);
        block_on(self.admin().create_partitions([&wanted], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_leader(partitions as i32 - 1);
    }

    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        self.send_with(&self.config().set("enable.idempotence", "true").create().unwrap(), messages);
    }

    /// Writes the messages to the log in a transaction, which stays open.
    pub fn begin(&self, messages: impl IntoIterator<Item = Message>) -> Transaction {
        let producer: BaseProducer = self.config().set("transactional.id", unique("writer")).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        producer.begin_transaction().unwrap();
        self.send_with(&producer, messages);
        Transaction(producer)
    }

    /// Does what retention does.
    pub fn delete_before(&self, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        let done = block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
        done.elements()[0].error().unwrap();
    }

    /// Every message, in each partition's order.
    pub fn messages(&self) -> Vec<Message> {
        let mut config = self.config();
        config.set("group.id", "reader").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
        let metadata = consumer.fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
        let (mut list, mut messages) = (TopicPartitionList::new(), Vec::new());
        for partition in metadata.topics()[0].partitions() {
            list.add_partition_offset(&self.name, partition.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&list).unwrap();
        let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let mut ended = HashSet::new();
        while ended.len() < list.count() {
            match consumer.poll(TIMEOUT).unwrap() {
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                polled => {
                    let read = polled.unwrap();
                    let (key, value, time_ms) = (text(read.key()), text(read.payload()), read.timestamp().to_millis());
                    messages.push(Message { partition: read.partition(), key, value, time_ms });
                }
            }
        }
        messages
    }

    /// What a lag tool sees of a consumer group.
    pub fn group_offsets(&self, group: &str, partitions: i32) -> Vec<Option<i64>> {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name, 0, partitions - 1);
        let list = wait_for(|| consumer.committed_offsets(list.clone(), TIMEOUT).map_err(|error| error.to_string()));
        list.elements().iter().map(|element| element.offset().to_raw().filter(|&offset| offset >= 0)).collect()
    }

    fn send_with(&self, producer: &BaseProducer, messages: impl IntoIterator<Item = Message>) {
        for Message { partition, key, value, time_ms } in messages {
            let mut record = BaseRecord::<str, str>::to(&self.name).partition(partition);
            (record.key, record.payload, record.timestamp) = (key.as_deref(), value.as_deref(), time_ms);
            producer.send(record).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    fn await_leader(&self, partition: i32) {
        let admin = self.admin();
        let ask = || admin.inner().fetch_watermarks(&self.name, partition, Duration::from_secs(2));
        wait_for(|| ask().map_err(|error| error.to_string()));
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.broker).set("allow.auto.create.topics", "false");
        config
    }
}

pub struct Transaction(BaseProducer);

impl Transaction {
    pub fn commit(self) {
        self.0.commit_transaction(TIMEOUT).unwrap();
    }

    pub fn abort(self) {
        self.0.abort_transaction(TIMEOUT).unwrap();
    }
}
