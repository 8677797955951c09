//! The closed loop: each answer from a broker releases the next send to it.

use std::cell::RefCell;
use std::time::Duration;

use ferrymq_wire::{Connection, response};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::cluster::{Target, refusal};
use super::message::Messages;
use super::options::Produce;
use super::tally::Tally;

/// Short beside an election, so that a measured pause is the cluster's and not ours.
const CONNECT_INTERVAL: Duration = Duration::from_millis(20);

pub struct Sender<'a> {
    pub options: &'a Produce,
    pub target: Target,
    pub messages: Messages,
    /// This broker's share of `--in-flight`.
    pub in_flight: usize,
    pub tally: &'a RefCell<Tally>,
}

impl Sender<'_> {
    /// Sends until the tally's end, and then waits for the last answers.
    pub async fn run(mut self, mut connection: Connection) {
        let end = self.tally.borrow().end;
        loop {
            let connected_at = Instant::now();
            self.send_until(end, &connection).await;
            if Instant::now() >= end {
                return;
            }
            let Ok(next) = timeout_at(end, self.reconnect(connected_at)).await else { return };
            connection = next;
            self.tally.borrow_mut().reconnects += 1;
        }
    }

    /// Returns early if the connection is lost. Either way, every send has its outcome by then.
    async fn send_until(&mut self, end: Instant, connection: &Connection) {
        let mut pending = FuturesUnordered::new();
        let mut is_open = true;
        let mut now = Instant::now();
        loop {
            while is_open && now < end && pending.len() < self.in_flight {
                match connection.start_call(self.messages.next(), self.options.timeout) {
                    Ok(call) => pending.push(call.map(move |outcome| (now, outcome))),
                    // Closed, or clogged with sends that have timed out unwritten.
                    Err(_) => {
                        connection.close();
                        is_open = false;
                    }
                }
            }
            let Some((sent_at, outcome)) = pending.next().await else { return };
            now = Instant::now();
            let (mut tally, address) = (self.tally.borrow_mut(), &self.target.address);
            match outcome {
                Ok(answer) if answer.code == response::SUCCESS => tally.acknowledge(sent_at, now),
                Ok(answer) => tally.fail(now, || format!("{address}: {}", refusal(&answer))),
                Err(error) => tally.fail(now, || format!("{address}: {error}")),
            }
        }
    }

    async fn reconnect(&mut self, mut attempted_at: Instant) -> Connection {
        loop {
            sleep_until(attempted_at + CONNECT_INTERVAL).await;
            attempted_at = Instant::now();
            match self.target.connect(self.options).await {
                Ok(connection) => return connection,
                Err(error) => self.tally.borrow_mut().last_connect_error = Some(format!("{error:#}")),
            }
            self.target.refresh(self.options).await;
        }
    }
}
