//! One broker group's part of a seek, which moves a consumer group's offsets.
//!
//! All of its queues move in one command, unless a member's release takes only one queue a command. A seek that
//! confirms a preview never skips more than the preview has shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_broker::{Error, GroupAdmin, Lane, Refusal, again};
use ferrymq_model::QueueId;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::moves::Move;
use ferrymq_proto::state::Reset;
use ferrymq_proto::state::reset::Target;
use ferrymq_state::{Queue, STEPPED_LEVEL};
use futures::{StreamExt, TryStreamExt, stream};

use super::offset_spec::OffsetSpec;
use crate::error::Failure;
use crate::local_node::LocalNode;

/// The most commands of one seek that are in flight.
const RESETS_AT_ONCE: usize = 256;

pub async fn seek_part(node: Arc<LocalNode>, request: pb::SeekRequest) -> Result<pb::Moves, Failure> {
    let (admin, to, queue) = (node.admin()?, OffsetSpec::read(request.to)?, request.queue);
    if request.dry_run {
        return Ok(pb::Moves { moves: plan(admin, &request, queue, to).await? });
    }
    let (consumer_group, topic) = (request.consumer_group.clone(), request.topic.clone());
    let reset = Reset { consumer_group, topic, may_skip: true, ..Default::default() };
    let (mut moves, commands) = if request.confirmed.is_empty() {
        let moves = plan(admin, &request, queue, to).await?;
        // Where apply can find the offsets by itself, it does, so that they are those at the command's own time.
        let commands = match to {
            OffsetSpec::Time(time) => vec![Reset { queue, target: Some(Target::TimeMillis(time.0)), ..reset }],
            OffsetSpec::END => vec![Reset { queue, ..reset }],
            _ => to_offsets(moves.iter().map(|it| (it.queue, it.after)).collect(), reset, admin.replica().level()),
        };
        (moves, commands)
    } else {
        let (moves, offsets) = as_previewed(&request, &plan(admin, &request, None, OffsetSpec::END).await?)?;
        (moves, to_offsets(offsets, reset, admin.replica().level()))
    };
    let proposals = stream::iter(commands).map(|command| admin.propose_reset(command));
    let reached = BTreeMap::from_iter(proposals.buffered(RESETS_AT_ONCE).try_concat().await?);
    moves.iter_mut().for_each(|it| it.after = reached.get(&it.queue).map_or(it.after, |offset| offset.0));
    Ok(pb::Moves { moves })
}

/// The commands that set these offsets in a group at `level`. There is none if there is nothing to move, since a
/// command without offsets would move every queue to its end.
fn to_offsets(offsets: BTreeMap<QueueId, u64>, reset: Reset, level: u32) -> Vec<Reset> {
    if level >= STEPPED_LEVEL && !offsets.is_empty() {
        return vec![Reset { offsets, ..reset }];
    }
    let one_queue =
        |(queue, offset)| Reset { queue: Some(queue), target: Some(Target::Offset(offset)), ..reset.clone() };
    offsets.into_iter().map(one_queue).collect()
}

/// The moves that a seek of one queue, or of all, would make now.
async fn plan(
    admin: &GroupAdmin,
    request: &pb::SeekRequest,
    queue: Option<QueueId>,
    to: OffsetSpec,
) -> Result<Vec<Move>, Error> {
    let (group, consumer_group) = (request.group.clone(), request.consumer_group.clone());
    admin.barrier_for(Some(&consumer_group)).await?;
    let topic = admin.state().catalog().topic(&request.topic)?;
    if admin.state().catalog().consumer_group(&consumer_group).is_none() {
        return Err(Refusal::NoSuchConsumerGroup(consumer_group).into());
    }
    let queues = topic.queues_of(&request.topic, queue)?;
    let read = admin.read(Lane::Cold, move |reader| {
        let plan = |queue: Queue| {
            Ok(Move {
                group: group.clone(),
                topic_id: queue.topic.0,
                queue: queue.id,
                before: reader.state.committed(&consumer_group, queue)?.map(|committed| committed.offset.0),
                start: reader.state.bounds(queue)?.start.0,
                after: again(|| to.resolve(&reader.state, queue))?.0,
            })
        };
        queues.map(|id| plan(topic.queue(id))).collect()
    });
    read.await
}

/// The confirmed moves as they stand now, however the queues have grown since the preview, and the offsets to set for
/// them. `to_end` is the present plan of a seek to the end of every queue.
fn as_previewed(request: &pb::SeekRequest, to_end: &[Move]) -> Result<(Vec<Move>, BTreeMap<QueueId, u64>), Error> {
    let (mut moves, mut offsets) = (Vec::new(), BTreeMap::new());
    for previewed in request.confirmed.iter().filter(|it| it.group == request.group) {
        let now = to_end.get(previewed.queue as usize);
        let Some(now) = now.filter(|now| now.topic_id == previewed.topic_id && previewed.after <= now.after) else {
            return Err(Error::InvalidArgument(format!(
                "queue {} of topic {} is no longer the one that was previewed, so nothing has moved; \
                 preview the seek again",
                previewed.queue, request.topic
            )));
        };
        // What has expired since the preview is gone whatever is done.
        let mut after = previewed.after.max(now.start);
        match now.before.filter(|&before| before > after && previewed.before <= Some(previewed.after)) {
            // The consumer group has passed the target of a move ahead by itself, and would get messages again.
            Some(before) => after = before,
            None => _ = offsets.insert(now.queue, after),
        }
        moves.push(Move { after, ..now.clone() });
    }
    Ok((moves, offsets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_with_an_older_member_moves_one_queue_a_command() {
        let commands = |offsets: &[(QueueId, u64)], level| {
            let commands = to_offsets(offsets.iter().copied().collect(), Reset::default(), level);
            Vec::from_iter(commands.into_iter().map(|it| (it.offsets.len(), it.queue, it.target)))
        };
        assert_eq!(commands(&[(0, 5), (2, 7)], STEPPED_LEVEL), [(2, None, None)]);
        let each = [(0, Some(0), Some(Target::Offset(5))), (0, Some(2), Some(Target::Offset(7)))];
        assert_eq!(commands(&[(0, 5), (2, 7)], STEPPED_LEVEL - 1), each);
        assert_eq!(commands(&[], STEPPED_LEVEL), []);
    }
}
