//! A replicated log of opaque commands, on openraft.
//!
//! A [`Replica`] takes commands on any member of its group, orders them, and applies each exactly once to the
//! [`StateMachine`] of every member. Its [`LocalMember`] is there first, and repairs the disk before Raft starts.

mod applier;
mod barrier;
mod batch;
mod clock;
mod codec;
mod disk;
mod error;
mod expiry;
mod failover;
mod follower;
mod formation;
mod greetings;
mod host;
mod intake;
mod leadership;
mod local;
mod log_access;
mod log_store;
mod machine;
mod members;
mod network;
pub mod offline;
mod options;
mod outcomes;
mod peers;
mod proposals;
mod record_file;
mod relay;
mod repair;
mod replica;
mod rivals;
mod room;
mod service;
mod skips;
mod snapshot;
mod sync_times;
pub mod testing;
mod transfer;
mod trim;
mod types;
mod uncopied;
mod volume;
mod votes;
mod witness;

pub use barrier::NoMajority;
pub use batch::{Command, CommittedBatch};
pub use clock::{GAP_MIN, Jump, Stamp};
pub use disk::Disk;
pub use error::Error;
pub use host::{Dialer, Simulator, simulate, spawn_blocking};
pub use local::{DiskStats, LocalMember};
pub use machine::{Durable, Flush, StateMachine, Stored};
pub use members::{Announcement, Change, ChangeError, GroupMember, GroupMembers, MemberStatus, Role};
pub use options::Options;
pub use outcomes::Proposal;
pub use peers::{peer_endpoint, peer_server};
pub use proposals::ProposeError;
pub use replica::{Replica, Status};
pub use room::{GroupSpace, Room, Usage};
pub use sync_times::SLOW_SYNC;
pub use transfer::Progress;
pub use types::{NodeId, ReplicaId};
pub use volume::{IndexLen, Space};
