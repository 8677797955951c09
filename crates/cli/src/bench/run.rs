//! What the senders and the reader of one `bench produce` share, and the order in which the two run and end.
//!
//! They take turns on one thread, and none holds a borrow of a cell across an await.

use std::cell::RefCell;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep, sleep_until};

use super::ledger::Ledger;
use super::options::{Produce, Read};
use super::series::Series;
use super::stats::Stats;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A message counts as lost once nothing has been read for this many timeouts.
const READ_PATIENCE: u32 = 15;

pub struct Run<'a> {
    pub options: &'a Produce,
    pub topics: &'a [String],
    pub series: Series,
    pub sent: RefCell<Stats>,
    pub read: RefCell<Stats>,
    pub ledger: RefCell<Ledger>,
}

impl Run<'_> {
    pub fn acknowledge(&self, numbers: Range<u64>, sent_at: Instant, now: Instant) {
        self.sent.borrow_mut().acknowledge(numbers.end - numbers.start, sent_at, now);
        self.ledger.borrow_mut().acknowledge(numbers);
    }

    pub fn note_read(&self, id: &str, body: &[u8]) {
        let Some(number) = self.series.number_in(id) else { return };
        if self.ledger.borrow_mut().read(number, body == self.series.body) {
            let now = Instant::now();
            let expected_at = self.series.due.map(|due| due.at).or(self.series.scheduled(number));
            self.read.borrow_mut().acknowledge(1, expected_at.unwrap_or(now), now);
        }
    }

    /// Runs the senders to their end, and `reader` beside or after them until all that was acknowledged has been read.
    /// `reader` itself ends only with a failure.
    pub async fn drive(
        &self,
        senders: impl Future,
        reader: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let (mut reader, is_alongside) = (pin!(reader), self.options.read == Read::During);
        tokio::select! {
            _ = senders => self.sent.borrow_mut().stop(Instant::now()),
            failure = &mut reader, if is_alongside => return failure,
        }
        if self.options.read == Read::Never {
            return Ok(());
        }
        if let Some(due) = self.series.due {
            ensure!(Instant::now() < due.at, "the timers fell due before all were sent; raise --due-in");
            self.read.replace(Stats::new(due.at, Duration::ZERO));
        } else if !is_alongside {
            self.read.replace(Stats::new(Instant::now(), Duration::ZERO));
        }
        self.read.borrow_mut().stop(Instant::now());
        tokio::select! {
            failure = reader => failure,
            checked = self.wait_for_the_rest() => checked,
        }
    }

    async fn wait_for_the_rest(&self) -> anyhow::Result<()> {
        sleep_until(self.series.due.map_or(self.series.start, |due| due.at)).await;
        let (mut unread, mut since) = (self.ledger.borrow().unread, Instant::now());
        while unread > 0 {
            sleep(CHECK_INTERVAL).await;
            let before = std::mem::replace(&mut unread, self.ledger.borrow().unread);
            if unread < before {
                since = Instant::now();
            }
            let is_patient = since.elapsed() < READ_PATIENCE * self.options.timeout;
            ensure!(is_patient, "{unread} messages were acknowledged, but could not be read back");
        }
        let altered = self.ledger.borrow().altered;
        ensure!(altered == 0, "{altered} messages were read back with another body than was sent");
        Ok(())
    }
}
