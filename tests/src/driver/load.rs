//! Many numbered messages from one producer.

use std::ops::Range;

use serde::Serialize;
use serde_json::json;

use super::link::{Handle, succeeded};
use super::{Message, Outcome};
use crate::wait;

/// Which of the client's send methods is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Sync,
    Async,
    Oneway,
    Batch,
    /// A transactional send, which needs [`Produce::transactional`](super::Produce::transactional).
    Transaction,
}

/// Each number is handed to the client once, and has exactly one [`Outcome`].
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Load {
    templates: Vec<Message>,
    mode: Mode,
    first: u64,
    count: u64,
    threads: u32,
    rate: Option<u32>,
    batch: u32,
    in_flight: u32,
}

impl Load {
    /// Returns a load that by default makes synchronous sends, in order, from one thread.
    pub fn new(template: Message, numbers: Range<u64>) -> Self {
        Self::cycle(vec![template], numbers)
    }

    /// Uses the templates in turn.
    pub fn cycle(templates: Vec<Message>, numbers: Range<u64>) -> Self {
        let (first, count) = (numbers.start, numbers.end - numbers.start);
        Self { templates, mode: Mode::Sync, first, count, threads: 1, rate: None, batch: 16, in_flight: 256 }
    }

    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    pub fn threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }

    /// Sends at most this many messages a second, averaged from the start.
    pub fn rate(self, rate: u32) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Sends batches of this many messages.
    pub fn batches(self, batch: u32) -> Self {
        Self { mode: Mode::Batch, batch, ..self }
    }

    /// The most sends that wait for their outcome at once.
    pub fn in_flight(self, in_flight: u32) -> Self {
        Self { in_flight, ..self }
    }
}

#[must_use]
pub struct RunningLoad {
    producer: Handle,
    request: u64,
    numbers: Range<u64>,
    /// How many outcomes the producer had before.
    earlier: usize,
}

impl RunningLoad {
    pub(super) fn start(producer: Handle, load: Load) -> Self {
        let earlier = producer.events().outcomes.len();
        let request = producer.link.request(&producer.name, "load", json!(load));
        Self { producer, request, numbers: load.first..load.first + load.count, earlier }
    }

    /// How many messages have been acknowledged so far.
    pub fn acknowledged(&self) -> usize {
        let events = self.producer.events();
        events.outcomes[self.earlier..].iter().filter(|outcome| outcome.sent.is_some() && self.owns(outcome)).count()
    }

    /// Waits until `count` messages have been acknowledged in all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        let mut has_ended = false;
        let _ = wait::for_countdown(|| {
            has_ended = self.has_ended();
            if has_ended { 0 } else { count.saturating_sub(self.acknowledged()) }
        });
        let acknowledged = self.acknowledged();
        if acknowledged < count {
            let error = self.producer.events().outcomes.iter().rev().find_map(|outcome| outcome.error.clone());
            let state = if has_ended { "ended" } else { "stalled" };
            panic!("the load {state} at {acknowledged} of {count} acknowledgements; the last error: {error:?}");
        }
    }

    /// Waits until `count` more messages have been acknowledged.
    #[track_caller]
    pub fn wait_for_more(&self, count: usize) {
        self.wait_for(self.acknowledged() + count);
    }

    pub fn has_ended(&self) -> bool {
        self.producer.link.has_reply(self.request)
    }

    /// Ends the load early, and returns the outcomes of what was handed to the client.
    #[track_caller]
    pub fn stop(self) -> Vec<Outcome> {
        self.producer.call::<()>("stop_load", json!({"load": self.request}));
        self.finish()
    }

    /// Waits for the end, and returns the outcomes in the order in which they came.
    #[track_caller]
    pub fn finish(self) -> Vec<Outcome> {
        let remaining = || if self.has_ended() { 0 } else { usize::MAX - self.producer.events().outcomes.len() };
        assert!(wait::for_countdown(remaining).is_ok(), "the load stalled at {} acknowledgements", self.acknowledged());
        succeeded("a load", self.producer.link.reply::<()>(self.request, "load"));
        self.producer.events().outcomes[self.earlier..].iter().filter(|outcome| self.owns(outcome)).cloned().collect()
    }

    fn owns(&self, outcome: &Outcome) -> bool {
        outcome.number.is_some_and(|number| self.numbers.contains(&number))
    }
}
