//! Flow control under overload and with slow disks.

mod overload;
mod slow_disks;

use ferrymq_tests::{Cluster, ClusterBuilder, NodeId};

/// The only one of [`one_node`].
const NODE: NodeId = 1;

/// Budgets, quotas and most limits are a node's own.
fn one_node() -> ClusterBuilder {
    Cluster::serve().nodes(1).without_group_address()
}
