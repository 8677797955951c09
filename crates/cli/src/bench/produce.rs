//! One run of `bench produce`: prepares the topics, sends, and reads back what was acknowledged.

use std::cell::RefCell;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytestring::ByteString;
use ferrymq_model::{Properties, property};
use ferrymq_wire::record::Record;
use futures::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::cluster::{self, Target};
use super::grpc::{Calls, Grpc};
use super::ledger::Ledger;
use super::options::{Produce, Read};
use super::progress;
use super::puller::{Cursor, Side, pull_all};
use super::remoting::Remoting;
use super::report::Report;
use super::sender::{Link, Sender};
use super::series::Series;
use super::tally::Tally;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A message counts as lost once nothing has been read for this many timeouts.
const READ_PATIENCE: u32 = 15;

pub struct Run<'a> {
    pub options: &'a Produce,
    pub topics: &'a [String],
    pub series: Series,
    pub sent: RefCell<Tally>,
    pub read: RefCell<Tally>,
    pub ledger: RefCell<Ledger>,
}

/// All that should not be timed.
struct Prepared<'a, L> {
    links: Vec<(Target, L)>,
    cursors: Vec<Cursor<'a>>,
    receiver: Option<Grpc<'a>>,
}

pub async fn run(options: &Produce, interrupt: &CancellationToken) -> anyhow::Result<Report> {
    options.check()?;
    let topics = options.topic_names();
    match options.grpc {
        Some(_) => run_over::<Calls>(options, &topics, interrupt).await,
        None => run_over::<Remoting>(options, &topics, interrupt).await,
    }
}

async fn run_over<'a, L: Link<'a>>(
    options: &'a Produce,
    topics: &'a [String],
    interrupt: &CancellationToken,
) -> anyhow::Result<Report> {
    let prepared = interrupt.run_until_cancelled(prepare::<L>(options, topics)).await;
    let Prepared { links, cursors, receiver } = prepared.context("interrupted before sending")??;
    let brokers = Vec::from_iter(links.iter().map(|(target, _)| target.address.clone()));

    let series = Series::new(options);
    let tally = || RefCell::new(Tally::new(series.start + options.warmup, options.sending_time()));
    let run = Run { options, topics, sent: tally(), read: tally(), series, ledger: RefCell::default() };
    let senders = links.into_iter().enumerate().map(|(index, (target, link))| {
        let in_flight = (options.sends_in_flight() + index) / brokers.len();
        Sender { run: &run, target, in_flight, turn: 0 }.run(link)
    });
    let reader = async {
        match &receiver {
            Some(receiver) => receiver.receive_all(|id, body| run.note_read(id, body)).await,
            None => {
                let found = |record: &Record| {
                    let properties =
                        Properties::new(ByteString::try_from(record.properties.clone()).unwrap_or_default());
                    run.note_read(properties.get(property::ID).unwrap_or_default(), &record.body);
                };
                pull_all(cursors, true, found).await
            }
        }
    };
    let ended = tokio::select! {
        ended = interrupt.run_until_cancelled(run.drive(join_all(senders), reader)) => ended.transpose()?,
        never = progress::show(&run.sent) => match never {},
    };
    Report::new(run, brokers, ended.is_none())
}

async fn prepare<'a, L: Link<'a>>(options: &'a Produce, topics: &'a [String]) -> anyhow::Result<Prepared<'a, L>> {
    let mut prepared = Prepared { links: Vec::new(), cursors: Vec::new(), receiver: None };
    for target in cluster::targets(&options.common).await? {
        let client = target.connect().await?;
        target.create_topics(&client, topics, options.queues).await?;
        if options.read != Read::Never {
            prepared.cursors.extend(Cursor::all(&client, topics, options.queues, Side::End).await?);
        }
        // A broker with no share of the sends in flight would have nothing to do.
        if prepared.links.len() < options.sends_in_flight() {
            prepared.links.push((target.clone(), L::connect(&target, options).await?));
        }
    }
    if options.grpc.is_some() && options.read == Read::During {
        try_join_all(prepared.cursors.iter().map(Cursor::commit)).await?;
        prepared.receiver = Some(Grpc::connect(options).await?);
    }
    Ok(prepared)
}

impl Run<'_> {
    pub fn acknowledge(&self, numbers: Range<u64>, sent_at: Instant, now: Instant) {
        self.sent.borrow_mut().acknowledge(numbers.end - numbers.start, sent_at, now);
        self.ledger.borrow_mut().acknowledge(numbers);
    }

    fn note_read(&self, id: &str, body: &[u8]) {
        let Some(number) = self.series.number_in(id) else { return };
        if self.ledger.borrow_mut().read(number, body == self.series.body) {
            let now = Instant::now();
            let expected_at = self.series.due.map(|due| due.at).or(self.series.scheduled(number));
            self.read.borrow_mut().acknowledge(1, expected_at.unwrap_or(now), now);
        }
    }

    /// `reader` returns only a failure.
    async fn drive(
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
            self.read.replace(Tally::new(due.at, Duration::ZERO));
        } else if !is_alongside {
            self.read.replace(Tally::new(Instant::now(), Duration::ZERO));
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
