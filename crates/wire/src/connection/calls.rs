//! Outgoing calls that await their response. Each ends exactly once: by its response, its deadline or the close.

use std::collections::HashMap;
use std::time::Duration;

use futures::channel::oneshot;
use tokio::time::Instant;

use crate::{CallError, Frame};

/// A sweep visits every call, so calls that expire in close succession share one.
const SWEEP_INTERVAL_MIN: Duration = Duration::from_millis(10);

/// Dropping this fails every call in it as closed.
#[derive(Default)]
pub struct Calls {
    by_opaque: HashMap<i32, Call>,
    last_opaque: i32,
    /// This does not move when a call completes, because an early sweep is cheaper than keeping deadlines sorted.
    sweep_at: Option<Instant>,
}

struct Call {
    deadline: Instant,
    caller: oneshot::Sender<Result<Frame, CallError>>,
}

impl Calls {
    pub fn len(&self) -> usize {
        self.by_opaque.len()
    }

    pub fn next_opaque(&mut self) -> i32 {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        self.last_opaque
    }

    pub fn insert(&mut self, opaque: i32, deadline: Instant) -> oneshot::Receiver<Result<Frame, CallError>> {
        let (caller, response) = oneshot::channel();
        self.by_opaque.insert(opaque, Call { deadline, caller });
        self.sweep_at = Some(self.sweep_at.map_or(deadline, |sweep_at| sweep_at.min(deadline)));
        response
    }

    /// A response that nobody waits for is dropped: it came late, or it answers a one-way request.
    pub fn complete(&mut self, response: Frame) {
        if let Some(call) = self.by_opaque.remove(&response.opaque) {
            _ = call.caller.send(Ok(response));
        }
    }

    /// Times out the calls that are due, and says when to come back.
    pub fn sweep(&mut self, now: Instant) -> Option<Instant> {
        if self.sweep_at? <= now {
            for (_, call) in self.by_opaque.extract_if(|_, call| call.deadline <= now) {
                _ = call.caller.send(Err(CallError::Timeout));
            }
            let earliest = self.by_opaque.values().map(|call| call.deadline).min();
            self.sweep_at = earliest.map(|deadline| deadline.max(now + SWEEP_INTERVAL_MIN));
        }
        self.sweep_at
    }

    pub fn shrink(&mut self) {
        self.by_opaque.shrink_to_fit();
    }
}
