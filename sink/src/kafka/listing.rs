//! Reads a sink's topic back.

use afterimage_ingest::{KafkaContext, kafka_client};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Publisher, code_of};
use crate::error::Result;

type Each<'a> = &'a mut dyn FnMut(&[u8], Option<&[u8]>);

impl Publisher {
    /// Gives each message that has a key, until every partition has been seen to end.
    pub(super) fn read_all(&self, each: Each<'_>) -> Result<()> {
        let failed = |error: KafkaError| self.failure(code_of(&error));
        let defaults = [
            ("group.id", "afterimage.verify"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("fetch.wait.max.ms", "10"),
        ];
        let consumer: BaseConsumer<_> = kafka_client(&self.settings, &defaults, KafkaContext::default())?;
        let (mut open, mut list) = (self.partitions()?.unwrap_or_default(), TopicPartitionList::new());
        for &partition in &open {
            list.add_partition_offset(&self.topic.name, partition, Offset::Beginning).map_err(failed)?;
        }
        consumer.assign(&list).map_err(failed)?;
        while !open.is_empty() {
            match consumer.poll(self.timeout).ok_or_else(|| self.failure(Code::OperationTimedOut))? {
                Ok(message) => message.key().into_iter().for_each(|key| each(key, message.payload())),
                Err(KafkaError::PartitionEOF(ended)) => open.retain(|&partition| partition != ended),
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(())
    }
}
