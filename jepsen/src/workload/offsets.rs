//! The offsets workload: each queue's committed offset is a register that all clients write and read.

use bytes::{Bytes, BytesMut};
use ferrymq_tests::Raw;
use ferrymq_wire::record::BatchEntry;
use ferrymq_wire::{Frame, request};

use super::Worker;
use crate::client::{Answer, QUEUES, TOPIC};
use crate::history::{Event, Status};
use crate::names::{Queue, Topic};

/// No commit past the end of a queue counts, so each goes between the two messages of a new batch. Retention takes whole
/// batches, so a committed offset is odd, and one that retention has moved is even.
pub(super) fn commit(worker: &mut Worker<'_>) {
    let (mut pair, entry) = (BytesMut::new(), BatchEntry { flag: 0, body: "pair".into(), properties: Bytes::new() });
    (0..2).for_each(|_| entry.encode(&mut pair).expect("the message is short"));
    while worker.context.is_loading() {
        let queue = worker.any_queue();
        let send = Raw::send_request(TOPIC, queue.id, pair.clone()).with("batch", true);
        let Ok(sent) = worker.attempt(|worker| worker.remoting.call(send, &[])) else { continue };
        let offset = sent.fields.require::<u64>("queueOffset").expect("a send's answer has its offset") + 1;
        // The pause lets a fault begin between the send and the commit.
        worker.pause(0..300);
        _ = worker.record(|worker| worker.remoting.commit(queue, offset), |_| Event::Commit { queue, offset });
    }
}

pub(super) fn query(worker: &mut Worker<'_>) {
    while worker.context.is_loading() {
        _ = query_all(worker);
        worker.think();
    }
}

pub(super) fn query_all(worker: &mut Worker<'_>) -> Answer<()> {
    (0..QUEUES).try_for_each(|id| {
        let queue = Queue { group: worker.group, topic: Topic::Main, id };
        let event = |offset: Option<&Option<u64>>| Event::Query { queue, offset: offset.copied().flatten() };
        let mut has_expired = false;
        let ask = |worker: &mut Worker<'_>| {
            let offset = worker.client().committed(queue)?;
            if let Some(offset) = offset.filter(|offset| offset.is_multiple_of(2)) {
                let start = Frame::request(request::GET_MIN_OFFSET).with("topic", TOPIC).with("queueId", id);
                let start = worker.remoting.call(start, &[])?.fields.require("offset").expect("it has an offset");
                has_expired = (1..=start).contains(&offset);
            }
            if has_expired { Err(Status::Failed("retention has moved the offset".to_owned())) } else { Ok(offset) }
        };
        let answer = worker.record(ask, event).map(drop);
        if has_expired { Ok(()) } else { answer }
    })
}
