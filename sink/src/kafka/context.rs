//! Hands each message's fate back to the thread that queued it.

use std::sync::mpsc::SyncSender;

use afterimage_ingest::KafkaContext;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};

/// A message's place in its batch, and whether the broker has it.
pub(super) type Fate = (usize, Result<(), RDKafkaErrorCode>);

#[derive(Default)]
pub(super) struct Context(pub KafkaContext);

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<(usize, SyncSender<Fate>)>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiting: Self::DeliveryOpaque) {
        _ = waiting.1.send((waiting.0, result.as_ref().map(drop).map_err(|(error, _)| super::code_of(error))));
    }
}
