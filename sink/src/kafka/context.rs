//! Collects the messages that have failed. The others report nothing, which spares a call for each.

use afterimage_ingest::KafkaContext;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};

#[derive(Default)]
pub(super) struct Context {
    pub client: KafkaContext,
    /// Each after the number that it was sent with.
    pub failures: Mutex<Vec<(usize, RDKafkaErrorCode)>>,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.client.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.client.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.failures.lock().extend(result.as_ref().err().map(|(error, _)| (number, super::code_of(error))));
    }
}
