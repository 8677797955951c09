//! One node as a library: its [`settings`], and the wiring of every other crate.
//!
//! The binary and the in-process tests run a whole [`Node`]. The simulation has no sockets, so it runs only the node's
//! [`Member`], which is the replica and the broker.

pub mod options;
pub mod settings;
pub mod text;

mod frontend;
mod instance;
mod member;
mod network;
mod node;
mod peer_port;

pub use self::member::Member;
pub use self::network::Network;
pub use self::node::Node;
pub use self::peer_port::PeerPort;
