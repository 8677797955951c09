//! Listeners, TLS and flow control, for every port of a node. Nothing here knows a wire format.
//!
//! [`Admission`] accepts connections up to a limit, [`tls`] opens them, and [`flow`] bounds the memory
//! that their requests and responses hold.

pub mod balancer;
pub mod dial;
pub mod flow;
pub mod tls;

mod addresses;
mod admission;
mod internal;
mod proxy;
mod store_host;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::addresses::AddressPair;
pub use self::admission::{Accepted, Admission, ConnectionPermit, OVER_LIMIT_GRACE};
pub use self::internal::{INTERNAL_CONNECTIONS_MAX, internal_connections};
pub use self::proxy::read_header as read_proxy_header;
pub use self::store_host::StoreHost;

/// What the client ports of one configured listener share, whatever their protocol.
pub struct Listener {
    /// Routes give this listener's clients the addresses of the other nodes' listeners of the same name.
    pub name: String,
    /// Whether every connection begins with a PROXY header.
    pub proxy_protocol: bool,
    /// Whether a client that dials the same address again can reach another node.
    pub has_group_address: bool,
    pub store_host: StoreHost,
    /// Holds a token for each connection to a broker port.
    pub remoting_clients: TaskTracker,
    /// Holds a token for each connection to the gRPC port.
    pub sdk_clients: TaskTracker,
    pub shutdown: Shutdown,
    pub admission: Admission,
}

/// The signals for the two steps of a node's graceful shutdown.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Once this is cancelled, clients are moved to other nodes, each in the way that costs it least.
    pub drain: CancellationToken,
    /// Once this is cancelled, the ports and all their connections are closed.
    pub close: CancellationToken,
}
