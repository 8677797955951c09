//! For consumers that leave it to the broker which queues they read, and how.

use std::sync::Arc;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{Excerpt, Permissions};
use ferrymq_wire::Frame;
use ferrymq_wire::body::{
    AssignedQueue, Assignment, AssignmentQuery, Assignments, ConsumeMode, JsonBody, MessageModel, ModeChange,
};

use crate::edge::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Asker;

const ALL_QUEUES: i32 = -1;

pub(super) async fn set_mode(edge: Arc<Edge>, Asker { caller, .. }: Asker, request: Frame) -> Result<Frame> {
    let ModeChange { topic, consumer_group, mode } = ModeChange::decode(&request.body)?;
    edge.broker.set_consume_mode(&caller, consumer_group, topic, mode == ConsumeMode::Pop).await?;
    Ok(Frame::success())
}

pub(super) async fn query(edge: Arc<Edge>, Asker { caller, .. }: Asker, request: Frame) -> Result<Frame> {
    let query = AssignmentQuery::decode(&request.body)?;
    edge.broker.guard().check_route(&caller, &query.topic)?;
    let config = edge.broker.consumer_group(&caller, &query.consumer_group).await?;
    let is_shared = query.message_model == MessageModel::Clustering;
    let mode =
        if is_shared && config.popped_topics.contains(&query.topic) { ConsumeMode::Pop } else { ConsumeMode::Pull };

    edge.control.refresh();
    let mut queues = Vec::new();
    for (name, group) in &edge.control.routes(&edge.listener.name).groups {
        let Some(topic) = group.topic(&query.topic).filter(|it| Permissions(it.permissions).allow(Permissions::READ))
        else {
            continue;
        };
        let ids = if mode == ConsumeMode::Pop { ALL_QUEUES..0 } else { 0..topic.read_queues.min(QUEUES_MAX) as i32 };
        queues.extend(ids.map(|queue_id| AssignedQueue {
            broker_name: name.clone(),
            queue_id,
            topic: query.topic.clone(),
        }));
    }
    if is_shared && mode == ConsumeMode::Pull {
        let members = edge.broker.members(&caller, &query.consumer_group).await?;
        let member = members.iter().position(|id| *id == query.client_id);
        let mut owners = owners(&query.strategy_name, queues.len(), members.len())?.into_iter();
        queues.retain(|_| owners.next().is_some_and(|owner| Some(owner) == member));
    }
    let message_queue_assignments =
        queues.into_iter().map(|message_queue| Assignment { message_queue, mode }).collect();
    Ok(Frame::success().with_body(Assignments { message_queue_assignments }.encode()))
}

/// The member that gets each queue, as clients that divide the queues themselves would have it.
fn owners(strategy: &str, queues: usize, members: usize) -> Result<Vec<usize>> {
    match strategy {
        "AVG" => {
            let share = |member| queues / members + usize::from(member < queues % members);
            Ok((0..members).flat_map(|member| std::iter::repeat_n(member, share(member))).collect())
        }
        "AVG_BY_CIRCLE" => Ok((0..members).cycle().take(queues).collect()),
        _ => Err(Failure::invalid(format_args!(
            "the strategy {} is not supported; use AVG or AVG_BY_CIRCLE, or let the client rebalance",
            Excerpt::from(strategy)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_queue_has_one_owner() {
        assert_eq!(owners("AVG", 5, 3), Ok(vec![0, 0, 1, 1, 2]));
        assert_eq!(owners("AVG", 2, 3), Ok(vec![0, 1]));
        assert_eq!(owners("AVG_BY_CIRCLE", 5, 3), Ok(vec![0, 1, 2, 0, 1]));
        assert_eq!([owners("AVG", 5, 0), owners("AVG_BY_CIRCLE", 5, 0)], [Ok(vec![]), Ok(vec![])]);
    }
}
