//! Keeps sends in flight to one broker: each answer releases the next, or at a fixed rate the clock does.

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::cluster::Target;
use super::options::Produce;
use super::run::Run;
use super::series::Series;

/// The time between attempts to connect. It is short beside an election, so that
/// a measured pause is the cluster's and not the generator's.
const CONNECT_INTERVAL: Duration = Duration::from_millis(20);

/// The queue that a send goes to.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub topic: &'a str,
    pub queue: u32,
    /// Its index among all the destinations of the run.
    pub number: usize,
}

/// One send, with the numbers of its messages.
pub struct Sending<'a> {
    pub numbers: Range<u64>,
    pub to: Destination<'a>,
    /// When the send was to leave.
    pub at: Instant,
}

pub type Answer<'a> = (Sending<'a>, anyhow::Result<()>);

/// A connection in one of the protocols.
pub trait Link<'a>: Sized {
    async fn connect(target: &Target, options: &'a Produce) -> anyhow::Result<Self>;

    /// Starts a send. It returns false, with nothing sent, once the connection is lost.
    fn send(&mut self, series: &Series, sending: Sending<'a>, now: Instant) -> bool;

    fn unanswered(&self) -> usize;

    fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Answer<'a>>;
}

pub struct Sender<'a, 'r> {
    pub run: &'r Run<'a>,
    pub target: Target,
    /// This broker's share of the sends in flight.
    pub in_flight: usize,
    /// The number of the next destination.
    pub turn: usize,
}

impl<'a> Sender<'a, '_> {
    /// Sends until the run's end, and then waits for the last answers.
    pub async fn run(mut self, mut link: impl Link<'a>) {
        let end = self.run.sent.borrow().end;
        loop {
            let connected_at = Instant::now();
            self.send_until(end, &mut link).await;
            if Instant::now() >= end || self.upcoming(end, Instant::now()).is_none() {
                return;
            }
            let Ok(next) = timeout_at(end, self.reconnect(connected_at)).await else { return };
            link = next;
            self.run.sent.borrow_mut().reconnects += 1;
        }
    }

    /// Returns the message numbers of the next send, and when it is to leave.
    fn upcoming(&self, end: Instant, now: Instant) -> Option<(Range<u64>, Instant)> {
        let numbers = self.run.series.upcoming()?;
        let at = self.run.series.scheduled(numbers.start).unwrap_or(now);
        (at < end).then_some((numbers, at))
    }

    /// Returns early if the connection is lost. Either way, every send has its outcome by then.
    async fn send_until(&mut self, end: Instant, link: &mut impl Link<'a>) {
        let (run, mut is_open, mut now) = (self.run, true, Instant::now());
        loop {
            let upcoming = self.upcoming(end, now).filter(|_| is_open && link.unanswered() < self.in_flight);
            let answered = match upcoming {
                Some((numbers, at)) if at <= now => {
                    let sending = Sending { numbers: numbers.clone(), to: self.next_destination(), at };
                    is_open = link.send(&run.series, sending, now);
                    if is_open {
                        run.series.take(&numbers);
                    }
                    continue;
                }
                Some((_, at)) => timeout_at(at, poll_fn(|context| link.poll_answer(context))).await.ok(),
                None if link.unanswered() == 0 => return,
                None => Some(poll_fn(|context| link.poll_answer(context)).await),
            };
            now = Instant::now();
            match answered {
                Some((Sending { numbers, at, .. }, Ok(()))) => run.acknowledge(numbers, at, now),
                Some((Sending { numbers, .. }, Err(cause))) => {
                    let cause = || format!("{}: {cause:#}", self.target.address);
                    run.sent.borrow_mut().fail(numbers.end - numbers.start, now, cause);
                }
                None => {}
            }
        }
    }

    /// Takes each topic in turn, and then the next queue of each.
    fn next_destination(&mut self) -> Destination<'a> {
        let (topics, number) = (self.run.topics, self.turn);
        self.turn = (number + 1) % (topics.len() * self.run.options.queues as usize);
        Destination { topic: &topics[number % topics.len()], queue: (number / topics.len()) as u32, number }
    }

    async fn reconnect<L: Link<'a>>(&mut self, mut attempted_at: Instant) -> L {
        loop {
            sleep_until(attempted_at + CONNECT_INTERVAL).await;
            attempted_at = Instant::now();
            match L::connect(&self.target, self.run.options).await {
                Ok(link) => return link,
                Err(error) => self.run.sent.borrow_mut().last_connect_error = Some(format!("{error:#}")),
            }
            self.target.refresh(&self.run.options.common).await;
        }
    }
}
