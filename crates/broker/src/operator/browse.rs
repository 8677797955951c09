//! Reading a topic as no consumer group, a page at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_model::{Body, Message, Position, QueueId, QueueOffset};
use ferrymq_state::{Placement, Topic};

use super::Place;
use crate::reader::{Lane, Reader, again};
use crate::{Broker, Delivery, Error};

pub const PAGE_MESSAGES_MAX: usize = 1024;
/// A page ends with the message that takes it to this many bytes.
pub const PAGE_LEN: usize = 2 << 20;

/// Where each queue goes on.
pub type Cursors = BTreeMap<QueueId, QueueOffset>;

pub struct Browse {
    pub topic: String,
    pub queue: Option<QueueId>,
    /// For the queues that have no cursor.
    pub from: Place,
    pub cursors: Cursors,
    pub messages_max: usize,
}

#[derive(Default)]
pub struct Page {
    /// In the order in which they were stored, with their bodies inflated.
    pub messages: Vec<Delivery>,
    pub cursors: Cursors,
}

impl Broker {
    pub async fn browse(&self, browse: Browse) -> Result<Page, Error> {
        self.barrier().await?;
        let topic = self.catalog().topic(&browse.topic)?;
        let queues = topic.queues_of(&browse.topic, browse.queue)?;
        let read = move |reader: &Reader| {
            let (mut offsets, mut cursors) = (BTreeMap::new(), Cursors::new());
            for queue in queues.clone().map(|id| topic.queue(id)) {
                let from = browse.cursors.get(&queue.id).copied().map_or(browse.from, Place::Offset);
                let start = from.find(&reader.state, queue)?;
                offsets.insert(queue.id, Vec::from_iter([start..reader.state.bounds(queue)?.end]));
                cursors.insert(queue.id, start);
            }
            let messages = read_in_order(reader, &topic, offsets, browse.messages_max, inflated)?;
            Ok(Page::after(cursors, messages))
        };
        self.reader.run(Lane::Search, move |reader| again(|| read(reader))).await
    }
}

impl Page {
    /// `cursors` are those from before the messages.
    pub(crate) fn after(mut cursors: Cursors, messages: Vec<Delivery>) -> Self {
        cursors.extend(messages.iter().filter_map(|it| Some((it.placement.queue.id, it.placement.offset?.next()))));
        Self { messages, cursors }
    }
}

/// The oldest of the messages at these offsets, as many as make a page once `prepare` has had them.
pub(crate) fn read_in_order(
    reader: &Reader,
    topic: &Topic,
    offsets: BTreeMap<QueueId, Vec<Range<QueueOffset>>>,
    messages_max: usize,
    prepare: fn(Delivery) -> Delivery,
) -> Result<Vec<Delivery>, Error> {
    let flatten = |ranges: Vec<Range<QueueOffset>>| ranges.into_iter().flat_map(|it| it.start.0..it.end.0);
    let mut offsets = BTreeMap::from_iter(offsets.into_iter().map(|(id, ranges)| (id, flatten(ranges))));
    let (mut heads, mut unread) = (BTreeMap::<Position, Placement>::new(), Vec::from_iter(offsets.keys().copied()));
    let (mut messages, mut len) = (Vec::new(), 0);
    while messages.len() < messages_max.clamp(1, PAGE_MESSAGES_MAX) && len < PAGE_LEN {
        for id in unread.drain(..) {
            if let Some(offset) = offsets.get_mut(&id).and_then(Iterator::next).map(QueueOffset) {
                let placement = reader.state.slots(topic.queue(id), offset..offset.next())?[0].placement;
                heads.insert(placement.position, placement);
            }
        }
        let Some((_, placement)) = heads.pop_first() else { break };
        let delivery = prepare(reader.delivery(placement)?);
        len += delivery.message.stored_len();
        messages.push(delivery);
        unread.push(placement.queue.id);
    }
    Ok(messages)
}

/// A body that does not inflate stays as it is.
pub(super) fn inflated(mut delivery: Delivery) -> Delivery {
    if delivery.is_compressed()
        && let Some(body) = delivery.plain_body()
    {
        let message = &mut delivery.message;
        (message.body, message.sys_flag) = (Body::new(body), message.sys_flag & !Message::COMPRESSED);
    }
    delivery
}
