//! What a client can ask of a broker group, whatever its protocol.
//!
//! Any node's [`Broker`] serves every request. A write becomes a command in the log. A read comes from the node's
//! own state, after a barrier if the client will act on the answer for good.
//!
//! A method that returns `Result<impl Future>` has proposed its command by then. So commands keep the order of the
//! calls, and take effect even if the future is dropped.

mod admission;
mod attributes;
mod backlog;
mod broker;
mod commits;
mod consumer_groups;
mod delay;
mod document;
mod duty;
mod error;
mod figures;
mod filters;
mod jobs;
mod leases;
mod leftovers;
mod locks;
mod lookup;
mod machine;
mod notices;
mod offsets;
mod options;
mod pacing;
mod pages;
mod policy;
mod polls;
mod presence;
mod progress;
mod pull;
mod reader;
mod readers;
mod redrive;
mod relay;
mod replies;
mod retention;
mod retries;
mod room;
mod send;
mod session;
mod shrink;
mod signals;
mod stranded_retries;
mod time;
mod timers;
mod topics;
mod tracks;
mod transactions;

pub use attributes::{attributes, set_attribute};
pub use backlog::Backlog;
pub use broker::Broker;
pub use error::Error;
pub use ferrymq_model::handle::Recall;
pub use ferrymq_raft::ProposeError;
pub use ferrymq_state::{Catalog, LEVEL, Lag, Placement, Refusal, Sent, Skipped, Summary, Topic, TopicId, pb};
pub use figures::{
    Counts, Glance, LATENCY_BOUNDS_MILLIS, Latencies, Latency, Query, Reading, RequestKind, SendKind, Series, Survey,
    TransactionCounters, Window, delivery_key, rate,
};
pub use filters::Wanted;
pub use leases::{Leased, Receive, Unsent};
pub use lookup::{Boundary, Search};
pub use options::Options;
pub use pages::{Cursors, PAGE_LEN, PAGE_MESSAGES_MAX, Page, read_in_order};
pub use policy::{Policy, setting_texts};
pub use progress::{Behind, Progress, Puller, Pulling, QueueProgress, merge_pulls};
pub use pull::{Pull, PullStatus, Pulled};
pub use reader::{Delivery, Lane, Reader, again, unless_gone};
pub use readers::{OtherBrokers, Readers};
pub use redrive::{GAPS_MAX, Pending, first_topic, id_of, pending_letters, start_at};
pub use relay::{Answer, Question};
pub use retries::{RETRIES_MAX_DEFAULT, RetrySchedule, SendBack};
pub use send::{Receipt, SendRequest, Template, keys_of};
pub use session::{Addressee, Link, Push, Session};
pub use time::Grace;
pub use topics::{TEMPLATE_QUEUES, group_of, self_created};
