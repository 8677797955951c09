//! A message's story. Every copy of a message keeps its id, so the story is put together from those: what was
//! parked, what its release has appended, and each consumer group's retries, dead letters and redrives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_model::{Body, Timestamp, names, property};
use ferrymq_state::pb::timer_record::Cause;
use ferrymq_state::{DeliveryStatus, PendingStatus, TopicId, pb};

use super::browse::inflated;
use super::search::Finder;
use super::{Sought, Stories};
use ferrymq_broker::{
    Delivery, Error, GroupAdmin, Lane, Pulling, Reader, again, first_topic, group_of, id_of, unless_gone,
};

pub const STORIES_MAX: usize = 64;
/// Of all stories of one search.
const COPIES_MAX: usize = 4096;

pub struct Story {
    /// The oldest copy that is left, or what its release has appended. It has only the start of its inflated body.
    pub message: Delivery,
    pub body_len: usize,
    pub stage: Stage,
    pub fates: Vec<Fate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Stored,
    Parked(Timestamp),
    Uncommitted,
    /// Recalled, or rolled back.
    Withdrawn,
    /// Its producer has never decided.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fate {
    pub consumer_group: String,
    pub outcome: Outcome,
    pub failures: u32,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Waiting,
    InFlight,
    Consumed,
    Skipped(pb::skip::Cause),
    Filtered,
    Retrying,
    Dead,
}

struct Teller<'a> {
    broker: &'a GroupAdmin,
    reader: &'a Reader,
    /// Of all nodes.
    pulls: &'a [Pulling],
    now: Timestamp,
    body_len_max: usize,
}

impl super::Operator {
    pub async fn stories(
        &self,
        topic: Option<&str>,
        sought: Vec<Sought>,
        count: usize,
        body_len_max: usize,
    ) -> Result<Stories, Error> {
        let mut pulls = self.statistics.pulls_elsewhere(None).await;
        pulls.extend(self.statistics.pulls(None));
        let asked = Arc::new((sought, pulls));
        let tell = || async {
            let (only, broker, asked) = (self.topic_id(topic).await?, self.0.clone(), asked.clone());
            let told = self.read(Lane::Search, move |reader| {
                let teller =
                    Teller { broker: &broker, reader, pulls: &asked.1, now: broker.broker.now(), body_len_max };
                again(|| teller.tell_all(only, &asked.0, count.min(STORIES_MAX)))
            });
            told.await
        };
        // One that is released during the search has neither a timer nor a copy.
        match tell().await? {
            told if told.stories.iter().any(|story| story.stage == Stage::Withdrawn) => tell().await,
            told => Ok(told),
        }
    }
}

/// The consumer group that alone gets this copy.
fn owner(copy: &Delivery) -> Option<&str> {
    group_of(&copy.topic).or_else(|| copy.message.properties.get(property::ADDRESSEE))
}

impl Teller<'_> {
    fn tell_all(&self, only: Option<TopicId>, sought: &[Sought], count: usize) -> Result<Stories, Error> {
        let (state, mut finder) = (&self.reader.state, Finder::new(self.reader));
        let all = || Vec::from_iter(state.catalog().topics().map(|(_, topic)| topic.id));
        // By first topic and id.
        let (mut copies, mut topics) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeSet::new());
        let name = |copy: &Delivery| (first_topic(copy).to_owned(), id_of(copy).to_owned());
        let bodiless = |mut copy: Delivery| {
            copy.message.body = Body::new(Bytes::new());
            // It would keep all of the stored message in memory.
            copy.message.properties = ferrymq_model::Properties::new(copy.message.properties.text().to_string());
            copy
        };
        finder.find(&only.map_or_else(all, |topic| vec![topic]), sought, |found| {
            topics.insert(found.placement.queue.topic);
            copies.insert(name(&found), [(found.placement.position, bodiless(found))].into());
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
        let (ids, mut left) = (Vec::from_iter(copies.keys().map(|(_, id)| Sought::Id(id.clone()))), COPIES_MAX);
        finder.find(&Vec::from_iter(topics), &ids, |found| {
            if let Some(known) = copies.get_mut(&name(&found)) {
                known.insert(found.placement.position, bodiless(found));
                left -= 1;
            }
            left > 0
        })?;

        let mut beginnings = Vec::new();
        for ((first, _), copies) in &copies {
            let (copies, readers) = (Vec::from_iter(copies.values()), readers.get(first).map_or(&[][..], |it| it));
            beginnings
                .extend(self.beginnings(&copies)?.into_iter().map(|(it, stage)| (it, stage, copies.clone(), readers)));
        }
        beginnings.sort_by_key(|(message, ..)| std::cmp::Reverse(message.placement.position));
        let stories = beginnings
            .into_iter()
            .take(count)
            .map(|(it, stage, copies, readers)| self.tell(it, stage, &copies, readers));
        let stories = stories.filter_map(|story| unless_gone(story).transpose()).collect::<Result<_, _>>()?;
        Ok(Stories { stories, cut_at: finder.cut_at })
    }

    /// One for each time that its producer has sent it. `copies` are in order, and not empty.
    fn beginnings<'c>(&self, copies: &[&'c Delivery]) -> Result<Vec<(&'c Delivery, Stage)>, Error> {
        let is_original = |copy: &Delivery| *copy.topic == *first_topic(copy) && owner(copy).is_none();
        let has_original = copies.iter().any(|copy| is_original(copy));
        let mut beginnings = Vec::new();
        for (place, &copy) in copies.iter().enumerate().filter(|(_, copy)| is_original(copy) || !has_original) {
            let parking = copy.placement.offset.is_none().then(|| self.reader.state.pending_status(&copy.placement));
            let later = || copies[place + 1..].iter().filter(|later| later.placement.offset.is_some());
            let stage = match parking.transpose()? {
                None => Stage::Stored,
                Some(PendingStatus::Undecided) => Stage::Uncommitted,
                Some(PendingStatus::Timer(due, Cause::Delayed | Cause::Committed)) => Stage::Parked(due),
                Some(PendingStatus::Timer(_, Cause::Abandoned)) => Stage::Abandoned,
                Some(PendingStatus::Over) if later().any(|later| later.topic == copy.topic) => continue,
                Some(PendingStatus::Over) if later().any(|later| *later.topic == *names::ABANDONED_TOPIC) => {
                    Stage::Abandoned
                }
                Some(PendingStatus::Over | PendingStatus::Timer(_, Cause::Recalled)) => Stage::Withdrawn,
            };
            beginnings.push((copy, stage));
            if !has_original {
                break;
            }
        }
        Ok(beginnings)
    }

    fn tell(
        &self,
        beginning: &Delivery,
        stage: Stage,
        copies: &[&Delivery],
        readers: &[String],
    ) -> Result<Story, Error> {
        let mut latest = BTreeMap::new();
        if stage == Stage::Stored && owner(beginning).is_none() {
            latest.extend(readers.iter().map(|group| (&**group, beginning)));
        }
        let since = copies.iter().filter(|copy| copy.placement.position >= beginning.placement.position);
        latest.extend(since.filter_map(|&copy| Some((owner(copy)?, copy))));
        let fates = latest.into_iter().filter_map(|(group, copy)| self.fate(group, copy).transpose());
        let fates = fates.collect::<Result<_, _>>()?;

        let mut message = inflated(self.reader.delivery(beginning.placement)?);
        let body = message.message.body.bytes().clone();
        message.message.body = Body::new(Bytes::copy_from_slice(&body[..body.len().min(self.body_len_max)]));
        message.message.properties.clone_from(&beginning.message.properties);
        Ok(Story { message, body_len: body.len(), stage, fates })
    }

    /// `copy` is the latest that the group can get.
    fn fate(&self, group: &str, copy: &Delivery) -> Result<Option<Fate>, Error> {
        let (state, failures) = (&self.reader.state, copy.message.retries);
        let (outcome, failures, until) = match state.delivery_status(group, &copy.placement)? {
            _ if names::dead_lettered_group(&copy.topic).is_some() => (Outcome::Dead, failures, None),
            None if copy.placement.offset.is_some() => return Ok(None),
            None => match state.pending_status(&copy.placement)? {
                PendingStatus::Timer(due, _) => (Outcome::Retrying, failures, Some(due)),
                _ => (Outcome::Retrying, failures, None),
            },
            Some(DeliveryStatus::Leased(lease)) => of_lease(&lease, self.now),
            Some(_) if self.is_filtered(group, copy) => (Outcome::Filtered, failures, None),
            Some(DeliveryStatus::Skipped(cause)) => (Outcome::Skipped(cause), failures, None),
            Some(DeliveryStatus::Passed) => (Outcome::Consumed, failures, None),
            Some(DeliveryStatus::Untaken) if self.is_pulled(group, copy) => (Outcome::InFlight, failures, None),
            Some(DeliveryStatus::Untaken) if failures > 0 => (Outcome::Retrying, failures, None),
            Some(DeliveryStatus::Untaken) => (Outcome::Waiting, failures, None),
        };
        Ok(Some(Fate { consumer_group: group.to_owned(), outcome, failures, until }))
    }

    /// By the filter that its members have now. No earlier one is kept.
    fn is_filtered(&self, group: &str, copy: &Delivery) -> bool {
        let subscription = self.reader.state.roster().subscription(group, &copy.topic).cloned();
        let filter = subscription.and_then(|it| self.broker.filter_of(&it).ok());
        filter.is_some_and(|filter| !filter.matches(&copy.message.properties))
    }

    fn is_pulled(&self, group: &str, Delivery { topic, placement, .. }: &Delivery) -> bool {
        let queue =
            pb::GroupQueue { consumer_group: group.into(), topic: topic.to_string(), queue: placement.queue.id };
        let latest = self.pulls.iter().filter(|pull| pull.queue == queue).max_by_key(|pull| pull.puller.seen);
        latest.is_some_and(|pull| Some(pull.puller.next) > placement.offset)
    }
}

fn of_lease(lease: &pb::LeaseRecord, now: Timestamp) -> (Outcome, u32, Option<Timestamp>) {
    let (earlier, until) =
        (lease.attempts.saturating_sub(1), Some(Timestamp(lease.visible_millis.unwrap_or(lease.follows_until_millis))));
    match until.filter(|&until| until > now) {
        _ if lease.attempts == 0 => (Outcome::Waiting, 0, None),
        until if lease.suspended => (if earlier > 0 { Outcome::Retrying } else { Outcome::Waiting }, earlier, until),
        until @ Some(_) if !lease.failed => (Outcome::InFlight, earlier, until),
        until => (Outcome::Retrying, lease.attempts, until),
    }
}
