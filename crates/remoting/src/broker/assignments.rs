//! Translates the requests of consumers that leave it to the broker which queues they read, and whether they pull or
//! pop.

use std::sync::Arc;

use ferrymq_broker::{Assignment, AssignmentRequest};
use ferrymq_model::Permissions;
use ferrymq_wire::Frame;
use ferrymq_wire::body::{
    self, AssignedQueue, AssignmentQuery, Assignments, ConsumeMode, JsonBody, MessageModel, ModeChange,
};

use super::Edge;
use crate::failure::Result;
use crate::handlers::Source;

const ALL_QUEUES: i32 = -1;

pub(super) async fn set_mode(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let ModeChange { topic, consumer_group, mode } = ModeChange::decode(&request.body)?;
    edge.broker.consumer_groups.set_consume_mode(&caller, consumer_group, topic, mode == ConsumeMode::Pop).await?;
    Ok(Frame::success())
}

pub(super) async fn query(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let query = AssignmentQuery::decode(&request.body)?;
    let request = AssignmentRequest {
        consumer_group: &query.consumer_group,
        topic: &query.topic,
        client_id: &query.client_id,
        is_broadcasting: query.message_model == MessageModel::Broadcasting,
        strategy: &query.strategy_name,
    };
    let route = || {
        edge.control.refresh();
        let routes = edge.control.routes(&edge.listener.name);
        let holders = routes.groups.iter().filter_map(|(name, group)| Some((name, group.topic(&query.topic)?)));
        let readable = holders.filter(|(_, topic)| Permissions(topic.permissions).allow(Permissions::READ));
        readable.map(|(name, topic)| (name.clone(), topic.read_queues)).collect()
    };
    let assign = |mode, broker_name, queue_id| {
        let message_queue = AssignedQueue { broker_name, queue_id, topic: query.topic.clone() };
        body::Assignment { message_queue, mode }
    };
    let message_queue_assignments = match edge.broker.clients.assign(&caller, request, route).await? {
        Assignment::Pop(groups) => groups.into_iter().map(|it| assign(ConsumeMode::Pop, it, ALL_QUEUES)).collect(),
        Assignment::Pull(queues) => {
            queues.into_iter().map(|(it, id)| assign(ConsumeMode::Pull, it, id as i32)).collect()
        }
    };
    Ok(Frame::success().with_body(Assignments { message_queue_assignments }.encode()))
}
