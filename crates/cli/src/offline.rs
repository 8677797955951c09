//! What the commands share that read a stopped node's data directory or a backup.

use std::path::Path;

use bytes::Bytes;
use ferrymq_node::settings::{Origin, Report, Settings};
use ferrymq_raft::Options;
use ferrymq_raft::offline::{Inspection, Mark};
use ferrymq_state::{State, Summary};
use indicatif::HumanBytes;
use serde_json::json;

use crate::output::{Progress, fields, or_dash, time};

/// The most bytes of the index that are verified in one step.
const VERIFY_LEN: usize = 64 << 20;

/// What an index holds.
pub struct Index {
    summary: Summary,
    digest: u128,
}

/// Runs `work` with a function that verifies an index and one that shows progress. Also returns what the index holds.
pub fn with_index<T>(
    work: impl FnOnce(Mark<'_>, &dyn Fn(ferrymq_raft::Progress)) -> Result<T, ferrymq_raft::Error>,
) -> anyhow::Result<(T, Option<Index>)> {
    let (progress, mut found) = (Progress::new(), None);
    let mut mark = |dir: &Path| {
        progress.say("checking the index".to_owned());
        let (state, mut next) = (State::open_read_only(dir)?, Some(Vec::new()));
        while let Some(from) = next {
            next = state.verify(&from, VERIFY_LEN)?;
        }
        let index = found.insert(Index { summary: state.summary()?, digest: state.digest()? });
        Ok(index.summary.mark.clone().map(Bytes::from))
    };
    let result = work(&mut mark, &|count| progress.count(count))?;
    Ok((result, found))
}

pub fn describe_inspection(found: &Inspection, index: Option<&Index>) -> String {
    let members = found.members.iter().map(|member| {
        format!("{}={}{}", member.node_id, member.address, if member.is_voter { "" } else { " (no vote)" })
    });
    let (count, first) = (found.entries.end - found.entries.start, found.entries.start);
    let mut rows = vec![
        ("kind", if found.is_backup { "backup" } else { "data directory" }.to_owned()),
        ("cluster", or_dash(found.cluster.as_ref())),
        ("group", or_dash(found.group.as_ref())),
        ("lineage", or_dash(found.incarnation.map(|incarnation| format!("incarnation {incarnation:016x}")))),
        ("node", or_dash(found.node_id.zip(found.replica).map(|(node, replica)| format!("{node}, replica {replica}")))),
        ("members", Vec::from_iter(members).join(", ")),
        ("term", found.term.to_string()),
        ("log", format!("{count} entries from {first} on, {} in {} files", HumanBytes(found.log_len), found.segments)),
        ("last write", or_dash(found.last_millis.map(time))),
        ("index", or_dash(found.applied_end.map(|end| format!("covers the entries before {end}")))),
    ];
    rows.extend(index.into_iter().flat_map(|Index { summary, digest }| {
        let Summary { topics, queues, consumer_groups, retained, expired, pending, .. } = summary;
        [
            ("digest", format!("{digest:032x}")),
            ("topics", format!("{topics}, with {queues} queues and {consumer_groups} consumer groups")),
            ("messages", format!("{retained} retained, {expired} expired")),
            ("parked", format!("{} timers, {} open transactions", pending.timers, pending.halves)),
        ]
    }));
    rows.extend(found.failure.iter().map(|(index, cause)| ("failed", format!("entry {index}: {cause}"))));
    rows.extend(found.skips.iter().map(|index| ("skip", format!("entry {index}"))));
    rows.extend(found.unfinished.map(|task| ("unfinished", format!("the node has yet to {task}"))));
    rows.extend(found.damage.iter().map(|damage| ("damage", damage.clone())));
    rows.extend(found.damage.is_empty().then(|| ("damage", "none".to_owned())));
    fields(rows)
}

pub fn inspection_json(found: &Inspection, index: Option<&Index>) -> serde_json::Value {
    let members =
        found.members.iter().map(|it| json!({"node_id": it.node_id, "address": it.address, "voter": it.is_voter}));
    json!({
        "backup": found.is_backup,
        "cluster": found.cluster,
        "group": found.group,
        "incarnation": found.incarnation.map(|incarnation| format!("{incarnation:016x}")),
        "node_id": found.node_id,
        "replica": found.replica.map(|replica| replica.to_string()),
        "members": Vec::from_iter(members),
        "term": found.term,
        "log": {
            "first_index": found.entries.start,
            "next_index": found.entries.end,
            "bytes": found.log_len,
            "files": found.segments,
            "last_write": found.last_millis.map(time),
        },
        "index": index.map(|Index { summary, digest }| json!({
            "next_index": found.applied_end,
            "digest": format!("{digest:032x}"),
            "topics": summary.topics,
            "queues": summary.queues,
            "consumer_groups": summary.consumer_groups,
            "retained": summary.retained,
            "expired": summary.expired,
            "timers": summary.pending.timers,
            "open_transactions": summary.pending.halves,
        })),
        "failed": found.failure.as_ref().map(|(index, cause)| json!({"entry": index, "cause": cause})),
        "skips": found.skips,
        "unfinished": found.unfinished,
        "damage": found.damage,
    })
}

/// Raft's options from the settings. Where a setting is left at its default, what was found on the disk counts instead.
pub fn options_for(found: &Inspection, settings: &Settings, report: &Report) -> Options {
    fn choose<T>(origin: &Origin, found: Option<T>, given: T) -> T {
        found.filter(|_| *origin == Origin::Default).unwrap_or(given)
    }

    let given = ferrymq_node::options::raft(settings);
    let node_id = choose(report.origin("node_id"), found.node_id, given.node_id);
    let alone = given.peers.values().next().map(|address| [(node_id, address.clone())].into());
    Options {
        cluster: choose(report.origin("cluster"), found.cluster.clone(), given.cluster),
        group: choose(report.origin("group"), found.group.clone(), given.group),
        peers: choose(report.origin("peers"), alone, given.peers),
        node_id,
        ..given
    }
}
