//! How large things may be. Where RocketMQ has a limit, it is the same here.

/// The longest body of one message, or of a whole batch.
pub const BODY_LEN_MAX: usize = 4 << 20;
/// A body that its producer has compressed is inflated, for those who cannot do that, up to this length.
pub const INFLATED_LEN_MAX: usize = 4 * BODY_LEN_MAX;
pub const PROPERTIES_LEN_MAX: usize = 32_767;
pub const BATCH_MESSAGES_MAX: usize = 65_536;
/// The most messages in a batch to a topic that deduplicates or has lite topics. A batch is applied whole, and there
/// each message takes lookups.
pub const LOOKED_UP_BATCH_MESSAGES_MAX: usize = 4096;
/// The most receipts that one request settles.
pub const RECEIPTS_MAX: usize = 65_536;
pub const TOPIC_LEN_MAX: usize = 127;
/// The longest name of a consumer group or a producer group.
pub const GROUP_LEN_MAX: usize = 255;
pub const CLIENT_ID_LEN_MAX: usize = 1024;
pub const LITE_TOPIC_LEN_MAX: usize = 64;
/// The most lite topics that one client subscribes to.
pub const LITE_TOPICS_MAX: u32 = 2000;
/// The most queues of one topic in one broker group.
pub const QUEUES_MAX: u32 = 65_536;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {found}, and the limit is {limit}")]
pub struct OverLimit {
    what: &'static str,
    found: usize,
    limit: usize,
}

/// Refuses a number above its limit. `what` is the subject of the error, such as "the body's length in bytes".
pub fn check(what: &'static str, found: usize, limit: usize) -> Result<(), OverLimit> {
    if found <= limit { Ok(()) } else { Err(OverLimit { what, found, limit }) }
}
