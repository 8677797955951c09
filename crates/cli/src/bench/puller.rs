//! Reads queues by the remoting protocol, in pulls of the stock clients' size.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, bail};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::CLIENT_GROUP;
use super::cluster::{ADMIN_CALLS_MAX, ADMIN_TIMEOUT, Client, refusal};

pub const PULL_MESSAGES: u32 = 32;
const PULLS_MAX: usize = 256;
const POLL: Duration = Duration::from_secs(5);
/// The bits of a pull's `sysFlag`.
const MAY_WAIT: i32 = 2;
const HAS_EXPRESSION: i32 = 4;

pub struct Cursor<'a> {
    client: Client,
    topic: &'a str,
    queue: u32,
    offset: u64,
}

#[derive(Clone, Copy)]
pub enum Side {
    Start,
    End,
}

impl<'a> Cursor<'a> {
    /// One for each queue of each topic.
    pub async fn all(client: &Client, topics: &'a [String], queues: u32, side: Side) -> anyhow::Result<Vec<Self>> {
        let code = match side {
            Side::Start => request::GET_MIN_OFFSET,
            Side::End => request::GET_MAX_OFFSET,
        };
        let places = topics.iter().flat_map(|topic| (0..queues).map(move |queue| (topic, queue)));
        let cursors = stream::iter(places).map(|(topic, queue)| async move {
            let cursor = Self { client: client.clone(), topic, queue, offset: 0 };
            let answer = client.ask(cursor.request(code)).await;
            let answer = answer.with_context(|| format!("cannot find the offsets of queue {queue} of {topic}"))?;
            // RocketMQ may say -1 for a queue that has never had a message.
            Ok(Self { offset: answer.fields.require::<i64>("offset")?.try_into().unwrap_or(0), ..cursor })
        });
        cursors.buffered(ADMIN_CALLS_MAX).try_collect().await
    }

    /// Makes the consumer group's receives begin here.
    pub async fn commit(&self) -> anyhow::Result<()> {
        let request = self.request(request::UPDATE_CONSUMER_OFFSET).with("commitOffset", self.offset);
        self.client.ask(request).await.map(drop).context("cannot set where the consumer starts")
    }

    fn request(&self, code: i32) -> Frame {
        Frame::request(code).with("consumerGroup", CLIENT_GROUP).with("topic", self.topic).with("queueId", self.queue)
    }

    /// `None` at the end of the queue.
    async fn pull(&mut self, may_wait: bool) -> anyhow::Result<Option<Vec<Record>>> {
        let request = self
            .request(request::PULL_MESSAGE)
            .with("queueOffset", self.offset)
            .with("maxMsgNums", PULL_MESSAGES)
            .with("sysFlag", HAS_EXPRESSION | if may_wait { MAY_WAIT } else { 0 })
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", POLL.as_millis())
            .with("subscription", "*")
            .with("subVersion", 0)
            .with("expressionType", "TAG");
        let answer = self.client.call(request, POLL + ADMIN_TIMEOUT).await?;
        match answer.code {
            response::SUCCESS | response::PULL_RETRY_IMMEDIATELY | response::PULL_OFFSET_MOVED => {
                self.offset = answer.fields.require("nextBeginOffset")?;
                Ok(Some(Record::decode_all(answer.body)?))
            }
            response::PULL_NOT_FOUND => Ok(None),
            _ => bail!(refusal(&answer)),
        }
    }
}

/// Without `follows`, it returns once it has reached the end of every queue.
pub async fn pull_all(cursors: Vec<Cursor<'_>>, follows: bool, found: impl Fn(&Record)) -> anyhow::Result<()> {
    // A pull that waits for one queue must not keep another from being read.
    let (may_wait, pulls) = (follows && cursors.len() <= PULLS_MAX, cursors.len().min(PULLS_MAX));
    let idle = RefCell::new(VecDeque::from(cursors));
    let next = || idle.borrow_mut().pop_front();
    let keep_pulling = async |_| {
        while let Some(mut cursor) = next() {
            let pulled = cursor.pull(may_wait).await;
            let records = pulled.with_context(|| format!("cannot read queue {} of {}", cursor.queue, cursor.topic))?;
            records.iter().flatten().for_each(&found);
            if follows || records.is_some() {
                idle.borrow_mut().push_back(cursor);
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..pulls).map(&keep_pulling)).await.map(drop)
}
