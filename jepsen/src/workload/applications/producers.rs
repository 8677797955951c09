//! The applications' messages. The harness's own client sends them, since it tells each outcome, queue and offset.

use std::sync::atomic::{AtomicU32, Ordering};

use ferrymq_model::{Properties, property};
use ferrymq_tests::Raw;
use parking_lot::Mutex;
use rand::prelude::*;

use super::{TestContext, Worker};
use crate::application::{Application, fails_once, region, tag};
use crate::client::{body, field, message_id, topic_name};
use crate::history::{Event, Kind};
use crate::names::{Id, Queue, Topic};
use crate::testbed::{PATIENCE, within};

const KEYS: u32 = 3;

/// The messages to one topic in one broker group.
#[derive(Default)]
pub struct Stream {
    /// The queues that take sends. There are none while the broker group lacks the topic.
    queues: AtomicU32,
    /// How many of the next messages go without a pause.
    burst: AtomicU32,
    /// Held during a send, so that the order of the sends is that of the offsets.
    turn: Mutex<()>,
}

impl Stream {
    pub fn queues(&self) -> u32 {
        self.queues.load(Ordering::Relaxed)
    }

    pub fn set_queues(&self, queues: u32) {
        self.queues.store(queues, Ordering::Relaxed);
    }

    pub fn burst(&self, messages: u32) {
        self.burst.store(messages, Ordering::Relaxed);
    }
}

pub(super) fn keep_sending(worker: &mut Worker<'_>, topic: Topic) {
    let (context, group) = (worker.context, worker.group);
    let stream = &context.applications.streams[&(topic, group)];
    loop {
        let turn = stream.turn.lock();
        if !context.applications.is_producing.load(Ordering::Relaxed) || !context.is_loading() {
            return;
        }
        let queue = (0..stream.queues()).choose(&mut worker.rng).map(|id| Queue { group, topic, id });
        let is_sent = queue.is_some_and(|queue| send(worker, queue, context.next_id()));
        drop(turn);
        let take_one = |left: u32| left.checked_sub(1);
        if !is_sent || stream.burst.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_err() {
            worker.pause(0..250);
        }
    }
}

/// Every application wants these messages, so a consumer that has stopped anywhere is noticed.
pub(super) fn send_to_every_queue(context: &TestContext<'_>) -> Result<(), String> {
    let suits_all = |id: &Id| Application::all().all(|application| application.wants(*id)) && !fails_once(*id);
    let next_id = || std::iter::repeat_with(|| context.next_id()).find(suits_all).expect("ids never end");
    for (&(topic, group), stream) in &context.applications.streams {
        let (mut worker, _turn) = (Worker::new(context, group, None), stream.turn.lock());
        for queue in (0..stream.queues()).map(|id| Queue { group, topic, id }) {
            if !within(PATIENCE, || send(&mut worker, queue, next_id())) {
                return Err(format!("{queue} takes no message"));
            }
        }
    }
    Ok(())
}

/// Sends one message, and returns whether it was acknowledged.
fn send(worker: &mut Worker<'_>, queue: Queue, id: Id) -> bool {
    let key = (queue.topic == Topic::Orders).then(|| worker.rng.random_range(0..KEYS));
    let properties = [
        (property::ID, Some(message_id(id))),
        (property::TAG, Some(tag(id).to_owned())),
        ("region", Some(region(id).to_owned())),
        (property::MESSAGE_GROUP, key.map(|key| format!("{}-{}-{key}", queue.group, queue.id))),
        ("fail_first", (key.is_none() && fails_once(id)).then(|| "1".to_owned())),
    ];
    let properties = Properties::from_iter(properties.iter().filter_map(|(name, it)| Some((*name, it.as_deref()?))));
    let request =
        Raw::send_request(&topic_name(queue.topic), queue.id, body::of(id)).with("properties", properties.text());
    let event = |answer: Option<&_>| Event::Send {
        id,
        kind: key.map_or(Kind::Plain, Kind::Keyed),
        tries: 1,
        queue: Some(Queue { id: answer.map_or(queue.id, |it| field(it, "queueId")), ..queue }),
        offset: answer.map(|it| field(it, "queueOffset")),
    };
    worker.record(|worker| worker.remoting.call(request, &[]), event).is_ok()
}
