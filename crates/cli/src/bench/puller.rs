//! Reads queues by the remoting protocol, in pulls of the stock clients' size.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Context;
use ferrymq_client::remoting::Client;
use ferrymq_client::requests::{PULL_CODES, Queue};
use ferrymq_wire::record::Record;
use ferrymq_wire::response;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::CLIENT_GROUP;
use super::cluster::{ADMIN_CALLS_MAX, ADMIN_TIMEOUT};

pub const PULL_MESSAGES: u32 = 32;
const PULLS_MAX: usize = 256;
const POLL: Duration = Duration::from_secs(5);

/// The next offset to read in one queue.
pub struct Cursor<'a> {
    client: Client,
    queue: Queue<'a>,
    offset: u64,
}

impl<'a> Cursor<'a> {
    /// Returns a cursor for each queue of each topic, at the offset that a request with this `code` asks for.
    pub async fn all(client: &Client, topics: &'a [String], queues: u32, code: i32) -> anyhow::Result<Vec<Self>> {
        let queues =
            topics.iter().flat_map(|topic| (0..queues).map(move |id| Queue { group: CLIENT_GROUP, topic, id }));
        let cursors = stream::iter(queues).map(|queue| async move {
            let answer = client.call(queue.request(code), &[]).await;
            let answer =
                answer.with_context(|| format!("cannot find the offsets of queue {} of {}", queue.id, queue.topic))?;
            // RocketMQ may say -1 for a queue that has never had a message.
            let offset = answer.fields.require::<i64>("offset")?.try_into().unwrap_or(0);
            Ok(Self { client: Client { timeout: POLL + ADMIN_TIMEOUT, ..client.clone() }, queue, offset })
        });
        cursors.buffered(ADMIN_CALLS_MAX).try_collect().await
    }

    /// Makes the consumer group's receives begin here.
    pub async fn commit(&self) -> anyhow::Result<()> {
        let committed = self.client.call(self.queue.commit_offset(self.offset), &[]).await;
        committed.map(drop).context("cannot set where the consumer starts")
    }

    /// Returns `None` at the end of the queue.
    async fn pull(&mut self, wait: Duration) -> anyhow::Result<Option<Vec<Record>>> {
        let answer = self.client.call(self.queue.pull(self.offset, PULL_MESSAGES, wait), PULL_CODES).await?;
        if answer.code == response::PULL_NOT_FOUND {
            return Ok(None);
        }
        self.offset = answer.fields.require("nextBeginOffset")?;
        Ok(Some(Record::decode_all(answer.body)?))
    }
}

/// Passes each record to `found`. Without `follows`, it returns once it has reached the end of every queue.
pub async fn pull_all(cursors: Vec<Cursor<'_>>, follows: bool, found: impl Fn(&Record)) -> anyhow::Result<()> {
    // A pull that waits for one queue must not keep another from being read.
    let wait = if follows && cursors.len() <= PULLS_MAX { POLL } else { Duration::ZERO };
    let pulls = cursors.len().min(PULLS_MAX);
    let idle = RefCell::new(VecDeque::from(cursors));
    let next = || idle.borrow_mut().pop_front();
    let keep_pulling = async |_| {
        while let Some(mut cursor) = next() {
            let pulled = cursor.pull(wait).await;
            let records =
                pulled.with_context(|| format!("cannot read queue {} of {}", cursor.queue.id, cursor.queue.topic))?;
            records.iter().flatten().for_each(&found);
            if follows || records.is_some() {
                idle.borrow_mut().push_back(cursor);
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..pulls).map(&keep_pulling)).await.map(drop)
}
