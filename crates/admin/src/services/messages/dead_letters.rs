//! Lists a consumer group's dead letters, and chooses which of them the broker redrives.
//!
//! A redrive takes the oldest letters of the whole cluster, up to one limit for all broker groups together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_access::Resource;
use ferrymq_broker::{
    Error, GAPS_MAX, GroupAdmin, Lane, LetterRanges, PAGE_MESSAGES_MAX, Page, Reader, Refusal, Topic, again,
    read_in_order, remaining_letters, start_at,
};
use ferrymq_model::{limits, names};
use ferrymq_proto::admin::{self as pb, rpc};
use tonic::{Code, Response, Status};

use super::search::{Search, SearchTerm, terms_of_ids};
use super::stored::{PREVIEW_LEN, inflated, merge_pages, read_cursors, stored, write_cursors};
use crate::call::{Call, Reply, in_group};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;
use crate::services::listing::limit;

pub async fn list(fan_out: &FanOut, call: Call<pb::DeadLettersRequest>) -> Reply<pb::DeadLetters> {
    let (parts, missing) = fan_out.ask(Effect::Read, &call, rpc::LIST_DEAD_LETTERS, list_part).await?.partial()?;
    let total = parts.iter().map(|(_, part)| part.total).sum();
    let pages = parts.into_iter().map(|(group, part)| (group, part.messages, part.cursors));
    let (messages, cursors) = merge_pages(&call, pages, &call.request.cursors, call.request.limit);
    Ok(Response::new(pb::DeadLetters { messages, cursors, total, missing }))
}

pub async fn redrive(fan_out: &FanOut, call: Call<pb::RedriveRequest>) -> Reply<pb::Redriven> {
    let pb::RedriveRequest { group, consumer_group, ids, limit: given } = &call.request;
    let (resource, count) = (Resource::ConsumerGroup(consumer_group), limit(*given, PAGE_MESSAGES_MAX));
    let which = if ids.is_empty() { format!("the oldest {count}") } else { format!("{} by id", ids.len()) };
    let redriven = async {
        limits::check("the number of ids", ids.len(), PAGE_MESSAGES_MAX)
            .map_err(|cause| Status::invalid_argument(cause.to_string()))?;
        match group.is_empty() {
            true => redrive_in_turn(fan_out, &call, count).await,
            false => redrive_in_one(fan_out, &call).await,
        }
    };
    call.audited(format!("redrive dead letters of {resource}{}: {which}", in_group(group)), redriven).await
}

/// Lists each group's oldest letters first, to work out each group's share of `count`.
async fn redrive_in_turn(
    fan_out: &FanOut,
    call: &Call<pb::RedriveRequest>,
    count: usize,
) -> Result<pb::Redriven, Status> {
    let (consumer_group, is_by_id) = (call.request.consumer_group.clone(), !call.request.ids.is_empty());
    let limit = if is_by_id { 1 } else { count as u32 };
    let oldest = call.with(pb::DeadLettersRequest { consumer_group, limit, ..Default::default() });
    let parts =
        fan_out.ask(Effect::Read, &oldest, rpc::LIST_DEAD_LETTERS, list_part).await?.complete(Code::NotFound)?;
    let times = parts.iter().flat_map(|(group, part)| part.messages.iter().map(move |it| (it.stored_millis, group)));
    let (mut times, mut shares) = (Vec::from_iter(times), BTreeMap::<_, u32>::new());
    times.sort_unstable();
    times.into_iter().take(count).for_each(|(_, group)| *shares.entry(group).or_default() += 1);

    let mut all = pb::Redriven::default();
    for (group, part) in &parts {
        let left = (count as u64).saturating_sub(all.count) as u32;
        let limit = if is_by_id || parts.len() == 1 { left } else { shares.get(group).copied().unwrap_or(0) };
        if limit == 0 || part.total == 0 {
            all.remaining += part.total;
            continue;
        }
        let share = call.with(pb::RedriveRequest { group: group.clone(), limit, ..call.request.clone() });
        let redriven = redrive_in_one(fan_out, &share).await.map_err(|status| match all.count {
            0 => status,
            done => Status::new(status.code(), format!("after {done}, in group {group}: {}", status.message())),
        })?;
        all = pb::Redriven { count: all.count + redriven.count, remaining: all.remaining + redriven.remaining };
    }
    Ok(all)
}

/// Redrives in the one group that the request names.
async fn redrive_in_one(fan_out: &FanOut, call: &Call<pb::RedriveRequest>) -> Result<pb::Redriven, Status> {
    let mut parts = fan_out.ask(Effect::Change, call, rpc::REDRIVE, redrive_part).await?.complete(Code::NotFound)?;
    Ok(parts.pop().map(|(_, redriven)| redriven).unwrap_or_default())
}

async fn list_part(node: Arc<LocalNode>, request: pb::DeadLettersRequest) -> Result<pb::DeadLetters, Failure> {
    let admin = node.admin()?;
    let Some(topic) = dead_letter_topic(admin, &request.consumer_group).await? else { return Ok(Default::default()) };
    let (cursors, page_max) = (read_cursors(&request.group, &request.cursors), limit(request.limit, PAGE_MESSAGES_MAX));
    let read = move |reader: &Reader| {
        let mut letters = remaining_letters(&reader.state, &topic)?;
        let total = count(&letters);
        start_at(&mut letters, &cursors);
        Ok((Page::after(cursors.clone(), read_in_order(reader, &topic, letters, page_max, inflated)?), total))
    };
    let (page, total) = admin.read(Lane::Search, move |reader| again(|| read(reader))).await?;
    let messages = page.messages.iter().map(|letter| {
        let mut stored = stored(&node, letter, PREVIEW_LEN);
        stored.topic = stored.first_topic.take().unwrap_or(stored.topic);
        stored
    });
    let (messages, cursors) = (messages.collect(), write_cursors(&request.group, page.cursors));
    Ok(pb::DeadLetters { messages, cursors, total, missing: Vec::new() })
}

async fn redrive_part(node: Arc<LocalNode>, request: pb::RedriveRequest) -> Result<pb::Redriven, Failure> {
    let (terms, admin) = (terms_of_ids(&node, &request.ids).await, node.admin()?);
    let Some(topic) = dead_letter_topic(admin, &request.consumer_group).await? else { return Ok(Default::default()) };
    // The letters are chosen once, so that one which dies again meanwhile is not taken a second time.
    let chosen = admin.read(Lane::Search, move |reader| again(|| choose(reader, &topic, &terms))).await?;
    let count = admin.redrive(&request.consumer_group, topic, chosen, limit(request.limit, PAGE_MESSAGES_MAX)).await?;
    let remaining = count_dead_letters(admin, vec![request.consumer_group]).await?.into_iter().sum();
    Ok(pb::Redriven { count, remaining })
}

/// How many letters each consumer group has that have not been redriven, as far as this node has applied.
pub async fn count_dead_letters(admin: &GroupAdmin, consumer_groups: Vec<String>) -> Result<Vec<u64>, Error> {
    let read = admin.read(Lane::Cold, move |reader| {
        let count_of = |group: &String| {
            let topic = reader.state.catalog().find_topic(&names::dead_letter_topic(group));
            topic.map_or(Ok(0), |topic| Ok(count(&remaining_letters(&reader.state, &topic)?)))
        };
        consumer_groups.iter().map(count_of).collect()
    });
    read.await
}

/// Returns `None` for a consumer group that has never had a dead letter.
async fn dead_letter_topic(admin: &GroupAdmin, consumer_group: &str) -> Result<Option<Topic>, Error> {
    admin.barrier().await?;
    let catalog = admin.state().catalog();
    match catalog.find_topic(&names::dead_letter_topic(consumer_group)) {
        None if catalog.consumer_group(consumer_group).is_none() => {
            Err(Refusal::NoSuchConsumerGroup(consumer_group.to_owned()).into())
        }
        topic => Ok(topic),
    }
}

fn count(letters: &LetterRanges) -> u64 {
    letters.values().flatten().map(|range| range.end.0 - range.start.0).sum()
}

/// The letters that match the terms, or all if there are no terms.
fn choose(reader: &Reader, topic: &Topic, terms: &[SearchTerm]) -> Result<LetterRanges, Error> {
    let all = remaining_letters(&reader.state, topic)?;
    if terms.is_empty() {
        return Ok(all);
    }
    if all.values().any(|gaps| gaps.len() >= GAPS_MAX) {
        let cause = "too many letters were redriven out of turn; redrive the oldest first";
        return Err(Error::InvalidArgument(cause.to_owned()));
    }
    let (mut offsets, mut chosen) = (BTreeSet::new(), LetterRanges::new());
    Search::new(reader).find(&[topic.id], terms, |letter| {
        offsets.extend(letter.placement.offset.map(|offset| (letter.placement.queue.id, offset)));
        true
    })?;
    offsets.into_iter().for_each(|(id, offset)| chosen.entry(id).or_default().push(offset..offset.next()));
    Ok(chosen)
}
