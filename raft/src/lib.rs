//! A replicated log of opaque commands, on openraft.
//!
//! A [`Replica`] takes commands on any member of its group, orders them, and applies each exactly once to the
//! [`StateMachine`] of every member.

mod applier;
mod barrier;
mod batch;
mod clock;
mod codec;
mod disk;
mod error;
mod failover;
mod formation;
mod intake;
mod log_store;
mod machine;
mod network;
mod peers;
mod proposals;
mod relay;
mod replica;
mod service;
mod snapshot;
pub mod testing;
mod types;
mod unanswered;

pub use barrier::NoMajority;
pub use batch::{Command, CommittedBatch};
pub use disk::Disk;
pub use error::Error;
pub use machine::{Durable, Flush, StateMachine};
pub use peers::{peer_endpoint, peer_server};
pub use proposals::{Proposal, ProposeError};
pub use replica::{Options, Replica, Status};
pub use types::{NodeId, ReplicaId};
