//! Reads a sink's topic back.

use std::collections::HashSet;

use afterimage_ingest::{KafkaContext, kafka_client};
use afterimage_model::{Key, Row, key};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Publisher, code_of};
use crate::error::Result;
use crate::target::Id;

/// Where rows can move, it holds the table's own key. So a row is found whatever format its value has.
const OWN_KEY_HEADER: &str = "afterimage.key";

type Each<'a> = &'a mut dyn FnMut(&[u8], &BorrowedMessage<'_>);

pub(super) fn headers(own_key: &Key) -> OwnedHeaders {
    OwnedHeaders::new_with_capacity(1).insert(Header { key: OWN_KEY_HEADER, value: Some(&own_key[..]) })
}

impl Publisher {
    /// The keys of the topic whose last message is one of these rows.
    pub(super) fn search_by_key(&self, rows: &[Row]) -> Result<Vec<Id>> {
        let wanted: HashSet<_> = rows.iter().map(|row| key::of_row(row, &self.shape.relation.schema)).collect();
        let mut ids = HashSet::new();
        self.read_all(&mut |id, message| {
            let header = message.headers().and_then(|all| all.iter().find(|header| header.key == OWN_KEY_HEADER));
            let is_wanted = header.and_then(|header| header.value).is_some_and(|own_key| wanted.contains(own_key));
            _ = if is_wanted { ids.insert(id.to_vec()) } else { ids.remove(id) };
        })?;
        Ok(Vec::from_iter(ids))
    }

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
                Ok(message) => message.key().into_iter().for_each(|key| each(key, &message)),
                Err(KafkaError::PartitionEOF(ended)) => open.retain(|&partition| partition != ended),
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(())
    }
}
