//! The admin API, and all else on a node's HTTP port: health, metrics and the console.
//!
//! A call arrives through `http`, which authenticates it. Its handler in `services` authorizes it (`call`), has one
//! node of each broker group compute that group's part (`fan_out`), merges the parts, and removes what the caller may
//! not see. The API keeps no records of its own, so it costs a delivery nothing.

mod api;
mod call;
mod diagnosis;
mod error;
mod fan_out;
mod forwarding;
mod http;
mod local_node;
mod metrics;
mod services;
mod siblings;

pub use crate::api::AdminApi;
pub use crate::http::{Console, Node, SignedChannel, Status, serve};
pub use crate::local_node::Options;
pub use crate::metrics::Metrics;
pub use crate::services::{PENDING_MAX, STORIES_MAX};
pub use crate::siblings::{SiblingCalls, readers_at};
