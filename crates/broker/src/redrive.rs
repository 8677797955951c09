//! Dead letters, and giving them to their consumer group again.
//!
//! A consumer that sends failures back reads its group's retry topic, so its letters go there. One that leases reads
//! nothing but the topic itself. Its letters go back into that, addressed to the group, and all others pass over them.
//!
//! One command appends a copy and marks its original, so a repeated redrive copies nothing twice.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::{Message, QueueId, QueueOffset, digest, names, property};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::redrive::Letter;
use ferrymq_state::{State, Topic, TopicId, pb};

use crate::attached::describe;
use crate::log::honoured;
use crate::{Cursors, Delivery, Error, Lane, Log, PAGE_MESSAGES_MAX, Reader, Result, again, group_of, read_in_order};

/// The most ranges of letters that one queue may have left. Each letter that is redriven out of turn may add one.
pub const GAPS_MAX: usize = 16_384;

/// The offsets of the letters that have not been redriven, by queue.
pub type LetterRanges = BTreeMap<QueueId, Vec<Range<QueueOffset>>>;

impl Log {
    /// Redrives the oldest `count_max` of the chosen letters of a dead-letter topic, and returns how many it has redriven.
    pub async fn redrive(&self, group: &str, topic: Topic, chosen: LetterRanges, count_max: usize) -> Result<u64> {
        let (chosen, mut redriven, mut left) = (Arc::new(chosen), 0, count_max.min(PAGE_MESSAGES_MAX));
        while left > 0 {
            let (chosen, group) = (chosen.clone(), group.to_owned());
            let copy_page = move |reader: &Reader| {
                let remaining = among(&remaining_letters(&reader.state, &topic)?, &chosen);
                Ok((
                    copies(&reader.state, &group, read_in_order(reader, &topic, remaining, left, |letter| letter)?)?,
                    (),
                ))
            };
            let (outcomes, ()) = redrive_page(self, Lane::Search, topic.id, copy_page).await?;
            if outcomes.is_empty() {
                break;
            }
            left -= outcomes.len();
            redriven += outcomes.into_iter().filter(|&is_redriven| is_redriven).count() as u64;
        }
        Ok(redriven)
    }
}

/// Appends the copies that `copy_page` makes of failed messages in `topic`, and marks those as copied in the same
/// command. Returns for each whether this was its first copy, and the rest of what `copy_page` has returned.
pub(crate) async fn redrive_page<T: Send + 'static>(
    log: &Log,
    lane: Lane,
    topic: TopicId,
    copy_page: impl Fn(&Reader) -> Result<((Vec<Letter>, Vec<Message>), T)> + Send + 'static,
) -> Result<(Vec<bool>, T)> {
    let ((letters, copies), rest) = log.read(lane, move |reader| again(|| copy_page(reader))).await?;
    if letters.is_empty() {
        return Ok((Vec::new(), rest));
    }
    let done = log.propose_with(Kind::Redrive(pb::Redrive { topic: topic.0, letters }), &copies).await?;
    Ok((honoured(done), rest))
}

pub fn remaining_letters(state: &State, topic: &Topic) -> Result<LetterRanges> {
    (0..topic.queues()).map(|id| Ok((id, state.dead_letters(topic.queue(id))?))).collect()
}

pub fn start_at(remaining: &mut LetterRanges, cursors: &Cursors) {
    for (id, ranges) in remaining {
        let start = cursors.get(id).copied().unwrap_or_default();
        ranges.iter_mut().for_each(|range| range.start = range.start.max(start));
    }
}

/// Returns the letters that are in both.
fn among(remaining: &LetterRanges, chosen: &LetterRanges) -> LetterRanges {
    let shared = |id, range: &Range<QueueOffset>| {
        let (ranges, Range { start, end }) = (remaining.get(id).map_or(&[][..], Vec::as_slice), range.clone());
        let touched =
            ranges[ranges.partition_point(|it| it.end <= start)..].iter().take_while(move |it| it.start < end);
        touched.map(move |it| it.start.max(start)..it.end.min(end))
    };
    chosen.iter().map(|(id, ranges)| (*id, ranges.iter().flat_map(|range| shared(id, range)).collect())).collect()
}

fn copies(state: &State, group: &str, letters: Vec<Delivery>) -> Result<(Vec<Letter>, Vec<Message>)> {
    let mut leasing = HashMap::new();
    let copies = letters.into_iter().map(|letter| {
        let first = first_topic(&letter).to_owned();
        if !leasing.contains_key(&first) {
            let topic = state.catalog().find_topic(&first);
            leasing.insert(first.clone(), topic.map(|topic| state.is_leasing(group, topic.id)).transpose()?.flatten());
        }
        copy(group, letter, leasing[&first])
    });
    copies.collect()
}

/// Makes the copy of a letter. `is_leasing` is `None` if the group has no offset in the letter's first topic. A
/// consumer can write any name there, so a copy goes only to a topic that the group reads.
fn copy(group: &str, letter: Delivery, is_leasing: Option<bool>) -> Result<(Letter, Message)> {
    let (first, id) = (first_topic(&letter), id_of(&letter));
    // A send-back leaves the offset id here instead. The offsets alone cannot tell, since a seek resets how they move.
    let was_leased = letter.message.properties.get(property::ORIGIN_ID) == Some(id);
    let refusal = |cause: &str| Error::InvalidArgument(format!("dead letter {id} cannot be redriven: {cause}"));
    match is_leasing {
        Some(is_leasing) if is_leasing || was_leased => addressed_copy(group, &letter).ok_or_else(|| {
            refusal("its properties leave no room for its consumer group's name; redrive the others by their ids")
        }),
        None if was_leased => {
            Err(refusal(&format!("consumer group {group} no longer reads topic {first}; start its consumers first")))
        }
        _ => {
            let message = Message { retries: 0, ..letter.message.clone() };
            message.check_limits().map_err(|cause| refusal(&cause.to_string()))?;
            let create = Some(pb::append::Create { template: None, queues: 1, topics_max: None });
            Ok((letter_of(&letter, pb::Append { create, ..append_of(names::retry_topic(group), &message) }), message))
        }
    }
}

/// Makes a copy of a failed message for its first topic, which only `group` gets. Returns `None` if its properties have
/// no room for that name.
pub(crate) fn addressed_copy(group: &str, failed: &Delivery) -> Option<(Letter, Message)> {
    let mut message = Message { retries: 0, ..failed.message.clone() };
    message.properties.set(property::ADDRESSEE, group);
    message.check_limits().ok()?;
    let [key, lite_topic, priority] =
        message.properties.get_each([property::MESSAGE_GROUP, property::LITE_TOPIC, property::PRIORITY]);
    let (key, priority) = (key.or(lite_topic).map(digest::long), priority.and_then(|priority| priority.parse().ok()));
    let append = pb::Append { key, priority, ..append_of(first_topic(failed).to_owned(), &message) };
    Some((letter_of(failed, append), message))
}

fn letter_of(failed: &Delivery, copy: pb::Append) -> Letter {
    Letter { queue: failed.placement.queue.id, offset: failed.placement.offset.unwrap_or_default().0, copy: Some(copy) }
}

fn append_of(topic: String, failed: &Message) -> pb::Append {
    pb::Append { topic, messages: vec![describe(failed)], is_failure: true, ..Default::default() }
}

/// The property in which a topic's messages name the topic that they were first sent to, if it holds such copies.
fn origin_property(topic: &str) -> Option<&'static str> {
    match group_of(topic) {
        Some(_) => Some(property::RETRY_TOPIC),
        None => (topic == names::ABANDONED_TOPIC).then_some(property::REAL_TOPIC),
    }
}

/// The topic that the message was first sent to.
pub fn first_topic(delivery: &Delivery) -> &str {
    origin_property(&delivery.topic).and_then(|name| delivery.message.properties.get(name)).unwrap_or(&delivery.topic)
}

pub fn id_of(delivery: &Delivery) -> &str {
    delivery.message.properties.get(property::ID).unwrap_or_default()
}
