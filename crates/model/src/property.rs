//! The names of the properties that the broker reads or writes.

use std::collections::HashSet;
use std::sync::LazyLock;

/// The id that the producer gave the message. It survives resends and retries.
pub const ID: &str = "UNIQ_KEY";
pub const TAG: &str = "TAGS";
/// The message's keys, separated by spaces.
pub const KEYS: &str = "KEYS";
/// The message group, whose messages are leased in order.
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
pub const LITE_TOPIC: &str = "__LITE_TOPIC";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
pub const BORN_HOST: &str = "__BORNHOST";
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
pub const DELAY_LEVEL: &str = "DELAY";
pub const TIMER_DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELAY_MILLIS: &str = "TIMER_DELAY_MS";
pub const TIMER_DUE_MILLIS: &str = "TIMER_DELIVER_MS";
/// When a timer was due. It marks one that has been delivered, which does not wait again if it is sent on.
pub const TIMER_FIRED_MILLIS: &str = "TIMER_OUT_MS";
/// The id of a timer that this message cancels, or its topic, a plus sign and its id.
pub const TIMER_CANCEL: &str = "TIMER_DEL_UNIQKEY";
pub const HALF: &str = "TRAN_MSG";
pub const PRODUCER_GROUP: &str = "PGROUP";
pub const IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const TRANSACTION_ID: &str = "__transactionId__";
pub const CHECKS: &str = "TRANSACTION_CHECK_TIMES";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QUEUE: &str = "REAL_QID";
/// The topic that a retry or a dead letter was first sent to.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
/// The one consumer group that gets a dead letter which was put back into its topic. Only the broker sets it.
pub const ADDRESSEE: &str = "__REDRIVEN_TO";
pub const REPLY_TO: &str = "REPLY_TO_CLIENT";
pub const REPLY_PUSHED_MILLIS: &str = "PUSH_REPLY_TIME";
pub const POP_RECEIPT: &str = "POP_CK";
pub const CLUSTER: &str = "CLUSTER";
pub const REGION: &str = "MSG_REGION";
pub const TRACE_ON: &str = "TRACE_ON";

/// The reserved properties in which a producer describes its message, besides tag and keys. A copy keeps them.
pub const DESCRIPTIVE: [&str; 3] = [LITE_TOPIC, PRIORITY, "BUYER_ID"];

/// Whether it is one of RocketMQ's own properties. A producer cannot set those as user properties, and a consumer does
/// not see them there.
pub fn is_reserved(name: &str) -> bool {
    const NAMES: &str = "KEYS TAGS WAIT DELAY RETRY_TOPIC REAL_TOPIC REAL_QID TRAN_MSG PGROUP MIN_OFFSET MAX_OFFSET \
        BUYER_ID ORIGIN_MESSAGE_ID TRANSFER_FLAG CORRECTION_FLAG MQ2_FLAG RECONSUME_TIME MSG_REGION TRACE_ON UNIQ_KEY \
        MAX_RECONSUME_TIMES CONSUME_START_TIME POP_CK POP_CK_OFFSET 1ST_POP_TIME TRAN_PREPARED_QUEUE_OFFSET DUP_INFO \
        EXTEND_UNIQ_INFO INSTANCE_ID CORRELATION_ID REPLY_TO_CLIENT TTL ARRIVE_TIME PUSH_REPLY_TIME CLUSTER MSG_TYPE \
        INNER_MULTI_QUEUE_OFFSET TIMER_DELAY_MS TIMER_DELAY_SEC TIMER_DELIVER_MS TIMER_ENQUEUE_MS TIMER_DEQUEUE_MS \
        TIMER_ROLL_TIMES TIMER_OUT_MS TIMER_DEL_UNIQKEY TIMER_DELAY_LEVEL __BORNHOST BORN_TIMESTAMP DLQ_ORIGIN_TOPIC \
        DLQ_ORIGIN_MESSAGE_ID __CRC32# __LITE_TOPIC _SYS_MSG_PRIORITY_ __REDRIVEN_TO";
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| NAMES.split_whitespace().collect());
    SET.contains(name)
}
