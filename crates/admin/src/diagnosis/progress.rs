//! Findings about a consumer group that does not get through its messages, or has passed over some.

use std::time::Duration;

use ferrymq_broker::Skipped;
use ferrymq_broker::pb::skip::Cause;
use ferrymq_model::Timestamp;
use ferrymq_proto::admin::diagnosis::Finding;

use super::finding::{span, warning};

/// A consumer group counts as stuck once its oldest unconsumed message has waited this long.
const STUCK_AFTER: Duration = Duration::from_mins(10);
/// How long a loss to retention is a finding. Nothing can be done about it, so it must not keep `doctor` failing.
const EXPIRED_FOR: Duration = Duration::from_hours(1);
/// How long a skip that someone has asked for is a notice.
const REQUESTED_FOR: Duration = Duration::from_hours(24);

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

/// A consumer group, a topic, and what the one has skipped in the other.
type Of<'a> = (&'a str, &'a str, &'a Skipped);

/// How many messages the recent skips of one cause have passed, and how long ago the last was.
fn recent(skipped: &Skipped, cause: Cause, within: Duration, now: Timestamp) -> Option<(u64, Duration)> {
    let skips = skipped.skips.iter().filter(|(_, skip)| skip.cause() == cause);
    let skips = skips.map(|(_, skip)| (skip.count, now.since(Timestamp(skip.time_millis))));
    skips.filter(|&(_, age)| age < within).reduce(|one, other| (one.0 + other.0, one.1.min(other.1)))
}

pub fn expired(group: &str, (name, topic, skipped): Of<'_>, now: Timestamp) -> Option<Finding> {
    let (count, age) = recent(skipped, Cause::Retention, EXPIRED_FOR, now)?;
    let problem = format!(
        "consumer group {name} has skipped messages of topic {topic} that retention took before it consumed them: \
         {count}, the last {} ago",
        span(age)
    );
    let fix = format!(
        "Start or add consumers, add space, or raise `retention.age` and `retention.size` where they are set. \
         `ferrymq consumer describe {name}` lists the offsets. This finding ends an hour after the last loss."
    );
    Some(warning("expired-messages", group, problem, fix))
}

pub fn on_request(group: &str, (name, topic, skipped): Of<'_>, now: Timestamp) -> Vec<Finding> {
    let causes = [
        (Cause::Seek, "by a seek"),
        (Cause::Start, "at its start, since it was new to the topic"),
        (Cause::Client, "since a client went ahead by itself"),
    ];
    let notices = causes.into_iter().filter_map(|(cause, why)| {
        let (count, age) = recent(skipped, cause, REQUESTED_FOR, now)?;
        let problem =
            format!("consumer group {name} has skipped messages of topic {topic} {why}: {count}, {} ago", span(age));
        let fix = format!(
            "If it needs them, `ferrymq consumer describe {name}` lists the offsets, and `ferrymq consumer seek {name} \
             --topic {topic} --group {group} --queue QUEUE --to OFFSET` goes back."
        );
        Some(warning("skipped-messages", group, problem, fix))
    });
    notices.collect()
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
    use ferrymq_broker::pb;

    #[test]
    fn a_loss_is_a_finding_for_an_hour_and_a_request_is_a_notice_for_a_day() {
        let skip = |cause: Cause, count| (0, pb::Skip { cause: cause.into(), count, ..Default::default() });
        let skips = vec![skip(Cause::Retention, 3), skip(Cause::Seek, 5), skip(Cause::Retention, 4)];
        let skipped = Skipped { skips, ..Default::default() };
        let told = |minutes: u64| {
            let (of, now) = (("billing", "orders", &skipped), Timestamp(minutes * 60_000));
            let findings = expired("a", of, now).into_iter().chain(on_request("a", of, now));
            Vec::from_iter(findings.map(|it| format!("{}:{}", it.kind, it.problem.rsplit(':').next().unwrap())))
        };
        assert_eq!(told(59), ["expired-messages: 7, the last 59m ago", "skipped-messages: 5, 59m ago"]);
        assert_eq!(told(60), ["skipped-messages: 5, 1h ago"]);
        assert_eq!(told(24 * 60), [""; 0]);
    }
}
