//! Reads the fields that many calls have, and names the one that is wrong.

use std::time::Duration;

use ferrymq_broker::pb;
use ferrymq_model::handle::ReceiptHandle;
use ferrymq_model::{Excerpt, FilterKind, QueueId, QueueOffset, Timestamp, names};

use crate::api::{Code, FilterExpression, FilterType, MessageQueue, Resource};
use crate::failure::{Failure, InField, Result};

/// The end of the year 9999. Some protobuf libraries throw on a later time.
const LAST_MILLIS: u64 = 253_402_300_799_999;

/// As in RocketMQ, a namespace is no part of a name: Node sends it with some calls and not with others.
fn name(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

pub(crate) fn topic(resource: &Option<Resource>) -> Result<&str> {
    names::check_topic(name(resource)).in_field(Code::IllegalTopic, "topic")?;
    Ok(name(resource))
}

pub(crate) fn group(resource: &Option<Resource>) -> Result<&str> {
    names::check_consumer_group(name(resource)).in_field(Code::IllegalConsumerGroup, "group")?;
    Ok(name(resource))
}

pub(crate) fn queue(queue: &Option<MessageQueue>) -> Result<&MessageQueue> {
    queue.as_ref().ok_or_else(|| Failure::in_field(Code::BadRequest, "message_queue", "it is missing"))
}

pub(crate) fn queue_id(queue: &MessageQueue) -> Result<QueueId> {
    Ok(natural(Code::BadRequest, "message_queue.id", queue.id.into())? as QueueId)
}

pub(crate) fn group_queue(consumer_group: &Option<Resource>, at: &Option<MessageQueue>) -> Result<pb::GroupQueue> {
    let (consumer_group, at) = (group(consumer_group)?.to_owned(), queue(at)?);
    let queue = queue_id(at)?;
    Ok(pb::GroupQueue { consumer_group, topic: topic(&at.topic)?.to_owned(), queue })
}

pub(crate) fn natural(code: Code, field: &str, number: i64) -> Result<u64> {
    number.try_into().map_err(|_| Failure::in_field(code, field, format_args!("{number} is negative")))
}

pub(crate) fn batch_size(size: i32) -> Result<usize> {
    let too_few = || Failure::in_field(Code::BadRequest, "batch_size", format_args!("{size} is less than 1"));
    usize::try_from(size).ok().filter(|&size| size > 0).ok_or_else(too_few)
}

pub(crate) fn filter(filter: Option<FilterExpression>) -> Result<(FilterKind, String)> {
    let filter = filter.unwrap_or_default();
    let kind = FilterType::try_from(filter.r#type).in_field(Code::IllegalFilterExpression, "filter_expression.type")?;
    Ok((if kind == FilterType::Sql { FilterKind::Sql } else { FilterKind::Tag }, filter.expression))
}

pub(crate) fn duration(code: Code, field: &str, given: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    let read = |given: prost_types::Duration| {
        let (seconds, nanos) = (natural(code, field, given.seconds)?, natural(code, field, given.nanos.into())?);
        Ok(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos)))
    };
    given.map(read).transpose()
}

pub(crate) fn invisible(given: Option<prost_types::Duration>) -> Result<Duration> {
    let (code, field) = (Code::IllegalInvisibleTime, "invisible_duration");
    duration(code, field, given)?.ok_or_else(|| Failure::in_field(code, field, "it is missing"))
}

pub(crate) fn write_duration(duration: Duration) -> prost_types::Duration {
    prost_types::Duration {
        seconds: duration.as_secs().try_into().unwrap_or(i64::MAX),
        nanos: duration.subsec_nanos() as i32,
    }
}

/// Rounds the time up to a millisecond, so that nothing is early. A time before 1970 counts as the start of that year.
pub(crate) fn time(given: prost_types::Timestamp) -> Timestamp {
    let millis = given.seconds.saturating_mul(1000).saturating_add((i64::from(given.nanos) + 999_999) / 1_000_000);
    Timestamp(millis.try_into().unwrap_or(0))
}

pub(crate) fn write_time(Timestamp(millis): Timestamp) -> prost_types::Timestamp {
    let millis = millis.min(LAST_MILLIS);
    prost_types::Timestamp { seconds: (millis / 1000) as i64, nanos: (millis % 1000 * 1_000_000) as i32 }
}

pub(crate) fn write_receipt(receipt: pb::Receipt) -> String {
    ReceiptHandle { queue: receipt.queue, offset: QueueOffset(receipt.offset), token: receipt.token }.write()
}

pub(crate) fn receipt(handle: &str) -> Result<pb::Receipt> {
    let receipt =
        ReceiptHandle::read(handle).map(|it| pb::Receipt { queue: it.queue, offset: it.offset.0, token: it.token });
    let cause = || format!("{} is not from a receive", Excerpt::from(handle));
    receipt.ok_or_else(|| Failure::in_field(Code::InvalidReceiptHandle, "receipt_handle", cause()))
}
