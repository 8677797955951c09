//! Finding messages and offsets: by position, by key or id, and by time.

use std::ops::{ControlFlow, Range, RangeInclusive};

use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp, digest, names, property};
use ferrymq_state::{Queue, Refusal, State, TopicId};

use crate::reader::{Lane, Reader, again};
use crate::send::keys_of;
use crate::{Broker, Delivery, Error};

const FOUND_MAX: usize = 1024;
const FOUND_LEN_MAX: usize = 8 << 20;

#[derive(Clone, Debug)]
pub struct Search {
    pub topic: String,
    /// One of a message's keys, or its id.
    pub key: String,
    pub stored: RangeInclusive<Timestamp>,
    pub messages_max: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The first message stored at the time or later, or else the end of the queue.
    Lower,
    /// The last message stored at the time or earlier, or else the start of the queue.
    Upper,
}

impl Broker {
    pub async fn message_at(&self, position: Position) -> Result<Delivery, Error> {
        self.confirmed(|| self.reader.run(Lane::Cold, move |reader| reader.delivery_at(position))).await
    }

    /// The newest matches, among the messages that have become visible.
    pub async fn find(&self, search: Search) -> Result<Vec<Delivery>, Error> {
        names::check_topic(&search.topic)?;
        self.barrier().await?;
        let topic = self.catalog().topic(&search.topic)?;
        self.reader.run(Lane::Cold, move |reader| search.run(reader, topic.id)).await
    }

    pub async fn bounds(&self, topic: &str, queue: QueueId) -> Result<Range<QueueOffset>, Error> {
        self.read_queue(topic, queue, Lane::Hot, |state, queue| state.bounds(queue)).await
    }

    pub async fn offset_at(
        &self,
        topic: &str,
        queue: QueueId,
        time: Timestamp,
        boundary: Boundary,
    ) -> Result<QueueOffset, Error> {
        self.read_queue(topic, queue, Lane::Cold, move |state, queue| match boundary {
            Boundary::Lower => state.search(queue, time),
            Boundary::Upper => {
                let after = state.search(queue, time.plus_millis(1))?;
                Ok(QueueOffset(after.0.saturating_sub(1)).max(state.bounds(queue)?.start))
            }
        })
        .await
    }

    /// `None` if the queue is empty.
    pub async fn first_store_time(&self, topic: &str, queue: QueueId) -> Result<Option<Timestamp>, Error> {
        self.read_queue(topic, queue, Lane::Cold, |state, queue| {
            let bounds = state.bounds(queue)?;
            (!bounds.is_empty()).then(|| state.store_time(queue, bounds.start)).transpose()
        })
        .await
    }

    async fn read_queue<T: Send + 'static>(
        &self,
        name: &str,
        queue: QueueId,
        lane: Lane,
        read: impl Fn(&State, Queue) -> Result<T, ferrymq_state::Error> + Send + 'static,
    ) -> Result<T, Error> {
        names::check_topic(name)?;
        self.barrier().await?;
        let topic = self.catalog().topic(name)?;
        if queue >= topic.queues() {
            return Err(Refusal::NoSuchQueue { topic: name.to_owned(), queue, queues: topic.queues() }.into());
        }
        self.reader.run(lane, move |reader| again(|| Ok(read(&reader.state, topic.queue(queue))?))).await
    }
}

impl Search {
    fn run(&self, reader: &Reader, topic: TopicId) -> Result<Vec<Delivery>, Error> {
        let (mut found, mut len, mut last) = (Vec::new(), 0, None);
        let ended = reader.state.find_digest(topic, digest::short(&self.key), &self.stored, |position| {
            if last.replace(position) != Some(position) {
                match self.confirm(reader, topic, position) {
                    Ok(Some(delivery)) => {
                        len += delivery.placement.location.len as usize;
                        found.push(delivery);
                    }
                    Ok(None) | Err(Error::Overtaken | Error::NoSuchMessage(_)) => {}
                    Err(cause) => return ControlFlow::Break(Err(cause)),
                }
            }
            let is_full = found.len() >= self.messages_max.clamp(1, FOUND_MAX) || len >= FOUND_LEN_MAX;
            if is_full { ControlFlow::Break(Ok(())) } else { ControlFlow::Continue(()) }
        });
        ended?.transpose()?;
        Ok(found)
    }

    /// The index holds digests, so the message itself decides.
    fn confirm(&self, reader: &Reader, topic: TopicId, position: Position) -> Result<Option<Delivery>, Error> {
        let placement = reader.state.placement(position)?;
        let Some(placement) = placement.filter(|it| it.queue.topic == topic && self.stored.contains(&it.stored)) else {
            return Ok(None);
        };
        let delivery = reader.delivery(placement)?;
        let [id, keys] = delivery.message.properties.get_each([property::ID, property::KEYS]);
        let has_key = id.into_iter().chain(keys_of(keys)).any(|key| key == self.key);
        Ok(has_key.then_some(delivery))
    }
}
