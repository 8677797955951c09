//! Sends by the remoting protocol, with the fields that the Java client writes.

use std::fmt::{self, Display};
use std::ops::Range;
use std::time::UNIX_EPOCH;

use anyhow::Context;
use bytes::BytesMut;
use ferrymq_model::property;
use ferrymq_wire::record::{BatchEntry, OffsetMessageId};
use ferrymq_wire::{Connection, Frame, request};

use super::CLIENT_GROUP;
use super::cluster::{DEFAULT_TOPIC, Target, accepted};
use super::options::Produce;
use super::sender::{Link, Place};
use super::series::Series;

/// Values of `sysFlag` and `commitOrRollback`.
const PREPARED: i32 = 4;
const COMMIT: i32 = 8;

pub struct Remoting<'a> {
    options: &'a Produce,
    connection: Connection,
    template: Frame,
}

impl<'a> Link<'a> for Remoting<'a> {
    async fn connect(target: &Target, options: &'a Produce) -> anyhow::Result<Self> {
        let is_batch = options.batch > 1;
        let code = if is_batch { request::SEND_BATCH_MESSAGE } else { request::SEND_MESSAGE_V2 };
        let mut template = Frame::request(code)
            .with_format(options.header.into())
            .with("a", CLIENT_GROUP)
            .with("c", DEFAULT_TOPIC)
            .with("d", options.queues)
            .with("f", if options.transactions { PREPARED } else { 0 })
            .with("h", 0)
            .with("j", 0)
            .with("k", false)
            .with("m", is_batch);
        target.name.iter().for_each(|name| template.fields.set("n", name));
        let connection = target.connect(options.sends_in_flight(), options.send_len()).await?;
        Ok(Self { options, connection, template })
    }

    fn send(
        &self,
        series: &Series,
        numbers: Range<u64>,
        place: Place<'a>,
    ) -> Option<impl Future<Output = anyhow::Result<()>>> {
        let born_millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let request = self.template.clone().with("b", place.topic).with("e", place.queue).with("g", born_millis);
        let request = match self.options.batch {
            1 => request.with("i", self.properties(series, numbers.start)).with_body(series.body.clone()),
            _ => request.with("i", "WAIT\x01true\x02").with_body(self.batch(series, numbers)),
        };
        // Closed, or clogged with sends that have timed out unwritten.
        let call = self.connection.start_call(request, self.options.timeout);
        let call = call.inspect_err(|_| self.connection.close()).ok()?;
        Some(async move {
            let answer = accepted(call.await?)?;
            if self.options.transactions { Box::pin(self.commit(place.topic, answer)).await } else { Ok(()) }
        })
    }
}

impl Remoting<'_> {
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
            BatchEntry { flag: 0, body, properties }.encode(&mut batch).expect("the options keep a batch small");
        }
        batch
    }

    /// Stock clients commit one-way. Asking for an answer keeps the commits from falling behind the halves.
    async fn commit(&self, topic: &str, half: Frame) -> anyhow::Result<()> {
        let id: OffsetMessageId = half.fields.require("msgId")?;
        let request = Frame::request(request::END_TRANSACTION)
            .with_format(self.template.format)
            .with("producerGroup", CLIENT_GROUP)
            .with("topic", topic)
            .with("tranStateTableOffset", half.fields.require::<i64>("queueOffset")?)
            .with("commitLogOffset", id.position)
            .with("commitOrRollback", COMMIT)
            .with("fromTransactionCheck", false)
            .with("msgId", id);
        accepted(self.connection.call(request, self.options.timeout).await?).map(drop).context("cannot commit")
    }
}
