//! A replicated log of opaque commands, on openraft.
//!
//! A [`Replica`] takes commands on any member of its group, orders them, and applies each exactly once to the
//! [`StateMachine`] of every member. A node starts in four steps: it opens its [`Disk`], makes a [`LocalMember`] of it,
//! has that repair the disk and open the state, and then starts the replica.
//!
//! The modules form layers, and each uses only its own layer and those listed before it.
//!
//! | Layer | Modules |
//! |---|---|
//! | Values | `ids`, `batch`, `types`, `codec`, `options`, `error`, `space`, `clock`, `proposals`, `reports` |
//! | The disk | `layout`, `record_file`, `volume`, `snapshot`, `disk`, `votes`, `skips`, `lifecycle` |
//! | The peers | `peers`, `rollback`, `incarnations`, fetching in `transfer`, and entries in `repair` |
//! | openraft's traits | `log_store`, `applier`, `network` |
//! | A running Raft | `leadership`, `barrier`, `consensus`, `relay`, `follower`, `trim` |
//! | The group | `health`, `greetings`, `formation`, `failover`, `members`, `status`, and the start in `repair` |
//! | The interface | `service`, `local`, `replica`, `offline` |

mod applier;
mod barrier;
mod batch;
mod clock;
mod codec;
mod consensus;
mod disk;
mod disk_monitor;
mod error;
mod expiry;
mod failover;
mod follower;
mod formation;
mod greetings;
mod health;
mod host;
mod ids;
mod incarnations;
mod layout;
mod leadership;
mod lifecycle;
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
mod reports;
mod rollback;
mod service;
mod skip_agreement;
mod skips;
mod snapshot;
mod space;
mod status;
mod sync_times;
pub mod testing;
mod transfer;
mod trim;
mod types;
mod uncopied;
mod volume;
mod votes;

pub use barrier::NoMajority;
pub use batch::{Command, CommittedBatch};
pub use clock::{GAP_MIN, Jump, Stamp};
pub use consensus::Status;
pub use disk::Disk;
pub use error::Error;
pub use host::{Dialer, Simulator, simulate, spawn_blocking};
pub use ids::{NodeId, ReplicaId};
pub use local::{DiskStats, LocalMember};
pub use machine::{Durable, Flush, StateMachine, Stored};
pub use members::{Announcement, Change, ChangeError, GroupMember, GroupMembers, MemberStatus, Role};
pub use options::Options;
pub use outcomes::{Proposal, ProposeError};
pub use peers::{peer_endpoint, peer_server};
pub use replica::Replica;
pub use space::{GroupSpace, IndexLen, Room, Space, Usage};
pub use sync_times::SLOW_SYNC;
pub use transfer::Progress;
