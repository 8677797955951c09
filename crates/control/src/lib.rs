//! The control plane: which broker groups there are, where they are, and which topics they have.
//!
//! A node describes its own group to each control address over one stream, and gets back what that address has been
//! told. All of it is soft state. Nothing waits for it, and a restart rebuilds it from the streams.

mod control;
mod delta;
mod guests;
mod routes;
mod sources;
mod streams;
mod table;

pub use control::Control;
pub use ferrymq_proto::control::{DataVersion, Node, Topic};
pub use guests::{GuestId, Master, Refused, Registration};
pub use routes::{BrokerGroup, GrpcAddresses, Routes};
pub use table::{Group, Topics};
