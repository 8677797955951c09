//! Sends by the remoting protocol, with the fields that the Java client writes.

use std::fmt::{self, Display};
use std::ops::Range;
use std::task::{self, Poll, ready};

use anyhow::Context;
use bytes::BytesMut;
use ferrymq_client::Signer;
use ferrymq_client::remoting::accepted;
use ferrymq_client::requests::{HALF, end_transaction};
use ferrymq_model::names::TEMPLATE_TOPIC;
use ferrymq_model::property;
use ferrymq_wire::record::{BatchEntry, OffsetMessageId};
use ferrymq_wire::{Frame, HeaderFormat, request};
use tokio::time::Instant;

use super::CLIENT_GROUP;
use super::cluster::Target;
use super::options::{Header, Produce};
use super::pipeline::Pipeline;
use super::sender::{Answer, Destination, Link, Sending};
use super::series::Series;
use super::template::{Template, Variables};

const IS_SMALL: &str = "the options keep a request small";

pub struct Remoting<'a> {
    requests: Requests<'a>,
    pipeline: Pipeline<(Sending<'a>, Step)>,
    /// The encoded send for each destination, by its number.
    templates: Vec<Option<Template>>,
}

/// Which request of a send awaits its answer. A transaction takes two.
enum Step {
    Send,
    Half,
    Commit,
}

/// Builds, signs and encodes the requests.
struct Requests<'a> {
    options: &'a Produce,
    /// The header fields that all sends share.
    common: Frame,
    signer: Signer,
}

impl<'a> Link<'a> for Remoting<'a> {
    async fn connect(target: &Target, options: &'a Produce) -> anyhow::Result<Self> {
        let is_batch = options.batch > 1;
        let code = if is_batch { request::SEND_BATCH_MESSAGE } else { request::SEND_MESSAGE_V2 };
        let format = if options.header == Header::Binary { HeaderFormat::Binary } else { HeaderFormat::Json };
        let mut common = Frame::request(code)
            .with_format(format)
            .with("a", CLIENT_GROUP)
            .with("c", TEMPLATE_TOPIC)
            .with("d", options.queues)
            .with("f", if options.transactions { HALF } else { 0 })
            .with("h", 0)
            .with("j", 0)
            .with("k", false)
            .with("m", is_batch);
        target.name.iter().for_each(|name| common.fields.set("n", name));
        // Only a broker that has stopped reading lets more than one round of sends pile up.
        let unread_len_max = options.sends_in_flight().saturating_mul(options.send_len());
        let pipeline = Pipeline::new(target.open_socket().await?, unread_len_max);
        let requests = Requests { options, common, signer: target.signer.clone() };
        Ok(Self { requests, pipeline, templates: Vec::new() })
    }

    fn send(&mut self, series: &Series, sending: Sending<'a>, now: Instant) -> bool {
        let Self { requests, pipeline, templates } = self;
        if !pipeline.is_open() {
            return false;
        }
        let (numbers, to, options) = (sending.numbers.clone(), sending.to, requests.options);
        let step = if options.transactions { Step::Half } else { Step::Send };
        pipeline.start((sending, step), now + options.timeout, |opaque, out| {
            let variables = Variables { opaque, born_millis: series.unix_millis(now), number: numbers.start };
            if options.batch > 1 {
                let head = requests.head(to, variables).with("i", "WAIT\x01true\x02");
                return requests.write(head.with_body(requests.batch(series, numbers)), out);
            }
            // A signature covers the fields that vary, so no template can hold it.
            if requests.signer.0.is_some() {
                return requests.write(requests.single(series, to, variables), out);
            }
            templates.resize_with(templates.len().max(to.number + 1), || None);
            let template =
                templates[to.number].get_or_insert_with(|| Template::new(|it| requests.single(series, to, it)));
            template.write(variables, &series.body, out);
        });
        true
    }

    fn unanswered(&self) -> usize {
        self.pipeline.unanswered()
    }

    fn poll_answer(&mut self, context: &mut task::Context<'_>) -> Poll<Answer<'a>> {
        loop {
            let ((sending, step), response) = ready!(self.pipeline.poll_answer(context));
            let response = accepted(response, &[]).map_err(anyhow::Error::from);
            let outcome = match step {
                Step::Send => response.map(drop),
                Step::Commit => response.map(drop).context("cannot commit"),
                Step::Half => match response.and_then(|half| self.requests.commit(sending.to.topic, &half)) {
                    Ok(commit) => {
                        let write = |opaque, out: &mut _| self.requests.write(Frame { opaque, ..commit }, out);
                        let deadline = Instant::now() + self.requests.options.timeout;
                        self.pipeline.start((sending, Step::Commit), deadline, write);
                        continue;
                    }
                    Err(cause) => Err(cause),
                },
            };
            return Poll::Ready((sending, outcome));
        }
    }
}

impl Requests<'_> {
    fn write(&self, request: Frame, out: &mut BytesMut) {
        self.signer.sign(request).encode(out).expect(IS_SMALL);
    }

    fn head(&self, to: Destination<'_>, Variables { opaque, born_millis, .. }: Variables) -> Frame {
        Frame { opaque, ..self.common.clone() }.with("b", to.topic).with("e", to.queue).with("g", born_millis)
    }

    fn single(&self, series: &Series, to: Destination<'_>, variables: Variables) -> Frame {
        self.head(to, variables).with("i", self.properties(series, variables.number)).with_body(series.body.clone())
    }

    fn properties(&self, series: &Series, number: u64) -> impl Display {
        fmt::from_fn(move |out| {
            write!(out, "UNIQ_KEY\x01{}\x02WAIT\x01true\x02", series.id(number))?;
            if let Some(due) = series.due {
                write!(out, "{}\x01{}\x02", property::TIMER_DUE_MILLIS, due.unix_millis)?;
            }
            if self.options.transactions {
                write!(out, "{}\x01true\x02{}\x01{CLIENT_GROUP}\x02", property::HALF, property::PRODUCER_GROUP)?;
            }
            Ok(())
        })
    }

    fn batch(&self, series: &Series, numbers: Range<u64>) -> BytesMut {
        let mut batch = BytesMut::with_capacity(self.options.send_len());
        for number in numbers {
            let (body, properties) = (series.body.clone(), self.properties(series, number).to_string().into());
            BatchEntry { flag: 0, body, properties }.encode(&mut batch).expect(IS_SMALL);
        }
        batch
    }

    /// Returns the commit of a half. Stock clients commit one-way, but asking
    /// for an answer keeps the commits from falling behind the halves.
    fn commit(&self, topic: &str, half: &Frame) -> anyhow::Result<Frame> {
        let id: OffsetMessageId = half.fields.require("msgId")?;
        Ok(end_transaction(CLIENT_GROUP, id.position, true)
            .with_format(self.common.format)
            .with("topic", topic)
            .with("tranStateTableOffset", half.fields.require::<i64>("queueOffset")?)
            .with("fromTransactionCheck", false)
            .with("msgId", id))
    }
}
