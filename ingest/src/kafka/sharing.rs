//! How shards share a topic: each reads the partitions whose numbers it owns.
//!
//! A key thus stays in one shard only while the topic keeps it in one partition, or, as hashing producers do when
//! partitions are added, in partitions that one shard owns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use afterimage_model::{Reject, Shard};
use afterimage_sql::{Origin, SourceSpec};
use rdkafka::consumer::Consumer;
use serde_json::{Value, json};

use super::Offsets;
use super::client::connect;
use crate::IngestError;
use crate::feed::Seen;
use crate::patch::Spellings;
use crate::source::resume;

const METADATA_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const COUNTS: &str = "partition_counts";

/// Each number of partitions that a table's topic has had.
pub(super) type Counts = BTreeSet<usize>;

/// `None` while the topic does not exist.
pub fn partition_count(spec: &SourceSpec) -> Result<Option<usize>, IngestError> {
    let Origin::Kafka { topic, .. } = &spec.origin else { return Ok(None) };
    let client = connect(&spec.settings, "check", Shard::default())?;
    let metadata = client.fetch_metadata(Some(topic), METADATA_TIMEOUT).map_err(|error| {
        IngestError::Setup(format!("could not reach Kafka ({error}); check 'kafka.bootstrap.servers'"))
    })?;
    // Closing a client takes long.
    std::thread::spawn(move || drop(client));
    Ok(metadata.topics().first().map(|topic| topic.partitions().len()).filter(|&count| count > 0))
}

pub(super) fn require_same(topic: &str, known: &Counts, count: usize) -> Result<(), IngestError> {
    match known.last() {
        Some(before) if !known.contains(&count) => Err(IngestError::Setup(format!(
            "the topic {topic} now has {count} partitions and had {before}, so its keys may move between shards; \
             stop the workers, and run `afterimage reshard` with a number of shards that divides both"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn keyless(topic: &str) -> IngestError {
    IngestError::Setup(format!(
        "the topic {topic} has a message with no key, so one row's changes could reach several shards; key its \
         messages by the table's key, or run without --shards"
    ))
}

/// The progress of each of `count` shards, which go on where the `old` ones stand. The topic has `partitions` now.
pub fn share_progress(old: &[&Value], partitions: Option<usize>, count: u32) -> Result<Vec<Value>, IngestError> {
    let (mut offsets, mut counts) = (BTreeMap::<String, Offsets>::new(), Counts::from_iter(partitions));
    let mut ids = serde_json::Map::new();
    let (mut seen, spellings) = (Seen::default(), Spellings::of_shards(old)?);
    for &progress in old {
        for (topic, more) in resume::<BTreeMap<String, Offsets>>(Some(progress), "topics")? {
            offsets.entry(topic).or_default().extend(more);
        }
        ids.extend(resume::<serde_json::Map<_, _>>(Some(progress), "topic_ids")?);
        counts.extend(resume::<Counts>(Some(progress), COUNTS)?);
        seen = resume(Some(progress), "seen")?;
    }
    if counts.len() > 1 && counts.iter().any(|partitions| partitions % count as usize != 0) {
        let counts: Vec<_> = counts.iter().map(usize::to_string).collect();
        return Err(IngestError::Setup(format!(
            "its topic has had {} partitions; choose a number of shards that divides each",
            counts.join(" and ")
        )));
    }
    let progress = |shard: Shard| {
        let mut offsets = offsets.clone();
        offsets.values_mut().for_each(|offsets| offsets.retain(|&partition, _| shard.owns(partition as u64)));
        spellings.added_to(json!({"topics": offsets, "topic_ids": ids, COUNTS: counts, "seen": seen}))
    };
    Ok(Shard::all(count).map(progress).collect())
}

/// Where a message was read, for people.
pub(super) fn describe_place(topic: &str, partition: i32, offset: u64) -> String {
    format!("{topic}/{partition}@{offset}")
}

/// The partition that a set-aside message came through, if it came from a topic.
pub fn partition_of(reject: &Reject) -> Option<i32> {
    let (partition, offset) = reject.position.rsplit_once('/')?.1.split_once('@')?;
    offset.parse::<u64>().ok().and(partition.parse().ok())
}
