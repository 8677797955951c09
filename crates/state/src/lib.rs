//! The state machine: everything that is computed from the log, the same way on every replica.
//!
//! [`Machine`] applies commands, and [`State`] answers questions from any thread. Each module holds one feature's
//! applies beside its reads. Nothing here looks at a clock, a setting or a message's body.

mod append;
mod apply;
mod backlog;
mod carry;
mod catalog;
mod census;
mod clients;
mod command;
mod consumers;
mod dead_letters;
mod dedup;
mod document;
mod effect;
mod error;
mod key_index;
mod keys;
mod leases;
mod lite;
mod locks;
mod offsets;
mod outcome;
mod parked;
mod placements;
mod progress;
mod queues;
mod readers;
mod replies;
mod roster;
mod shrink;
mod skips;
mod start;
mod state;
mod store;
mod sweep;
mod timers;
mod transactions;
mod trim;
mod whereabouts;

pub use apply::Machine;
pub use backlog::{Lag, Summary};
pub use carry::ParkedBody;
pub use catalog::{Catalog, Topic, TopicId};
pub use census::{Extent, TopicTotals};
pub use clients::withdraw;
pub use command::{Framed, GUARDED_LEVEL, LEVEL};
pub use document::supersedes;
pub use effect::Effect;
pub use error::Error;
pub use ferrymq_proto::state as pb;
pub use leases::{Expiry, Grant};
pub use offsets::Committed;
pub use outcome::{Done, Missed, Outcome, Refusal, Sent};
pub use placements::Placement;
pub use progress::{Behind, Progress, Puller, QueueProgress};
pub use queues::{Queue, Slot};
pub use readers::Reading;
pub use roster::{Member, Roster};
pub use skips::Skipped;
pub use start::Held;
pub use state::State;
pub use sweep::Sweeper;
pub use timers::{Due, Timer};
pub use whereabouts::{Parking, Standing};
