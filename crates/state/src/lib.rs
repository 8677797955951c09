//! The state machine: everything that is computed from the log, the same way on every replica.
//!
//! [`Machine`] applies commands, and [`State`] answers questions from any thread. Apply is deterministic: it reads no
//! clock, setting or message body, and no outcome depends on what has been flushed. Its work for one entry is bounded.
//!
//! The crate has three layers. At the bottom are the index in RocksDB (`store`, `keys`) and the tables that are also
//! kept in `memory`. Above them are `state` and `apply`, the contexts of a read and of an entry. Each feature then adds
//! its applies to the one and its reads to the other, in `metadata`, `messages`, `consumption`, `leases`, `retention`
//! and `inspect`, and `machine` hands each command to its feature.
//!
//! A *pending* message is stored but in no queue yet: a timer, a retry or a half message. A *group* is a consumer group
//! unless it is called a broker group.

mod apply;
mod command;
mod consumption;
mod effect;
mod error;
mod inspect;
mod jobs;
mod keys;
mod leases;
mod machine;
mod memory;
mod messages;
mod metadata;
mod meter;
mod outcome;
mod retention;
mod rewind;
mod state;
mod store;
mod types;
mod work;

pub use command::{Framed, GUARDED_LEVEL, KEEPING_LEVEL, LEVEL, REWINDING_LEVEL, STEPPED_LEVEL};
pub use consumption::offsets::Committed;
pub use consumption::skips::Skipped;
pub use consumption::start::OffsetOrigin;
pub use effect::Effect;
pub use error::Error;
pub use ferrymq_proto::state as pb;
pub use inspect::message_status::{DeliveryStatus, PendingStatus};
pub use inspect::progress::{Behind, Progress, Puller, QueueProgress};
pub use inspect::summary::{Extent, Lag, Summary, TopicTotals};
pub use jobs::NO_GROUP;
pub use leases::Expiry;
pub use machine::Machine;
pub use memory::catalog::{Catalog, RETRY_QUEUES_DEFAULT};
pub use memory::roster::{Member, Roster};
pub use messages::queues::Slot;
pub use messages::timers::{Due, Timer};
pub use metadata::clients::withdraw;
pub use meter::records_touched;
pub use outcome::{Done, Grant, Missed, Outcome, Refusal, Sent};
pub use retention::carry::PendingBody;
pub use retention::demand::{Demand, EntryContents, Want, Wanted};
pub use retention::sweep::Sweeper;
pub use state::State;
pub use types::{Placement, Queue, Topic, TopicId};
pub use work::{ENTRY_WORK, ITEMS_MAX};
