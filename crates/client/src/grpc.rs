//! The client of `MessagingService`, the protocol of the gRPC SDKs.
//!
//! On the wire every kind of call is a stream in each direction, so one code path serves all methods by their names.

use std::time::Duration;

use ferrymq_proto::messaging::receive_message_response::Content;
use ferrymq_proto::messaging::{self as api, Code, telemetry_command};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::{Error, Signer};

/// A channel whose calls are signed and name their client. Clones share the channel.
#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    pub signer: Signer,
    pub id: String,
    /// The deadline of each call but Telemetry, which the server is told too.
    pub timeout: Option<Duration>,
}

impl Client {
    pub async fn send(&self, messages: Vec<api::Message>) -> Result<Vec<api::SendResultEntry>, Error> {
        let answer: api::SendMessageResponse = self.call("SendMessage", api::SendMessageRequest { messages }).await?;
        accepted(answer.status, &[]).map(|_| answer.entries)
    }

    /// Returns the leased messages, which are none if the poll has ended without any.
    pub async fn receive(&self, request: api::ReceiveMessageRequest) -> Result<Vec<api::Message>, Error> {
        let (mut status, mut messages) = (None, Vec::new());
        for response in self.stream::<api::ReceiveMessageResponse>("ReceiveMessage", request).await? {
            match response.content.ok_or(Error::Malformed("a response has no content"))? {
                Content::Status(given) => status = Some(given),
                Content::Message(message) => messages.push(message),
                Content::DeliveryTimestamp(_) => {}
            }
        }
        accepted(status, &[Code::MessageNotFound]).map(|_| messages)
    }

    pub async fn ack(&self, group: &str, topic: &str, entry: api::AckMessageEntry) -> Result<(), Error> {
        let request = api::AckMessageRequest { group: resource(group), topic: resource(topic), entries: vec![entry] };
        accepted(self.call::<api::AckMessageResponse>("AckMessage", request).await?.status, &[]).map(drop)
    }

    /// Announces the client's settings, and returns the server's commands. The stream is open until it is dropped.
    pub async fn telemetry(&self, settings: api::Settings) -> Result<Streaming<api::TelemetryCommand>, Error> {
        let command = Some(telemetry_command::Command::Settings(settings));
        let commands = stream::iter([api::TelemetryCommand { status: None, command }]).chain(stream::pending());
        Ok(self.open("Telemetry", commands, None).await?)
    }

    /// Returns the one response of a method. The caller passes the status in it to [`accepted`].
    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R, Error> {
        let response = self.stream(method, request).await?.pop();
        response.ok_or_else(|| Error::Unknown("the call has ended without a response".to_owned()))
    }

    /// Returns every response of a method. It reads to the end, since a stream that is dropped earlier is reset.
    pub async fn stream<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Vec<R>, Error> {
        Ok(self.open(method, stream::iter([request]), self.timeout).await?.try_collect().await?)
    }

    async fn open<R: Message + Default + 'static>(
        &self,
        method: &str,
        requests: impl Stream<Item: Message + 'static> + Send + 'static,
        timeout: Option<Duration>,
    ) -> Result<Streaming<R>, Status> {
        let (mut request, signature) = (Request::new(requests), self.signer.headers(None));
        let signature = signature.iter().map(|(name, value)| (*name, value.as_str()));
        for (name, value) in signature.chain([("x-mq-client-id", &*self.id), ("x-mq-language", "RUST")]) {
            let value =
                value.parse().map_err(|_| Status::invalid_argument(format!("the header {name} is not ASCII")))?;
            request.metadata_mut().insert(name, value);
        }
        timeout.into_iter().for_each(|timeout| request.set_timeout(timeout));
        let path =
            format!("/apache.rocketmq.v2.MessagingService/{method}").try_into().expect("a method's name is ASCII");
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|cause| Status::unavailable(cause.to_string()))?;
        Ok(grpc.streaming(request, path, ProstCodec::default()).await?.into_inner())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Transport(format!("{}: {}", status.code(), status.message()))
    }
}

/// Passes a code that is OK or one of `expected`. Any other is a refusal, except for the one that means a timeout.
pub fn accepted(status: Option<api::Status>, expected: &[Code]) -> Result<Code, Error> {
    let status = status.ok_or_else(|| Error::Unknown("the response has no status".to_owned()))?;
    match status.code() {
        code if code == Code::Ok || expected.contains(&code) => Ok(code),
        Code::ProxyTimeout => Err(Error::Unknown(status.message)),
        _ => Err(Error::Refused { code: status.code, reason: status.message }),
    }
}

/// Names a topic or a group, in the form that the fields of a request take.
pub fn resource(name: &str) -> Option<api::Resource> {
    Some(api::Resource { name: name.to_owned(), ..Default::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_or_a_missing_status_is_no_refusal() {
        let status = |code: Code| Some(api::Status { code: code.into(), ..Default::default() });
        assert!(matches!(accepted(status(Code::Ok), &[]), Ok(Code::Ok)));
        assert!(matches!(accepted(status(Code::MessageNotFound), &[Code::MessageNotFound]), Ok(Code::MessageNotFound)));
        assert!(matches!(accepted(status(Code::TooManyRequests), &[]), Err(Error::Refused { code: 42900, .. })));
        assert!(matches!(accepted(status(Code::ProxyTimeout), &[]), Err(Error::Unknown(_))));
        assert!(matches!(accepted(None, &[]), Err(Error::Unknown(_))));
    }
}
