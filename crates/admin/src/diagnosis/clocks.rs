//! Findings about clocks that have jumped, and about a group's time that is ahead of them.

use std::time::Duration;

use ferrymq_proto::admin::diagnosis::Finding;
use ferrymq_raft::MemberStatus;

use super::finding::{critical, span};

/// A smaller lead comes from a small step of the clocks, and is not worth a restart of every node.
const LEAD_MAX: Duration = Duration::from_secs(5);

/// Makes one finding for all the members, since their clocks mostly jump together.
pub fn jump(group: &str, members: &[MemberStatus]) -> Option<Finding> {
    let jumped = Vec::from_iter(members.iter().filter_map(|member| Some((member.node_id, member.jump?))));
    let left = jumped.iter().map(|(_, jump)| jump.left).min()?;
    let each = jumped.iter().map(|(node, jump)| {
        // The size is rounded, since the wall clock and the monotonic one are read a moment apart.
        let distance = span(Duration::from_millis(jump.millis.unsigned_abs() + 500));
        format!("the clock of node {node} has jumped {distance} {}", if jump.millis > 0 { "ahead" } else { "back" })
    });
    let problem = format!(
        "{}; that is held back for another {}, and then timers and retention go by it",
        Vec::from_iter(each).join(", "),
        span(left)
    );
    let fix = format!(
        "If the clock is wrong, correct it now. If it is right, run `ferrymq cluster confirm-clock --group {group}`."
    );
    Some(critical("clock-jump", group, problem, fix))
}

pub fn lead(group: &str, lead: Duration) -> Option<Finding> {
    let problem = format!(
        "its time is {} ahead of its nodes' clocks, so new messages get store times in the future, and timers that \
         were set before that fire early",
        span(lead + Duration::from_millis(500))
    );
    let fix = format!(
        "If the clocks are behind, correct them. If they are right, run `ferrymq cluster confirm-clock --group {group}`."
    );
    (lead > LEAD_MAX).then(|| critical("time-ahead", group, problem, fix))
}
