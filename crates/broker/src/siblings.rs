//! The other nodes of the broker group, for what is not in the log: their traffic, their pulls and their connections.

use std::time::Duration;

use ferrymq_proto::siblings::relayed::Outcome;
use ferrymq_proto::siblings::{RelayRequest, ReportRequest, Reported};
use futures::future::BoxFuture;

/// The calls to the other nodes. A node that does not answer in time is left out.
pub trait Siblings: Send + Sync {
    fn reports(&self, request: ReportRequest) -> BoxFuture<'_, Vec<Reported>>;

    /// Returns the outcome from the node that holds the request's connection, or `None` if that cannot be reached.
    fn relay<'a>(&'a self, request: &'a RelayRequest, wait: Duration) -> BoxFuture<'a, Option<Outcome>>;
}
