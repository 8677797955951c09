//! How large things may be. Where RocketMQ has a limit, it is the same here.

/// Of one message, or of a whole batch.
pub const BODY_LEN_MAX: usize = 4 << 20;
/// A body that its producer has compressed is inflated, for those who cannot do that, up to this length.
pub const INFLATED_LEN_MAX: usize = 4 * BODY_LEN_MAX;
pub const PROPERTIES_LEN_MAX: usize = 32_767;
pub const BATCH_MESSAGES_MAX: usize = 65_536;
/// To a topic that deduplicates or has lite topics. A batch is applied whole, and there each message takes lookups.
pub const LOOKED_UP_BATCH_MESSAGES_MAX: usize = 4096;
/// That one request settles.
pub const RECEIPTS_MAX: usize = 65_536;
pub const TOPIC_LEN_MAX: usize = 127;
/// Of a consumer group or a producer group.
pub const GROUP_LEN_MAX: usize = 255;
pub const CLIENT_ID_LEN_MAX: usize = 1024;
pub const LITE_TOPIC_LEN_MAX: usize = 64;
/// That one client subscribes to.
pub const LITE_TOPICS_MAX: u32 = 2000;
/// Of one topic, in one broker group.
pub const QUEUES_MAX: u32 = 65_536;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {found}, and the limit is {limit}")]
pub struct OverLimit {
    what: &'static str,
    found: usize,
    limit: usize,
}

/// `what` completes "… is 5000", such as "the body's length in bytes".
pub fn check(what: &'static str, found: usize, limit: usize) -> Result<(), OverLimit> {
    if found <= limit { Ok(()) } else { Err(OverLimit { what, found, limit }) }
}
