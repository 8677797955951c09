//! The admin API's services on one node.

use ferrymq_admin::SignedChannel;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::admin_client::AdminClient;
use ferrymq_proto::admin::consumers_client::ConsumersClient;
use ferrymq_proto::admin::health_client::HealthClient;
use ferrymq_proto::admin::messages_client::MessagesClient;
use ferrymq_proto::admin::topics_client::TopicsClient;

use super::calls::answer;

const ANSWER_LEN_MAX: usize = 256 << 20;

/// The services of one node, over one connection.
pub struct Api {
    pub(super) channel: SignedChannel,
    pub(super) group: String,
}

impl Api {
    pub fn admin(&self) -> AdminClient<SignedChannel> {
        AdminClient::new(self.channel.clone()).max_decoding_message_size(ANSWER_LEN_MAX)
    }

    pub fn topics(&self) -> TopicsClient<SignedChannel> {
        TopicsClient::new(self.channel.clone()).max_decoding_message_size(ANSWER_LEN_MAX)
    }

    pub fn consumers(&self) -> ConsumersClient<SignedChannel> {
        ConsumersClient::new(self.channel.clone()).max_decoding_message_size(ANSWER_LEN_MAX)
    }

    pub fn messages(&self) -> MessagesClient<SignedChannel> {
        MessagesClient::new(self.channel.clone()).max_decoding_message_size(ANSWER_LEN_MAX)
    }

    pub fn health(&self) -> HealthClient<SignedChannel> {
        HealthClient::new(self.channel.clone()).max_decoding_message_size(ANSWER_LEN_MAX)
    }

    /// The broker group that --group names, or an empty string.
    pub fn group(&self) -> String {
        self.group.clone()
    }

    /// Describes the group that was named, or else the node's own.
    pub async fn describe_group(&self) -> anyhow::Result<pb::Group> {
        answer(self.admin().describe_group(pb::GroupRequest { group: self.group() }).await)
    }
}
