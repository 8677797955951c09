//! Findings about a consumer group that does not get through its messages.

use std::time::Duration;

use ferrymq_proto::admin::diagnosis::Finding;

use super::finding::{span, warning};

/// A consumer group counts as stuck once its oldest unconsumed message has waited this long.
const STUCK_AFTER: Duration = Duration::from_mins(10);

/// What one consumer group has yet to finish in one topic.
pub struct Backlog<'a> {
    pub consumer_group: &'a str,
    pub topic: &'a str,
    pub count: u64,
    pub age: Duration,
    /// The queue and the offset of the oldest message, unless that is in a lite topic.
    pub oldest: Option<(u32, u64)>,
    pub members: usize,
    pub is_paused: bool,
}

pub fn stuck(group: &str, backlog: &Backlog<'_>) -> Option<Finding> {
    let Backlog { consumer_group: name, topic, count, age, .. } = *backlog;
    if age < STUCK_AFTER {
        return None;
    }
    let seek = format!("ferrymq consumer seek {name} --topic {topic} --group {group}");
    let (cause, fix) = match (backlog.oldest, backlog.members) {
        _ if backlog.is_paused => (
            "it is paused".to_owned(),
            format!(
                "Let it consume with `mqadmin updateSubGroup -n HOST:9876 -c CLUSTER -g {name} -s true`. Repeat its \
                 other options, since that command resets those that it is not given."
            ),
        ),
        (_, 0) => (
            "it has no member".to_owned(),
            format!("Start its consumers. If nobody needs these messages, run `{seek} --to end`."),
        ),
        (Some((queue, offset)), _) => (
            format!("it has not got past offset {offset} of queue {queue}"),
            format!(
                "`ferrymq consumer describe {name}` shows who has that queue, and `ferrymq dlq list {name}` what has \
                 failed. If it is only slow, add consumers. To skip the message, run `{seek} --queue {queue} --to {}`.",
                offset + 1
            ),
        ),
        (None, _) => (
            "nobody takes it from its lite topic".to_owned(),
            format!("Start the client that subscribes to it; `ferrymq consumer describe {name}` lists those that run."),
        ),
    };
    let problem = format!(
        "consumer group {name} is {count} behind in topic {topic}, and the oldest has waited for {}: {cause}",
        span(age)
    );
    Some(warning("stuck-queue", group, problem, fix))
}

pub fn unreadable(group: &str, cause: &str) -> Finding {
    let problem = format!("its consumer groups could not be looked at: {cause}");
    warning("damage", group, problem, "Ask again. If it stays so, see that node's log, and check its disk.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_queue_comes_with_the_command_that_frees_it() {
        let fix = |minutes, members, is_paused| {
            let (age, oldest) = (Duration::from_mins(minutes), Some((3, 41)));
            let backlog =
                Backlog { consumer_group: "billing", topic: "orders", count: 7, age, oldest, members, is_paused };
            stuck("a", &backlog).map(|finding| finding.fix).unwrap_or_default()
        };
        assert_eq!(fix(9, 0, false), "");
        assert!(
            fix(10, 2, false).contains("`ferrymq consumer seek billing --topic orders --group a --queue 3 --to 42`")
        );
        assert!(fix(10, 0, false).starts_with("Start its consumers") && fix(10, 2, true).contains("updateSubGroup"));
    }
}
