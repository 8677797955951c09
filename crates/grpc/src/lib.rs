//! The edge for RocketMQ 5's gRPC SDKs. It only translates: the rules are in `broker` and `control`.
//!
//! No call depends on an earlier one having reached this node, since some SDKs do not repeat their settings for
//! minutes after a failover. `service.rs` lists the calls, and `failure.rs` chooses the code for each error.

mod caller;
mod calls;
mod clients;
mod edge;
mod endpoints;
mod failure;
mod fields;
mod intake;
mod message;
mod questions;
mod service;
mod transport;

pub use edge::serve;
use ferrymq_proto::messaging as api;
pub use intake::check_send;
pub use transport::{HEADERS_LEN_MAX, Rewriter};
