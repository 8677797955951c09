//! The one flow control of the remoting and gRPC ports.
//!
//! Each connection has a [share](ferrymq_model::budget::Share) of the node's budget for requests, and another of its
//! budget for responses. Three rules apply when memory runs short, and each has a module:
//!
//! - `backpressure`: a request without room waits, with its socket unread, and is refused when patience runs out.
//! - `read_queue`: connections that have found no room take turns at reading, behind those that have.
//! - `stall`: a peer that holds scarce memory without making progress loses it.
//!
//! An edge adds only its framing. It reports to an [`Inflow`] if a connection's requests arrive one after another, and
//! to a [`MultiplexedInflow`] if they interleave. While there is room, neither allocates nor touches shared queues.

mod backpressure;
mod inflow;
mod multiplexed;
mod read_queue;
mod stall;

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_model::budget::Budget;
use tokio::runtime::Handle;

pub use self::backpressure::Busy;
pub use self::inflow::Inflow;
pub use self::multiplexed::MultiplexedInflow;
pub use self::read_queue::ReadQueue;
pub use self::stall::{STALL_CHECK_INTERVAL, check_output_stall};

/// What a node's connections share. Each direction has its own budget, so stalled consumers never hold up producers.
#[derive(Clone)]
pub struct Flow {
    pub requests: Budget,
    pub responses: Budget,
    /// How long a sender without room is only held back, before it is told that the node is busy.
    pub patience: Duration,
    pub read_queue: ReadQueue,
}

/// The default has no limits.
impl Default for Flow {
    fn default() -> Self {
        let unlimited = || Budget::new(usize::MAX / 4);
        Self { requests: unlimited(), responses: unlimited(), patience: Duration::MAX, read_queue: Default::default() }
    }
}

impl Flow {
    /// Serves the [`ReadQueue`]. `clients` is the runtime that the connections run on, and this should run on another:
    /// only a task that is woken from outside a runtime is sure to go to the back of its run queue.
    pub async fn schedule_reads(&self, clients: &Handle) -> Infallible {
        self.read_queue.serve(&self.requests, clients).await
    }
}
