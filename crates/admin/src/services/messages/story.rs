//! Finds messages and tells the story of each: whether it is in a queue yet, and what each consumer group did with it.
//!
//! Every copy of a message keeps its id, so a story is put together from the copies: the pending message, what its
//! release has appended, and each consumer group's retries, dead letters and redrives.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use ferrymq_access::{Resource, Visibility};
use ferrymq_broker::{
    Delivery, Error, GroupAdmin, Lane, Pulling, Reader, again, first_topic, group_of, id_of, unless_gone,
};
use ferrymq_model::{Body, Properties, Timestamp, names, property};
use ferrymq_proto::admin::story::Fate;
use ferrymq_proto::admin::{self as pb, rpc};
use ferrymq_proto::state::timer_record::Cause;
use ferrymq_proto::state::{GroupQueue, LeaseRecord};
use ferrymq_state::{DeliveryStatus, PendingStatus, TopicId};
use tonic::{Response, Status};

use super::search::{Search, SearchTerm, terms_of_ids, topic_to_search};
use super::stored::{PREVIEW_LEN, inflated, redact, stored, visibility};
use crate::call::{Call, Reply};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;
use crate::services::listing::limit;

/// The most stories that one search returns.
pub const STORIES_MAX: usize = 64;
/// The most copies that one search gathers for all of its stories.
const COPIES_MAX: usize = 4096;

const STORED: &str = "stored";
const WITHDRAWN: &str = "withdrawn";

/// How much of a message a caller must be able to see in order to find it. A match would give away a key, which is
/// among the contents.
pub fn visibility_needed(request: &pb::FindRequest) -> Visibility {
    if request.key.is_some() { Visibility::Contents } else { Visibility::Envelope }
}

pub async fn find(fan_out: &FanOut, mut call: Call<pb::FindRequest>) -> Reply<pb::Stories> {
    match (&call.request.id, &call.request.key) {
        (Some(id), None) if !id.trim().is_empty() => {}
        (None, Some(key)) if !key.is_empty() => {}
        _ => return Err(Status::invalid_argument("give either an id or a key to look for")),
    }
    let (needed, count) = (visibility_needed(&call.request), limit(call.request.limit, STORIES_MAX));
    // If some stories may be hidden from the caller, the groups are asked for as many as they give.
    if !call.shows_all() {
        call.request.limit = 0;
    }
    let (parts, mut missing) = fan_out.ask(Effect::Read, &call, rpc::FIND_MESSAGES, find_part).await?.partial()?;
    let mut stories = Vec::new();
    for (_, part) in parts {
        stories.extend(part.stories);
        missing.extend(part.missing);
    }
    stories.retain(|story| story.message.as_ref().is_some_and(|it| visibility(&call, it) >= needed));
    stories.sort_by_key(|story| Reverse(story.message.as_ref().map(|it| it.stored_millis)));
    stories.truncate(count);
    for story in &mut stories {
        story.message.iter_mut().for_each(|message| redact(&call, message));
        story.fates.retain(|fate| call.shows(Resource::ConsumerGroup(&fate.consumer_group)));
    }
    Ok(Response::new(pb::Stories { stories, missing }))
}

async fn find_part(node: Arc<LocalNode>, request: pb::FindRequest) -> Result<pb::Stories, Failure> {
    let (admin, count) = (node.admin()?, limit(request.limit, STORIES_MAX));
    let mut terms = terms_of_ids(&node, request.id.as_slice()).await;
    terms.extend(request.key.map(SearchTerm::Key));
    let mut pulls = admin.statistics.pulls_elsewhere(None).await;
    pulls.extend(admin.statistics.pulls(None));
    let shared = Arc::new((node.clone(), admin.clone(), terms, pulls));
    let search = || async {
        let (only, shared) = (topic_to_search(admin, &request.topic).await?, shared.clone());
        let read = admin.read(Lane::Search, move |reader| {
            let (node, admin, terms, pulls) = &*shared;
            let builder = StoryBuilder { node, admin, reader, pulls, now: admin.broker.now() };
            again(|| builder.stories(only, terms, count))
        });
        read.await
    };
    // A message that is released during the search has neither a timer nor a copy, and so looks withdrawn.
    match search().await? {
        found if found.stories.iter().any(|story| story.state == WITHDRAWN) => Ok(search().await?),
        found => Ok(found),
    }
}

struct StoryBuilder<'a> {
    node: &'a LocalNode,
    admin: &'a GroupAdmin,
    reader: &'a Reader,
    /// The pulls on all nodes of the broker group.
    pulls: &'a [Pulling],
    now: Timestamp,
}

/// The consumer group that alone gets this copy.
fn owner(copy: &Delivery) -> Option<&str> {
    group_of(&copy.topic).or_else(|| copy.message.properties.get(property::ADDRESSEE))
}

/// Copies the properties too, since they would otherwise keep all of the stored message in memory.
fn without_body(mut copy: Delivery) -> Delivery {
    copy.message.body = Body::new(Bytes::new());
    copy.message.properties = Properties::new(copy.message.properties.text().to_string());
    copy
}

impl StoryBuilder<'_> {
    /// Searches twice: for the messages that match, and then for all copies of those. The newest story comes first.
    fn stories(&self, only: Option<TopicId>, terms: &[SearchTerm], count: usize) -> Result<pb::Stories, Error> {
        let (state, mut search) = (&self.reader.state, Search::new(self.reader));
        let all = || Vec::from_iter(state.catalog().topics().map(|(_, topic)| topic.id));
        // A message is known by its first topic and its id, and its copies are in the order of their positions.
        let name = |copy: &Delivery| (first_topic(copy).to_owned(), id_of(copy).to_owned());
        let (mut copies, mut topics) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeSet::new());
        search.find(&only.map_or_else(all, |topic| vec![topic]), terms, |found| {
            topics.insert(found.placement.queue.topic);
            copies.insert(name(&found), [(found.placement.position, without_body(found))].into());
            copies.len() < count
        })?;

        let mut readers = BTreeMap::new();
        for first in BTreeSet::from_iter(copies.keys().map(|(first, _)| first.clone())) {
            let Some(topic) = state.catalog().find_topic(&first) else { continue };
            let groups = state.readers(topic.id)?;
            let others = groups.iter().flat_map(|group| [names::retry_topic(group), names::dead_letter_topic(group)]);
            let others = others.chain([names::ABANDONED_TOPIC.to_owned()]);
            topics.extend(others.filter_map(|name| state.catalog().find_topic(&name)).chain([topic]).map(|it| it.id));
            readers.insert(first, groups);
        }
        let (ids, mut left) = (Vec::from_iter(copies.keys().map(|(_, id)| SearchTerm::Id(id.clone()))), COPIES_MAX);
        search.find(&Vec::from_iter(topics), &ids, |found| {
            if let Some(known) = copies.get_mut(&name(&found)) {
                known.insert(found.placement.position, without_body(found));
                left -= 1;
            }
            left > 0
        })?;

        let mut sends = Vec::new();
        for ((first, _), copies) in &copies {
            let (copies, readers) = (Vec::from_iter(copies.values()), readers.get(first).map_or(&[][..], |it| it));
            sends.extend(self.sends(&copies)?.into_iter().map(|(sent, story)| (sent, story, copies.clone(), readers)));
        }
        sends.sort_by_key(|(sent, ..)| Reverse(sent.placement.position));
        let stories = sends
            .into_iter()
            .take(count)
            .map(|(sent, story, copies, readers)| self.complete(story, sent, &copies, readers));
        let stories = stories.filter_map(|story| unless_gone(story).transpose()).collect::<Result<_, _>>()?;
        let missing = search.cut_at.map(|time| {
            let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time.0));
            let cause = format!("the search has reached its limit, and gone back only to {time}; name the topic");
            pb::Missing { group: self.admin.broker.name().to_owned(), cause }
        });
        Ok(pb::Stories { stories, missing: Vec::from_iter(missing) })
    }

    /// For each time that the producer has sent the message, the copy that stands for it, and a story that has only
    /// its state so far. That copy is the oldest that is left, or else what its release has appended.
    fn sends<'c>(&self, copies: &[&'c Delivery]) -> Result<Vec<(&'c Delivery, pb::Story)>, Error> {
        let is_original = |copy: &Delivery| *copy.topic == *first_topic(copy) && owner(copy).is_none();
        let has_original = copies.iter().any(|copy| is_original(copy));
        let mut sends = Vec::new();
        for (index, &copy) in copies.iter().enumerate().filter(|(_, copy)| is_original(copy) || !has_original) {
            let status = copy.placement.offset.is_none().then(|| self.reader.state.pending_status(&copy.placement));
            let is_released_to =
                |topic: &str| copies[index + 1..].iter().any(|it| it.placement.offset.is_some() && *it.topic == *topic);
            let (state, due_millis) = match status.transpose()? {
                None => (STORED, None),
                Some(PendingStatus::Undecided) => ("uncommitted", None),
                Some(PendingStatus::Timer(due, Cause::Delayed | Cause::Committed)) => ("parked", Some(due.0)),
                Some(PendingStatus::Timer(_, Cause::Abandoned)) => ("abandoned", None),
                Some(PendingStatus::Over) if is_released_to(&copy.topic) => continue,
                Some(PendingStatus::Over) if is_released_to(names::ABANDONED_TOPIC) => ("abandoned", None),
                Some(PendingStatus::Over | PendingStatus::Timer(_, Cause::Recalled)) => (WITHDRAWN, None),
            };
            sends.push((copy, pb::Story { state: state.to_owned(), due_millis, ..Default::default() }));
            if !has_original {
                break;
            }
        }
        Ok(sends)
    }

    /// Adds the message, and its fate in each consumer group that reads its topic or has a copy of its own.
    fn complete(
        &self,
        story: pb::Story,
        sent: &Delivery,
        copies: &[&Delivery],
        readers: &[String],
    ) -> Result<pb::Story, Error> {
        let mut latest = BTreeMap::new();
        if story.state == STORED && owner(sent).is_none() {
            latest.extend(readers.iter().map(|group| (&**group, sent)));
        }
        let since = copies.iter().filter(|copy| copy.placement.position >= sent.placement.position);
        latest.extend(since.filter_map(|&copy| Some((owner(copy)?, copy))));
        let fates = latest.into_iter().filter_map(|(group, copy)| self.fate(group, copy).transpose());
        let fates = fates.collect::<Result<_, _>>()?;

        let mut message = stored(self.node, &inflated(self.reader.delivery(sent.placement)?), PREVIEW_LEN);
        // A slice would keep the whole body in memory.
        message.body = Bytes::copy_from_slice(&message.body);
        Ok(pb::Story { message: Some(message), fates, ..story })
    }

    /// `copy` is the latest that the consumer group can get.
    fn fate(&self, group: &str, copy: &Delivery) -> Result<Option<Fate>, Error> {
        let (state, failures, mut cause) = (&self.reader.state, copy.message.retries, None);
        let (name, failures, until) = match state.delivery_status(group, &copy.placement)? {
            _ if names::dead_lettered_group(&copy.topic).is_some() => ("dead", failures, None),
            None if copy.placement.offset.is_some() => return Ok(None),
            None => match state.pending_status(&copy.placement)? {
                PendingStatus::Timer(due, _) => ("retrying", failures, Some(due)),
                _ => ("retrying", failures, None),
            },
            Some(DeliveryStatus::Leased(lease)) => fate_of_lease(&lease, self.now),
            Some(_) if self.is_filtered(group, copy) => ("filtered", failures, None),
            Some(DeliveryStatus::Skipped(why)) => {
                cause = Some(why.name().to_owned());
                ("skipped", failures, None)
            }
            Some(DeliveryStatus::Passed) => ("consumed", failures, None),
            Some(DeliveryStatus::Untaken) if self.is_pulled(group, copy) => ("in-flight", failures, None),
            Some(DeliveryStatus::Untaken) if failures > 0 => ("retrying", failures, None),
            Some(DeliveryStatus::Untaken) => ("waiting", failures, None),
        };
        let until_millis = until.map(|time| time.0);
        Ok(Some(Fate { consumer_group: group.to_owned(), state: name.to_owned(), failures, until_millis, cause }))
    }

    /// Judges by the filter that the members have now, since no earlier one is kept.
    fn is_filtered(&self, group: &str, copy: &Delivery) -> bool {
        let subscription = self.reader.state.roster().subscription(group, &copy.topic).cloned();
        let filter = subscription.and_then(|it| self.admin.filter_of(&it).ok());
        filter.is_some_and(|filter| !filter.matches(&copy.message.properties))
    }

    fn is_pulled(&self, group: &str, Delivery { topic, placement, .. }: &Delivery) -> bool {
        let queue = GroupQueue { consumer_group: group.into(), topic: topic.to_string(), queue: placement.queue.id };
        let latest =
            self.pulls.iter().filter(|pull| pull.queue.as_ref() == Some(&queue)).max_by_key(|pull| pull.seen_millis);
        latest.is_some_and(|pull| placement.offset.is_none_or(|offset| pull.next > offset.0))
    }
}

/// The state of a leased message, its failed deliveries, and when that state ends.
fn fate_of_lease(lease: &LeaseRecord, now: Timestamp) -> (&'static str, u32, Option<Timestamp>) {
    let earlier = lease.attempts.saturating_sub(1);
    let until = Timestamp(lease.visible_millis.unwrap_or(lease.follows_until_millis));
    match Some(until).filter(|&until| until > now) {
        _ if lease.attempts == 0 => ("waiting", 0, None),
        until if lease.suspended => (if earlier > 0 { "retrying" } else { "waiting" }, earlier, until),
        until @ Some(_) if !lease.failed => ("in-flight", earlier, until),
        until => ("retrying", lease.attempts, until),
    }
}
