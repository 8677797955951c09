//! Translates the queue locks of orderly consumers. A request may name the queues of other broker groups, which are
//! left out.

use std::sync::Arc;

use ferrymq_broker::pb;
use ferrymq_wire::Frame;
use ferrymq_wire::body::{JsonBody, LockRequest, LockedQueues, MessageQueue};

use super::Edge;
use crate::failure::Result;
use crate::handlers::{Completion, Source};

pub(super) fn lock(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let broker_name = edge.broker.name().to_owned();
    let locked = edge.broker.locks.lock(&from.caller, decode(edge, &request)?)?;
    Ok(async move {
        let named =
            |it: pb::TopicQueue| MessageQueue { broker_name: broker_name.clone(), queue_id: it.queue, topic: it.topic };
        let queues = locked.await?.into_iter().map(named).collect();
        Ok(Frame::success().with_body(LockedQueues { queues }.encode()))
    })
}

pub(super) fn unlock(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let unlocked = edge.broker.locks.unlock(&from.caller, decode(edge, &request)?)?;
    Ok(async move { Ok(unlocked.await.map(|()| Frame::success())?) })
}

fn decode(edge: &Edge, request: &Frame) -> Result<pb::Lock> {
    let LockRequest { consumer_group, client_id, mq_set } = LockRequest::decode(&request.body)?;
    let own = mq_set.into_iter().filter(|queue| queue.broker_name == edge.broker.name());
    let queues = own.map(|queue| pb::TopicQueue { topic: queue.topic, queue: queue.queue_id }).collect();
    Ok(pb::Lock { consumer_group, client_id, queues, ..Default::default() })
}
