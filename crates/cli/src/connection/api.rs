//! The admin API's services on one node, and their answers as results whose errors name the fix. Only a call that
//! changes nothing is ever repeated.

use std::time::Duration;

use anyhow::anyhow;
use ferrymq_admin::SignedChannel;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::admin_client::AdminClient;
use ferrymq_proto::admin::consumers_client::ConsumersClient;
use ferrymq_proto::admin::health_client::HealthClient;
use ferrymq_proto::admin::messages_client::MessagesClient;
use ferrymq_proto::admin::topics_client::TopicsClient;
use tokio::time::{Instant, sleep};
use tonic::{Code, Response, Status, TimeoutExpired};

const ANSWER_LEN_MAX: usize = 256 << 20;
pub const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const READ_PATIENCE: Duration = Duration::from_secs(10);
const READ_PAUSE: Duration = Duration::from_millis(250);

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

/// Whether the node has certainly done nothing, and would answer the same again.
pub fn is_refusal(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::InvalidArgument
            | Code::NotFound
            | Code::AlreadyExists
            | Code::FailedPrecondition
            | Code::OutOfRange
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented
    )
}

/// Makes a call that changes nothing, and repeats it while the group is unavailable, as during an election.
pub async fn read<T>(call: impl AsyncFn() -> Result<Response<T>, Status>) -> anyhow::Result<T> {
    let start = Instant::now();
    loop {
        match call().await {
            Err(status) if status.code() == Code::Unavailable && start.elapsed() < READ_PATIENCE => {
                sleep(READ_PAUSE).await;
            }
            answered => return answer(answered),
        }
    }
}

pub fn answer<T>(answer: Result<Response<T>, Status>) -> anyhow::Result<T> {
    answer.map(Response::into_inner).map_err(|status| match (status.code(), std::error::Error::source(&status)) {
        (Code::Unauthenticated, _) => anyhow!("{} (see --access-key, --secret-key-file and --tls)", status.message()),
        (Code::Unimplemented, _) if status.message().is_empty() => {
            anyhow!("the server lacks this command; give --server the HTTP port of a node of this release")
        }
        (Code::Cancelled, _) if status.message() == TimeoutExpired(()).to_string() => {
            anyhow!("the server has not answered in {CALL_TIMEOUT:?}; try another node with --server")
        }
        (_, Some(_)) => anyhow!(
            "the connection to the server has failed: {}; check that the node is running, that --server names its \
             HTTP port, and whether it needs --tls or --client-certificate",
            anyhow::Error::from(status.clone()).root_cause()
        ),
        (_, None) => anyhow!("{}", status.message()),
    })
}
