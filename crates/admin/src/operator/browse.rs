//! Reading a topic as no consumer group, a page at a time.

use std::collections::BTreeMap;

use ferrymq_model::{Body, Message, QueueId};

use super::Place;
use ferrymq_broker::{Cursors, Delivery, Error, Lane, Page, Reader, again, read_in_order};

pub struct Browse {
    pub topic: String,
    pub queue: Option<QueueId>,
    /// For the queues that have no cursor.
    pub from: Place,
    pub cursors: Cursors,
    pub messages_max: usize,
}

impl super::Operator {
    pub async fn browse(&self, browse: Browse) -> Result<Page, Error> {
        self.barrier().await?;
        let topic = self.state().catalog().topic(&browse.topic)?;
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
        self.read(Lane::Search, move |reader| again(|| read(reader))).await
    }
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
