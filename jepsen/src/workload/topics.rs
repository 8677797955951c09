//! Topics that are created during the faults, beside every workload.

use ferrymq_client::requests::create_topic;
use ferrymq_wire::{Frame, request, response};

use super::Worker;
use crate::client::Answer;
use crate::history::Event;

pub(super) fn keep_creating(worker: &mut Worker<'_>) {
    while worker.context.is_loading() {
        let id = worker.context.next_id();
        let request = create_topic(&name(id), 1);
        _ = worker.record(|worker| worker.remoting.call(request, &[]), |_| Event::CreateTopic { id });
        worker.pause(0..2000);
    }
}

/// Asks the worker's node for each topic whose creation has succeeded.
pub(super) fn find_all(worker: &mut Worker<'_>) -> Answer<()> {
    for op in worker.context.recorder.ops() {
        if let Event::CreateTopic { id } = op.event
            && op.is_ok()
            && op.group == worker.group
        {
            let request = Frame::request(request::GET_TOPIC_CONFIG).with("topic", name(id));
            worker.record(
                |worker| worker.remoting.call(request, &[response::TOPIC_NOT_EXIST]),
                |answer| Event::FindTopic { id, found: answer.is_some_and(|it| it.code == response::SUCCESS) },
            )?;
        }
    }
    Ok(())
}

fn name(id: u64) -> String {
    format!("topic-{id}")
}
