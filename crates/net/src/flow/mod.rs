//! The flow control of the client ports.

mod read_queue;

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_model::budget::Budget;
use tokio::runtime::Handle;

pub use self::read_queue::{ReadQueue, ReadTurn};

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
