//! What topics and groups may be called, and the names that mean something.

use crate::Excerpt;
use crate::limits::{GROUP_LEN_MAX, LITE_TOPIC_LEN_MAX, TOPIC_LEN_MAX};

/// The topic whose route producers ask for when their own topic has none. A new topic copies its settings.
pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// The topic that holds the half messages which were never decided.
pub const ABANDONED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// The topics in which RocketMQ keeps its own bookkeeping. FerryMQ has none of them.
const INTERNAL_TOPICS: [&str; 5] = [
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];
const INTERNAL_PREFIX: &str = "rmq_sys_";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("the {what} name is empty")]
    Empty { what: &'static str },
    #[error("the {what} name {name} has {len} characters, and the limit is {limit}")]
    TooLong { what: &'static str, name: Excerpt, len: usize, limit: usize },
    #[error("the {what} name {name} contains {found:?}; use only ASCII letters, digits and % - _ |")]
    Character { what: &'static str, name: Excerpt, found: char },
}

pub fn check_topic(name: &str) -> Result<(), InvalidName> {
    let group = retried_group(name).or(dead_lettered_group(name));
    check("topic", name, group.map_or(TOPIC_LEN_MAX, |group| name.len() - group.len() + GROUP_LEN_MAX))
}

pub fn check_consumer_group(name: &str) -> Result<(), InvalidName> {
    check("consumer group", name, GROUP_LEN_MAX)
}

pub fn check_producer_group(name: &str) -> Result<(), InvalidName> {
    check("producer group", name, GROUP_LEN_MAX)
}

pub fn check_lite_topic(name: &str) -> Result<(), InvalidName> {
    check("lite topic", name, LITE_TOPIC_LEN_MAX)
}

fn check(what: &'static str, name: &str, limit: usize) -> Result<(), InvalidName> {
    let is_legal = |found: &char| found.is_ascii_alphanumeric() || matches!(found, '%' | '-' | '_' | '|');
    match name.chars().find(|found| !is_legal(found)) {
        Some(found) => Err(InvalidName::Character { what, name: name.into(), found }),
        None if name.is_empty() => Err(InvalidName::Empty { what }),
        None if name.len() > limit => Err(InvalidName::TooLong { what, name: name.into(), len: name.len(), limit }),
        None => Ok(()),
    }
}

pub fn retry_topic(consumer_group: &str) -> String {
    format!("{RETRY_PREFIX}{consumer_group}")
}

/// The consumer group whose retries the topic holds.
pub fn retried_group(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)
}

pub fn dead_letter_topic(consumer_group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{consumer_group}")
}

/// The consumer group whose dead letters the topic holds.
pub fn dead_lettered_group(topic: &str) -> Option<&str> {
    topic.strip_prefix(DEAD_LETTER_PREFIX)
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

/// Whether no client may send to the topic, create it or delete it.
pub fn is_reserved(topic: &str) -> bool {
    [TEMPLATE_TOPIC, ABANDONED_TOPIC].contains(&topic)
        || INTERNAL_TOPICS.contains(&topic)
        || topic.starts_with(INTERNAL_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_name_is_quoted_with_its_fault() {
        assert_eq!(check_topic("ns%Orders_2-a|b"), Ok(()));
        assert_eq!(check_topic("").unwrap_err().to_string(), "the topic name is empty");
        assert_eq!(
            check_consumer_group("a.b").unwrap_err().to_string(),
            r#"the consumer group name "a.b" contains '.'; use only ASCII letters, digits and % - _ |"#
        );
        let long = check_topic(&"x".repeat(1 << 20)).unwrap_err().to_string();
        assert!(long.ends_with("has 1048576 characters, and the limit is 127") && long.len() < 300, "{long}");
    }

    #[test]
    fn every_consumer_group_has_legal_topics() {
        let longest = "g".repeat(GROUP_LEN_MAX);
        for topic in [retry_topic(&longest), dead_letter_topic(&longest)] {
            assert_eq!(check_topic(&topic), Ok(()));
            assert!(check_topic(&format!("{topic}g")).is_err());
        }
    }
}
