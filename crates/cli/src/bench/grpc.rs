//! Sends, receives and acks by the gRPC protocol: one call for each message, as the SDKs do.

use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use ferrymq_client::grpc::{Client, accepted, resource};
use ferrymq_proto::messaging::{self as api, settings};
use futures::StreamExt;
use futures::future::{LocalBoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};
use tonic::Streaming;
use tonic::transport::Endpoint;

use super::CLIENT_GROUP;
use super::cluster::{ADMIN_TIMEOUT, CONNECT_TIMEOUT, Target};
use super::options::Produce;
use super::puller::PULL_MESSAGES;
use super::sender::{Answer, Link, Sending};
use super::series::Series;

/// The shortest poll and the shortest invisible time that RocketMQ's proxy takes.
const POLL: Duration = Duration::from_secs(5);
const INVISIBLE: Duration = Duration::from_secs(30);
const ROUTE_INTERVAL: Duration = Duration::from_millis(200);
const RECEIVES_MAX: usize = 16;
const WINDOW_LEN: u32 = 8 << 20;

/// A channel to the endpoint that `--grpc` gives, and the topic's queues there.
pub struct Grpc<'a> {
    options: &'a Produce,
    client: Client,
    queues: Vec<api::MessageQueue>,
}

/// The sends in flight on one channel.
pub struct Calls<'a> {
    client: Rc<Client>,
    unanswered: FuturesUnordered<LocalBoxFuture<'a, Answer<'a>>>,
}

impl<'a> Link<'a> for Calls<'a> {
    async fn connect(_: &Target, options: &'a Produce) -> anyhow::Result<Self> {
        let client = Client { timeout: Some(options.timeout), ..Grpc::connect(options).await?.client };
        Ok(Self { client: Rc::new(client), unanswered: FuturesUnordered::new() })
    }

    fn send(&mut self, series: &Series, sending: Sending<'a>, _: Instant) -> bool {
        let (client, to) = (self.client.clone(), sending.to);
        let message = |number| {
            let kind = if series.due.is_some() { api::MessageType::Delay } else { api::MessageType::Normal };
            let system = api::SystemProperties {
                message_id: series.id(number).to_string(),
                message_type: kind.into(),
                born_timestamp: Some(SystemTime::now().into()),
                delivery_timestamp: series.due.map(|due| (UNIX_EPOCH + Duration::from_millis(due.unix_millis)).into()),
                queue_id: to.queue as i32,
                ..Default::default()
            };
            let (topic, body) = (resource(to.topic), series.body.clone());
            api::Message { topic, system_properties: Some(system), body, ..Default::default() }
        };
        let messages = sending.numbers.clone().map(message).collect();
        self.unanswered
            .push(Box::pin(async move { (sending, client.send(messages).await.map(drop).map_err(Into::into)) }));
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
        let signer = options.common.credentials.signer()?;
        let client = Client { channel, signer, id: CLIENT_GROUP.to_owned(), timeout: Some(POLL + ADMIN_TIMEOUT) };

        let addresses = vec![api::Address { host: address.host.clone(), port: address.port.into() }];
        let endpoints = Some(api::Endpoints { scheme: api::AddressScheme::DomainName.into(), addresses });
        let request = api::QueryRouteRequest { topic: resource(&options.common.topic), endpoints };
        // A new topic takes a moment to reach RocketMQ's name server.
        let deadline = Instant::now() + ADMIN_TIMEOUT;
        loop {
            let route: api::QueryRouteResponse = client.call("QueryRoute", request.clone()).await?;
            match accepted(route.status, &[]) {
                Ok(_) => return Ok(Self { options, client, queues: route.message_queues }),
                Err(cause) if Instant::now() >= deadline => return Err(cause).context("the topic has no route"),
                Err(_) => sleep(ROUTE_INTERVAL).await,
            }
        }
    }

    /// Tells `consumed` the id and the body of each message once its ack is answered. It runs until it fails.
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

    /// Opens the telemetry stream. RocketMQ's proxy serves a consumer only while it has the consumer's settings.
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
        let exchange = async {
            let mut commands = self.client.telemetry(settings).await?;
            accepted(commands.message().await?.context("the stream has ended")?.status, &[])?;
            Ok(commands)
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
        Ok(self.client.receive(request).await?)
    }

    async fn ack(&self, system: &api::SystemProperties) -> anyhow::Result<()> {
        let (message_id, receipt_handle) = (system.message_id.clone(), system.receipt_handle().to_owned());
        let entry = api::AckMessageEntry { message_id, receipt_handle, ..Default::default() };
        Ok(self.client.ack(CLIENT_GROUP, &self.options.common.topic, entry).await?)
    }
}

fn everything() -> Option<api::FilterExpression> {
    Some(api::FilterExpression { r#type: api::FilterType::Tag.into(), expression: "*".to_owned() })
}
