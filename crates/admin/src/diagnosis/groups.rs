//! Findings about a broker group as a whole.
//!
//! A group's own disks cannot tell a first start from the loss of them all. So forming without any data is critical
//! only where something else remembers an earlier group.

use std::time::Duration;

use ferrymq_model::span;
use ferrymq_proto::admin::diagnosis::{Advertised, Finding};
use ferrymq_raft::NodeId;

use super::finding::{critical, warning};

const NEW_FOR: Duration = Duration::from_hours(24);
pub const FORMED_ANEW: &str = "formed-anew";
const RESTORE: &str = "Stop the group before clients write more to it. If its volumes are only not mounted, mount them; \
                       otherwise bring back a backup with `ferrymq restore`.";

pub fn silent(group: &str, cause: &str) -> Finding {
    let fix = "Start its nodes, and check that this node reaches their peer ports with the same peer credential.";
    critical("no-majority", group, format!("none of its nodes answers: {cause}"), fix)
}

pub fn none_connected() -> Finding {
    let fix = "Start the groups, with this node's peer port in their --control.";
    critical("no-majority", "", "no broker group has connected to this node".to_owned(), fix)
}

pub fn unreachable(Advertised { group, node_id, listener, address }: &Advertised, cause: &str) -> Finding {
    let (whose, fix) = match node_id {
        Some(node) => (format!("node {node}"), format!("Correct `advertise` and `advertised_ports` of node {node}")),
        None => {
            ("the group".to_owned(), "Check the load balancer, or correct `group_address` and `group_ports`".into())
        }
    };
    let problem = format!("listener {listener} gives {address} for {whose}, which the group cannot reach: {cause}");
    let fix = fix + ", unless it is meant to work only from where the clients are.";
    warning("unreachable-address", group, problem, fix)
}

pub fn read_only(group: &str) -> Finding {
    let fix = format!("Unless it is being drained, run `ferrymq cluster writable --group {group}`.");
    warning("read-only", group, "it is read-only, and refuses sends".to_owned(), fix)
}

/// For a group whose users are not those of the node that is asked. `own_home` is the home of that node's users.
pub fn foreign_users(group: &str, own_home: &str) -> Finding {
    let problem = format!(
        "it has users, quotas and a key-value config of its own, and this node has those of group {own_home}; each side \
         refuses the other's users, and takes none of its changes"
    );
    let fix = format!(
        "Choose the side whose users are to stay, and ask one of its nodes. Asked here, `ferrymq cluster adopt --group \
         {group}` discards the users of {group}. To keep both apart, take the cluster's addresses out of its --control."
    );
    critical("foreign-users", group, problem, fix)
}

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

/// The finding that a group has formed anew in place of another, as a node outside the group has seen.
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
