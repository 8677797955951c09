//! What the client ports of one listener share, whatever their protocol.

pub mod dial;
pub mod tls;

mod door;
mod ends;
mod proxy;
mod store_host;
mod turnstile;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::door::{Door, SURPLUS_STAY, Seat};
pub use self::ends::Ends;
pub use self::proxy::read_header as read_proxy_header;
pub use self::store_host::StoreHost;
pub use self::turnstile::{Place, Turnstile};

/// One side from which clients reach a node.
pub struct Listener {
    /// Its clients are given the addresses of the listeners of this name.
    pub name: String,
    /// Whether every connection begins with a PROXY header.
    pub proxy_protocol: bool,
    /// Whether a client that dials the same address again can reach another node.
    pub has_group_address: bool,
    pub store_host: StoreHost,
    /// Has a token for each connection to a broker port.
    pub remoting_clients: TaskTracker,
    /// Has a token for each connection to the gRPC port.
    pub sdk_clients: TaskTracker,
    pub farewell: Farewell,
    pub door: Door,
}

/// The two steps in which a stopping node parts with its clients.
#[derive(Clone, Default)]
pub struct Farewell {
    /// From then on clients are moved off, each in the way that costs it least.
    pub leave: CancellationToken,
    /// From then on the ports and all their connections are closed.
    pub close: CancellationToken,
}
