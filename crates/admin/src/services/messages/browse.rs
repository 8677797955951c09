//! Reads a topic a page at a time, as no consumer group, so that no offset moves.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_broker::{Cursors, Lane, PAGE_MESSAGES_MAX, Page, Reader, again, read_in_order};
use ferrymq_proto::admin::{self as pb, rpc};
use tonic::Response;

use super::stored::{inflated, merge_pages, read_cursors, stored, write_cursors};
use crate::call::{Call, Reply};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;
use crate::services::listing::limit;
use crate::services::offset_spec::OffsetSpec;

pub async fn browse(fan_out: &FanOut, call: Call<pb::BrowseRequest>) -> Reply<pb::Page> {
    let (parts, missing) = fan_out.ask(Effect::Read, &call, rpc::BROWSE, browse_part).await?.partial()?;
    let pages = parts.into_iter().map(|(group, page)| (group, page.messages, page.cursors));
    let (messages, cursors) = merge_pages(&call, pages, &call.request.cursors, call.request.limit);
    Ok(Response::new(pb::Page { messages, cursors, missing }))
}

async fn browse_part(node: Arc<LocalNode>, request: pb::BrowseRequest) -> Result<pb::Page, Failure> {
    let (from, count) = (OffsetSpec::read(request.from)?, limit(request.limit, PAGE_MESSAGES_MAX));
    let (admin, given) = (node.admin()?, read_cursors(&request.group, &request.cursors));
    admin.barrier().await?;
    let topic = admin.state().catalog().topic(&request.topic)?;
    let queues = topic.queues_of(&request.topic, request.queue)?;
    let read = move |reader: &Reader| {
        let (mut offsets, mut cursors) = (BTreeMap::new(), Cursors::new());
        for queue in queues.clone().map(|id| topic.queue(id)) {
            let start = given.get(&queue.id).copied().map_or(from, OffsetSpec::Offset).resolve(&reader.state, queue)?;
            offsets.insert(queue.id, Vec::from_iter([start..reader.state.bounds(queue)?.end]));
            cursors.insert(queue.id, start);
        }
        Ok(Page::after(cursors, read_in_order(reader, &topic, offsets, count, inflated)?))
    };
    let page = admin.read(Lane::Search, move |reader| again(|| read(reader))).await?;
    let messages = page.messages.iter().map(|message| stored(&node, message, usize::MAX)).collect();
    Ok(pb::Page { messages, cursors: write_cursors(&request.group, page.cursors), missing: Vec::new() })
}
