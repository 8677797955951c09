//! Sends, receives and acks by the gRPC protocol: one call for each message, as the SDKs do.

use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, ensure};
use ferrymq_proto::messaging::receive_message_response::Content;
use ferrymq_proto::messaging::{self as api, Code, settings, telemetry_command};
use futures::future::{LocalBoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use super::CLIENT_GROUP;
use super::cluster::{ADMIN_TIMEOUT, CONNECT_TIMEOUT, Target};
use super::options::Produce;
use super::puller::PULL_MESSAGES;
use super::sender::{Answer, Link, Sending};
use super::series::Series;
use crate::credentials::Signer;

/// RocketMQ's proxy takes nothing shorter for these two.
const POLL: Duration = Duration::from_secs(5);
const INVISIBLE: Duration = Duration::from_secs(30);
const ROUTE_INTERVAL: Duration = Duration::from_millis(200);
const RECEIVES_MAX: usize = 16;
const WINDOW_LEN: u32 = 8 << 20;

pub struct Grpc<'a> {
    options: &'a Produce,
    channel: Channel,
    signer: Signer,
    queues: Vec<api::MessageQueue>,
}

/// The sends in flight.
pub struct Calls<'a> {
    grpc: Rc<Grpc<'a>>,
    unanswered: FuturesUnordered<LocalBoxFuture<'a, Answer<'a>>>,
}

impl<'a> Link<'a> for Calls<'a> {
    async fn connect(_: &Target, options: &'a Produce) -> anyhow::Result<Self> {
        Ok(Self { grpc: Rc::new(Grpc::connect(options).await?), unanswered: FuturesUnordered::new() })
    }

    fn send(&mut self, series: &Series, sending: Sending<'a>, _: Instant) -> bool {
        let (grpc, place) = (self.grpc.clone(), sending.place);
        let message = |number| {
            let kind = if series.due.is_some() { api::MessageType::Delay } else { api::MessageType::Normal };
            let system = api::SystemProperties {
                message_id: series.id(number).to_string(),
                message_type: kind.into(),
                born_timestamp: Some(SystemTime::now().into()),
                delivery_timestamp: series.due.map(|due| (UNIX_EPOCH + Duration::from_millis(due.unix_millis)).into()),
                queue_id: place.queue as i32,
                ..Default::default()
            };
            let (topic, body) = (resource(place.topic), series.body.clone());
            api::Message { topic, system_properties: Some(system), body, ..Default::default() }
        };
        let request = api::SendMessageRequest { messages: sending.numbers.clone().map(message).collect() };
        self.unanswered.push(Box::pin(async move {
            let response = grpc.call::<api::SendMessageResponse>("SendMessage", request, grpc.options.timeout).await;
            (sending, response.and_then(|response| accepted(response.status)))
        }));
        true
    }

    fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    fn poll_answer(&mut self, context: &mut task::Context<'_>) -> Poll<Answer<'a>> {
        ready!(self.unanswered.poll_next_unpin(context)).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<'a> Grpc<'a> {
    pub async fn connect(options: &'a Produce) -> anyhow::Result<Self> {
        let address = options.grpc.as_ref().context("--grpc is missing")?;
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?.connect_timeout(CONNECT_TIMEOUT);
        let connected = endpoint.initial_connection_window_size(WINDOW_LEN).connect().await;
        let channel = connected.with_context(|| format!("cannot reach a gRPC port at {address} (correct --grpc)"))?;
        let link = Self { options, channel, signer: options.common.credentials.signer()?, queues: Vec::new() };

        let addresses = vec![api::Address { host: address.host.clone(), port: address.port.into() }];
        let endpoints = Some(api::Endpoints { scheme: api::AddressScheme::DomainName.into(), addresses });
        let request = api::QueryRouteRequest { topic: resource(&options.common.topic), endpoints };
        // A new topic takes a moment to reach RocketMQ's name server.
        let deadline = Instant::now() + ADMIN_TIMEOUT;
        loop {
            let route: api::QueryRouteResponse = link.call("QueryRoute", request.clone(), ADMIN_TIMEOUT).await?;
            match accepted(route.status) {
                Ok(()) => return Ok(Self { queues: route.message_queues, ..link }),
                Err(cause) if Instant::now() >= deadline => return Err(cause.context("the topic has no route")),
                Err(_) => sleep(ROUTE_INTERVAL).await,
            }
        }
    }

    /// Tells `consumed` the id and the body of each message once its ack is answered. Returns only a failure.
    pub async fn receive_all(&self, consumed: impl Fn(&str, &[u8])) -> anyhow::Result<()> {
        let _telemetry = self.introduce().await.context("cannot start a consumer")?;
        let keep_receiving = async |queue: &api::MessageQueue| -> anyhow::Result<()> {
            loop {
                let messages = self.receive(queue).await.context("cannot receive")?;
                let acks = messages.into_iter().map(async |message| {
                    let system = message.system_properties.unwrap_or_default();
                    self.ack(&system).await.map(|()| consumed(&system.message_id, &message.body))
                });
                try_join_all(acks).await.context("cannot ack")?;
            }
        };
        let receives = self.options.in_flight.div_ceil(PULL_MESSAGES) as usize;
        let queues = self.queues.iter().cycle().take(receives.min(RECEIVES_MAX).max(self.queues.len()));
        try_join_all(queues.map(&keep_receiving)).await.map(drop)
    }

    /// RocketMQ's proxy serves a consumer only while it has its settings.
    async fn introduce(&self) -> anyhow::Result<Streaming<api::TelemetryCommand>> {
        let entry = api::SubscriptionEntry { topic: resource(&self.options.common.topic), expression: everything() };
        let subscription = api::Subscription {
            group: resource(CLIENT_GROUP),
            subscriptions: vec![entry],
            long_polling_timeout: POLL.try_into().ok(),
            ..Default::default()
        };
        let settings = api::Settings {
            client_type: Some(api::ClientType::SimpleConsumer.into()),
            request_timeout: self.options.timeout.try_into().ok(),
            pub_sub: Some(settings::PubSub::Subscription(subscription)),
            ..Default::default()
        };
        let first =
            api::TelemetryCommand { status: None, command: Some(telemetry_command::Command::Settings(settings)) };
        let exchange = async {
            let mut commands = self.open("Telemetry", stream::iter([first]).chain(stream::pending()), None).await?;
            let answer: api::TelemetryCommand = commands.message().await?.context("the stream has ended")?;
            accepted(answer.status).map(|()| commands)
        };
        timeout(ADMIN_TIMEOUT, exchange).await.context("no response came in time")?
    }

    async fn receive(&self, queue: &api::MessageQueue) -> anyhow::Result<Vec<api::Message>> {
        let request = api::ReceiveMessageRequest {
            group: resource(CLIENT_GROUP),
            message_queue: Some(queue.clone()),
            filter_expression: everything(),
            batch_size: PULL_MESSAGES as i32,
            invisible_duration: INVISIBLE.try_into().ok(),
            long_polling_timeout: POLL.try_into().ok(),
            ..Default::default()
        };
        let mut responses = self.open("ReceiveMessage", stream::iter([request]), Some(POLL + ADMIN_TIMEOUT)).await?;
        let mut messages = Vec::new();
        while let Some(api::ReceiveMessageResponse { content }) = responses.try_next().await? {
            match content {
                Some(Content::Message(message)) => messages.push(message),
                Some(Content::Status(status)) if status.code() != Code::MessageNotFound => accepted(Some(status))?,
                _ => {}
            }
        }
        Ok(messages)
    }

    async fn ack(&self, system: &api::SystemProperties) -> anyhow::Result<()> {
        let (message_id, receipt_handle) = (system.message_id.clone(), system.receipt_handle().to_owned());
        let entries = vec![api::AckMessageEntry { message_id, receipt_handle, ..Default::default() }];
        let topic = resource(&self.options.common.topic);
        let request = api::AckMessageRequest { group: resource(CLIENT_GROUP), topic, entries };
        accepted(self.call::<api::AckMessageResponse>("AckMessage", request, ADMIN_TIMEOUT).await?.status)
    }

    async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
        patience: Duration,
    ) -> anyhow::Result<R> {
        // To its end, since a stream that is dropped earlier is reset.
        let responses = self.open(method, stream::iter([request]), Some(patience)).await?;
        responses.try_collect::<Vec<R>>().await?.pop().context("the call has ended without a response")
    }

    /// On the wire, every kind of call is a stream in each direction.
    async fn open<R: Message + Default + 'static>(
        &self,
        method: &str,
        requests: impl Stream<Item: Message + 'static> + Send + 'static,
        patience: Option<Duration>,
    ) -> anyhow::Result<Streaming<R>> {
        let mut request = self.signer.sign_call(Request::new(requests))?;
        request.metadata_mut().insert("x-mq-client-id", CLIENT_GROUP.try_into()?);
        request.metadata_mut().insert("x-mq-language", "RUST".try_into()?);
        patience.into_iter().for_each(|patience| request.set_timeout(patience));
        let path = format!("/apache.rocketmq.v2.MessagingService/{method}").try_into()?;
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await?;
        let response = grpc.streaming(request, path, ProstCodec::default()).await;
        Ok(response.map_err(|status| anyhow!("{}: {}", status.code(), status.message()))?.into_inner())
    }
}

fn accepted(status: Option<api::Status>) -> anyhow::Result<()> {
    let status = status.context("the response has no status")?;
    ensure!(status.code() == Code::Ok, "refused with code {}: {}", status.code, status.message);
    Ok(())
}

fn resource(name: &str) -> Option<api::Resource> {
    Some(api::Resource { name: name.to_owned(), ..Default::default() })
}

fn everything() -> Option<api::FilterExpression> {
    Some(api::FilterExpression { r#type: api::FilterType::Tag.into(), expression: "*".to_owned() })
}
