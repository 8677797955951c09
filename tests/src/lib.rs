//! The harness of the black-box and in-process tests: clusters, and raw and stock clients to use them with.
//!
//! Every call blocks. A method panics when it fails, unless it returns a `Result`. `tests/README.md` has an example.

pub mod frames;
pub mod frozen;
pub mod programs;
pub mod reports;
pub mod runtime;
pub mod wait;

mod authority;
mod caller;
mod cluster;
mod driver;
mod hosts;
mod process;
mod raw;
mod sandbox;
mod stock_broker;

pub use authority::Authority;
pub use caller::Caller;
pub use cluster::{Cluster, ClusterBuilder, Disk, Health, Launch, NodeId, Supervisor};
pub use driver::*;
pub use hosts::Hosts;
pub use process::Process;
pub use raw::{Raw, Replica, frame, property};
pub use sandbox::Sandbox;
pub use stock_broker::StockBroker;

/// The port for name requests, on a node, a group address and a stock name server alike.
pub const NAME_PORT: u16 = 9876;
/// The port for broker requests.
pub const BROKER_PORT: u16 = 10911;
/// The port of the VIP channel.
pub const VIP_PORT: u16 = 10909;
/// The port of the gRPC SDKs.
pub const GRPC_PORT: u16 = 8081;
/// The port of the health routes, the metrics and the admin API.
pub const HTTP_PORT: u16 = 8180;
/// The port of Raft and the control plane.
pub const PEER_PORT: u16 = 10912;

/// Makes a test for each kind of client out of `fn name(client: Client)`.
///
/// `for_clients!(name)` covers Java and Go, and `for_clients!(name: java5, cpp)` the kinds that are listed.
#[macro_export]
macro_rules! for_clients {
    ($name:ident) => { $crate::for_clients!($name: java4, java5, go); };
    ($name:ident: $($kind:ident),+) => {
        mod $name {
            $(#[test]
            fn $kind() {
                super::$name($crate::for_clients!(@$kind));
            })+
        }
    };
    (@java4) => { $crate::Client::Java4 };
    (@java5) => { $crate::Client::Java5 };
    (@go) => { $crate::Client::Go };
    (@cpp) => { $crate::Client::Cpp };
}
