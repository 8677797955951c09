//! Makes connections that have run out of room take turns at reading.
//!
//! Left to the runtime's one run queue, ten thousand of them would stand before every request of a quiet client, for
//! seconds. Here a few are released each time the runtime has worked through its queue. A connection that has not
//! run out of room never touches this queue, and nobody waits in a queue that is not being served.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ferrymq_model::budget::Budget;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

/// The most connections that are released together.
const BATCH_MAX: usize = 128;

/// The connections that wait for their next read. Clones share the queue.
#[derive(Clone, Default)]
pub struct ReadQueue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Each connection has at most one entry, which is told whether the node is still overloaded. The queue is `None`
    /// while it is not being served.
    waiters: Mutex<Option<VecDeque<oneshot::Sender<bool>>>>,
    joined: Notify,
}

impl ReadQueue {
    pub(super) fn turn(&self) -> ReadTurn {
        ReadTurn { queue: self.clone(), is_held_back: false, release: None }
    }

    pub(super) async fn serve(&self, budget: &Budget, clients: &Handle) -> Infallible {
        let _serving = Serving::begin(self);
        loop {
            match self.release_batch(budget) {
                0 => self.0.joined.notified().await,
                _ => _ = clients.spawn(async {}).await,
            }
        }
    }

    fn join(&self) -> Option<oneshot::Receiver<bool>> {
        let ((waiter, release), mut waiters) = (oneshot::channel(), self.0.waiters.lock());
        waiters.as_mut()?.push_back(waiter);
        self.0.joined.notify_one();
        Some(release)
    }

    fn release_batch(&self, budget: &Budget) -> usize {
        let mut guard = self.0.waiters.lock();
        let waiters = guard.get_or_insert_default();
        let (batch, others_wait) = (Vec::from_iter(waiters.drain(..waiters.len().min(BATCH_MAX))), !waiters.is_empty());
        drop(guard);
        let (count, is_overloaded) = (batch.len(), others_wait || budget.is_tight());
        batch.into_iter().for_each(|waiter| _ = waiter.send(is_overloaded));
        count
    }
}

/// Keeps the queue open, and releases every waiter when it is dropped.
struct Serving<'a>(&'a Shared);

impl<'a> Serving<'a> {
    fn begin(queue: &'a ReadQueue) -> Self {
        *queue.0.waiters.lock() = Some(VecDeque::new());
        Self(&queue.0)
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        *self.0.waiters.lock() = None;
    }
}

/// One connection's handle on the [`ReadQueue`].
pub(super) struct ReadTurn {
    queue: ReadQueue,
    is_held_back: bool,
    release: Option<oneshot::Receiver<bool>>,
}

impl ReadTurn {
    /// Makes the connection queue for each read, until the overload is over.
    pub fn hold_back(&mut self) {
        self.is_held_back = true;
    }

    pub fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.is_held_back && self.release.is_none() {
            self.release = self.queue.join();
        }
        self.is_held_back = match &mut self.release {
            Some(release) => ready!(Pin::new(release).poll(context)).unwrap_or(false),
            None => false,
        };
        self.release = None;
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn has_turn(turn: &mut ReadTurn) -> bool {
        turn.poll_turn(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn held_back(queue: &ReadQueue) -> ReadTurn {
        let mut turn = queue.turn();
        turn.hold_back();
        turn
    }

    #[test]
    fn a_crowd_queues_until_the_overload_is_over_while_the_quiet_pass() {
        let (budget, queue) = (Budget::new(100), ReadQueue::default());
        let _serving = Serving::begin(&queue);
        let mut front = Vec::from_iter((0..BATCH_MAX).map(|_| held_back(&queue)));
        let mut last = held_back(&queue);
        assert!(front.iter_mut().all(|turn| !has_turn(turn)) && !has_turn(&mut last));
        assert!(has_turn(&mut queue.turn()));

        queue.release_batch(&budget);
        assert!(front.iter_mut().all(has_turn) && !has_turn(&mut last));
        assert!(!has_turn(&mut front[0]), "others were waiting, so it queues again");

        let charge = budget.share().take(51);
        queue.release_batch(&budget);
        assert!(has_turn(&mut last) && !has_turn(&mut last), "the budget was tight");
        drop(charge);
        queue.release_batch(&budget);
        assert!(has_turn(&mut last) && has_turn(&mut last));
    }

    #[test]
    fn nobody_waits_in_a_queue_that_is_not_served() {
        let queue = ReadQueue::default();
        assert!(has_turn(&mut held_back(&queue)));
        let (serving, mut turn) = (Serving::begin(&queue), held_back(&queue));
        assert!(!has_turn(&mut turn));
        drop(serving);
        assert!(has_turn(&mut turn));
    }
}
