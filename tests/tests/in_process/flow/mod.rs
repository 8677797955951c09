//! Quotas and limits.

mod limits;
mod quotas;

use ferrymq_tests::{ClusterBuilder, NodeId};

use crate::harness::in_process;

/// The only one of [`one_node`].
const NODE: NodeId = 1;

/// Budgets, quotas and most limits are a node's own.
fn one_node() -> ClusterBuilder {
    in_process().nodes(1).without_group_address()
}
