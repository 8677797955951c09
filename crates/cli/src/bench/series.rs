//! The messages of one run. Each has a number, which its id holds, so that a reader can tell it from all others.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use tokio::time::Instant;

use super::options::Produce;

/// The width of each half of an id.
pub const HEX_DIGITS: usize = 16;

pub struct Series {
    /// The body of every message. It is random, so that no layer gains by compressing it.
    pub body: Bytes,
    pub start: Instant,
    /// When all the messages fall due, if they are timers.
    pub due: Option<Due>,
    start_unix_millis: u64,
    /// The first half of every id. It is random, so that runs never share one.
    prefix: String,
    rate: Option<u32>,
    batch: u64,
    count_max: u64,
    count: Cell<u64>,
}

#[derive(Clone, Copy)]
pub struct Due {
    pub unix_millis: u64,
    pub at: Instant,
}

impl Series {
    pub fn new(options: &Produce) -> Self {
        let (random, start, now) = (RandomState::new(), Instant::now(), unix_millis(Instant::now()));
        let words = (0_u32..).flat_map(|index| random.hash_one(index).to_le_bytes());
        let due = options.due_in.map(|delay| {
            // RocketMQ's timers know only whole seconds.
            let unix_millis = (now + delay.as_millis() as u64).next_multiple_of(1000);
            Due { unix_millis, at: start + Duration::from_millis(unix_millis - now) }
        });
        Self {
            body: words.take(options.size as usize).collect(),
            start,
            due,
            start_unix_millis: now,
            prefix: format!("{:0HEX_DIGITS$X}", random.hash_one(())),
            rate: options.rate,
            batch: options.batch.into(),
            count_max: options.messages.unwrap_or(u64::MAX),
            count: Cell::new(0),
        }
    }

    /// The numbers of the next send.
    pub fn upcoming(&self) -> Option<Range<u64>> {
        let first = self.count.get();
        (first < self.count_max).then(|| first..self.count_max.min(first + self.batch))
    }

    /// Marks the numbers of the upcoming send as used.
    pub fn take(&self, numbers: &Range<u64>) {
        self.count.set(numbers.end);
    }

    /// Returns when the message should leave, if the rate is fixed. Latency counts from then, so that a stall counts
    /// against every send that it holds up.
    pub fn scheduled(&self, number: u64) -> Option<Instant> {
        let first = number - number % self.batch;
        Some(self.start + Duration::from_secs_f64(first as f64 / f64::from(self.rate?)))
    }

    pub fn unix_millis(&self, now: Instant) -> u64 {
        self.start_unix_millis + (now - self.start).as_millis() as u64
    }

    pub fn id(&self, number: u64) -> impl Display {
        fmt::from_fn(move |out| write!(out, "{}{number:0HEX_DIGITS$X}", self.prefix))
    }

    /// Returns `None` for a message that this run has not sent.
    pub fn number_in(&self, id: &str) -> Option<u64> {
        u64::from_str_radix(id.strip_prefix(&self.prefix)?, 16).ok().filter(|&number| number < self.count.get())
    }
}

pub fn unix_millis(at: Instant) -> u64 {
    let (now, wall) = (Instant::now(), UNIX_EPOCH.elapsed().unwrap_or_default());
    (wall + at.saturating_duration_since(now)).saturating_sub(now.saturating_duration_since(at)).as_millis() as u64
}
