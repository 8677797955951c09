//! One run of `bench produce`: prepares the topics, sends, and reads back what was acknowledged.

use std::cell::RefCell;

use anyhow::Context;
use bytestring::ByteString;
use ferrymq_model::{Properties, property};
use ferrymq_wire::record::Record;
use ferrymq_wire::request::GET_MAX_OFFSET;
use futures::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;

use super::cluster::{self, Target};
use super::grpc::{Calls, Grpc};
use super::options::{Produce, Read};
use super::puller::{Cursor, pull_all};
use super::remoting::Remoting;
use super::report::Report;
use super::run::Run;
use super::sender::{Link, Sender};
use super::series::Series;
use super::stats::{Stats, show_progress};

/// What is set up before the clock starts.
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
    let stats = || RefCell::new(Stats::new(series.start + options.warmup, options.sending_time()));
    let run = Run { options, topics, sent: stats(), read: stats(), series, ledger: RefCell::default() };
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
        never = show_progress(&run.sent) => match never {},
    };
    Report::new(run, brokers, ended.is_none())
}

async fn prepare<'a, L: Link<'a>>(options: &'a Produce, topics: &'a [String]) -> anyhow::Result<Prepared<'a, L>> {
    let mut prepared = Prepared { links: Vec::new(), cursors: Vec::new(), receiver: None };
    for target in cluster::targets(&options.common).await? {
        let client = target.connect().await?;
        target.create_topics(&client, topics, options.queues).await?;
        if options.read != Read::Never {
            prepared.cursors.extend(Cursor::all(&client, topics, options.queues, GET_MAX_OFFSET).await?);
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
