//! Lists the messages that are stored but in no queue yet: timers and open transactions.
//!
//! A list ends early rather than do unbounded work, so only its `total` says how many there are.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_access::Resource;
use ferrymq_broker::{Error, Lane, Reader, TopicId, unless_gone};
use ferrymq_model::access::Actions;
use ferrymq_model::property;
use ferrymq_proto::admin::timers::Timer;
use ferrymq_proto::admin::transactions::Transaction;
use ferrymq_proto::admin::{self as pb, rpc};
use ferrymq_proto::state::Pending;
use ferrymq_proto::state::timer_record::Cause;
use ferrymq_state::Due;
use tonic::Response;

use super::search::topic_to_search;
use crate::call::{Call, Reply};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;
use crate::services::listing::limit;

/// The most timers or transactions in one list.
pub const PENDING_MAX: usize = 10_000;
/// The most records that one list looks at.
const SCANNED_MAX: usize = 1 << 20;
/// The most bytes of messages that one list reads for their ids.
const READ_LEN_MAX: usize = 256 << 20;

pub async fn list_timers(fan_out: &FanOut, mut call: Call<pb::PendingRequest>) -> Reply<pb::Timers> {
    let count = take_limit(&mut call);
    let (parts, missing) = fan_out.ask(Effect::Read, &call, rpc::LIST_TIMERS, timers_part).await?.partial()?;
    let parts = parts.into_iter().map(|(_, part)| (part.timers, part.total));
    let (timers, total) = merge(&call, parts.unzip(), count, |it| (&it.topic, it.due_millis));
    Ok(Response::new(pb::Timers { timers, total, missing }))
}

pub async fn list_transactions(fan_out: &FanOut, mut call: Call<pb::PendingRequest>) -> Reply<pb::Transactions> {
    let count = take_limit(&mut call);
    let (parts, missing) =
        fan_out.ask(Effect::Read, &call, rpc::LIST_TRANSACTIONS, transactions_part).await?.partial()?;
    let parts = parts.into_iter().map(|(_, part)| (part.transactions, part.total));
    let (transactions, total) = merge(&call, parts.unzip(), count, |it| (&it.topic, it.stored_millis));
    Ok(Response::new(pb::Transactions { transactions, total, missing }))
}

/// Returns how many the caller wants. If some may be hidden from it, the groups are asked for as many as they give.
fn take_limit(call: &mut Call<pb::PendingRequest>) -> usize {
    let count = limit(call.request.limit, PENDING_MAX);
    if !call.shows_all() {
        call.request.limit = 0;
    }
    count
}

/// The rows and the total of each group.
type Parts<T> = (Vec<Vec<T>>, Vec<u64>);

/// The earliest `count` rows that the caller is shown, and their total. `key` gives a row's topic and its time.
fn merge<T, Q>(call: &Call<Q>, (rows, totals): Parts<T>, count: usize, key: fn(&T) -> (&str, u64)) -> (Vec<T>, u64) {
    let mut rows = Vec::from_iter(rows.into_iter().flatten().filter(|row| call.shows(Resource::Topic(key(row).0))));
    // The groups' totals are a figure of the whole cluster, so only an observer gets them.
    let is_observer = call.guard().allows(&call.caller, Actions::OBSERVE, Resource::Cluster);
    let total = if is_observer { totals.iter().sum() } else { rows.len() as u64 };
    rows.sort_by_key(|row| key(row).1);
    rows.truncate(count);
    (rows, total)
}

/// Retries that wait out their delay are timers too.
async fn timers_part(node: Arc<LocalNode>, request: pb::PendingRequest) -> Result<pb::Timers, Failure> {
    let admin = node.admin()?;
    let only = topic_to_search(admin, &request.topic).await?;
    let read = admin.read(Lane::Search, move |reader| {
        let timers = reader.state.timers(Due::default()).take(SCANNED_MAX);
        let timers = timers.filter(|it| !it.as_ref().is_ok_and(|it| it.cause == Cause::Recalled));
        let timers = timers.map(|timer| timer.map(|it| (it.message, it.due.time)));
        list(reader, timers, only, request.limit, |id, topic, due| Timer {
            id,
            topic,
            group: request.group.clone(),
            due_millis: due.0,
        })
    });
    Ok(pb::Timers { timers: read.await?, total: admin.state().pending().timers, missing: Vec::new() })
}

async fn transactions_part(node: Arc<LocalNode>, request: pb::PendingRequest) -> Result<pb::Transactions, Failure> {
    let admin = node.admin()?;
    let only = topic_to_search(admin, &request.topic).await?;
    let read = admin.read(Lane::Search, move |reader| {
        let halves = reader.state.halves().take(SCANNED_MAX);
        let halves = halves.map(|half| half.map(|(_, half)| (half.message.unwrap_or_default(), half)));
        let mut connected = HashMap::new();
        list(reader, halves, only, request.limit, |id, topic, half| Transaction {
            id,
            topic,
            group: request.group.clone(),
            producers: *connected.entry(half.producer_group.clone()).or_insert_with_key(|group| {
                reader.state.roster().producers(group).iter().filter(|it| it.expires_millis.is_none()).count() as u32
            }),
            producer_group: half.producer_group,
            stored_millis: half.stored_millis,
            checks: half.checks,
            next_check_millis: half.check_millis,
        })
    });
    Ok(pb::Transactions { transactions: read.await?, total: admin.state().pending().halves, missing: Vec::new() })
}

/// Makes a row of each record in the topic, or in any. `row` is given the message's id, its topic and the record.
fn list<T, R>(
    reader: &Reader,
    records: impl Iterator<Item = Result<(Pending, T), ferrymq_state::Error>>,
    only: Option<TopicId>,
    given_limit: u32,
    mut row: impl FnMut(String, String, T) -> R,
) -> Result<Vec<R>, Error> {
    let (mut rows, mut read_len) = (Vec::new(), 0);
    for item in records {
        let (Pending { topic, location, .. }, record) = item?;
        let (id, location) = (TopicId(topic), location.unwrap_or_default());
        let topic = reader.state.catalog().topic_by_id(id).map(|(name, _)| name.clone());
        let Some(topic) = topic.filter(|_| only.is_none_or(|only| only == id)) else { continue };
        let Some(message) = unless_gone(reader.message(location))? else { continue };
        rows.push(row(message.properties.get(property::ID).unwrap_or_default().to_owned(), topic.to_string(), record));
        read_len += location.len as usize;
        if rows.len() >= limit(given_limit, PENDING_MAX) || read_len >= READ_LEN_MAX {
            break;
        }
    }
    Ok(rows)
}
