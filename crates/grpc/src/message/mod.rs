//! Between the SDKs' messages and stored ones, which have remoting's form so that either protocol reads both.

mod compression;
mod incoming;
mod outgoing;

use std::collections::HashSet;
use std::sync::LazyLock;

pub(crate) use self::incoming::{Incoming, accepted_types};
pub(crate) use self::outgoing::Audience;

/// RocketMQ's own properties. A producer cannot set them as user properties, and a consumer does not see them there.
fn is_reserved(name: &str) -> bool {
    const NAMES: &str = "KEYS TAGS WAIT DELAY RETRY_TOPIC REAL_TOPIC REAL_QID TRAN_MSG PGROUP MIN_OFFSET MAX_OFFSET \
        BUYER_ID ORIGIN_MESSAGE_ID TRANSFER_FLAG CORRECTION_FLAG MQ2_FLAG RECONSUME_TIME MSG_REGION TRACE_ON UNIQ_KEY \
        MAX_RECONSUME_TIMES CONSUME_START_TIME POP_CK POP_CK_OFFSET 1ST_POP_TIME TRAN_PREPARED_QUEUE_OFFSET DUP_INFO \
        EXTEND_UNIQ_INFO INSTANCE_ID CORRELATION_ID REPLY_TO_CLIENT TTL ARRIVE_TIME PUSH_REPLY_TIME CLUSTER MSG_TYPE \
        INNER_MULTI_QUEUE_OFFSET TIMER_DELAY_MS TIMER_DELAY_SEC TIMER_DELIVER_MS TIMER_ENQUEUE_MS TIMER_DEQUEUE_MS \
        TIMER_ROLL_TIMES TIMER_OUT_MS TIMER_DEL_UNIQKEY TIMER_DELAY_LEVEL __BORNHOST BORN_TIMESTAMP DLQ_ORIGIN_TOPIC \
        DLQ_ORIGIN_MESSAGE_ID __CRC32# __LITE_TOPIC _SYS_MSG_PRIORITY_";
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| NAMES.split_whitespace().collect());
    SET.contains(name)
}
