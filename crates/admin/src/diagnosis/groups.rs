//! Findings about a broker group as a whole.

use ferrymq_proto::admin::diagnosis::{Advertised, Finding};

use super::finding::{critical, warning};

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
    warning(
        "unreachable-address",
        group,
        problem,
        fix + ", unless it is meant to work only from where the clients are.",
    )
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
