//! Stock admin clients for a cluster.

use super::{Cluster, NodeId};
use crate::{Admin, BROKER_PORT, Client, Driver, NAME_PORT};

impl Admin {
    /// Returns an admin client that has every call. It is from `driver` if that runs a Java `client`, and otherwise
    /// from a new Java 5 driver.
    #[track_caller]
    pub fn in_java(cluster: &Cluster, driver: &Driver, client: Client) -> Self {
        if matches!(client, Client::Go | Client::Cpp) { cluster.driver(Client::Java5).admin() } else { driver.admin() }
    }

    /// Returns an admin client whose name server is a single node. It must be a Java one, since all Go admin clients of
    /// a process share their name server.
    #[track_caller]
    pub fn of_node(cluster: &Cluster, driver: &Driver, node: NodeId) -> Self {
        Self::start(driver, (cluster.ip(node), NAME_PORT).into(), (cluster.ip(node), BROKER_PORT).into())
    }
}
