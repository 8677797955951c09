//! The finding about a group whose users, quotas and key-value config are not those of the node that is asked.

use ferrymq_proto::admin::diagnosis::Finding;

use super::critical;

/// `own_home` is the home of the document that the node goes by.
pub fn foreign(group: &str, own_home: &str) -> Finding {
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
