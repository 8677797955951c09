//! A stock producer.

use std::slice;
use std::time::Duration;

use serde_json::json;

use super::link::{Handle, succeeded};
use super::{Check, Failure, Load, Message, Mode, Outcome, Response, RunningLoad, Sent, Verdict};
use crate::wait;

pub struct Producer(pub(super) Handle);

impl Producer {
    /// The producer's unique name, which by default is its instance name too.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    #[track_caller]
    pub fn send(&self, message: Message) -> Sent {
        succeeded("a send", self.try_send(message))
    }

    #[track_caller]
    pub fn try_send(&self, message: Message) -> Result<Sent, Failure> {
        self.send_one(Mode::Sync, &message)
    }

    /// Sends asynchronously, and waits for the callback.
    #[track_caller]
    pub fn send_async(&self, message: Message) -> Sent {
        succeeded("an asynchronous send", self.send_one(Mode::Async, &message))
    }

    #[track_caller]
    pub fn send_oneway(&self, message: Message) {
        succeeded("a one-way send", self.try_send_as(Mode::Oneway, &[message]));
    }

    /// Sends a batch to the queue that its first message chooses.
    #[track_caller]
    pub fn send_batch(&self, messages: &[Message]) -> Vec<Sent> {
        succeeded("a batch", self.try_send_as(Mode::Batch, messages))
    }

    /// Returns after the local transaction, which [`Message::local`] decides.
    #[track_caller]
    pub fn send_in_transaction(&self, message: Message) -> Sent {
        succeeded("a transactional send", self.send_one(Mode::Transaction, &message))
    }

    /// Makes one send in the given mode. Only a batch takes more than one message.
    #[track_caller]
    pub fn try_send_as(&self, mode: Mode, messages: &[Message]) -> Result<Vec<Sent>, Failure> {
        assert!(mode == Mode::Batch || messages.len() == 1, "{mode:?} sends one message");
        self.0.try_call("send", json!({"mode": mode, "messages": messages}))
    }

    #[track_caller]
    fn send_one(&self, mode: Mode, message: &Message) -> Result<Sent, Failure> {
        Ok(self.try_send_as(mode, slice::from_ref(message))?.remove(0))
    }

    /// Sends in the background.
    pub fn start_load(&self, load: Load) -> RunningLoad {
        RunningLoad::start(self.0.clone(), load)
    }

    /// Sends a whole load, and asserts that none of it failed.
    #[track_caller]
    pub fn send_all(&self, load: Load) -> Vec<Outcome> {
        let outcomes = self.start_load(load).finish();
        let failed = outcomes.iter().find(|outcome| outcome.error.is_some());
        assert!(failed.is_none(), "a send failed: {failed:?}");
        outcomes
    }

    /// Waits for the answer of a consumer made with [`Consume::reply_with`](super::Consume::reply_with).
    #[track_caller]
    pub fn request(&self, message: Message, timeout: Duration) -> Result<Response, Failure> {
        self.0.try_call("request", json!({"message": message, "timeout_ms": timeout.as_millis() as u64}))
    }

    /// Returns the id of the recalled message. Only Java 5 has this call.
    #[track_caller]
    pub fn recall(&self, topic: &str, handle: &str) -> Result<String, Failure> {
        self.0.try_call("recall", json!({"topic": topic, "handle": handle}))
    }

    /// From now on, overrules [`Message::checks`] for the given numbered messages.
    #[track_caller]
    pub fn answer_checks(&self, numbers: impl IntoIterator<Item = u64>, answer: Verdict) {
        self.0.call("answer_checks", json!({"numbers": Vec::from_iter(numbers), "answer": answer}))
    }

    /// The transaction checks so far.
    pub fn checks(&self) -> Vec<Check> {
        self.0.events().checks.clone()
    }

    /// Waits for at least `count` checks, and returns all.
    #[track_caller]
    pub fn wait_for_checks(&self, count: usize) -> Vec<Check> {
        wait::for_ok(&format!("{count} checks"), || {
            let checks = self.checks();
            if checks.len() >= count { Ok(checks) } else { Err(checks.len()) }
        })
    }

    /// Returns the outcomes of all its loads and replies so far.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.0.events().outcomes.clone()
    }

    /// Shuts the client down in order.
    #[track_caller]
    pub fn close(&self) {
        self.0.call("close", json!({}))
    }
}
