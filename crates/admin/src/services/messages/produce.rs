//! Stores the messages that an operator writes.
//!
//! Drafts are stored in order until one fails, and the answer has a receipt for each one before that. All drafts of
//! one message group or lite topic go to the same broker group, so that they stay in order.

use std::sync::Arc;

use ferrymq_access::{AuditRecord, Caller, Resource};
use ferrymq_broker::{Error, PAGE_MESSAGES_MAX, SendRequest};
use ferrymq_model::{Permissions, digest, limits, property};
use ferrymq_proto::admin::produced::Receipt;
use ferrymq_proto::admin::{self as pb, rpc};
use futures::future::{OptionFuture, join_all};
use tokio::time::sleep_until;
use tonic::{Code, Response, Status};

use super::draft;
use crate::call::{Call, Reply, in_group};
use crate::error::{Failure, status_of};
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;
use crate::services::topics;

/// The most bytes of all bodies in one request.
const BODIES_LEN_MAX: usize = 8 << 20;

pub async fn produce(fan_out: &FanOut, node: &LocalNode, mut call: Call<pb::ProduceRequest>) -> Reply<pb::Produced> {
    let drafts = std::mem::take(&mut call.request.drafts);
    let pb::ProduceRequest { group, topic, .. } = &call.request;
    let action = format!("produce {} to {}{}", drafts.len(), Resource::Topic(topic), in_group(group));
    let (record, mut produced) = (AuditRecord::new(&call.caller, action), pb::Produced::default());
    let ended = store_drafts(fan_out, node, &call, &drafts, &mut produced).await;
    // The audit log gets only the code of a failure, since its message may quote a draft.
    _ = record.end(ended.as_ref().map_err(|it| format!("{}; {} were stored", it.code(), produced.receipts.len())));
    match ended {
        Err(status) if produced.receipts.is_empty() && !produced.busy => Err(status),
        ended => Ok(Response::new(pb::Produced {
            failure: ended.err().map(|status| status.message().to_owned()),
            ..produced
        })),
    }
}

async fn store_drafts(
    fan_out: &FanOut,
    node: &LocalNode,
    call: &Call<pb::ProduceRequest>,
    drafts: &[pb::Draft],
    all: &mut pb::Produced,
) -> Result<(), Status> {
    limits::check("the number of drafts", drafts.len(), PAGE_MESSAGES_MAX)
        .and(limits::check("the length of all bodies in bytes", len_of(drafts), BODIES_LEN_MAX))
        .map_err(|cause| Status::invalid_argument(format!("{cause}; send them in several requests")))?;
    let (topic, groups) = (&call.request.topic, writable_groups(fan_out, node, call).await?);
    let ready = Vec::from_iter(groups.iter().filter(|(_, is_ready)| *is_ready));
    // A request that names a queue always gets the same group, so that the number means one queue.
    let turn = if call.request.queue.is_some() { 0 } else { rand::random_range(0..ready.len().max(1)) };
    let usual = &ready.get(turn).copied().unwrap_or(&groups[0]).0;
    let group_of = |draft: &pb::Draft| {
        let key = draft.message_group.as_ref().or(draft.system_properties.get(property::LITE_TOPIC));
        key.map_or(usual, |key| &groups[digest::bucket(digest::long(key), groups.len() as u32) as usize].0)
    };
    for run in drafts.chunk_by(|one, other| group_of(one) == group_of(other)) {
        let group = group_of(&run[0]).clone();
        // A node that gets a forwarded call does not learn its caller, so the quota is charged here.
        let mut answer_at = None;
        if !node.is_in(&group) || node.why_unready().is_some() {
            call.guard().check_quota(&call.caller, topic).inspect_err(|_| all.busy = true).map_err(status_of)?;
            answer_at = call.guard().charge_production(&call.caller, topic, run.len(), len_of(run));
        }
        let share = call.with(pb::ProduceRequest { group, drafts: run.to_vec(), ..call.request.clone() });
        let part = |node, request| produce_part(node, &call.caller, request);
        for (_, produced) in fan_out.ask(Effect::Change, &share, rpc::PRODUCE, part).await?.complete(Code::Ok)? {
            all.receipts.extend(produced.receipts);
            all.busy = produced.busy;
            let code = if produced.busy { Code::ResourceExhausted } else { Code::Aborted };
            produced.failure.map_or(Ok(()), |cause| Err(Status::new(code, cause)))?;
        }
        OptionFuture::from(answer_at.map(sleep_until)).await;
    }
    Ok(())
}

/// The groups that take sends to the topic, by name, and whether each is ready. There is at least one.
async fn writable_groups(
    fan_out: &FanOut,
    node: &LocalNode,
    call: &Call<pb::ProduceRequest>,
) -> Result<Vec<(String, bool)>, Status> {
    let pb::ProduceRequest { group, topic, .. } = &call.request;
    if !group.is_empty() {
        return Ok(vec![(group.clone(), true)]);
    }
    let is_writable = |it: &ferrymq_control::Topic| Permissions(it.permissions).allow(Permissions::WRITE);
    let groups = node.running_groups().into_iter();
    let groups = groups.filter(|(_, group)| !group.read_only && group.topics.get(&**topic).is_some_and(is_writable));
    let groups = Vec::from_iter(groups.map(|(name, group)| (name, group.ready().next().is_some())));
    if !groups.is_empty() {
        return Ok(groups);
    }
    // The topic may be newer than the routes. If it is not, the groups that have it will say why they refuse.
    let named = call.with(pb::NameRequest { group: String::new(), name: topic.clone() });
    let (parts, _) = fan_out.ask(Effect::Read, &named, rpc::DESCRIBE_TOPIC, topics::describe_part).await?.partial()?;
    Ok(parts.into_iter().map(|(group, _)| (group, true)).collect())
}

/// The messages count against the quotas of `caller`.
async fn produce_part(
    node: Arc<LocalNode>,
    caller: &Caller,
    request: pb::ProduceRequest,
) -> Result<pb::Produced, Failure> {
    let (admin, count, pb::ProduceRequest { group, topic, queue, drafts }) =
        (node.admin()?, request.drafts.len(), request);
    let send = |draft, is_admitted| {
        let messages = [draft::into_message(draft, caller, admin.broker.now())?].into();
        let (topic, producer_group) = (topic.as_str().into(), Default::default());
        let request = SendRequest {
            topic,
            queue,
            template: None,
            producer_group,
            retries_max: None,
            is_reply: false,
            is_admitted,
            messages,
        };
        admin.broker.producers.send(caller, None, request)
    };
    let receipt = |receipt: ferrymq_broker::Receipt| Receipt {
        id: receipt.id.to_string(),
        group: group.clone(),
        queue: receipt.sent.queue,
        offset: receipt.sent.offset.map(|offset| offset.0),
        due_millis: receipt.sent.due.map(|due| due.0),
    };
    // The first draft goes alone, to find out what the topic refuses. The others then share their round trips.
    let mut drafts = drafts.into_iter();
    let Some(first) = drafts.next() else { return Ok(pb::Produced::default()) };
    let mut receipts = match async { send(first, false)?.await }.await {
        Ok(stored) => vec![receipt(stored)],
        Err(busy @ Error::Busy(_)) => {
            return Ok(pb::Produced { receipts: Vec::new(), failure: Some(busy.to_string()), busy: true });
        }
        Err(cause) => return Err(cause.into()),
    };
    let mut proposed = Vec::new();
    let refusal = drafts.try_for_each(|draft| send(draft, true).map(|sending| proposed.push(sending))).err();
    let (mut failure, mut stored_later) = (None, 0);
    for outcome in join_all(proposed).await {
        match outcome {
            Ok(stored) if failure.is_none() => receipts.push(receipt(stored)),
            Ok(_) => stored_later += 1,
            Err(cause) => _ = failure.get_or_insert(cause),
        }
    }
    let failure = failure.or(refusal).map(status_of).map(|status| match (count - receipts.len() - 1, stored_later) {
        (rest @ 1.., _) if status.code() == Code::Unavailable => {
            format!("{}. The next {rest} may have been stored too", status.message())
        }
        (_, 1..) => format!("{}. {stored_later} of those after it were stored", status.message()),
        _ => status.message().to_owned(),
    });
    Ok(pb::Produced { receipts, failure, busy: false })
}

fn len_of(drafts: &[pb::Draft]) -> usize {
    drafts.iter().map(|draft| draft.body.len()).sum()
}
