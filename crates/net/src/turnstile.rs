//! Where connections that have run out of room queue for their next read.
//!
//! Left to the runtime's one queue, ten thousand of them would stand before every request of a quiet client, for
//! seconds. Here they are let through a few at a time, each time that queue has been worked off.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ferrymq_model::budget::Budget;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

const AT_A_TIME: usize = 128;

/// Tells a connection that it is its turn, and whether the node is still overloaded.
type Call = oneshot::Sender<bool>;

#[derive(Clone)]
pub struct Turnstile(Arc<Line>);

struct Line {
    budget: Budget,
    /// At most one for each connection. `None` while nobody works the turnstile.
    calls: Mutex<Option<VecDeque<Call>>>,
    joined: Notify,
}

impl Turnstile {
    pub fn new(budget: Budget) -> Self {
        Self(Arc::new(Line { budget, calls: Mutex::new(None), joined: Notify::new() }))
    }

    pub fn place(&self) -> Place {
        Place { line: self.0.clone(), is_held_back: false, call: None }
    }

    /// Must not run on `clients`: only a task that is woken from outside a runtime is sure to go to the back of its queue.
    pub async fn work(&self, clients: &Handle) -> Infallible {
        let _attendance = Attendance::begin(&self.0);
        loop {
            match self.0.call_next() {
                0 => self.0.joined.notified().await,
                _ => _ = clients.spawn(async {}).await,
            }
        }
    }
}

impl Line {
    fn join(&self) -> Option<oneshot::Receiver<bool>> {
        let ((call, called), mut calls) = (oneshot::channel(), self.calls.lock());
        calls.as_mut()?.push_back(call);
        self.joined.notify_one();
        Some(called)
    }

    fn call_next(&self) -> usize {
        let mut guard = self.calls.lock();
        let calls = guard.get_or_insert_default();
        let (next, others_wait) = (Vec::from_iter(calls.drain(..calls.len().min(AT_A_TIME))), !calls.is_empty());
        drop(guard);
        let (count, is_overloaded) = (next.len(), others_wait || self.budget.is_tight());
        next.into_iter().for_each(|call| _ = call.send(is_overloaded));
        count
    }
}

/// Lets everyone through when it ends.
struct Attendance<'a>(&'a Line);

impl<'a> Attendance<'a> {
    fn begin(line: &'a Line) -> Self {
        *line.calls.lock() = Some(VecDeque::new());
        Self(line)
    }
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        *self.0.calls.lock() = None;
    }
}

/// One connection's standing at the turnstile.
pub struct Place {
    line: Arc<Line>,
    is_held_back: bool,
    call: Option<oneshot::Receiver<bool>>,
}

impl Place {
    /// The connection has found no room. It queues for each read from now on, until the overload is over.
    pub fn hold_back(&mut self) {
        self.is_held_back = true;
    }

    pub fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.is_held_back && self.call.is_none() {
            self.call = self.line.join();
        }
        self.is_held_back = match &mut self.call {
            Some(call) => ready!(Pin::new(call).poll(context)).unwrap_or(false),
            None => false,
        };
        self.call = None;
        Poll::Ready(())
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn has_turn(place: &mut Place) -> bool {
        place.poll_turn(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn held_back(turnstile: &Turnstile) -> Place {
        let mut place = turnstile.place();
        place.hold_back();
        place
    }

    #[test]
    fn a_crowd_queues_until_the_overload_is_over_while_the_quiet_pass() {
        let budget = Budget::new(100);
        let turnstile = Turnstile::new(budget.clone());
        let _attendance = Attendance::begin(&turnstile.0);
        let mut front = Vec::from_iter((0..AT_A_TIME).map(|_| held_back(&turnstile)));
        let mut last = held_back(&turnstile);
        assert!(front.iter_mut().all(|place| !has_turn(place)) && !has_turn(&mut last));
        assert!(has_turn(&mut turnstile.place()));

        turnstile.0.call_next();
        assert!(front.iter_mut().all(has_turn) && !has_turn(&mut last));
        assert!(!has_turn(&mut front[0]), "others were waiting, so it queues again");

        let charge = budget.share().take(51);
        turnstile.0.call_next();
        assert!(has_turn(&mut last) && !has_turn(&mut last), "the budget was tight");
        drop(charge);
        turnstile.0.call_next();
        assert!(has_turn(&mut last) && has_turn(&mut last));
    }

    #[test]
    fn nobody_waits_at_a_turnstile_that_is_not_worked() {
        let turnstile = Turnstile::new(Budget::new(100));
        assert!(has_turn(&mut held_back(&turnstile)));
        let (attendance, mut place) = (Attendance::begin(&turnstile.0), held_back(&turnstile));
        assert!(!has_turn(&mut place));
        drop(attendance);
        assert!(has_turn(&mut place));
    }
}
