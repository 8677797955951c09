//! What an operator does to the applications' topics and offsets.

use std::thread::sleep;
use std::time::Duration;

use ferrymq_proto::admin::consumers_client::ConsumersClient;
use ferrymq_proto::admin::topics_client::TopicsClient;
use ferrymq_proto::admin::{NameRequest, OffsetSpec, PutTopicRequest, SeekRequest, TopicSettings};
use rand::prelude::*;
use tonic::transport::Channel;
use tonic::{Code, Response};

use super::{ActiveFault, Target};
use crate::application::{Application, TOPICS};
use crate::client::topic_name;
use crate::history::{Event, Status};
use crate::names::{Queue, Topic};
use crate::report::list;
use crate::testbed::{PATIENCE, within};
use crate::workload::{Stream, TestContext};

const QUEUES_MAX: u32 = 6;
/// Longer than a node holds a request, so that an attempt which has failed does not take effect after the next one.
const RETRY_PAUSE: Duration = Duration::from_secs(4);
/// Enough for a new queue to pass the offset that a consumer holds from the old one.
const BURST_MAX: u32 = 200;

pub(super) fn grow<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let step = target.rng.random_range(1..=2);
    resize(target, |queues| (queues + step).min(QUEUES_MAX))
}

pub(super) fn shrink<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let step = target.rng.random_range(1..=2);
    resize(target, |queues| queues.saturating_sub(step).max(1))
}

/// Changes both topics. The producers learn of it afterwards, so some sends race with it.
fn resize<'a>(target: &mut Target<'a>, change: impl Fn(u32) -> u32) -> ActiveFault<'a> {
    let (context, mut changes) = (target.context, Vec::new());
    for topic in TOPICS {
        let Some(before) = streams(context, topic).map(|(_, stream)| stream.queues()).max() else { continue };
        let (after, request) = (change(before), put(String::new(), topic, change(before)));
        match repeat_until_done(
            context,
            async |channel| TopicsClient::new(channel).update_topic(request.clone()).await,
            None,
        ) {
            Ok(_) => streams(context, topic).for_each(|(_, stream)| stream.set_queues(after)),
            Err(cause) => return outcome(Err(cause)),
        }
        changes.extend((after != before).then(|| format!("{} from {before} to {after} queues", topic_name(topic))));
    }
    outcome(Ok(list(changes)))
}

pub(super) fn recreate<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (context, topic) = (target.context, TOPICS[usize::from(target.rng.random_bool(0.3))]);
    let (queues, burst) = (target.rng.random_range(1..=4), target.rng.random_range(0..BURST_MAX));
    // The records of skips may go with the topic.
    within(PATIENCE, || context.look_at_all().is_ok());
    let (start, request) = (context.recorder.now(), NameRequest { name: topic_name(topic), ..Default::default() });
    let delete = async |channel| TopicsClient::new(channel).delete_topic(request.clone()).await;
    let deleted = repeat_until_done(context, delete, Some(Code::NotFound));
    context.note(0, [start, context.recorder.now()], status(&deleted), Event::DeleteTopic { topic });
    target.pause(0.0..2.0);
    let created = deleted
        .and_then(|_| streams(context, topic).try_for_each(|(group, _)| create(context, topic, group, queues, burst)));
    outcome(created.map(|()| format!("{} with {queues} queues", topic_name(topic))))
}

/// Creates the topics in a broker group that no application has had to do with.
pub(super) fn add_group<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (context, group) = (target.context, target.context.groups.len() - 1);
    if context.applications.streams[&(Topic::Events, group)].queues() > 0 {
        return outcome(Err("every group has the topics".to_owned()));
    }
    let queues = |topic| context.applications.streams[&(topic, 0)].queues();
    let created = TOPICS.into_iter().try_for_each(|topic| create(context, topic, group, queues(topic), 0));
    outcome(created.map(|()| context.groups[group].cluster.group().to_owned()))
}

/// Moves a few applications, each to its own offset.
pub(super) fn seek<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (context, mut applications, mut seeks) = (target.context, Vec::from_iter(Application::all()), Vec::new());
    applications.shuffle(&mut target.rng);
    for &application in &applications[..4] {
        let (before_end, topic) = (*[0, 0, 3, 20].choose(&mut target.rng).unwrap(), application.topic());
        let request = SeekRequest {
            consumer_group: application.to_string(),
            topic: topic_name(topic),
            to: Some(OffsetSpec { before_end: Some(before_end), ..Default::default() }),
            ..Default::default()
        };
        let start = context.recorder.now();
        let answer =
            repeat_until_done(context, async |channel| ConsumersClient::new(channel).seek(request.clone()).await, None);
        let moves = answer.iter().flat_map(|it| &it.moves).filter_map(|it| {
            let group = context.groups.iter().position(|group| group.cluster.group() == it.group)?;
            Some((Queue { group, topic, id: it.queue }, it.after))
        });
        let event = Event::Seek { application, moves: moves.collect() };
        context.note(0, [start, context.recorder.now()], status(&answer), event);
        if let Err(cause) = answer {
            return outcome(Err(cause));
        }
        within(PATIENCE, || context.look_at(application).is_ok());
        seeks.push(format!("{application} to -{before_end}"));
    }
    outcome(Ok(list(seeks)))
}

fn create(context: &TestContext<'_>, topic: Topic, group: usize, queues: u32, burst: u32) -> Result<(), String> {
    let mut request = put(context.groups[group].cluster.group().to_owned(), topic, queues);
    request.settings.get_or_insert_default().message_type =
        Some(if topic == Topic::Orders { "fifo" } else { "normal" }.to_owned());
    let create = async |channel| TopicsClient::new(channel).create_topic(request.clone()).await;
    repeat_until_done(context, create, Some(Code::AlreadyExists))?;
    let stream = &context.applications.streams[&(topic, group)];
    stream.set_queues(queues);
    stream.burst(burst);
    Ok(())
}

fn put(group: String, topic: Topic, queues: u32) -> PutTopicRequest {
    let settings = TopicSettings { queues: Some(queues), ..Default::default() };
    PutTopicRequest { group, name: topic_name(topic), settings: Some(settings) }
}

/// Returns the streams of the broker groups that have the topic.
fn streams<'a>(context: &'a TestContext<'_>, topic: Topic) -> impl Iterator<Item = (usize, &'a Stream)> {
    let all = context.applications.streams.iter().filter(move |((of, _), stream)| *of == topic && stream.queues() > 0);
    all.map(|(&(_, group), stream)| (group, stream))
}

/// Repeats a call until it has succeeded. `done` is the refusal which shows that an earlier attempt has succeeded.
fn repeat_until_done<T: Default>(
    context: &TestContext<'_>,
    call: impl AsyncFn(Channel) -> tonic::Result<Response<T>>,
    done: Option<Code>,
) -> Result<T, String> {
    let mut result = Err(String::new());
    within(PATIENCE, || {
        result = match context.groups[0].call(&call) {
            Err(status) if Some(status.code()) == done => Ok(T::default()),
            answer => answer.map_err(|status| status.message().to_owned()).inspect_err(|_| sleep(RETRY_PAUSE)),
        };
        result.is_ok()
    });
    result
}

fn status<T>(result: &Result<T, String>) -> Status {
    result.as_ref().map_or_else(|cause| Status::Unknown(cause.clone()), |_| Status::Ok)
}

/// Returns a fault that needs no heal. It took effect if `result` describes a change.
pub(super) fn outcome<'a>(result: Result<String, String>) -> ActiveFault<'a> {
    let took_effect = result.as_ref().is_ok_and(|detail| !detail.is_empty());
    ActiveFault::new(&[], move || took_effect).with_detail(result.unwrap_or_else(|cause| cause))
}
