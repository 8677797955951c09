//! Reads several queues of a topic as one sequence, in the order of the log, a bounded page at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_model::{Position, QueueId, QueueOffset};
use ferrymq_state::{Placement, Topic};

use super::{Delivery, Reader};
use crate::Result;

pub const PAGE_MESSAGES_MAX: usize = 1024;
/// A page ends with the message that takes it to this many bytes.
pub const PAGE_LEN: usize = 2 << 20;

/// The offset at which each queue goes on.
pub type Cursors = BTreeMap<QueueId, QueueOffset>;

#[derive(Default)]
pub struct Page {
    /// The messages, in the order in which they were stored.
    pub messages: Vec<Delivery>,
    pub cursors: Cursors,
}

impl Page {
    /// Makes the page of messages that were read from `cursors` on.
    pub fn after(mut cursors: Cursors, messages: Vec<Delivery>) -> Self {
        cursors.extend(messages.iter().filter_map(|it| Some((it.placement.queue.id, it.placement.offset?.next()))));
        Self { messages, cursors }
    }
}

/// The oldest of the messages at these offsets, as many as make a page once `prepare` has had them.
pub fn read_in_order(
    reader: &Reader,
    topic: &Topic,
    offsets: BTreeMap<QueueId, Vec<Range<QueueOffset>>>,
    messages_max: usize,
    prepare: fn(Delivery) -> Delivery,
) -> Result<Vec<Delivery>> {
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
