//! What a client can ask of a broker group, whatever its protocol.
//!
//! Any node's [`Broker`] serves every request. A write becomes a command in the log. A read comes from the node's
//! own state, after a barrier if the client will act on the answer for good.
//!
//! A method that returns `Result<impl Future>` has proposed its command by then. So commands keep the order of the
//! calls, and take effect even if the future is dropped.

mod admin;
mod backlog;
mod broker;
mod delay;
mod document;
mod duty;
mod error;
mod filters;
mod leases;
mod locks;
mod lookup;
mod machine;
mod offsets;
mod options;
mod polls;
mod presence;
mod pull;
mod reader;
mod replies;
mod retention;
mod retries;
mod send;
mod session;
mod signals;
mod timers;
mod transactions;

pub use admin::{attributes, set_attribute};
pub use backlog::Backlog;
pub use broker::Broker;
pub use error::Error;
pub use ferrymq_raft::ProposeError;
pub use ferrymq_state::{Catalog, LEVEL, Lag, Placement, Refusal, Sent, Summary, Topic, pb, supersedes};
pub use filters::Wanted;
pub use leases::{Leased, Receive, Unsent};
pub use lookup::{Boundary, Search};
pub use options::Options;
pub use pull::{Pull, PullStatus, Pulled};
pub use reader::Delivery;
pub use retries::{RETRIES_MAX_DEFAULT, RetrySchedule, SendBack};
pub use send::{Receipt, SendRequest, Template, keys_of};
pub use session::{Link, Push, Session};
pub use timers::Recall;
