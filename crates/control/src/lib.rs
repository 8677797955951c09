//! The control plane: which broker groups there are, where they are, and which topics they have.
//!
//! A node describes its own group to each control address over one stream, and gets back what that address has been
//! told. All of it is soft state. Nothing waits for it, and a restart rebuilds it from the streams. Only the
//! groups' names last, in each group's log.

mod changes;
mod control;
mod error;
mod group;
mod incarnations;

mod routes;
mod sources;
mod stock_brokers;
mod streams;
mod table;

pub use changes::Unconfirmed;
pub use control::{Control, Dial, OwnGroup};
pub use error::ChangeError;
pub use ferrymq_proto::control::change_request::Change;
pub use ferrymq_proto::control::{Addresses, DataVersion, Listener, Member, Node, Topic};
pub use ferrymq_proto::state::{Access, Document, EditDocument};
pub use group::{Group, Groups, Topics};
pub use routes::{BrokerGroup, DEFAULT_LISTENER, GrpcAddresses, Routes};
pub use stock_brokers::{Master, Refused, Registration, StockBrokerId};
