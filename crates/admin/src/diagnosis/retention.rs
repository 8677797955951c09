//! Findings about retention: settings that differ, a floor that is held, lost bodies, and the grace after a gap.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ferrymq_broker::{Grace, setting_texts};
use ferrymq_model::{Excerpt, Timestamp};
use ferrymq_proto::admin::diagnosis::Finding;
use ferrymq_raft::MemberStatus;

use super::finding::{span, warning};

/// How long a loss is a finding. Nothing can be done about it, so it must not keep `doctor` failing for long.
const LOST_FOR: Duration = Duration::from_hours(1);

/// Makes a finding for each setting that differs. A member that has announced no settings is left out.
pub fn differing_settings(group: &str, members: &[MemberStatus]) -> Vec<Finding> {
    let told = Vec::from_iter(members.iter().filter_map(|it| Some((it.node_id, setting_texts(&it.settings)?))));
    let keys = BTreeSet::from_iter(told.iter().flat_map(|(_, texts)| texts.keys()));
    let findings = keys.into_iter().filter_map(|key| {
        let mut nodes = BTreeMap::<&str, Vec<String>>::new();
        for (node, value) in told.iter().filter_map(|(node, texts)| Some((node, texts.get(key)?))) {
            nodes.entry(value).or_default().push(node.to_string());
        }
        let sides = nodes.iter().map(|(&value, nodes)| {
            let value = if value.is_empty() { "unset".to_owned() } else { Excerpt::from(value).to_string() };
            format!("{value} on node{} {}", if nodes.len() > 1 { "s" } else { "" }, nodes.join(" and "))
        });
        let problem = format!("its members differ in {key}: {}", Vec::from_iter(sides).join(", "));
        let fix = format!(
            "Give every member the same `{key}`, and restart those that change. Until then, of the limits on retention \
             and on transactions, the voter that keeps most counts."
        );
        (nodes.len() > 1).then(|| warning("differing-settings", group, problem, fix))
    });
    findings.collect()
}

pub fn held_floor(group: &str, members: &[MemberStatus]) -> Option<Finding> {
    let held = members.iter().find_map(|member| member.held_floor.as_ref())?;
    Some(warning("held-floor", group, format!("its log cannot be trimmed: {}", held.cause), &held.fix))
}

pub fn lost(group: &str, (count, last): (u64, Timestamp), now: Timestamp) -> Option<Finding> {
    let problem = format!(
        "timers or open transactions were dropped, since their bodies were damaged on every node: {count} in all, the \
         last {} ago",
        span(now.since(last))
    );
    let fix = "Send them again; the leader's log names their entries. This finding ends an hour after the last loss.";
    (count > 0 && now.since(last) < LOST_FOR).then(|| warning("lost-messages", group, problem, fix))
}

pub fn grace(group: &str, grace: Grace, now: Timestamp) -> Finding {
    let problem = format!(
        "it was out of service for {}, so for another {} no message expires by its age and no transaction is abandoned",
        span(grace.gap),
        span(grace.until.since(now))
    );
    let fix = "Start the consumers and the producers, or raise `retention.age` if it is set. A lower `retention.grace` ends this sooner.";
    warning("grace", group, problem, fix)
}
