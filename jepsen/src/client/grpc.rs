//! The workloads' operations in the protocol of the gRPC SDKs.

use std::net::Ipv4Addr;
use std::time::{Duration, UNIX_EPOCH};

use ferrymq_client::Signer;
use ferrymq_client::grpc::{self, resource};
use ferrymq_proto::messaging::telemetry_command::Command;
use ferrymq_proto::messaging::{self as api, Code, pull_message_response};
use ferrymq_tests::GRPC_PORT;
use prost::Message;
use tokio::time::timeout;
use tonic::Streaming;
use tonic::transport::{Channel, Endpoint};

use super::*;

pub struct Grpc {
    ip: Ipv4Addr,
    client_id: String,
    channel: Option<Channel>,
    telemetry: Option<Streaming<api::TelemetryCommand>>,
}

impl Grpc {
    /// Connects when it is first used, and again after a loss.
    pub fn new(ip: Ipv4Addr, client_id: &str) -> Self {
        Self { ip, client_id: client_id.to_owned(), channel: None, telemetry: None }
    }

    /// Makes one call. The channel is kept only if the node has answered, whatever it said.
    fn attempt<T>(&mut self, call: impl AsyncFnOnce(&grpc::Client) -> Result<T, Error>) -> Answer<T> {
        let channel = self.channel.take().map_or_else(|| connect(self.ip, GRPC_PORT), Ok)?;
        let client = grpc::Client { channel, signer: Signer::default(), id: self.client_id.clone(), timeout: None };
        let answer = RUNTIME.block_on(async { timeout(CALL_TIMEOUT, call(&client)).await }).map_err(unknown)?;
        self.channel = Some(client.channel).filter(|_| !matches!(answer, Err(Error::Transport(_))));
        Ok(answer?)
    }

    fn call<R: Message + Default + 'static>(&mut self, method: &str, request: impl Message + 'static) -> Answer<R> {
        self.attempt(async |client| client.call(method, request).await)
    }

    fn open_telemetry(&mut self) -> Answer<Streaming<api::TelemetryCommand>> {
        let publishing = api::Publishing { topics: Vec::from_iter(resource(TOPIC)), ..Default::default() };
        let settings = api::Settings {
            client_type: Some(api::ClientType::Producer.into()),
            pub_sub: Some(api::settings::PubSub::Publishing(publishing)),
            ..Default::default()
        };
        self.attempt(async |client| client.telemetry(settings).await)
    }
}

impl Client for Grpc {
    fn send(&mut self, draft: &Draft) -> Answer<Receipt> {
        let system = api::SystemProperties {
            message_id: message_id(draft.id),
            message_type: if draft.is_half { api::MessageType::Transaction } else { Default::default() }.into(),
            message_group: draft.key.map(|key| key.to_string()),
            delivery_timestamp: draft.due_unix_millis.map(|due| (UNIX_EPOCH + Duration::from_millis(due)).into()),
            ..Default::default()
        };
        let (topic, body) = (resource(TOPIC), body::of(draft.id).into());
        let message = api::Message { topic, system_properties: Some(system), body, ..Default::default() };
        let mut entries = self.attempt(async |client| client.send(vec![message]).await)?;
        let entry = entries.pop().expect("a send that succeeds has an entry");
        let handle = if draft.is_half { entry.transaction_id } else { entry.recall_handle };
        Ok(Receipt { queue: None, offset: entry.offset as u64, handle })
    }

    fn pull(&mut self, queue: Queue, from: u64) -> Answer<Pulled> {
        use pull_message_response::Content;
        let request = api::PullMessageRequest {
            group: resource(CONSUMER_GROUP),
            message_queue: message_queue(queue),
            offset: from as i64,
            batch_size: PULL_BATCH as i32,
            filter_expression: None,
            long_polling_timeout: POLL.try_into().ok(),
        };
        let (mut status, mut messages, mut next) = (None, Vec::new(), None);
        let responses: Vec<api::PullMessageResponse> =
            self.attempt(async |client| client.stream("PullMessage", request).await)?;
        for response in responses {
            match response.content.expect("a response has content") {
                Content::Status(given) => status = Some(given),
                Content::NextOffset(offset) => next = Some(offset as u64),
                Content::Message(message) => {
                    let offset = message.system_properties.unwrap_or_default().queue_offset() as u64;
                    messages.push(Seen { offset, id: body::id_in(&message.body) });
                }
            }
        }
        judge(status, &[Code::MessageNotFound, Code::IllegalOffset])?;
        Ok(Pulled { moved_to: next.filter(|&next| next != from + messages.len() as u64), messages })
    }

    fn end(&mut self, queue: Queue) -> Answer<u64> {
        let (message_queue, query_offset_policy) = (message_queue(queue), api::QueryOffsetPolicy::End.into());
        let request = api::QueryOffsetRequest { message_queue, query_offset_policy, timestamp: None };
        let answer: api::QueryOffsetResponse = self.call("QueryOffset", request)?;
        judge(answer.status, &[]).map(|_| answer.offset as u64)
    }

    fn committed(&mut self, queue: Queue) -> Answer<Option<u64>> {
        let request = api::GetOffsetRequest { group: resource(CONSUMER_GROUP), message_queue: message_queue(queue) };
        let answer: api::GetOffsetResponse = self.call("GetOffset", request)?;
        Ok((judge(answer.status, &[Code::OffsetNotFound])? == Code::Ok).then_some(answer.offset as u64))
    }

    fn recall(&mut self, handle: &str) -> Answer<()> {
        let request = api::RecallMessageRequest { topic: resource(TOPIC), recall_handle: handle.to_owned() };
        judge(self.call::<api::RecallMessageResponse>("RecallMessage", request)?.status, &[]).map(drop)
    }

    fn decide(&mut self, handle: &str, commit: bool) -> Answer<()> {
        let resolution = if commit { api::TransactionResolution::Commit } else { api::TransactionResolution::Rollback };
        let request = api::EndTransactionRequest {
            topic: resource(TOPIC),
            transaction_id: handle.to_owned(),
            resolution: resolution.into(),
            ..Default::default()
        };
        judge(self.call::<api::EndTransactionResponse>("EndTransaction", request)?.status, &[]).map(drop)
    }

    fn checks(&mut self) -> Answer<Vec<(Option<Id>, String)>> {
        let mut commands = self.telemetry.take().map_or_else(|| self.open_telemetry(), Ok)?;
        let check = match RUNTIME.block_on(async { timeout(POLL, commands.message()).await }) {
            Ok(Ok(Some(api::TelemetryCommand {
                command: Some(Command::RecoverOrphanedTransactionCommand(it)),
                ..
            }))) => Some((body::id_in(&it.message.unwrap_or_default().body), it.transaction_id)),
            Ok(Ok(Some(_))) => None,
            Ok(Ok(None) | Err(_)) => return Err(unknown("the telemetry stream has ended")),
            // Only a call shows that a silent node is gone.
            Err(_) => {
                let request = api::HeartbeatRequest { group: None, client_type: api::ClientType::Producer.into() };
                judge(self.call::<api::HeartbeatResponse>("Heartbeat", request)?.status, &[]).map(|_| None)?
            }
        };
        self.telemetry = Some(commands);
        Ok(Vec::from_iter(check))
    }

    fn receive(&mut self, invisible: Duration) -> Answer<Vec<Lease>> {
        let request = api::ReceiveMessageRequest {
            group: resource(CONSUMER_GROUP),
            message_queue: message_queue(Queue::default()),
            batch_size: RECEIVE_BATCH,
            invisible_duration: invisible.try_into().ok(),
            long_polling_timeout: POLL.try_into().ok(),
            ..Default::default()
        };
        let lease = |message: api::Message| {
            let system = message.system_properties.unwrap_or_default();
            Lease {
                leased: Leased { id: body::id_in(&message.body), attempt: system.delivery_attempt() as u32 },
                queue: system.queue_id as u32,
                offset: system.queue_offset() as u64,
                handle: system.receipt_handle().to_owned(),
            }
        };
        Ok(self.attempt(async |client| client.receive(request).await)?.into_iter().map(lease).collect())
    }

    fn ack(&mut self, lease: &Lease) -> Answer<()> {
        let entry = api::AckMessageEntry { receipt_handle: lease.handle.clone(), ..Default::default() };
        self.attempt(async |client| client.ack(CONSUMER_GROUP, TOPIC, entry).await)
    }
}

pub fn connect(ip: Ipv4Addr, port: u16) -> Answer<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{ip}:{port}")).expect("an address makes a URI");
    let connect = async { timeout(CONNECT_TIMEOUT, endpoint.timeout(CALL_TIMEOUT).connect()).await };
    RUNTIME.block_on(connect).ok().and_then(Result::ok).ok_or_else(|| Status::Failed("cannot connect".to_owned()))
}

fn judge(status: Option<api::Status>, expected: &[Code]) -> Answer<Code> {
    Ok(grpc::accepted(status, expected)?)
}

fn unknown(cause: impl ToString) -> Status {
    Status::Unknown(cause.to_string())
}

fn message_queue(queue: Queue) -> Option<api::MessageQueue> {
    Some(api::MessageQueue { topic: resource(&topic_name(queue.topic)), id: queue.id as i32, ..Default::default() })
}
