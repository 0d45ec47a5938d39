//! The consumer group that hands shards out to workers.
//!
//! Its members subscribe to an empty topic with one partition for each shard. It only spreads the work: what keeps
//! two workers off one shard is the shard's own chain of commits.

use std::sync::Arc;
use std::time::Duration;

use afterimage_sql::Settings;
use futures::executor::block_on;
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use uuid::Uuid;

use super::client::{Context, create, create_with};
use crate::IngestError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a stop waits for the group to hear of it.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// Stops the work on these shards. The next owner gets them when it returns.
pub type Release = Arc<dyn Fn(&[u32]) + Send + Sync>;

/// A worker's membership. Dropping it hands its shards on.
pub struct Group(Option<BaseConsumer<Member>>);

struct Member {
    context: Context,
    release: Release,
}

impl Group {
    /// Workers of one store and `role` share its `shards`.
    pub fn join(
        settings: &Settings,
        (store, role): (Uuid, &str),
        shards: u32,
        release: Release,
    ) -> Result<Self, IngestError> {
        let topic = format!("afterimage.{}.shards", store.simple());
        let failed = |error: &dyn std::fmt::Display| {
            IngestError::Setup(format!(
                "could not set up the topic {topic}, through which workers share shards: {error}"
            ))
        };
        let admin: AdminClient<_> = create(settings, &[], Context::default())?;
        let new = NewTopic::new(&topic, shards.cast_signed(), TopicReplication::Fixed(-1));
        let options =
            AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT));
        match block_on(admin.create_topics([&new], &options)).map_err(|error| failed(&error))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => return Err(failed(&code)),
            _ => {}
        }
        let defaults = [
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "12000"),
            ("heartbeat.interval.ms", "1000"),
            ("topic.metadata.refresh.interval.ms", "5000"),
            ("enable.auto.commit", "false"),
        ];
        let (group, member) =
            (format!("afterimage.{}.{role}", store.simple()), Member { context: Context::default(), release });
        let consumer: BaseConsumer<_> = create_with(settings, &defaults, &[("group.id", &group)], member)?;
        consumer.subscribe(&[&topic]).map_err(|error| failed(&error))?;
        Ok(Self(Some(consumer)))
    }

    /// Takes part in the group for a moment, and gives the shards that are this worker's now.
    pub fn shards(&self, moment: Duration) -> Result<Vec<u32>, IngestError> {
        let Some(consumer) = &self.0 else { return Ok(Vec::new()) };
        if let Some(Err(error)) = consumer.poll(moment) {
            use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
            let is_refusal =
                matches!(error.rdkafka_error_code(), Some(GroupAuthorizationFailed | TopicAuthorizationFailed));
            if is_refusal || matches!(error, KafkaError::MessageConsumptionFatal(_)) {
                return Err(IngestError::Setup(format!("could not join the workers' consumer group: {error}")));
            }
            tracing::debug!(%error, "trouble in the workers' consumer group");
        }
        let assigned = consumer.assignment().map_err(|error| IngestError::Setup(error.to_string()))?;
        Ok(assigned.elements().iter().map(|element| element.partition().cast_unsigned()).collect())
    }
}

impl Drop for Group {
    /// Leaving blocks for as long as the broker is down.
    fn drop(&mut self) {
        let (consumer, (done, waiting)) = (self.0.take(), crossbeam_channel::bounded::<()>(0));
        std::thread::spawn(move || drop((consumer, done)));
        _ = waiting.recv_timeout(LEAVE_TIMEOUT);
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            let shards: Vec<_> = list.elements().iter().map(|element| element.partition().cast_unsigned()).collect();
            (self.release)(&shards);
        }
    }
}
