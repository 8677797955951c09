//! Subscriptions to lite topics. They are in the log, so a client's receives work on any node.

use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_model::limits::LITE_TOPICS_MAX;
use ferrymq_model::{Timestamp, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::subscribe::{Action, Start};
use ferrymq_state::{Refusal, pb};

use super::{Leases, Subject};
use crate::clients::check_client_id;
use crate::{Error, Lane, Result, millis};

/// Clients repeat their whole subscription every half minute. It is written again only once it is this old.
const REFRESH_AFTER: Duration = Duration::from_hours(1);
pub(crate) const IDLE_MAX: Duration = Duration::from_hours(24);

impl Leases {
    pub async fn subscribe(
        &self,
        caller: &Caller,
        (consumer_group, topic): Subject<'_>,
        client_id: &str,
        action: Action,
        mut lite_topics: Vec<String>,
        start: Option<Start>,
    ) -> Result<()> {
        check_client_id(client_id)?;
        lite_topics.iter().try_for_each(|name| names::check_lite_topic(name))?;
        lite_topics.sort_unstable();
        lite_topics.dedup();
        if lite_topics.len() > LITE_TOPICS_MAX as usize {
            return Err(Refusal::TooManyLiteTopics { count: lite_topics.len(), limit: LITE_TOPICS_MAX }.into());
        }
        self.log.barrier().await?;
        let (of, found) = self.group_topic(caller, (consumer_group, topic)).await?;
        self.groups.config(consumer_group)?;
        if found.config.message_type() != pb::MessageType::Lite {
            return Err(Error::InvalidArgument(format!(
                "topic {topic} has no lite topics: its message.type is not LITE"
            )));
        }

        let (known, client) = (of.clone(), client_id.to_owned());
        let known = self.log.read(Lane::Hot, move |reader| Ok(reader.state.subscriber(&known, &client)?)).await?;
        let is_same = known.map_or(lite_topics.is_empty(), |known| {
            known.queues.keys().eq(&lite_topics)
                && self.log.now().since(Timestamp(known.subscribed_millis)) < REFRESH_AFTER
        });
        if is_same && action == Action::Replace && start.is_none() {
            return Ok(());
        }
        let command = pb::Subscribe {
            of: Some(of),
            client_id: client_id.to_owned(),
            action: action.into(),
            lite_topics,
            start,
            lite_topics_max: LITE_TOPICS_MAX,
            idle_max_millis: millis(IDLE_MAX),
        };
        self.log.propose_in_turn(consumer_group, Kind::Subscribe(command)).await.map(drop)
    }
}
