//! The data path and the leader's duties of a broker group, whatever the client's protocol.
//!
//! Any node serves every request. A write becomes a command in the log. A read comes from the node's own state, after
//! a barrier if the client will act on the answer for good.
//!
//! The node starts a [`Supervisor`], and passes on its handles: [`Broker`] to the edges, [`GroupAdmin`] to the admin
//! API, and [`Metadata`] to the control plane. Only the first is open to clients, so only its parts check callers.
//!
//! A method that returns `Result<impl Deferred>` has proposed its command by then. So commands keep the order of the
//! calls, and take effect even if the future is dropped.

mod admin;
mod apply;
mod attached;
mod broker;
mod clients;
mod consumer_groups;
mod delay;
mod duties;
mod error;
mod filters;
mod introductions;
mod leases;
mod locks;
mod log;
mod lookup;
mod metadata;
mod offsets;
mod options;
mod pacing;
mod policy;
mod producers;
mod pulls;
mod redrive;
mod relay;
mod replies;
mod retries;
mod schedule;
mod session;
mod siblings;
mod statistics;
mod supervisor;
mod topics;
mod transactions;

pub use admin::GroupAdmin;
pub use attached::keys_of;
pub use broker::Broker;
pub use clients::{Assignment, AssignmentRequest, Clients};
pub use consumer_groups::ConsumerGroups;
pub(crate) use error::Result;
pub use error::{Deferred, Error};
pub use ferrymq_model::handle::Recall;
pub use ferrymq_raft::ProposeError;
pub use ferrymq_state::{
    Behind, LEVEL, Lag, Placement, Progress, Puller, QueueProgress, RETRY_QUEUES_DEFAULT, Refusal, Sent, Skipped,
    Summary, Topic, TopicId, pb,
};
pub use filters::PullFilter;
pub use introductions::{OtherBrokers, Readers};
pub use leases::{Leased, Leases, Receive, Unsent, is_one_at_a_time};
pub use locks::Locks;
pub(crate) use log::Log;
pub use log::{
    Cursors, Delivery, Grace, Lane, PAGE_LEN, PAGE_MESSAGES_MAX, Page, Reader, again, read_in_order, unless_gone,
};
pub use lookup::{Boundary, Lookup, Search};
pub use metadata::{Metadata, Outline};
pub use offsets::Offsets;
pub use options::{Options, millis};
pub use policy::{Policy, announce, setting_texts};
pub use producers::{Producers, Receipt, SendRequest, Template, TypedSend, accepted_types, labels};
pub use pulls::{Pull, PullStatus, Pulled, Pulls};
pub use redrive::{GAPS_MAX, LetterRanges, first_topic, id_of, remaining_letters, start_at};
pub use relay::Relay;
pub use retries::{RETRIES_MAX_DEFAULT, Retries, RetrySchedule, SendBack};
pub use session::{ANSWER_TIMEOUT, Addressee, Answer, Link, Push, Question, Session};
pub use siblings::Siblings;
pub use statistics::{
    Ages, Counts, LATENCY_BOUNDS_MILLIS, Latencies, Latency, MeterReading, NodeStatistics, Pulling, Query, RequestKind,
    Runtime, SendKind, Series, Statistics, Totals, TransactionCounters, Window, delivery_key, merge_pulls, rate,
};
pub use supervisor::Supervisor;
pub use topics::{GroupSettings, TEMPLATE_QUEUES, Topics, attributes, group_of, self_created, set_attribute};
pub use transactions::Transactions;
