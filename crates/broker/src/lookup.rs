//! Finds messages and offsets: by position, by key or id, and by time.
//!
//! A caller is checked against the topic that a message really is in, whatever the request has named. "Not found" is
//! answered only after a barrier.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::Arc;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::budget::{Charge, Share};
use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp, digest, property};
use ferrymq_state::{Queue, State, TopicId};

use crate::pacing::no_room;
use crate::{Delivery, Lane, Log, Reader, Result, Session, again, keys_of, unless_gone};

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

/// The part that finds messages and offsets.
pub struct Lookup {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
}

impl Lookup {
    pub async fn message_at(&self, caller: &Caller, session: &Session, position: Position) -> Result<Delivery> {
        let _turn = session.reads.acquire().await;
        let read = || {
            let share = session.responses.clone();
            self.log.read(Lane::Cold, move |reader| {
                let delivery = reader.delivery_at(position)?;
                let charge = share.try_take(delivery.message.stored_len()).ok_or_else(|| no_room(&share))?;
                Ok((delivery, charge))
            })
        };
        let (delivery, _charge) = self.log.confirmed(read).await?;
        self.check_position(caller, Actions::SUBSCRIBE, &delivery.topic, position)?;
        Ok(delivery)
    }

    /// Reads a message that is not sent to the caller, and so counts against no budget of responses.
    pub(crate) async fn delivery_at(&self, caller: &Caller, actions: Actions, position: Position) -> Result<Delivery> {
        let read = || self.log.read(Lane::Cold, move |reader| reader.delivery_at(position));
        let delivery = self.log.confirmed(read).await?;
        self.check_position(caller, actions, &delivery.topic, position)?;
        Ok(delivery)
    }

    /// Checks the caller against the topic that the position belongs to, without telling it that topic's name.
    pub(crate) fn check_position(
        &self,
        caller: &Caller,
        actions: Actions,
        topic: &str,
        position: Position,
    ) -> Result<()> {
        let shown = format_args!("the topic of the message at position {position}");
        Ok(self.guard.check_as(caller, actions, Resource::Topic(topic), shown)?)
    }

    /// Returns the newest matches, among the messages that have become visible.
    pub async fn find(&self, caller: &Caller, session: &Session, search: Search) -> Result<Vec<Delivery>> {
        self.guard.check_named(caller, Actions::SUBSCRIBE, Resource::Topic(&search.topic))?;
        let _turn = session.reads.acquire().await;
        self.search(search, Some(session.responses.clone())).await
    }

    pub(crate) async fn search(&self, search: Search, share: Option<Share>) -> Result<Vec<Delivery>> {
        self.log.barrier().await?;
        let topic = self.log.catalog().topic(&search.topic)?;
        let found = self.log.read(Lane::Cold, move |reader| {
            let mut charge = share.map(|share| share.try_take(1).ok_or_else(|| no_room(&share))).transpose()?;
            Ok((search.run(reader, topic.id, &mut charge)?, charge))
        });
        Ok(found.await?.0)
    }

    pub async fn bounds(&self, caller: &Caller, topic: &str, queue: QueueId) -> Result<Range<QueueOffset>> {
        self.read_queue(caller, topic, queue, Lane::Hot, |state, queue| state.bounds(queue)).await
    }

    pub async fn offset_at(
        &self,
        caller: &Caller,
        topic: &str,
        queue: QueueId,
        time: Timestamp,
        boundary: Boundary,
    ) -> Result<QueueOffset> {
        self.read_queue(caller, topic, queue, Lane::Cold, move |state, queue| match boundary {
            Boundary::Lower => state.search(queue, time),
            Boundary::Upper => {
                let after = state.search(queue, time.plus_millis(1))?;
                Ok(QueueOffset(after.0.saturating_sub(1)).max(state.bounds(queue)?.start))
            }
        })
        .await
    }

    /// Returns when the queue's first message was stored, or `None` if the queue is empty.
    pub async fn first_store_time(&self, caller: &Caller, topic: &str, queue: QueueId) -> Result<Option<Timestamp>> {
        self.read_queue(caller, topic, queue, Lane::Cold, |state, queue| {
            let bounds = state.bounds(queue)?;
            (!bounds.is_empty()).then(|| state.store_time(queue, bounds.start)).transpose()
        })
        .await
    }

    async fn read_queue<T: Send + 'static>(
        &self,
        caller: &Caller,
        name: &str,
        queue: QueueId,
        lane: Lane,
        read: impl Fn(&State, Queue) -> Result<T, ferrymq_state::Error> + Send + 'static,
    ) -> Result<T> {
        self.guard.check_shown(caller, Resource::Topic(name))?;
        self.log.barrier().await?;
        let topic = self.log.catalog().topic(name)?;
        topic.queues_of(name, Some(queue))?;
        self.log.read(lane, move |reader| again(|| Ok(read(&reader.state, topic.queue(queue))?))).await
    }
}

impl Search {
    fn run(&self, reader: &Reader, topic: TopicId, charge: &mut Option<Charge>) -> Result<Vec<Delivery>> {
        let (mut found, mut len, mut last) = (Vec::new(), 0, None);
        let ended = reader.state.find_digest(topic, digest::short(&self.key), &self.stored, |position| {
            if last.replace(position) != Some(position) {
                match unless_gone(self.confirm(reader, topic, position)).map(Option::flatten) {
                    Ok(Some(delivery)) => {
                        len += delivery.placement.location.len as usize;
                        charge.iter_mut().for_each(|charge| charge.resize(len));
                        found.push(delivery);
                    }
                    Ok(None) => {}
                    Err(cause) => return ControlFlow::Break(Err(cause)),
                }
            }
            let is_full = found.len() >= self.messages_max.clamp(1, FOUND_MAX)
                || len >= FOUND_LEN_MAX
                || (len > 0 && charge.as_ref().is_some_and(|charge| charge.share().room() == 0));
            if is_full { ControlFlow::Break(Ok(())) } else { ControlFlow::Continue(()) }
        });
        ended?.transpose()?;
        Ok(found)
    }

    /// Reads a candidate and compares its keys, since the index holds only their digests.
    fn confirm(&self, reader: &Reader, topic: TopicId, position: Position) -> Result<Option<Delivery>> {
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
