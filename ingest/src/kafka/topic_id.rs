//! A topic's id, which tells it from a deleted topic of the same name. rdkafka has no safe call for it.

use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaAdminOp;
use uuid::Uuid;

use super::client::Client;

/// `None` if the broker did not answer. Nil if it is too old to give topics ids.
pub(super) fn topic_id(client: &Client, topic: &str, timeout: Duration) -> Option<Uuid> {
    let name = CString::new(topic).ok()?;
    let timeout_ms = i32::try_from(timeout.as_millis()).ok()?;
    let handle = client.client().native_ptr();
    // SAFETY: `client` keeps the handle alive. The request copies its arguments, and each object made here is
    // destroyed once, after its last use.
    unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let options = c::rd_kafka_AdminOptions_new(handle, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        c::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        let replies = c::rd_kafka_queue_new(handle);
        c::rd_kafka_DescribeTopics(handle, topics, options, replies);
        // The request answers with an error at its time-out, so this wait ends.
        let reply = c::rd_kafka_queue_poll(replies, -1);
        let id = id_in(reply);
        c::rd_kafka_event_destroy(reply);
        c::rd_kafka_queue_destroy(replies);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_TopicCollection_destroy(topics);
        id
    }
}

/// # Safety
/// `reply` is null or a live event.
unsafe fn id_in(reply: *mut c::rd_kafka_event_t) -> Option<Uuid> {
    // SAFETY: every pointer below belongs to `reply`, and is checked before it is followed.
    unsafe {
        let result = c::rd_kafka_event_DescribeTopics_result(reply);
        if result.is_null() {
            return None;
        }
        let mut count = 0;
        let descriptions = c::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count == 0 || !c::rd_kafka_TopicDescription_error(*descriptions).is_null() {
            return None;
        }
        let id = c::rd_kafka_TopicDescription_topic_id(*descriptions);
        let (high, low) = (c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id));
        Some(Uuid::from_u64_pair(high.cast_unsigned(), low.cast_unsigned()))
    }
}
