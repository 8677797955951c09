//! Takes requests to the writer, and syncs once for all that are waiting.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use parking_lot::RwLock;

use crate::tail::Tail;
use crate::writer::{Roll, Writer};
use crate::{Error, Record};

/// One sync covers at most this many requests, so that the first of them is not held up without end.
const GROUP_MAX: usize = 1024;
/// How long a mark waits while writes bypass the cache, where it is costly. A frame that comes meanwhile says the same.
const MARK_DELAY: Duration = Duration::from_millis(10);

type Done = Box<dyn FnOnce(Result<(), Error>) + Send>;

pub(crate) enum Request {
    Append(Vec<Record>, Done),
    Roll(Roll, Done),
}

pub(crate) struct Syncer {
    pub writer: Writer,
    queue: Receiver<Request>,
    tail: Arc<RwLock<Tail>>,
    cache_len: usize,
    /// The first failure of the writer, which is the answer to every later request.
    health: Result<(), Error>,
    waiting: Vec<Done>,
}

impl Syncer {
    pub fn new(writer: Writer, queue: Receiver<Request>, tail: Arc<RwLock<Tail>>, cache_len: usize) -> Self {
        Self { writer, queue, tail, cache_len, health: Ok(()), waiting: Vec::new() }
    }

    /// Serves requests until the log is dropped.
    pub fn run(mut self) {
        while let Ok(first) = self.queue.recv() {
            self.drain(first, MARK_DELAY);
        }
    }

    /// Serves the requests that are there, and waits for no more.
    pub fn step(&mut self) {
        if let Ok(first) = self.queue.try_recv() {
            self.drain(first, Duration::ZERO);
        }
    }

    fn drain(&mut self, first: Request, mark_delay: Duration) {
        let mut next = Some(first);
        while let Some(first) = next {
            self.serve_group(first);
            next = match self.writer.is_uncached() && !mark_delay.is_zero() {
                true => self.queue.recv_timeout(mark_delay).ok(),
                false => self.queue.try_recv().ok(),
            };
        }
        self.health = self.health.clone().and_then(|()| self.writer.mark());
    }

    fn serve_group(&mut self, first: Request) {
        let (writer, mut health) = (&mut self.writer, self.health.clone());
        for request in [first].into_iter().chain(self.queue.try_iter()).take(GROUP_MAX) {
            match request {
                Request::Append(records, done) => {
                    health = health.and_then(|()| records.iter().try_for_each(|record| writer.append(record)));
                    self.waiting.push(done);
                }
                Request::Roll(Roll::Truncate(end), done) if end >= writer.range().end => self.waiting.push(done),
                Request::Roll(roll, done) => {
                    health = health.and_then(|()| writer.roll(roll));
                    // A seal may have appends queued behind it, which are in the tail already.
                    if !matches!(roll, Roll::Seal) {
                        *self.tail.write() = Tail::empty(writer.range().end);
                    }
                    self.waiting.push(done);
                }
            }
        }
        self.health = health.and_then(|()| writer.sync());
        self.waiting.drain(..).for_each(|done| done(self.health.clone()));
        if self.health.is_ok() {
            self.tail.write().evict(writer.range().end, self.cache_len);
        }
    }
}
