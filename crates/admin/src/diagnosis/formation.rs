//! Findings about a group that has formed without any data. Its own disks cannot tell a first start from the loss of
//! them all, so that is critical only where something else remembers an earlier group.

use std::time::Duration;

use ferrymq_model::span;
use ferrymq_proto::admin::diagnosis::Finding;
use ferrymq_raft::NodeId;

use super::finding::{critical, warning};

const NEW_FOR: Duration = Duration::from_hours(24);
pub const FORMED_ANEW: &str = "formed-anew";
const RESTORE: &str = "Stop the group before clients write more to it. If its volumes are only not mounted, mount them; \
                       otherwise bring back a backup with `ferrymq restore`.";

/// `formed_millis` is zero if the group did not begin empty.
pub fn new_group(group: &str, formed_millis: u64, now_millis: u64) -> Option<Finding> {
    let age = now_millis.saturating_sub(formed_millis);
    (formed_millis > 0 && Duration::from_millis(age) < NEW_FOR).then(|| {
        let fix = "Nothing, if this was its first start. Otherwise its disks are lost or not mounted: stop it, and \
                   mount them or run `ferrymq restore`.";
        let problem = format!("it has formed {} ago, without any data", span(age));
        warning("new-group", group, problem, fix)
    })
}

/// For a replacement that a node outside the group has seen.
pub fn replaced(group: &str, age: Duration) -> Finding {
    let problem = format!(
        "{} ago, an empty group has taken the place of the one that had this name",
        span(age.as_millis() as u64)
    );
    critical(FORMED_ANEW, group, problem, format!("{RESTORE} If this was meant, the finding ends after an hour."))
}

pub fn outlived(group: &str, node: NodeId) -> Finding {
    let problem = format!("it has formed anew and empty, while node {node} still has the data of the earlier group");
    let fix = format!(
        "Stop the group before clients write more to it, empty its disks, and run `ferrymq recover` on node {node}. If \
         that data is not wanted, stop node {node}."
    );
    critical(FORMED_ANEW, group, problem, fix)
}
