//! Where a topic ends, and how long it keeps a message.

use std::time::Duration;

use afterimage_sql::Settings;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::error::KafkaResult;

use super::{KafkaContext, Offsets, kafka_client};
use crate::IngestError;
use crate::expiry::LogEnd;

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn log_end(topic: &str, settings: &Settings) -> Result<LogEnd, IngestError> {
    let admin = kafka_client(settings, &[("allow.auto.create.topics", "false")], KafkaContext::default())?;
    let (kept, ends) = ask(&admin, topic).map_err(|error| IngestError::Setup(error.to_string()))?;
    let topic = topic.to_owned();
    // A source has offsets only for the partitions that are its own.
    let is_read = move |progress: &serde_json::Value| {
        let next = |partition: &i32| progress["topics"][&topic][partition.to_string()].as_i64();
        progress["topics"][&topic].is_object() && ends.iter().all(|(at, &end)| next(at).is_none_or(|next| next >= end))
    };
    Ok(LogEnd { kept, is_read: Box::new(is_read) })
}

fn ask(admin: &AdminClient<KafkaContext>, topic: &str) -> KafkaResult<(Option<Duration>, Offsets)> {
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let described = futures::executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options))?;
    let setting = |name: &str| described.first()?.as_ref().ok()?.get(name)?.value.clone();
    // Compaction alone drops no key's last message. For ever is -1.
    let deletes = setting("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
    let kept = setting("retention.ms").filter(|_| deletes).and_then(|millis| millis.parse().ok());

    let mut ends = Offsets::new();
    if kept.is_some() {
        let metadata = admin.inner().fetch_metadata(Some(topic), TIMEOUT)?;
        for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
            ends.insert(partition.id(), admin.inner().fetch_watermarks(topic, partition.id(), TIMEOUT)?.1);
        }
    }
    Ok((kept.map(Duration::from_millis), ends))
}
