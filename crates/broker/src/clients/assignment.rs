//! Divides a topic's queues among the members of a consumer group that leave this to the broker.
//!
//! The result depends only on the route and the sorted member list, so every node gives each queue the same owner.

use ferrymq_access::Caller;
use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{Excerpt, QueueId};

use super::Clients;
use crate::{Error, Result};

pub struct AssignmentRequest<'a> {
    pub consumer_group: &'a str,
    pub topic: &'a str,
    pub client_id: &'a str,
    pub is_broadcasting: bool,
    /// RocketMQ's name for the way to divide the queues.
    pub strategy: &'a str,
}

pub enum Assignment {
    /// The member pops from all queues of these broker groups.
    Pop(Vec<String>),
    /// The member pulls these queues, each in its broker group.
    Pull(Vec<(String, QueueId)>),
}

impl Clients {
    /// `route` lists the broker groups where the topic is readable, each with its number of queues.
    pub async fn assign(
        &self,
        caller: &Caller,
        request: AssignmentRequest<'_>,
        route: impl FnOnce() -> Vec<(String, u32)>,
    ) -> Result<Assignment> {
        self.guard.check_route(caller, request.topic)?;
        let config = self.groups.get(caller, request.consumer_group).await?;
        if !request.is_broadcasting && config.popped_topics.iter().any(|popped| popped == request.topic) {
            return Ok(Assignment::Pop(route().into_iter().map(|(group, _)| group).collect()));
        }
        let of_group = |(group, count): (String, u32)| (0..count.min(QUEUES_MAX)).map(move |id| (group.clone(), id));
        let mut queues = Vec::from_iter(route().into_iter().flat_map(of_group));
        if !request.is_broadcasting {
            let members = self.members(caller, request.consumer_group).await?;
            let member = members.iter().position(|id| id == request.client_id);
            let mut owners = owners(request.strategy, queues.len(), members.len())?.into_iter();
            queues.retain(|_| owners.next().is_some_and(|owner| Some(owner) == member));
        }
        Ok(Assignment::Pull(queues))
    }
}

/// The member that gets each queue, as clients that divide the queues themselves would have it.
fn owners(strategy: &str, queues: usize, members: usize) -> Result<Vec<usize>> {
    match strategy {
        "AVG" => {
            let share = |member| queues / members + usize::from(member < queues % members);
            Ok((0..members).flat_map(|member| std::iter::repeat_n(member, share(member))).collect())
        }
        "AVG_BY_CIRCLE" => Ok((0..members).cycle().take(queues).collect()),
        _ => Err(Error::InvalidArgument(format!(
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
