//! librdkafka, set up so that it neither skips nor commits anything by itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use afterimage_model::Shard;
use afterimage_sql::Settings;
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Statistics};

use crate::IngestError;

pub(super) type Client = BaseConsumer<Context>;

#[derive(Default)]
pub struct Context {
    /// The end of each partition, as last heard.
    pub ends: Mutex<BTreeMap<i32, i64>>,
    /// How many partitions the topic has, as last heard; 0 before that.
    pub partition_count: AtomicUsize,
    /// The id of the topic that the offsets belong to, from when it is known.
    pub topic_id: std::sync::OnceLock<uuid::Uuid>,
    /// The last thing that went wrong with a connection, and whether retrying cannot mend it.
    pub trouble: Mutex<Option<(String, bool)>>,
}

/// A client of any kind, set up with `defaults` and the pipeline's `kafka.*` settings over them.
pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    settings: &Settings,
    defaults: &[(&str, &str)],
    context: C,
) -> Result<T, IngestError> {
    create_with(settings, defaults, &[], context)
}

/// No setting overrides those that are `fixed`.
pub(super) fn create_with<C: ClientContext, T: FromClientConfigAndContext<C>>(
    settings: &Settings,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
    context: C,
) -> Result<T, IngestError> {
    let mut config = ClientConfig::new();
    config
        .set("client.id", "afterimage")
        .set("reconnect.backoff.max.ms", "2000")
        .set_log_level(RDKafkaLogLevel::Warning);
    let given = settings.kafka().map(|(name, value)| (name, value.expose()));
    for (name, value) in defaults.iter().copied().chain(given).chain(fixed.iter().copied()) {
        config.set(name, value);
    }
    config.create_with_context(context).map_err(|error| {
        IngestError::Setup(match error {
            // librdkafka's own words would repeat the value, which may be a secret.
            KafkaError::ClientConfig(_, _, name, _) => {
                format!("the setting 'kafka.{name}' is unknown, or its value is wrong")
            }
            other => format!("could not set up the Kafka client: {other}"),
        })
    })
}

pub(super) fn connect(settings: &Settings, table: &str, shard: Shard) -> Result<Client, IngestError> {
    let group = format!("afterimage.{table}");
    let defaults = [
        ("group.id", group.as_str()),
        ("isolation.level", "read_committed"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.offset.reset", "error"),
        ("enable.partition.eof", "true"),
        ("check.crcs", "true"),
        ("statistics.interval.ms", "1000"),
        // A shard must stop before producers send keys to new partitions.
        ("topic.metadata.refresh.interval.ms", if shard.is_alone() { "300000" } else { "1000" }),
        ("fetch.wait.max.ms", "100"),
        ("fetch.queue.backoff.ms", "1"),
        ("max.partition.fetch.bytes", "4194304"),
        ("queued.max.messages.kbytes", "16384"),
    ];
    create(settings, &defaults, Context::default())
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message);
    }

    fn stats(&self, statistics: Statistics) {
        let partitions = statistics.topics.values().flat_map(|topic| topic.partitions.values());
        let partitions = partitions.filter(|partition| partition.partition >= 0);
        self.partition_count.store(partitions.clone().count(), Ordering::Relaxed);
        let known = partitions.filter(|partition| partition.ls_offset >= 0);
        self.ends.lock().extend(known.map(|partition| (partition.partition, partition.ls_offset)));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, PartitionEOF};
        let lasting = match error.rdkafka_error_code() {
            Some(AllBrokersDown | PartitionEOF) => return,
            // A connection that breaks while logging in has this code too, with one of librdkafka's "Local" causes.
            Some(Authentication) => !reason.contains("Local: "),
            _ => reason.contains("certificate verify failed"),
        };
        let mut trouble = self.trouble.lock();
        if !matches!(*trouble, Some((_, true))) {
            *trouble = Some((reason.to_owned(), lasting));
        }
    }
}

impl ConsumerContext for Context {}
